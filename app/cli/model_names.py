"""Finds the service's name for a model that a command was given as a name, a job's id or a saved folder."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument

from tiletune.app.cli.client import Api, job_path
from tiletune.engine.errors import EngineError
from tiletune.engine.export.options import RECORD_FILE, ExportRecord

Model = Annotated[
    str, Argument(metavar="MODEL", help="A model's name, a job's id, or the folder that `tiletune train` saved.")
]

_JOB_ID = re.compile(r"ftjob-\w*")
# A download of release 0.1.0 has no record. Its README.md names its model, and the step of its weights.
_CARD = re.compile(r"^# `ft:[^`\n]*:([0-9a-f]{24})`$.*?^\| Step of these weights \| ([0-9]{1,9}) \|$", re.M | re.S)
_AS_A_BASE = "To use the folder's own weights, copy it into the data directory's models/, and give local:NAME."


def model_name(api: Api, model: str) -> str:
    """Returns the name. A folder stands for the checkpoint that was saved in it, which the service must still hold.

    A job's id or a model's name outranks a folder that is called the same, which is then given as ./NAME.
    """
    if _JOB_ID.fullmatch(model):
        return _chosen_name(api, model)
    folder = Path(model)
    saved = _saved_checkpoint(folder)
    if saved and all(offered["id"] != model for offered in api.get("/models")["data"]):
        try:
            return _checkpoint_name(api, *saved)
        except EngineError as error:
            raise EngineError(f"{folder} was saved from a job. {error.message} {_AS_A_BASE}", code=error.code) from None
    if (folder / "config.json").is_file() and not _is_a_name(api, model):
        raise EngineError(f"{folder} has no {RECORD_FILE} that names a job. {_AS_A_BASE}", code="model_not_found")
    return model


def _saved_checkpoint(folder: Path) -> tuple[str, int] | None:
    """Returns the job and the step that a folder was downloaded from, if it is a download."""
    if (path := folder / RECORD_FILE).is_file():
        try:
            record = ExportRecord.model_validate_json(path.read_text(encoding="utf-8-sig"), extra="ignore")
        except ValueError:
            message = f"{path} cannot be read: a newer tiletune wrote it, or it was changed. Give the job's id instead."
            raise EngineError(message, code="model_not_found") from None
        return record.job_id, record.step
    card = folder / "README.md"
    found = _CARD.search(card.read_text(encoding="utf-8", errors="replace")) if card.is_file() else None
    return (f"ftjob-{found[1]}", int(found[2])) if found else None


def _is_a_name(api: Api, model: str) -> bool:
    if model.startswith(".") or Path(model).root:
        return False
    try:
        api.get(f"/models/{quote(model)}")
    except EngineError:
        return False
    return True


def _chosen_name(api: Api, job_id: str) -> str:
    job = api.get(job_path(job_id))
    if job["fine_tuned_model"]:
        return str(job["fine_tuned_model"])
    latest = api.get(f"{job_path(job_id)}/checkpoints", limit=1)["data"]
    advice = f" Name its latest checkpoint: {latest[0]['fine_tuned_model_checkpoint']}" if latest else ""
    raise EngineError(f"The job is {job['status']}, and has no final model.{advice}", code="no_weights")


def _checkpoint_name(api: Api, job_id: str, step: int) -> str:
    job = api.get(job_path(job_id))
    if job["fine_tuned_model"] and job["results"]["chosen_step"] == step:
        return str(job["fine_tuned_model"])
    for checkpoint in api.get(f"{job_path(job_id)}/checkpoints", limit=1000)["data"]:
        if checkpoint["step_number"] == step:
            return str(checkpoint["fine_tuned_model_checkpoint"])
    raise EngineError(f"The job {job_id} no longer keeps its checkpoint of step {step}.", code="checkpoint_not_found")
