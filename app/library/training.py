"""`tiletune.train`, which plans a job as the service does, and runs it in the caller's own process.

The run lies in OUTPUT.unfinished/ until its model is saved. Its id is a digest of its files and its settings, so the
same call finds it again.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from tiletune.app.answering.opened import saved_task
from tiletune.app.figures import score_in_words
from tiletune.app.library import progress as bars
from tiletune.app.library.bases import Start, find_start
from tiletune.app.library.model import Model, load
from tiletune.app.library.names import StrPath, folder_named
from tiletune.app.library.rows import Rows, source_of
from tiletune.app.library.saving import check_replaceable, save
from tiletune.app.planning import job_plan, model_choice
from tiletune.app.planning.data_notices import notices_of
from tiletune.app.planning.hyperparameters import AskedHyperparameters
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.planning.request_faults import parsed
from tiletune.app.settings import Settings
from tiletune.engine import durable, hub
from tiletune.engine.data import prepare
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset, open_if_whole
from tiletune.engine.data.tokens.parent import Parent
from tiletune.engine.errors import EngineError, SettingError
from tiletune.engine.export.card import ModelCard
from tiletune.engine.export.saved import read_record
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.weights import Weights
from tiletune.engine.record import Record
from tiletune.engine.training import events, run
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.config_folder import CONFIG_FOLDER
from tiletune.engine.training.estimate import check_fits
from tiletune.engine.training.spec import Host

_PLAN_FILE = "plan.json"
_GROUPS = {"data": DataOptions.model_fields.keys(), "hyperparameters": AskedHyperparameters.model_fields.keys()}


class _Plan(Record):
    """Holds all that was decided before the first step, which a resumption must not decide again."""

    format_version: Literal[1] = 1
    settings: StoredSettings
    start: Start
    dataset: str


def train(
    training_file: Rows,
    *,
    output: StrPath | None = None,
    model: StrPath = "auto",
    validation_file: Rows | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    data_dir: StrPath | None = None,
    **fields: Any,
) -> Model:
    """Fine-tunes a model on a file, several files, a list of dicts or a frame, and saves it in `output`.

    It takes a job's fields as keywords, and those of its `data` and `hyperparameters` too. After an interruption, the
    same call goes on. Once the model is saved, the same call only loads it.
    """
    host = parsed(Settings, {} if threads is None else {"threads": threads}).machine
    with ExitStack() as stack:
        sources, notes = {}, []
        for field, rows in {"training_file": training_file, "validation_file": validation_file}.items():
            if rows is not None:
                sources[field], left_out = source_of(rows, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                notes += left_out
        request = _request(model, sources, fields)
        job_id = _id_of(request, sources, model)
        folder = Path(job_id if output is None else output).expanduser()
        if not (folder.is_dir() and (record := read_record(folder)) and record.job_id == job_id):
            check_replaceable(folder)
            directory = stack.enter_context(_run_directory(folder, job_id))
            stack.enter_context(threadpool_limits(None))  # which gives the caller's BLAS its threads back
            job = _Job(job_id, directory, host, shown=bars.is_watched() if progress is None else progress)
            for note in notes:
                job.tell(events.Notice(level="warn", message=note))
            plan = job.earlier_plan() or job.plan(request, sources, model, data_dir)
            job.save(plan, job.train(plan), folder)
    return load(folder, threads=host.threads)


def _request(model: StrPath, sources: dict[str, Source], fields: dict[str, Any]) -> JobRequest:
    fields = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in fields.items()}  # numpy's
    body = {"sample_prompts": [], "model": os.fspath(model)[-500:]} | dict.fromkeys(sources, "given") | fields
    if isinstance(body.get("method"), str):
        body["method"] = {"type": body["method"]}
    for group, names in _GROUPS.items():
        own = {name: body.pop(name) for name in list(body) if name in names and name not in JobRequest.model_fields}
        if own and isinstance(given := body.get(group) or {}, dict):
            if twice := own.keys() & given.keys():
                raise SettingError(f"{min(twice)} is given by itself and in {group}. Give it once.", param=min(twice))
            body[group] = given | own
    return parsed(JobRequest, body)


def _id_of(request: JobRequest, sources: dict[str, Source], model: StrPath) -> str:
    folder = None if model == "auto" else folder_named(model)
    base = folder and sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob("*tensors"))
    digest = hashlib.sha256(json.dumps([request.model_dump(mode="json", exclude_defaults=True), base]).encode())
    for source in sources.values():
        with source.path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"ftjob-{digest.hexdigest()[:24]}"


@contextmanager
def _run_directory(output: Path, job_id: str) -> Iterator[Path]:
    """Yields a run's directory, for this process alone. It stays after an error only if it has a checkpoint."""
    root = output.resolve().with_name(f"{output.resolve().name}.unfinished")
    directory, lock = root / job_id, FileLock(root / f"{job_id}.lock", blocking=False)
    with durable.storage_errors(root.parent):
        root.parent.mkdir(parents=True, exist_ok=True)
        root.mkdir(0o700, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise EngineError(f"Another process is training {output}. Wait for it.", code="output_exists") from None
        directory.mkdir(exist_ok=True)
    is_done = False
    try:
        yield directory
        is_done = True
    finally:
        if is_done or not Checkpoints(directory).steps():
            shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):  # it holds other runs
            Path(lock.lock_file).unlink(missing_ok=True)
            root.rmdir()


