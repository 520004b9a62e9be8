"""The command that deletes what the service has stored."""

import json
from typing import Annotated
from urllib.parse import quote

from typer import Argument

from tiletune.app.cli.client import Api, AsJson, Json, Url, connect
from tiletune.app.cli.display import printable
from tiletune.app.cli.service import DataDir
from tiletune.engine.errors import EngineError

# By the first word of an id.
_ROUTES = {"ftjob": "/fine_tuning/jobs", "ftsweep": "/fine_tuning/sweeps", "file": "/files", "eval": "/evaluations"}

Target = Annotated[
    str, Argument(metavar="JOB_OR_FILE", help="The id of a job, sweep, upload or evaluation, or an upload's name.")
]


def delete(target: Target, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Delete a job with its weights, a sweep with its jobs, or an upload. Your own copy of a file is never touched."""
    with connect(url, data_dir) as api:
        identifier = _id_of(api, target)
        route = _ROUTES[identifier.partition("-")[0]]
        deleted = api.http.delete(f"{route}/{quote(identifier, safe='')}").json()
    print(json.dumps(deleted) if as_json else printable(f"Deleted {target}."))


def _id_of(api: Api, target: str) -> str:
    """Returns the id of the one upload that has this name, or the target itself if it has the form of an id."""
    uploads: list[Json] = [file for file in api.get("/files")["data"] if file["filename"] == target]
    if len(uploads) > 1:
        ids = ", ".join(file["id"] for file in uploads)
        raise EngineError(
            f"{len(uploads)} uploads are called {target}. Give one of their ids: {ids}.", code="ambiguous"
        )
    if uploads:
        return str(uploads[0]["id"])
    if target.partition("-")[0] not in _ROUTES:
        cure = "`tiletune list` shows the jobs, and `tiletune list --files` the uploads."
        raise EngineError(f"There is no job or upload {target!r}. {cure}", code="not_found")
    return target
