"""`tiletune sweep` uploads the data, runs a job for each combination of some settings, and ranks them."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from tiletune.app.cli.client import AsJson, Json, Url, connect
from tiletune.app.cli.display import watchable
from tiletune.app.cli.job_body import Data, Model, Settings, nested, setting, upload, value_of
from tiletune.app.cli.model_names import model_name
from tiletune.app.cli.service import DataDir
from tiletune.app.cli.sweep_display import follow_sweep, report_sweep
from tiletune.engine.errors import EngineError


def sweep(
    data: Data,
    grid: Annotated[
        list[str],
        Option(
            metavar="FIELD=A,B,C",
            help="A job's field with the values to try, such as hyperparameters.learning_rate=1e-4,3e-4. May be given "
            "several times.",
        ),
    ],
    model: Model = "auto",
    lora: Annotated[bool, Option("--lora", help="Train small adapters, not every weight, to save memory.")] = False,
    early_stopping: Annotated[
        bool, Option("--early-stopping", help="Stop the worse half of the jobs at a quarter, and again at half.")
    ] = False,
    max_steps: int | None = None,
    epochs: int | None = None,
    validation_file: Annotated[Path | None, Option(exists=True)] = None,
    text_column: str | None = None,
    label_column: Annotated[str | None, Option(help="The column to predict from the text.")] = None,
    settings: Settings = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Fine-tune once for each combination of some settings, and rank the jobs."""
    fields: Json = {
        "model": model,
        "lora": {} if lora else None,
        "hyperparameters.max_steps": max_steps,
        "hyperparameters.n_epochs": epochs,
        "data.text_column": text_column,
        "data.label_column": label_column,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    job = nested(given | dict(map(setting, settings or [])))
    body = {"job": job, "grid": grid_of(grid), "early_stopping": {} if early_stopping else None}
    with connect(url, data_dir, to_train=True) as api:
        job["model"] = model_name(api, str(job["model"]))
        file_ids = {"training_file": upload(api, *data)}
        if validation_file:
            file_ids["validation_file"] = upload(api, validation_file)
        job.update(file_ids)
        try:
            created = api.post("/fine_tuning/sweeps", json=body)
        except EngineError:
            for file_id in file_ids.values():
                api.http.delete(f"/files/{file_id}")
            raise
        with watchable(api, "sweep", created["id"]):
            last = follow_sweep(api, created)
    report_sweep(last, as_json)


def grid_of(flags: list[str]) -> dict[str, list[Any]]:
    """Reads each FIELD=A,B,C. If the values are all JSON, they may hold commas of their own. `.5` is 0.5."""
    grid: dict[str, list[Any]] = {}
    for flag in flags:
        field, _, text = (part.strip() for part in flag.partition("="))
        values = value_of(f"[{text}]")
        if not isinstance(values, list):
            values = [
                value_of(re.sub(r"^\.(?=[0-9]+$)", "0.", part.strip())) for part in text.split(",") if part.strip()
            ]
        if not field or not values:
            raise BadParameter(f"--grid takes FIELD=A,B,C, not {flag!r}.")
        grid.setdefault(field, []).extend(values)
    return grid
