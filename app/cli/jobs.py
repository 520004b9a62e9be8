"""The commands that act on jobs and their models."""

import json
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from tiletune.app.cli.client import Api, AsJson, Json, Url, connect, is_sweep, job_path, sweep_path
from tiletune.app.cli.display import duration, follow, print_table, printable
from tiletune.app.cli.evaluation_report import print_task_figures
from tiletune.app.cli.model_names import is_saved, job_of
from tiletune.app.cli.service import DataDir
from tiletune.app.cli.sweep_display import follow_sweep, report_sweep
from tiletune.app.figures import own_figures, score_in_words
from tiletune.engine.errors import EngineError
from tiletune.engine.export.options import ExportDtype, ExportFormat, check_empty
from tiletune.engine.text.figures import figure, score_words

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.engine.training.events import Results

JobId = Annotated[str, Argument(metavar="JOB", help="A job's id, as `tiletune list` shows it.")]
JobOrSweep = Annotated[str, Argument(metavar="JOB_OR_SWEEP", help="The id of a job or of a sweep.")]
Format = Annotated[ExportFormat, Option("--format")]
Dtype = Annotated[ExportDtype, Option(help="The saved weights' type. Only gguf takes q8_0 and q4_0.")]
Checkpoint = Annotated[str, Option(help="chosen (the job's model), final (its last step), best or a step.")]
Output = Annotated[Path | None, Option("--output", "-o", help="A new or empty folder. By default, the job's id.")]


