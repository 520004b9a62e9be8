"""The process that answers an evaluation's rows. It writes nothing: its worker stores what it sends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

from tiletune.app import models
from tiletune.app.child.channel import Channel
from tiletune.app.store import files
from tiletune.app.store.evaluation_rows import AnsweredRow
from tiletune.app.store.records import Activity, Base, JobRecord
from tiletune.app.worker.evaluation_messages import Answered, EvaluationAssignment, Surveyed
from tiletune.app.worker.evaluation_survey import survey, training_prompts
from tiletune.engine.data.asking import AskedRow, find_task, read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import with_template
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError, EngineError, ModelError, StoppedError
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE, Predictor
from tiletune.engine.text.chat import RAW_TEMPLATE
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.task import Task
from tiletune.engine.text.thinking import chosen_thinking
from tiletune.engine.text.tokenizer import Tokenizer, load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend

_LAYOUT_OPTIONS = {"template", "system", "thinking", "special_tokens"}  # which a tuned model's tokenizer has in it


class EvaluationProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._database = channel, channel.database
        self._backend = choose_backend(channel.settings.machine)

    def work(self, assignment: EvaluationAssignment) -> None:
        with suppress(StoppedError), _blaming_the_file():
            self._run(assignment)

    def _run(self, assignment: EvaluationAssignment) -> None:
        database, options = self._database, assignment.data
        with database.read() as db:
            source = Source(database.data.files / assignment.file_id, files.get(db, assignment.file_id).filename)
        if assignment.base:
            job, (base, loaded) = None, self._load_base(assignment.base)
        else:
            job, loaded = self._load_tuned(assignment.model)
            base = job.base
        self._channel.send(Activity(kind="preparing"))
        task = loaded.task or find_task(source, options)
        tokenizer = self._tokenizer(loaded, base, job, options, task)
        read = partial(read_rows, source, options, loaded.task, tokenizer, loaded.model.context_length)
        findings = Findings()
        found = survey(source, read(findings), findings, partial(training_prompts, database, job))
        self._channel.send(Surveyed(None if job else base, task, found))
        predictor = Predictor(loaded.model, self._backend, tokenizer, task)
        self._answer(predictor, islice(read(Findings()), assignment.answered_rows, None))

    def _load_base(self, base: Base) -> tuple[Base, models.Loaded]:
        """Loads a base model at one revision, which every later attempt then needs too."""
        base = models.pinned(self._database, base)
        models.whole_folder(self._database, base, self._report_download)
        return base, models.load(self._database, f"{base.origin}@{base.revision}", self._backend)

    def _load_tuned(self, name: str) -> tuple[JobRecord, models.Loaded]:
        try:
            tuned = models.find_tuned(self._database, name)
            assert tuned
            return tuned.job, models.load(self._database, name, self._backend)
        except EngineError as error:
            if error.code not in ("checkpoint_not_found", "no_weights"):
                raise
            message = f"The checkpoint's job went on, and has pruned it. {error.message} Evaluate one that it keeps."
            raise ModelError(message, param="model", code="checkpoint_not_found") from error

    def _tokenizer(
        self, loaded: models.Loaded, base: Base, job: JobRecord | None, options: DataOptions, task: Task
    ) -> Tokenizer:
        """Returns the tokenizer that training with these options would use. For its own options, a model has it."""
        trained = job.settings.data if job else DataOptions()
        if loaded.task and options.model_dump(include=_LAYOUT_OPTIONS) == trained.model_dump(include=_LAYOUT_OPTIONS):
            return loaded.tokenizer
        rules = TokenRules(version=loaded.tokenizer.rules.version, special_tokens=options.special_tokens)
        template = RAW_TEMPLATE if options.template == "raw" else None
        tokenizer = load_tokenizer(models.small_folder(self._database, base), template, rules)
        thinks = chosen_thinking(loaded.tokenizer.chat_template) if options.thinking is None else options.thinking
        return with_template(tokenizer, options, task.name, bool(thinks) and task.name == "reply")

    def _answer(self, predictor: Predictor, rows: Iterator[AskedRow]) -> None:
        began = time.monotonic()
        while group := list(islice(rows, QUESTIONS_AT_ONCE)):
            predictions = predictor.predict([row.question for row in group], self._channel.should_stop)
            answered = [
                AnsweredRow(
                    number=row.number,
                    cells=row.cells,
                    prompt=row.prompt,
                    expected=row.question.expected,
                    prediction=prediction,
                )
                for row, prediction in zip(group, predictions, strict=True)
            ]
            ended = time.monotonic()
            self._channel.send(Answered(answered, ended - began))
            began = ended

    def _report_download(self, done: int, total: int) -> None:
        self._channel.send(Activity(kind="downloading", bytes=done, total_bytes=total))


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """Names the request's `file` in an error of the data that names no option."""
    try:
        yield
    except DataError as error:
        error.param = error.param if (error.param or "").startswith("data.") else "file"
        raise


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(EvaluationProcess(own_channel).work)
