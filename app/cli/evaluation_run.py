"""Takes a file through an evaluation for a command: uploads it once, shows the progress, and clears up afterwards."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tiletune.app.cli.client import Api, Json
from tiletune.app.cli.display import RECONNECT_SECONDS, console, duration, progress_bar, tell
from tiletune.app.prediction_files.formats import nothing_to_predict
from tiletune.engine.errors import EngineError
from tiletune.engine.text.counts import counted

_PURPOSE = "command-line evaluation"  # marks the uploads that these commands may use again, and may delete
_POLL_SECONDS, _LAST_POLL_SECONDS = 0.25, 0.04
_NOTICE_SECONDS = 2  # in the queue, after which the user is told what it waits for


def evaluate(api: Api, model: str, path: Path, fields: Json, *, to_predict: bool) -> Json:
    """Returns the evaluation once it has succeeded. If the same command was cut off before, this one goes on with it.

    After an error or Ctrl-C, the service keeps the evaluation and the upload only if there are rows to go on from.
    """
    file_id = _earlier_upload(api, path) or _upload(api, path)
    try:
        evaluation = _create(api, {"model": model, "file": file_id, **fields}, to_predict=to_predict)
    except (KeyboardInterrupt, EngineError):
        _delete_unused_upload(api, file_id)
        raise
    try:
        evaluation = _follow(api, evaluation, to_predict=to_predict)
        if error := evaluation["error"]:
            raise EngineError(error["message"], code=error["code"])
        if evaluation["status"] == "cancelled":
            raise EngineError(f"The evaluation {evaluation['id']} was cancelled.", code="evaluation_cancelled")
    except (KeyboardInterrupt, EngineError):
        _set_aside(api, evaluation)
        raise
    return evaluation


def discard(api: Api, evaluation: Json) -> None:
    """Deletes an evaluation, and its upload unless another evaluation has that too."""
    api.http.delete(path_of(evaluation))
    _delete_unused_upload(api, evaluation["file"])


def tell_what_is_kept(evaluation: Json, advice: str) -> None:
    rows = counted(evaluation["progress"]["rows"], "answered row")
    tell(f"The service keeps {rows} as {evaluation['id']}, and the upload as {evaluation['file']}.")
    tell(advice)


def path_of(evaluation: Json) -> str:
    return f"/evaluations/{evaluation['id']}"


def _earlier_upload(api: Api, path: Path) -> str | None:
    """Returns the id of an upload of this very file, so that scoring several models on it leaves one copy."""
    for upload in api.get("/files", purpose=_PURPOSE)["data"]:
        if (upload["filename"], upload["bytes"]) == (_name_of(path), path.stat().st_size):
            with path.open("rb") as file, api.http.stream("GET", f"/files/{upload['id']}/content") as reply:
                if all(chunk == file.read(len(chunk)) for chunk in reply.iter_bytes()):
                    return str(upload["id"])
    return None


def _upload(api: Api, path: Path) -> str:
    with path.open("rb") as file:
        return str(api.post("/files", files={"file": (_name_of(path), file)}, data={"purpose": _PURPOSE})["id"])


def _name_of(path: Path) -> str:
    return path.name.encode(errors="replace").decode()


def _delete_unused_upload(api: Api, file_id: str) -> None:
    if not api.get("/evaluations", file=file_id, limit=1)["data"]:
        with suppress(EngineError):  # other work has begun to use it, or has deleted it
            api.http.delete(f"/files/{file_id}")


def _create(api: Api, body: Json, *, to_predict: bool) -> Json:
    """Queues an evaluation, or takes up the one that the same command left unfinished."""
    key = hashlib.sha256(json.dumps([body, to_predict], sort_keys=True).encode()).hexdigest()
    request: Json = {"json": body, "headers": {"idempotency-key": key}}
    evaluation = api.post("/evaluations", **request)
    unwritten = to_predict and evaluation["status"] == "succeeded"  # `predict` deletes those that it has written
    if evaluation["resumable"]:
        evaluation = api.post(f"{path_of(evaluation)}/resume")
    elif evaluation["finished_at"] and not unwritten:
        api.http.delete(path_of(evaluation))
        evaluation = api.post("/evaluations", **request)
    if rows := evaluation["progress"]["rows"]:
        tell(f"Going on after the {counted(rows, 'row')} answered already.")
    return evaluation


def _follow(api: Api, evaluation: Json, *, to_predict: bool) -> Json:
    """Shows an evaluation until it ends, across a restart of the service too, and returns its last state."""
    heard = began = time.monotonic()
    explained = False
    with progress_bar(console(stderr=True)) as bar:
        task = bar.add_task("queued", total=None)
        while True:
            if to_predict and not api.task_of(evaluation).get("has_prompts", True):
                raise nothing_to_predict()
            progress = evaluation["progress"]
            bar.update(task, completed=progress["rows"], total=progress["total_rows"], description=_state(evaluation))
            if evaluation["finished_at"]:
                return evaluation
            if evaluation["status"] == "queued" and not explained and heard - began > _NOTICE_SECONDS:
                explained = True
                if reason := _reason_to_wait(api, evaluation):
                    bar.console.print(reason, soft_wrap=True)
            time.sleep(_pause_seconds(evaluation))
            try:
                evaluation, heard = api.get(path_of(evaluation)), time.monotonic()
            except httpx.TransportError:
                if api.own or time.monotonic() - heard > RECONNECT_SECONDS:
                    raise


def _pause_seconds(evaluation: Json) -> float:
    """Returns how long to wait before asking again, which is less once all rows are answered."""
    progress = evaluation["progress"]
    return _LAST_POLL_SECONDS if progress["rows"] == progress["total_rows"] else _POLL_SECONDS


def _state(evaluation: Json) -> str:
    """Returns the words beside the progress bar."""
    activity, rows = evaluation["progress"]["activity"], evaluation["progress"]["rows"]
    if activity and activity["total_bytes"]:
        return f"downloading the model: {activity['bytes'] / 1e6:,.0f} of {activity['total_bytes'] / 1e6:,.0f} MB"
    if activity or not evaluation["seconds"]:
        return str(activity["kind"] if activity else evaluation["status"])
    finish = evaluation["estimated_finish"]
    left = f", about {duration(finish - time.time())} left" if finish else ""
    return f"{rows / evaluation['seconds']:,.1f} rows/s measured{left}"


def _reason_to_wait(api: Api, evaluation: Json) -> str | None:
    workers = api.get("/system")["workers"]
    work = [work_id for worker in workers for work_id in worker["work"]]
    if not workers and not api.own:
        return "Waiting for a worker. Start one with `tiletune worker`."
    if not work or evaluation["id"] in work:
        return None
    if any(work_id.startswith("eval-") for work_id in work):
        return "Waiting for an earlier evaluation to end."
    return "Waiting for a job to save and make way. It goes on by itself afterwards."


def _set_aside(api: Api, evaluation: Json) -> None:
    """Stops an evaluation. It is kept if the same command could go on with it."""
    with suppress(EngineError):  # it has ended
        api.post(f"{path_of(evaluation)}/cancel")
    evaluation = api.get(path_of(evaluation))
    if evaluation["resumable"] and evaluation["progress"]["rows"] and api.task_of(evaluation).get("has_prompts"):
        tell_what_is_kept(evaluation, "Run the same command again to go on.")
    else:
        discard(api, evaluation)
