"""The process that makes a download. It sends the checkpoint's step once that is open, and then the zip's bytes."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from tiletune.app.child.channel import Channel
from tiletune.app.models import catalog
from tiletune.app.models.trained_task import task_of
from tiletune.app.schemas.jobs import DownloadQuery
from tiletune.app.store import jobs
from tiletune.app.store.database import Database
from tiletune.app.store.records import Base, JobRecord
from tiletune.engine import hub
from tiletune.engine.export import archive
from tiletune.engine.export.adapter import AdapterStack
from tiletune.engine.export.card import ModelCard
from tiletune.engine.models.lora import Adapter
from tiletune.engine.models.weights import ADAPTER_FILE, Weights, open_own_files
from tiletune.engine.tensor_file import TensorFile
from tiletune.engine.training.events import Checkpoint

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CHUNK_BYTES = 4 << 20


class _ToParent(io.RawIOBase):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        self._channel.send(chunk := bytes(data))
        return len(chunk)


def download(channel: Channel, job_id: str, query: DownloadQuery) -> None:
    database = channel.database
    source: Weights | AdapterStack
    if query.format == "adapter":
        (job, checkpoint), (adapter, own_files) = catalog.open_with(database, job_id, query.checkpoint, _open_own)
        stack, first = _stack_under(database, job, adapter)
        source = stack._replace(own_files=own_files)
    else:
        (job, checkpoint), source = catalog.open_checkpoint(database, job_id, query.checkpoint)
        first = catalog.under_the_adapter(database, job)
    card = _card(job, checkpoint, first, query)
    config_folder, task = catalog.config_folder_of(database, job_id), task_of(database.data, job)
    files = archive.contents(source, config_folder, task, query.format, card, query.dtype)
    channel.send(checkpoint.step)
    with io.BufferedWriter(_ToParent(channel), _CHUNK_BYTES) as stream:
        archive.write_zip(files, stream)


def _open_adapter(checkpoint: Path) -> Adapter:
    return Adapter.open(checkpoint / ADAPTER_FILE)


def _open_own(checkpoint: Path) -> tuple[Adapter, dict[str, TensorFile]]:
    own_files = open_own_files(checkpoint)  # first, so that a checkpoint that is removed meanwhile is noticed
    return _open_adapter(checkpoint), own_files


def _stack_under(database: Database, job: JobRecord, adapter: Adapter) -> tuple[AdapterStack, JobRecord]:
    """Gathers the adapters that were fused into a job's base. Also returns the job that trained the first of them."""
    adapters, first = [adapter], catalog.under_the_adapter(database, job)
    while parent_id := first.base.job_id:
        parent = jobs.read(database, parent_id)
        if not parent.settings.lora:
            break
        adapters.insert(0, catalog.open_with(database, parent_id, str(first.base.step), _open_adapter)[1])
        first = catalog.under_the_adapter(database, parent)
    if first.base.repository:
        return AdapterStack(adapters, first.base.repository, first.base.revision), first
    return AdapterStack(adapters, _folder_of(first.base)), first


def _folder_of(base: Base) -> str:
    """Names a base that is not on the hub, with no path of this machine. A bare name could be a hub model's."""
    return f"./{base.job_id or base.local}"


def _card(job: JobRecord, checkpoint: Checkpoint, first: JobRecord, query: DownloadQuery) -> ModelCard:
    """Returns the card of a job's checkpoint. Its base is that of the job `first`."""
    base = first.base
    is_on_the_hub = not base.origin.startswith("local:")
    origin = hub.repository_of(base.origin) if is_on_the_hub else base.origin
    return ModelCard(
        name=job.model_name,
        job_id=job.id,
        base_model=first.settings.model if base.job_id else origin,
        base_folder=_folder_of(base) if query.format == "adapter" and not base.repository else None,
        base_download=f"tiletune download {base.job_id} --checkpoint {base.step}" if base.job_id else None,
        origin=origin if base.job_id else None,
        base_is_on_the_hub=is_on_the_hub,
        base_revision=base.revision,
        licence=base.licence,
        quantization=job.settings.lora.quantization if job.settings.lora else None,
        checkpoint=checkpoint,
        last_step=job.step,
        settings=job.settings.for_the_card(),
        results=job.shown_results,
    )


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: download(own_channel, *request))