def list_jobs(
    limit: int = 20,
    files: Annotated[bool, Option("--files", help="List the uploads instead.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs, newest first."""
    with connect(url, data_dir) as api:
        page = api.get("/files" if files else "/fine_tuning/jobs", limit=limit)
    if as_json:
        print(json.dumps(page))
    elif files:
        rows = [[file["id"], file["filename"], f"{file['bytes']:,}"] for file in page["data"]]
        print_table(None, ["Upload", "Name", "Bytes"], rows)
    elif not page["data"]:
        print("There are no jobs yet. Start one with `tiletune train FILE`.")
    else:
        print_table(None, ["Job", "Status", "Model", "Step", "Validation loss", "Score"], list(map(_row, page["data"])))


def watch(job_id: JobOrSweep, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Show the progress of a job or a sweep until it ends or pauses."""
    with connect(url, data_dir, to_train=True) as api:
        if is_sweep(job_id):
            report_sweep(follow_sweep(api, api.get(sweep_path(job_id))), as_json)
        else:
            job = follow(api, api.get(job_path(job_id)))
            report(job, scores_of(api, job), as_json)


def pause(job_id: JobId, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Save a job and set it aside."""
    _act("pause", job_id, url, data_dir, as_json)


def resume(job_id: JobId, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Put a job back in the queue, if it is paused or has failed with a checkpoint."""
    _act("resume", job_id, url, data_dir, as_json)


def cancel(job_id: JobOrSweep, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """End a job, or all the unfinished jobs of a sweep. What they have trained can still be downloaded."""
    if not is_sweep(job_id):
        _act("cancel", job_id, url, data_dir, as_json)
        return
    with connect(url, data_dir) as api:
        sweep = api.post(f"{sweep_path(job_id)}/cancel")
    state = "cancelled" if sweep["finished_at"] else "saving, and will be cancelled"
    print(json.dumps(sweep) if as_json else f"{sweep['id']} is {state}.")


def download(
    job_id: Annotated[str, Argument(metavar="JOB", help="A job's id, an alias, or a saved folder to write again.")],
    output: Output = None,
    kind: Format = "transformers",
    dtype: Dtype = "float32",
    checkpoint: Checkpoint = "chosen",
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Save a job's model in a folder."""
    if is_saved(job_id):
        from tiletune.app.answering.opened import open_folder
        from tiletune.app.library.saving import save_again

        if checkpoint != "chosen":
            raise BadParameter("A saved folder has one step's weights. For --checkpoint, give its job's id.")
        folder = save_again(
            open_folder(Path(job_id)), output or Path(f"{Path(job_id).resolve().name}-{kind}"), kind, dtype
        )
    else:
        with connect(url, data_dir) as api:
            if not job_id.startswith("ftjob-"):
                job_id, checkpoint = job_of(api, job_id, checkpoint)
            folder = save_model(api, api.get(job_path(job_id))["id"], output, kind, checkpoint, dtype)
    print(json.dumps({"output": str(folder)}) if as_json else f"Saved the model in {folder}")


def save_model(api: Api, job_id: str, output: Path | None, kind: str, checkpoint: str, dtype: str = "float32") -> Path:
    """Downloads a job's model, unpacks it in `output` or in a folder named after the job, and returns that folder."""
    folder = output or Path(job_id)
    check_empty(folder)
    query = {"format": kind, "checkpoint": checkpoint, "dtype": dtype}
    with api.http.stream("GET", f"{job_path(job_id)}/download", params=query) as reply:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(reply.iter_bytes())
            with zipfile.ZipFile(file) as archive:
                archive.extractall(folder)
    return folder


def scores_of(api: Api, job: Json) -> Json:
    """Returns the scores of a job's model on its held-out rows, or nothing if it has none."""
    with suppress(EngineError):
        if job["status"] == "succeeded" and job["results"]["score_name"]:
            return api.get(f"{job_path(job['id'])}/scores")
    return {}


def report(job: Json, scores: Json, as_json: bool, folder: Path | None = None, checkpoint: str = "chosen") -> None:
    """Prints how a job ended, and exits with 1 unless it succeeded."""
    results = job["results"]
    if as_json:
        print(json.dumps(job | ({"output": str(folder)} if folder else {})))
    elif job["status"] != "succeeded":
        cause = job["error"]["message"] if job["error"] else job["stop_reason"] or ""
        print(printable(f"The job {job['id']} is {job['status']}. {cause}"), file=sys.stderr)
    else:
        joules, source = results["energy"]["joules"], results["energy"]["source"]
        basis = "estimated" if source == "estimated" else f"measured by {source}"
        basis += ", on a machine shared with other jobs" * results["energy"]["shared"]
        steps = job["progress"]["step"]
        work = f"{steps:,} step{'s' * (steps != 1)} in {duration(results['seconds'])}"
        print(f"{job['fine_tuned_model']}: {work}, {joules:,.0f} J {basis}")
        _print_model(job, scores)
        if folder:
            print(f"Saved {'the model' if checkpoint == 'chosen' else f'the checkpoint {checkpoint}'} in {folder}")
    if job["status"] != "succeeded":
        raise Exit(1)


def _results_of(job: Json) -> "Results":
    from tiletune.engine.training.events import Results

    return Results.model_validate(job["results"], extra="ignore")


def _print_model(job: Json, scores: Json) -> None:
    """Prints which step is a job's model, and its figures beside those that it started with."""
    results, last_step = _results_of(job), job["progress"]["step"]
    if results.chosen_step != last_step:
        print(
            f"The model is step {results.chosen_step:,}, since step {last_step:,} did worse. "
            f"To save the last step: tiletune download {job['id']} --checkpoint final --output FOLDER"
        )
    if name := results.score_name:
        print(f"The trained model: {score_in_words(results)}")
        before = figure(name, results.initial_score or 0)
        if not results.initial_step:
            print(f"The base model: {before}")
        elif name == "recall_at_1":  # a search has no head, and its first step changes nothing
            is_kept = results.chosen_step == results.initial_step
            print(f"The base model: {before}{'. Training did not beat it, so the model is unchanged.' * is_kept}")
        elif results.chosen_step != results.initial_step:
            print(f"Before fine-tuning, with the head alone trained: {before}")
        if results.majority_score is not None:
            print(f"Always giving the commonest label: {results.majority_score:.1%}")
        print_task_figures(scores)
    elif results.chosen_valid_loss is not None:
        print(f"Validation loss: {results.initial_valid_loss:.3f} before, {results.chosen_valid_loss:.3f} after")
    if results.threshold:
        print(results.threshold.in_words())
    if results.trails_the_base:
        print("Training did not help: on the held-out data, the model is no better than the base model.")


def _act(verb: str, job_id: str, url: str | None, data_dir: Path | None, as_json: bool) -> None:
    """Pauses, resumes or cancels a job, and prints its new status."""
    with connect(url, data_dir) as api:
        job = api.post(f"{job_path(job_id)}/{verb}")
    stopping = job["progress"]["stopping"]
    state = f"saving, and will be {stopping}" if stopping else job["status"]
    print(json.dumps(job) if as_json else f"{job['id']} is {state}.")


def _row(job: Json) -> list[str]:
    """Returns a job's cells in the table of `tiletune list`."""
    progress, name = job["progress"], job["results"]["score_name"]
    loss, score, _ = own_figures(_results_of(job), job["status"])
    steps = f"{progress['step']:,}/{progress['total_steps']:,}" if progress["total_steps"] else ""
    figures = (
        "" if loss is None else f"{loss:.3f}",
        "" if score is None else f"{score_words(name)} {figure(name, score)}",
    )
    return [job["id"], job["status"], job["model"], steps, *figures]
