"""`tiletune serve`: the API in this process, and a worker beside it that is started again if it dies or freezes."""

import asyncio
import signal
import socket
import sys
from contextlib import closing, nullcontext

from tiletune.app.child.imports import lasting_objects
from tiletune.app.child.lifeline import when_parent_ends
from tiletune.app.child.process import start_ahead
from tiletune.app.child.starting import forking
from tiletune.app.processes.announcement import Announcement, announced, url_of
from tiletune.app.processes.supervisor import supervised_worker
from tiletune.app.settings import Settings
from tiletune.app.store.database import Database
from tiletune.app.store.opening import open_database
from tiletune.engine.errors import EngineError, SettingError
from tiletune.engine.kernels.native import choose_kernel
from tiletune.engine.operating_system import STOP_SIGNALS, write_utf8

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(settings: Settings, *, for_one_command: bool = False) -> None:
    """Serves until it is signalled. A service that will end with its command is not made known to the others."""
    choose_kernel(settings.kernel)
    with forking():
        if for_one_command:
            when_parent_ends(lambda: signal.raise_signal(signal.SIGTERM))
        with closing(open_database(settings.data_dir, settings.lease_seconds)) as database:
            listener = _listen(settings)
            with nullcontext() if settings.no_worker else supervised_worker(settings):
                _serve_the_api(settings, database, listener, for_one_command=for_one_command)


def _serve_the_api(settings: Settings, database: Database, listener: socket.socket, *, for_one_command: bool) -> None:
    """Imports the API only now, while the worker starts on another core."""
    with lasting_objects():
        from tiletune.app.api.access import is_loopback
        from tiletune.app.api.http_server import HttpServer
        from tiletune.app.api.keys import Keys
        from tiletune.app.api.service import Service

    host, port = listener.getsockname()[:2]
    keys = Keys(settings, database)
    announcement = Announcement.new(url_of(_LOOPBACK_OF.get(host, host), port), has_worker=not settings.no_worker)
    address = url_of(_LOOPBACK_OF.get(settings.host, settings.host), port)
    greeting = [f"tiletune is at {address}", f"Its data is in {settings.data_dir}"]
    if not settings.api_key and not is_loopback(settings.host):
        greeting.append(f"Other machines can reach it, so it needs a key. API key: {keys.key}")
    if settings.ray and not settings.no_worker:
        greeting.append(f"Jobs and evaluations, with their data, are sent to the Ray cluster at {settings.ray}")
    if warning := database.data.full_disk_warning():
        greeting.append(warning)
    server = HttpServer(Service(settings, database), keys, announcement)
    for number in STOP_SIGNALS:
        signal.signal(number, server.handle_exit)
    if settings.start_ahead:
        start_ahead("tiletune.app.child.download", settings)
    with nullcontext() if for_one_command else announced(database.data, announcement):
        print("\n".join(greeting), flush=True)
        # Windows' default loop closes the listener for good if a client resets its connection before it is accepted.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(server.serve([listener]))


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        cause = error.strerror.partition(" (")[0] if error.strerror else error
        raise SettingError(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


if __name__ == "__main__":  # for a command that needs a service of its own
    write_utf8()
    try:
        serve(Settings(), for_one_command=True)
    except EngineError as error:
        sys.exit(error.message)
