"""The process that validates a job, and trains it or packs it for a cluster.

It writes no database: its worker stores what it reports.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiletune.app.child.channel import Channel
from tiletune.app.child.reading_reports import reading_reported
from tiletune.app.child.share import host_for_work
from tiletune.app.cluster.shipment import pack
from tiletune.app.models import catalog, earlier_choice, job_data
from tiletune.app.planning import job_plan
from tiletune.app.processes.place import Placed
from tiletune.app.store.records import Activity, JobRecord
from tiletune.app.worker.job_order import JobOrder
from tiletune.app.worker.messages import Assignment, Chosen, Validated
from tiletune.engine import hub
from tiletune.engine.data.tokens.dataset import Dataset, open_if_whole
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import DataError, ModelError, TemporaryError
from tiletune.engine.models.registry import read_config
from tiletune.engine.training import events, schedule
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.estimate import check_fits
from tiletune.engine.training.memory import check_memory
from tiletune.engine.training.spec import RunSpec


class JobProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._database = channel, channel.database

    def work(self, assignment: Assignment) -> None:
        try:
            self._run(assignment)
        except ModelError:  # this is the model's own fault only if its files are still there, and are the same
            with _base_may_return():
                catalog.small_folder(self._database, assignment.job.base)
            raise

    def _run(self, assignment: Assignment) -> None:
        job, channel = assignment.job, self._channel
        with reading_reported(channel):
            spec = self._validate_again(job) if job.dataset else self._validate(job)
        if not assignment.workspace:
            return
        order = JobOrder(spec, self._database.data.jobs / job.id)
        if channel.settings.ray:
            shipment = pack(order)
            self._check_base(job)
            channel.send(shipment)
            return
        channel.send(Placed())
        host, workspace = host_for_work(channel.settings), Workspace(assignment.workspace)
        for event in order.run(host, channel.should_stop, workspace):
            if isinstance(event, events.Started):
                self._check_base(job)
            channel.send(event)

    def _check_base(self, job: JobRecord) -> None:
        """Checks the base's files again, since they may have been replaced while they were being read."""
        with _base_may_return():
            catalog.base_in_use(self._database, job.base)

    def _validate(self, job: JobRecord) -> RunSpec:
        """Checks the data, the memory and the disk, and only then fetches the base's weights."""
        database, host, survey = self._database, host_for_work(self._channel.settings), None
        if job.settings.model == "auto":
            choice, survey = earlier_choice.choose_model(database, job.settings, job.base, host)
            with _base_may_return():
                job.settings, job.base = catalog.with_choice(database, job.settings, choice)
            self._channel.send(Chosen(job.settings, job.base))
        with _base_may_return():
            job.base = catalog.pinned(database, job.base)
            folder = catalog.small_folder(database, job.base)
        job.base = job.base.model_copy(update={"licence": job.base.licence or hub.licence_of(folder)})
        dataset = job_data.dataset_for(database, job.settings, job.base, folder, survey)
        job.settings = job_plan.resolve_with_data(job.settings, dataset, folder, host)
        spec = job_plan.spec_of(job.settings, dataset, folder)
        merged = job_data.is_yet_to_be_merged(database, job.base)
        continues = job.settings.continue_adapter
        check_fits(spec, database.data.root, host.memory, continues_adapter=continues, merges_base=merged)
        with _base_may_return():
            folder = catalog.whole_folder(database, job.base, self._report_download)
        warnings = job_plan.fused_adapter_warnings(job.settings, catalog.adapter_of(database, job.settings.model))
        for warning in warnings + base_warnings(job_plan.spec_of(job.settings, dataset, folder)):
            self._channel.send(events.Notice(level="warn", message=warning))
        return self._report_validated(job, dataset, folder)

    def _validate_again(self, job: JobRecord) -> RunSpec:
        """Finds the base and the dataset that a job began with. A damaged dataset is made again, by the same rules."""
        database, settings = self._database, job.settings
        with _base_may_return():
            job.base = catalog.pinned(database, job.base)
            folder = catalog.base_in_use(database, job.base, self._report_download)
        cache = database.data.datasets_of(settings.training_file, settings.validation_file)
        dataset = open_if_whole(cache / str(job.dataset))
        if not dataset and not catalog.config_folder_of(database, job.id).exists():  # it has yet to take a step
            return self._validate(job)
        dataset = dataset or job_data.dataset_again(database, job)
        decisive = {"fingerprint", "sequence_length", "train", "validation"}
        if job.data_summary and job.data_summary.model_dump(include=decisive) != dataset.summary.model_dump(
            include=decisive
        ):
            raise DataError(
                "The job's tokens were lost, and its files now give other tokens. Restore the data directory's "
                "files/ or datasets/ from a backup and resume the job, or create a new one.",
                code="data_changed",
            )
        if self._channel.settings.jobs_at_once > 1:  # the shares may have been larger when it was first validated
            spec, share = job_plan.spec_of(job.settings, dataset, folder), host_for_work(self._channel.settings).memory
            check_memory(spec, read_config(folder), dataset, share, continues_adapter=settings.continue_adapter)
        return self._report_validated(job, dataset, folder)

    def _report_validated(self, job: JobRecord, dataset: Dataset, model_folder: Path) -> RunSpec:
        with _base_may_return():
            adapter_file = catalog.adapter_file(self._database, job.base)
        spec = job_plan.spec_of(job.settings, dataset, model_folder, adapter_file)
        steps = schedule.total_steps(spec.hyperparameters, len(dataset.train))
        self._channel.send(Validated(job.settings, job.base, dataset.folder.name, dataset.summary, steps))
        return spec

    def _report_download(self, done: int, total: int) -> None:
        self._channel.send(Activity(kind="downloading", bytes=done, total_bytes=total))


@contextmanager
def _base_may_return() -> Iterator[None]:
    """Makes a fault in reaching the base a temporary one. The base was there when the job was submitted."""
    try:
        yield
    except ModelError as error:
        raise TemporaryError(error.message, param=error.param, code=error.code) from error


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(JobProcess(own_channel).work)
