"""Connects the commands to the service. If none is running, they start their own for as long as they need it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import httpx
from httpx_sse import connect_sse
from typer import Option

from tiletune.app.cli.service import read_settings
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import DEAF_TO_CTRL_C, ask_to_stop

Url = Annotated[
    str | None, Option(envvar="TILETUNE_URL", help="The service. By default the local one, started if need be.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Json = dict[str, Any]


class Api:
    """A client that raises the service's refusals as errors. `own` says that this command started the service."""

    def __init__(self, url: str, key: str | None, *, own: bool = False) -> None:
        self.own = own
        self.http = httpx.Client(
            base_url=f"{url.rstrip('/').removesuffix('/v1')}/v1",
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(None, connect=10),
            event_hooks={"response": [_raise_refusal]},
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),  # never through a proxy
        )

    def get(self, path: str, **query: Any) -> Json:
        return dict(self.http.get(path, params=query).json())

    def post(self, path: str, **content: Any) -> Json:
        return dict(self.http.post(path, **content).json())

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


@contextmanager
def connect(
    url: str | None, data_dir: Path | None, *, to_train: bool = False, to_evaluate: bool = False
) -> Iterator[Api]:
    """Yields a client of the service at `url`, of the local one, or of one that is started for this command.

    A command that names a data directory and no URL starts its own, since a running service may use another directory.
    One that is started to evaluate leaves the queued jobs alone, and outlives Ctrl-C so that the command can clear up.
    """
    from tiletune.app.settings import python_command

    settings = read_settings(data_dir=data_dir)
    local = f"http://127.0.0.1:{settings.port}"
    try:
        if url or (not data_dir and _answers(local)):
            key_file = settings.data_dir / "api-key"
            kept = key_file.read_text().strip() if not url and key_file.is_file() else None
            yield Api(url or local, settings.api_key or kept)
            return
        work = {"no_worker": not (to_train or to_evaluate), "only_evaluations": to_evaluate}
        own = settings.model_copy(update={"host": "127.0.0.1", "port": 0, **work})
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
                yield Api(greeting.split()[-1], settings.api_key, own=True)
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


def _answers(url: str) -> bool:
    """Tells whether tiletune, and not some other program, answers at a URL."""
    with suppress(httpx.TransportError, ValueError, KeyError, TypeError):
        return bool(httpx.get(f"{url}/openapi.json", trust_env=False).json()["info"]["title"] == "tiletune")
    return False


def _raise_refusal(response: httpx.Response) -> None:
    """Raises the error in a response that is not a success."""
    if response.is_success:
        return
    response.read()
    with suppress(ValueError, KeyError, TypeError):
        fault = response.json()["error"]
        raise EngineError(fault["message"], code=fault["code"])
    raise EngineError(f"{response.url} gave status {response.status_code}. Check that it is tiletune.")
