"""Finds where a command's model is: in the service, under some name, or only in a saved folder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument

from tiletune.app.cli.client import Api, Json, connect, job_path
from tiletune.app.cli.display import tell
from tiletune.app.cli.service import read_settings
from tiletune.app.data_dir import DataDir
from tiletune.engine.errors import EngineError
from tiletune.engine.export.options import RECORD_FILE
from tiletune.engine.export.saved import check_whole, read_record

Model = Annotated[str, Argument(metavar="MODEL", help="A saved folder, a model's name, an alias or a job's id.")]

_JOB_ID = re.compile(r"ftjob-\w*")


@contextmanager
def service_for(models: list[str], url: str | None, data_dir: Path | None, **work: bool) -> Iterator[Api | None]:
    """Yields the service that is to answer for some models, or None if they are folders that it does not hold.

    The service also knows what a model was trained on. No data directory is made for a folder.
    """
    data = DataDir(read_settings(data_dir=data_dir).data_dir)
    if url or any(_may_be_held(model, data) for model in models):
        with connect(url, data_dir, **work) as api:
            if any(_held_name(api, model) for model in models):
                yield api
                return
    yield None


def model_name(api: Api, model: str) -> str:
    """Returns the service's name for a model. A folder that it does not hold is copied into its models/."""
    if name := _held_name(api, model):
        return name
    if not api.data:
        cure = "Copy it into the models/ of that service's data directory, and give local:NAME."
        raise EngineError(f"The service does not hold the model in {model}. {cure}", code="model_not_found")
    from tiletune.app.models import local_models

    name = f"local:{local_models.add(api.data, Path(model))}"
    tell(f"The service has a copy of {model} as {name}, in {api.data.models}.")
    return name


def is_saved(model: str) -> bool:
    """Tells whether a name is that of a model's folder. A job's id outranks the folder that is named after it."""
    files = (os.path.join(model, name) for name in (RECORD_FILE, "config.json"))  # noqa: PTH118 (it may be no path)
    return bool(model) and not _JOB_ID.fullmatch(model) and any(map(os.path.isfile, files))


def job_of(api: Api, model: str, checkpoint: str) -> tuple[str, str]:
    """Returns the job that made a model, and the checkpoint that the model is, unless another is asked for."""
    described = api.get(f"/models/{quote(model)}")
    if not described["job_id"]:
        raise EngineError(f"No job made {model}, so it has no download. Give a job's id.", code="job_not_found")
    _, is_a_checkpoint, step = (described["alias_of"] or model).partition(":ckpt-step-")
    return described["job_id"], step if is_a_checkpoint and checkpoint == "chosen" else checkpoint


def _may_be_held(model: str, data: DataDir) -> bool:
    """Tells whether the service must be asked, which takes a second if it has to be started."""
    if _is_only_a_path(model) or (_JOB_ID.fullmatch(model) and is_saved(f"./{model}")):
        record = read_record(Path(model))
        return bool(record and _JOB_ID.fullmatch(record.job_id) and (data.jobs / record.job_id).exists())
    return not is_saved(model) or data.database.exists()


def _held_name(api: Api, model: str) -> str | None:
    """Returns the name under which the service holds a model, or None for a folder that it does not hold.

    A job's id or a model's name outranks a folder that is called the same, which is then given as ./NAME.
    """
    if _JOB_ID.fullmatch(model):
        try:
            return _chosen_name(api, model)
        except EngineError as error:
            if error.code == "job_not_found" and is_saved(f"./{model}"):
                return None
            raise
    if _is_only_a_path(model):
        return _saved_name(api, Path(model))
    aliased = None
    if "/" not in model:
        with suppress(EngineError):
            aliased = str(api.get(f"/aliases/{quote(model, errors='replace')}")["model"]) if model else None
    if not is_saved(model):
        return aliased or model
    saved = _saved_name(api, Path(model))
    if aliased and aliased != saved:
        from tiletune.app.models import local_models

        if aliased.startswith("local:") and aliased == f"local:{local_models.name_for(Path(model))}":
            return aliased
        cause = f"{model} is a folder here, and also an alias of another model."
        raise EngineError(f"{cause} Give ./{model} for the folder, or {aliased}.", code="ambiguous_model")
    return model if not aliased and any(each["id"] == model for each in api.get("/models")["data"]) else saved


def _is_only_a_path(model: str) -> bool:
    return model.startswith(".") or bool(Path(model).anchor)


def _saved_name(api: Api, folder: Path) -> str | None:
    """Returns the name of the checkpoint that was saved in a folder, if the service still holds it."""
    if not (record := read_record(folder)):
        return None
    name = None
    with suppress(EngineError):
        name = _checkpoint_name(api, api.get(job_path(record.job_id)), record.step)
    if name and record.format == "transformers":
        check_whole(folder, record)
    return name


def _chosen_name(api: Api, job_id: str) -> str:
    job = api.get(job_path(job_id))
    if job["fine_tuned_model"]:
        return str(job["fine_tuned_model"])
    latest = api.get(f"{job_path(job_id)}/checkpoints", limit=1)["data"]
    advice = f" Name its latest checkpoint: {latest[0]['fine_tuned_model_checkpoint']}" if latest else ""
    raise EngineError(f"The job is {job['status']}, and has no final model.{advice}", code="no_weights")


def _checkpoint_name(api: Api, job: Json, step: int) -> str | None:
    if job["fine_tuned_model"] and job["results"]["chosen_step"] == step:
        return str(job["fine_tuned_model"])
    kept = api.get(f"{job_path(job['id'])}/checkpoints", limit=1000)["data"]
    return next((each["fine_tuned_model_checkpoint"] for each in kept if each["step_number"] == step), None)
