"""The schemas of lists, of files and of the service's description."""

from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tiletune.app.limits import Limits
from tiletune.app.store.cluster_report import Node
from tiletune.engine.energy.report import EnergySource
from tiletune.engine.record import Record

Item = TypeVar("Item")
Schema = TypeVar("Schema", bound=Record)


def filled(schema: type[Schema], stored: BaseModel, /, **others: object) -> Schema:
    """Returns a reply with the given values, and with the stored ones that have the names of its other fields."""
    return schema(**{name: value for name, value in stored if name in schema.model_fields} | others)


class List(Record, Generic[Item]):
    """A list holds one page of items. If `has_more` is true, pass the last item's id as `after` to get the next."""

    model_config = ConfigDict(json_schema_extra={"description": __doc__})  # List[File] inherits no docstring

    object: Literal["list"] = "list"
    data: list[Item]
    has_more: bool = False


class Paging(Record):
    """These parameters choose one page of a list."""

    after: str | None = Field(default=None, max_length=200, description="The page starts after the item with this id.")
    limit: int = Field(default=20, ge=1, le=1000)


class FilePaging(Paging):
    """These parameters choose one page of the files, and can keep only those of one purpose."""

    limit: int = Field(default=10_000, ge=1, le=10_000)
    purpose: str | None = Field(default=None, max_length=200)
    order: Literal["asc", "desc"] = "desc"


class ModelPaging(Record):
    """These parameters choose one page of the models."""

    after: str | None = Field(default=None, max_length=500, description="The page starts after the item with this id.")
    limit: int | None = Field(default=None, ge=1, le=1000, description="Without it, all the models are listed.")


class Deleted(Record):
    """This reply confirms that a file, a job, a sweep, an evaluation, an alias or a labeling was deleted."""

    id: str
    object: Literal["file", "fine_tuning.job", "fine_tuning.sweep", "evaluation", "alias", "labeling"]
    deleted: Literal[True] = True


class File(Record):
    """A file is uploaded data. Give its id as a job's `training_file` or `validation_file`."""

    id: str
    object: Literal["file"] = "file"
    filename: str
    purpose: str
    bytes: int
    created_at: int
    status: Literal["processed"] = "processed"


class Health(Record):
    """This reply says that the service takes requests."""

    status: Literal["ok"] = "ok"


class Capacity(Record):
    """A capacity is the measured size of the memory or of the disk, and how much of it is free."""

    total_bytes: int
    available_bytes: int


class Energy(Record):
    """This object says how the service measures or estimates energy."""

    source: EnergySource
    note: str
    watts_per_core: float = Field(description="An estimate of energy assumes this power for each busy core.")
    base_watts: float = Field(description="An estimate of energy assumes this power whatever the load.")


class Worker(Record):
    """A worker is a process that runs jobs and evaluations, on this machine or on a cluster."""

    id: str
    pid: int
    kernel: str
    threads: int
    work: list[str] = Field(description="These are the ids of the jobs and evaluations that it holds.")
    silent_seconds: int = Field(description="This is the time since its last sign of life. It gives two a second.")


class System(Record):
    """This object describes the service and the machine that it runs on."""

    version: str
    platform: str = Field(description="This is the system and its instruction set, such as `win-amd64`.")
    cpu: str
    kernel: str = Field(description="This kernel does the `npu` backend's arithmetic.")
    kernels: list[str] = Field(description="This CPU can run all of these kernels.")
    threads: int
    memory: Capacity
    disk: Capacity
    energy: Energy
    workers: list[Worker]
    nodes: list[Node] = Field(description="These are the live nodes of the Ray cluster. Without one, it is empty.")
    needs_key: bool = Field(description="This says whether the caller needs the API key.")
    limits: Limits
    warnings: list[str] = Field(description="Each names what keeps the service from working, such as a full disk.")
