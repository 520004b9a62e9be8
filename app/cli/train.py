"""`tiletune train` uploads the data, trains with a progress bar, and saves the model."""

import math
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from tiletune.app.cli.client import Api, AsJson, Json, Url, connect
from tiletune.app.cli.display import follow, previewed, printable, watchable
from tiletune.app.cli.job_body import Data, MinPrecision, Model, Settings, nested, setting, upload
from tiletune.app.cli.jobs import Checkpoint, Dtype, Format, Output, report, save_model, scores_of
from tiletune.app.cli.model_names import model_name
from tiletune.app.cli.service import DataDir
from tiletune.engine.errors import EngineError
from tiletune.engine.export.options import ExportFormat, check_dtype, check_empty, check_format
from tiletune.engine.operating_system import quote_argument


def train(
    data: Data,
    model: Model = "auto",
    lora: Annotated[bool, Option("--lora", help="Train small adapters, not every weight, to save memory.")] = False,
    lora_layers: Annotated[
        int | None, Option(metavar="N", help="Train adapters on the last N blocks only. Implies --lora.")
    ] = None,
    quantization: Annotated[
        Literal["q8_0", "q4_0"] | None, Option(help="Hold the frozen weights in 8 or 4 bits. Implies --lora.")
    ] = None,
    recompute: Annotated[
        bool | None, Option(help="Trade time for memory, with the same result. By default, memory decides.")
    ] = None,
    continue_adapter: Annotated[
        bool, Option("--continue-adapter", help="Train the adapter of a LoRA job's model further.")
    ] = False,
    task: Annotated[
        Literal["label", "tags", "number", "spans", "search", "json", "reply", "preference", "text"] | None,
        Option(help="By default, it is found in the file."),
    ] = None,
    method: Annotated[
        Literal["supervised", "dpo"] | None, Option(help="dpo learns from pairs of a chosen and a rejected reply.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Choose the number of steps so that the job takes this long.")] = None,
    min_precision: MinPrecision = None,
    max_steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    sequence_length: int | None = None,
    learning_rate: float | None = None,
    validation_file: Annotated[Path | None, Option(exists=True)] = None,
    header: Annotated[
        bool | None, Option(help="Whether a table's first row names its columns. By default, it is found in the file.")
    ] = None,
    text_column: str | None = None,
    label_column: Annotated[str | None, Option(help="The column to predict from the text.")] = None,
    prompt_column: str | None = None,
    completion_column: str | None = None,
    system: Annotated[
        str | None, Option(help='The system message of rows that have none. "" means none at all.')
    ] = None,
    backend: Literal["npu", "cpu"] | None = None,
    arithmetic: Annotated[
        Literal["auto", "bfloat16", "sampled", "int8"] | None,
        Option(help="bfloat16 takes no shortcut in the backward pass. auto, the default, is the fastest on this CPU."),
    ] = None,
    seed: int | None = None,
    suffix: Annotated[str | None, Option(help="Goes into the model's name.")] = None,
    settings: Settings = None,
    output: Output = None,
    kind: Format = "transformers",
    dtype: Dtype = "float32",
    checkpoint: Checkpoint = "chosen",
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Fine-tune a model on files or folders, and save it."""
    if minutes is not None and not 0 < minutes < math.inf:
        raise BadParameter("--minutes takes a number above 0.")
    if minutes and (epochs or max_steps):
        raise BadParameter("--minutes chooses the job's length, so leave out --epochs and --max-steps.")
    fields: Json = {
        "model": model,
        "task": task,
        "method.type": method,
        "min_precision": min_precision,
        "continue_adapter": continue_adapter or None,
        "budget.seconds": 60 * minutes if minutes else None,
        "budget.fit": True if minutes else None,
        "lora": {} if lora else None,
        "lora.layers": lora_layers,
        "lora.quantization": quantization,
        "recompute": recompute,
        "backend": backend,
        "arithmetic": arithmetic,
        "seed": seed,
        "suffix": suffix,
        "hyperparameters.max_steps": max_steps,
        "hyperparameters.n_epochs": epochs,
        "hyperparameters.batch_size": batch_size,
        "hyperparameters.sequence_length": sequence_length,
        "hyperparameters.learning_rate": learning_rate,
        "data.header": header,
        "data.text_column": text_column,
        "data.label_column": label_column,
        "data.prompt_column": prompt_column,
        "data.completion_column": completion_column,
        "data.system": system,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    given.update(map(setting, settings or []))
    body = nested(given)
    if kind == "adapter" and body.get("lora") is None and not body.get("continue_adapter"):
        raise BadParameter("--format adapter needs --lora.")
    if kind == "gguf" and body.get("model", "auto") == "auto":  # which might choose an encoder
        body["model"] = "gpt2"
    check_dtype(kind, dtype)
    if output:
        check_empty(output)
    with connect(url, data_dir, to_train=True, to_save=True) as api:
        body["model"] = model_name(api, str(body["model"]))
        body["training_file"] = upload(api, *data)
        if validation_file:
            body["validation_file"] = upload(api, validation_file)
        if kind in ("gguf", "onnx"):
            _check_format(api, kind, body)
        job = api.post("/fine_tuning/jobs", json=body)
        with watchable(api, "job", job["id"]):
            job = follow(api, job)
        folder = save_model(api, job["id"], output, kind, checkpoint, dtype) if job["status"] == "succeeded" else None
        scores = scores_of(api, job)
    report(job, scores, as_json, folder, checkpoint)
    if folder and not as_json and job["results"]["score_name"] and kind == "transformers":
        _print_next_commands(folder, job["results"]["score_name"], url, data_dir)


def _check_format(api: Api, kind: ExportFormat, body: Json) -> None:
    """Refuses a format that cannot hold the model, before anything is trained."""
    try:
        check_format(kind, is_encoder=previewed(api, body)["data"]["for_encoder"])
    except EngineError:
        for field in ("training_file", "validation_file"):
            if field in body:
                api.http.delete(f"/files/{body[field]}")
        raise


def _print_next_commands(folder: Path, score_name: str, url: str | None, data_dir: Path | None) -> None:
    """Prints the commands that put a saved model to work."""
    model = quote_argument(str(folder) if folder.is_absolute() else f"./{folder}")  # so that it is no name or option
    service = ["--url", url] if url else ["--data-dir", str(data_dir)] if data_dir else []
    flags = "".join(f" {quote_argument(word)}" for word in service)
    print(printable(f"To score it on rows that it has not seen: tiletune eval {model} FILE{flags}"))
    goal, files = ("search", "QUERIES --passages FILE") if score_name == "recall_at_1" else ("fill in new rows", "FILE")
    print(printable(f"To {goal}: tiletune predict {model} {files} --output OUT.csv{flags}"))
