"""Serves the application over HTTP."""

import asyncio
from types import FrameType

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from tiletune.app.api.access import Peer
from tiletune.app.api.application import create_app
from tiletune.app.api.keys import Keys
from tiletune.app.api.service import Service
from tiletune.app.processes.announcement import Announcement

# httpx reuses an idle connection for 5 seconds. A request fails if the server closes the connection as it is sent.
_IDLE_CONNECTION_SECONDS = 75


class _Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Puts the connection's peer into the state that each of its requests starts with."""
        self.app_state = self.app_state | {"peer": Peer(transport.get_extra_info("socket"))}
        super().connection_made(transport)


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service, keys: Keys, announcement: Announcement) -> None:
        config = uvicorn.Config(
            create_app(service, keys, announcement),
            http=_Connection,
            ws="none",
            log_level="warning",
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=3,
            server_header=False,
        )
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begins to shut down. uvicorn's own would raise the signal again, while the worker has yet to save."""
        self._service.closing = self.should_exit = True
