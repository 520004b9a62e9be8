"""The process that surveys an evaluation's file, and answers its rows or packs them for a cluster.

It writes nothing: its worker stores what it sends.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tiletune.app.answering.opened import Opened
from tiletune.app.answering.reading import KeptRows, Origin, read_file
from tiletune.app.child.channel import Channel
from tiletune.app.child.share import host_for_work
from tiletune.app.cluster.shipment import pack
from tiletune.app.models import catalog, job_data
from tiletune.app.models.trained_task import trained_options
from tiletune.app.processes.place import Placed
from tiletune.app.store import files, held_checkpoints, jobs
from tiletune.app.store.records import Activity, Base, EvaluationRecord, JobRecord
from tiletune.app.worker.evaluation_order import EvaluationOrder
from tiletune.app.worker.messages import Surveyed
from tiletune.engine.data.options import DataOptions
from tiletune.engine.errors import DataError
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.training.backend_choice import choose_backend


class EvaluationProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._database = channel, channel.database

    def work(self, evaluation: EvaluationRecord) -> None:
        with _blaming_the_file():
            if self._channel.settings.ray:
                order, _ = self._survey(evaluation, *self._open(evaluation))
                self._channel.send(pack(order))
            else:
                self._answer(evaluation)

    def _answer(self, evaluation: EvaluationRecord) -> None:
        channel = self._channel
        channel.send(Placed())
        base, job, opened = self._open(evaluation)
        backend = choose_backend(host_for_work(channel.settings))
        model, _ = load_model(opened.weights, backend)
        kept = KeptRows()
        order, tokenizer = self._survey(evaluation, base, job, opened, kept)
        for answered in order.answers(model, backend, tokenizer, channel.should_stop, kept.rows):
            channel.send(answered)

    def _survey(
        self,
        evaluation: EvaluationRecord,
        base: Base,
        job: JobRecord | None,
        opened: Opened,
        kept: KeptRows | None = None,
    ) -> tuple[EvaluationOrder, Tokenizer]:
        """Reads the file to its end, and reports what is in it. Returns the order to answer it, with its tokenizer."""
        database, options, weights = self._database, evaluation.data, opened.weights
        assert options  # they go only with the file, which an unfinished evaluation keeps
        self._channel.send(Activity(kind="preparing"))
        with database.read() as db:
            source = job_data.source_of(database, files.get(db, evaluation.file_id))
            file = files.find(db, job.settings.training_file) if job else None
        training = (job_data.source_of(database, file), trained_options(job)) if job and file else None
        origin = Origin(
            job.settings.data if job else DataOptions(), training, lambda: catalog.small_folder(database, base)
        )
        task, tokenizer, tokenizer_folder, found, threshold = read_file(
            opened, source, options, evaluation.min_precision, origin, kept
        )
        self._channel.send(Surveyed(None if job else base, task, found, threshold))
        order = EvaluationOrder(
            model_folder=weights.folder,
            checkpoint_folder=weights.checkpoint,
            tokenizer_folder=tokenizer_folder,
            chat_template=tokenizer.chat_template,
            rules=tokenizer.rules,
            source=source,
            options=options,
            trained_task=opened.task,
            task=task,
            answered_rows=evaluation.rows,
        )
        return order, tokenizer

    def _open(self, evaluation: EvaluationRecord) -> tuple[Base, JobRecord | None, Opened]:
        """Opens the model. A base model is held to one revision, which every later attempt then needs too."""
        if evaluation.job_id:
            job = jobs.read(self._database, evaluation.job_id)
            return job.base, job, self._open_tuned(job, evaluation)
        assert evaluation.base
        base = catalog.pinned(self._database, evaluation.base)
        catalog.whole_folder(self._database, base, self._report_download)
        return base, None, catalog.open_model(self._database, f"{base.origin}@{base.revision}")

    def _open_tuned(self, job: JobRecord, evaluation: EvaluationRecord) -> Opened:
        """Opens the checkpoint that is held for the evaluation, or else the job's own."""
        database = self._database
        if not (held := held_checkpoints.find(database.data, job.id, evaluation.id)):
            return catalog.open_model(database, evaluation.model)
        return catalog.with_weights(database, job, Weights(catalog.folder_under(database, job), held))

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