class _Job:
    def __init__(self, job_id: str, directory: Path, host: Host, *, shown: bool) -> None:
        self._id, self._directory, self._host, self._shown = job_id, directory, host, shown

    def tell(self, notice: events.Notice) -> None:
        if notice.level == "warn":
            warnings.warn(notice.message, stacklevel=_callers_level())
        elif self._shown:
            tqdm.write(notice.message, sys.stderr)

    def earlier_plan(self) -> _Plan | None:
        """Returns the plan of a run that has a checkpoint."""
        if not Checkpoints(self._directory).steps():
            shutil.rmtree(self._directory / CONFIG_FOLDER, ignore_errors=True)
            return None
        with suppress(OSError, ValueError):
            plan = _Plan.model_validate_json((self._directory / _PLAN_FILE).read_bytes())
            if open_if_whole(self._directory / plan.dataset):
                return plan
        cause = f"The unfinished run in {self._directory} is damaged, or a newer tiletune began it."
        raise EngineError(f"{cause} Delete that folder to start again.", code="damaged_checkpoint")

    def plan(self, request: JobRequest, sources: dict[str, Source], model: StrPath, data_dir: StrPath | None) -> _Plan:
        """Checks the data, the memory and the disk, and only then fetches the base's weights."""
        host, survey = self._host, None
        with bars.reading(shown=self._shown):
            if request.model == "auto":
                settings = job_plan.resolve_at_once(request, None)
                inputs = model_choice.surveyed(job_plan.inputs_of(settings, sources, None))
                choice, survey = model_choice.choose(inputs, settings, host), inputs.survey
                self.tell(events.Notice(level="info", message=choice.note))
                start = find_start(hub.repository_of(choice.model), data_dir)
                settings = job_plan.with_model(settings, choice, read_config(start.folder))
            else:
                start = find_start(model, data_dir)
                settings = job_plan.resolve_at_once(request, read_config(start.folder))
            parent = Parent(task) if (task := saved_task(start.folder)) else None
            inputs = job_plan.inputs_of(settings, sources, start.folder, parent)._replace(survey=survey)
            dataset = prepare.dataset_of(inputs, start.folder, self._directory)
        settings = job_plan.resolve_with_data(settings, dataset, start.folder, host)
        spec = job_plan.spec_of(settings, dataset, start.folder)
        check_fits(spec, self._directory, host.memory)
        start.fetch()
        for notice in notices_of(dataset.summary):
            self.tell(notice)
        for warning in base_warnings(spec):
            self.tell(events.Notice(level="warn", message=warning))
        plan = _Plan(settings=settings, start=start, dataset=dataset.folder.name)
        with durable.new_file(self._directory / _PLAN_FILE) as path:
            path.write_text(plan.model_dump_json(), encoding="utf-8")
        return plan

    def train(self, plan: _Plan) -> events.Finished:
        spec = job_plan.spec_of(plan.settings, Dataset(self._directory / plan.dataset), plan.start.folder)
        plan.start.fetch()
        with _saving_on_ctrl_c() as should_stop, ExitStack() as stack:
            for event in run.train(spec, self._directory, self._host, should_stop):
                match event:
                    case events.Started():
                        bar = stack.enter_context(bars.bar("step", event.total_steps, event.step, shown=self._shown))
                    case events.Fitted():
                        bar.total = event.total_steps
                    case events.Stepped(row=row) if row.train_loss is not None:
                        bar.set_postfix_str(f"loss {row.train_loss:.3f}", refresh=False)
                        bar.update(row.step - bar.n)
                    case events.Notice():
                        self.tell(event)
                    case events.Finished():
                        return event
                    case events.Stopped():
                        self.tell(events.Notice(level="info", message="The run is saved. The same call goes on."))
        raise AssertionError("only Ctrl-C stops a run")

    def save(self, plan: _Plan, end: events.Finished, output: Path) -> None:
        results, settings, checkpoints = end.results, plan.settings, Checkpoints(self._directory)
        step, config_folder = results.chosen_step or end.step, self._directory / CONFIG_FOLDER
        weights = Weights(plan.start.folder, checkpoints.whole_folder(step))
        if settings.budget.fit:
            settings = job_plan.with_fitted_steps(
                settings, end.step, len(Dataset(self._directory / plan.dataset).train)
            )
        saved = checkpoints.read(step)
        assert saved  # it has just been checked
        card = ModelCard(
            name=settings.model_name(self._id, plan.start.origin),
            job_id=self._id,
            quantization=settings.lora.quantization if settings.lora else None,
            checkpoint=checkpoints.describe(saved),
            last_step=end.step,
            settings=settings.for_the_card(),
            results=results,
            **plan.start.on_the_card(),
        )
        save(weights, config_folder, card, output)
        score = f", with {score_in_words(results)}" if results.score_name else ""
        self.tell(events.Notice(level="info", message=f"Saved the model in {output}{score}."))
        if results.trails_the_base:
            message = "Training did not help: on the held-out data, the model is no better than the base model."
            self.tell(events.Notice(level="warn", message=message))


def _callers_level() -> int:
    """Returns the `stacklevel` at which a warning names the line that called `train`."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next(level for level, (frame, _) in enumerate(frames, 1) if frame.f_code.co_filename != __file__)


@contextmanager
def _saving_on_ctrl_c() -> Iterator[Callable[[], events.Stop | None]]:
    """Yields a `should_stop` that Ctrl-C sets. A second one ends the run at once. A caller's own handler stays."""
    stop: list[events.Stop] = []

    def ask_to_stop(*_: object) -> None:
        stop.append("for_now")
        signal.signal(signal.SIGINT, signal.default_int_handler)

    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours := is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield lambda: next(iter(stop), None)
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if stop:
        raise KeyboardInterrupt
