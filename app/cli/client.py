"""Connects the commands to the service. If none is running, they start their own for as long as they need it."""

import secrets
import ssl
import subprocess
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
from httpx_sse import connect_sse
from typer import Option

from tiletune.app.cli.service import read_settings
from tiletune.app.data_dir import DataDir
from tiletune.app.processes.announcement import CHALLENGE, PROOF, running_services
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import DEAF_TO_CTRL_C, ask_to_stop

Url = Annotated[
    str | None, Option(envvar="TILETUNE_URL", help="The service. By default the data directory's, started if need be.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Json = dict[str, Any]

_SEARCH_SECONDS = 10  # after which a silent service is passed over
_TRUSTING_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # for plain HTTP, as loading the certificates takes 40 ms


class Api:
    """A client that raises the service's refusals as errors. `own` says that this command started the service.

    With `data`, it talks only to that data directory's service, and takes the key from there.
    """

    def __init__(self, url: str, key: str | None, *, own: bool = False, data: DataDir | None = None) -> None:
        self.own, self.data = own, data  # `connect` also names the data directory of one that it need not challenge
        is_local = data is not None or httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        self.http = httpx.Client(
            base_url=f"{url.rstrip('/').removesuffix('/v1')}/v1",
            headers={"authorization": f"Bearer {key}"} if key else {},
            auth=_Challenge(url, data) if data else None,
            timeout=httpx.Timeout(None, connect=10),
            event_hooks={"response": [_raise_refusal]},
            trust_env=not is_local,  # never through a proxy
            verify=httpx.URL(url).scheme != "http" or _TRUSTING_NOBODY,
        )

    def get(self, path: str, **query: Any) -> Json:
        return dict(self.http.get(path, params=query).json())

    def post(self, path: str, **content: Any) -> Json:
        return dict(self.http.post(path, **content).json())

    def task_of(self, evaluation: Json) -> Json:
        """Returns the words and traits of an evaluation's task, or nothing while that is not known."""
        return dict(self._tasks.get(evaluation["task"], {}))

    @cached_property
    def _tasks(self) -> Json:
        return self.get("/tasks.json")

    def events(self, method: str, path: str, **content: Any) -> Iterator[tuple[str, Json]]:
        """Yields the name and the data of each server-sent event, and raises an error that comes as an event."""
        with connect_sse(self.http, method, path, **content) as source:
            for event in source.iter_sse():
                if event.data in ("", "[DONE]"):  # httpx-sse gives a keep-alive as an event without data
                    continue
                data = event.json()
                if data.keys() == {"error"}:
                    raise EngineError(data["error"]["message"], code=data["error"]["code"])
                yield event.event, data


class _Challenge(httpx.Auth):
    """Lets each request go only once the program at a URL has proved that it is a data directory's service.

    The service may stop or start again while a command runs, and another program may take its port.
    """

    def __init__(self, url: str, data: DataDir) -> None:
        self._url, self._data = url, data

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        challenge = secrets.token_hex(16)
        reply = yield httpx.Request(
            "GET", f"{self._url}/health", headers={CHALLENGE: challenge}, extensions=request.extensions
        )
        for service in running_services(self._data):
            if reply.headers.get(PROOF) == service.proof(challenge, self._url):
                request.headers["authorization"] = f"Bearer {service.key}"
                yield request
                return
        raise httpx.ConnectError("another program has its port")


@contextmanager
def connect(
    url: str | None, data_dir: Path | None, *, to_train: bool = False, to_evaluate: bool = False, to_save: bool = False
) -> Iterator[Api]:
    """Yields a client of the service at `url`, of the data directory's, or of one that is started for this command.

    One that is started to evaluate leaves the queued jobs alone, and outlives Ctrl-C so that the command can clear up.
    One that is to train and save a model starts the processes for both at once.
    """
    from tiletune.app.settings import python_command

    settings = read_settings(data_dir=data_dir)
    data, needs_worker = DataDir(settings.data_dir), to_train or to_evaluate
    try:
        if api := Api(url, settings.api_key) if url else _running_service(data, needs_worker=needs_worker):
            if url and any(service.url == url.rstrip("/").removesuffix("/v1") for service in running_services(data)):
                api.data = data
            yield api
            return
        work = {"no_worker": not needs_worker, "only_evaluations": to_evaluate, "start_ahead": to_save}
        own = settings.model_copy(update={"host": "127.0.0.1", "port": 0, "api_key": secrets.token_hex(16), **work})
        command = python_command("tiletune.app.server")
        with subprocess.Popen(
            command,
            env=own.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **(DEAF_TO_CTRL_C if to_evaluate else {}),
        ) as server:
            try:
                greeting = server.stdout.readline() if server.stdout else ""
                if not greeting:
                    raise EngineError("The service did not start.")
                api = Api(greeting.split()[-1], own.api_key, own=True)
                api.data = data
                yield api
            finally:
                ask_to_stop(server)
                server.wait()
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise EngineError(
            f"The service at {url or 'this machine'} cannot be reached ({error}). Start it with `tiletune serve`.",
            code="service_unreachable",
        ) from error


def job_path(job_id: str) -> str:
    return f"/fine_tuning/jobs/{quote(job_id, safe='')}"


def sweep_path(sweep_id: str) -> str:
    return f"/fine_tuning/sweeps/{quote(sweep_id, safe='')}"


def is_sweep(identifier: str) -> bool:
    return identifier.startswith("ftsweep-")


def _running_service(data: DataDir, *, needs_worker: bool) -> Api | None:
    """Returns a client of a service that serves a data directory, if one can be reached and can do the work."""
    for service in running_services(data):
        api = Api(service.url, None, data=data)
        with suppress(httpx.RequestError, EngineError):
            workers = api.http.get("/system", timeout=_SEARCH_SECONDS).json()["workers"]
            if workers or service.has_worker or not needs_worker:
                return api
    return None


def _raise_refusal(response: httpx.Response) -> None:
    """Raises the error in a response that is not a success."""
    if response.is_success:
        return
    response.read()
    with suppress(ValueError, KeyError, TypeError):
        fault = response.json()["error"]
        raise EngineError(fault["message"], code=fault["code"])
    raise EngineError(f"{response.url} gave status {response.status_code}. Check that it is tiletune.")
