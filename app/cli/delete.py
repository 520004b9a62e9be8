"""The command that deletes what the service has stored."""

import json
from typing import Annotated
from urllib.parse import quote

from typer import Argument

from tiletune.app.cli.alias import alias_path
from tiletune.app.cli.client import Api, AsJson, Json, Url, connect
from tiletune.app.cli.display import printable
from tiletune.app.cli.service import DataDir
from tiletune.engine.errors import EngineError

# By the first word of an id.
_ROUTES = {
    "ftjob": "/fine_tuning/jobs",
    "ftsweep": "/fine_tuning/sweeps",
    "file": "/files",
    "eval": "/evaluations",
    "labeling": "/labelings",
}

Target = Annotated[
    str,
    Argument(
        metavar="JOB_OR_FILE",
        help="The id of a job, sweep, upload, evaluation or labeling, or an upload's or an alias's name.",
    ),
]


def delete(target: Target, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Delete a job with its weights, a sweep with its jobs, an upload or an alias. Your own files are never touched."""
    with connect(url, data_dir) as api:
        deleted = api.http.delete(_path_of(api, target)).json()
    print(json.dumps(deleted) if as_json else printable(f"Deleted {target}."))


def _path_of(api: Api, target: str) -> str:
    """Returns the route of the one upload or else the alias that has this name, or of the target as an id."""
    uploads: list[Json] = [file for file in api.get("/files")["data"] if file["filename"] == target]
    if len(uploads) > 1:
        ids = ", ".join(file["id"] for file in uploads)
        raise EngineError(
            f"{len(uploads)} uploads are called {target}. Give one of their ids: {ids}.", code="ambiguous"
        )
    if uploads:
        return f"/files/{uploads[0]['id']}"
    if any(alias["id"] == target for alias in api.get("/aliases", limit=1000)["data"]):
        return alias_path(target)
    if not (route := _ROUTES.get(target.partition("-")[0])):
        cure = "`tiletune list` shows the jobs, `tiletune list --files` the uploads, and `tiletune alias` the aliases."
        raise EngineError(f"There is no job or upload {target!r}. {cure}", code="not_found")
    return f"{route}/{quote(target, safe='')}"
