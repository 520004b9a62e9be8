"""Checks a request's Host, its Origin, and its user or key before it reaches any route."""

import asyncio
import hmac
import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.app.api.faults import error_response
from tiletune.app.api.keys import Keys
from tiletune.app.errors import ApiError
from tiletune.app.processes.announcement import CHALLENGE, PROOF, Announcement, url_of
from tiletune.app.processes.socket_owner import peer_is_this_user
from tiletune.app.settings import Settings

COOKIE = "tiletune"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'self'; "  # the page reads a download's refusal in a frame
    "base-uri 'none'; form-action 'none'; img-src 'self'"
)
_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
_LOOK_UPS = ThreadPoolExecutor(2)  # their own threads, so that a flood of connections holds no route up


def is_loopback(host: str) -> bool:
    """Tells whether only this machine can reach an address."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def bearer_of(request: HTTPConnection) -> str | None:
    """Returns the key that a request sends in its Authorization header, if it sends one."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class Peer:
    """The other end of one connection. It is known by the socket itself, so no forwarded header has a say."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._is_this_user: bool | None = None

    async def is_this_user(self) -> bool:
        """Tells whether it is the service's own user, or root. Only the first request asks the system."""
        if self._is_this_user is None:
            loop = asyncio.get_running_loop()
            self._is_this_user = await loop.run_in_executor(_LOOK_UPS, peer_is_this_user, self._connection)
        return self._is_this_user


class Access:
    """A middleware that refuses foreign requests, and adds the security headers to every response.

    It takes a `peer` from the request's state, and for the routes under /v1 leaves `needs_key` there.
    """

    def __init__(self, app: ASGIApp, settings: Settings, keys: Keys, announcement: Announcement) -> None:
        self._app, self._keys, self._announcement = app, keys, announcement
        self._exposed = not is_loopback(settings.host)
        self._all_need_key = self._exposed or settings.api_key is not None
        self._hosts = {"localhost", "127.0.0.1", "::1", settings.host.lower()}
        self._hosts |= {_host_name(host.strip()) for host in settings.allowed_hosts.split(",") if host.strip()}
        if self._exposed:
            name = socket.gethostname().lower()
            self._hosts |= {name, f"{name}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-store" if scope["path"].startswith("/v1/") else "no-cache"
                # Swagger UI's stylesheet holds its icons as data: images.
                headers["content-security-policy"] = f"{_POLICY} data:" if scope["path"] == "/docs" else _POLICY
                if challenge := request.headers.get(CHALLENGE):
                    headers[PROOF] = self._announcement.proof(challenge, url_of(*scope["server"]))
            await send(message)

        refusal = await self._refusal(request)
        return await (error_response(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: HTTPConnection) -> ApiError | None:
        """Returns the error that refuses a request, or None if the request may pass."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A page that rebinds its own name to this machine sends that name. An address cannot be rebound.
        if _host_name(host) not in self._hosts and not (self._exposed and _address(_host_name(host))):
            message = f"The Host {host[:100]!r} is not allowed. Use localhost, or add it to TILETUNE_ALLOWED_HOSTS."
            return ApiError(403, "host_not_allowed", message)
        private = request.scope["path"].startswith("/v1/")
        own_origins = f"http://{host.lower()}", f"https://{host.lower()}"
        foreign = origin is not None and origin.lower() not in own_origins
        if foreign or (private and request.headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            message = "Requests from another site's Origin are refused. Use tiletune's own page, or a script."
            return ApiError(403, "origin_not_allowed", message)
        if private:
            request.state.needs_key = self._all_need_key or not await request.state.peer.is_this_user()
            if request.state.needs_key and not self._has_key(request):
                return ApiError(401, "invalid_api_key", self._how_to_get_in())
        return None

    def _has_key(self, request: HTTPConnection) -> bool:
        if (token := bearer_of(request)) is None:
            return self._keys.is_session(request.cookies.get(COOKIE, ""))
        keys = self._keys.key, self._announcement.key
        return any(hmac.compare_digest(token.encode(), key.encode()) for key in keys)

    def _how_to_get_in(self) -> str:
        cure = "Send it as `Authorization: Bearer KEY`."
        if self._all_need_key:
            return f"The API key is missing or wrong. {cure}"
        return (
            "This connection is not known to come from the user who runs tiletune, so it needs the API key. "
            f"That user can read it in {self._keys.file}. {cure}"
        )


def _host_name(host: str) -> str:
    """Returns the name in a Host header without its port, or an empty string if the header is malformed."""
    try:
        return "" if "@" in host or "/" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
