"""A job's settings, as they are resolved and stored. They have none of a request's limits."""

import re
import unicodedata
from typing import Any, NamedTuple

from pydantic import Field

from tiletune.app.planning.hyperparameters import Auto, JobHyperparameters
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.record import Record
from tiletune.engine.text.task import TaskName
from tiletune.engine.training.spec import Arithmetic, BackendName, Budget, Lora


class JobSettings(Record):
    """A job's body, with every value that has been resolved so far. The request's fields say what each one means."""

    model: str
    training_file: str
    validation_file: str | None
    task: TaskName | Auto = "auto"
    seed: int
    suffix: str | None
    metadata: dict[str, str]
    backend: BackendName
    arithmetic: Arithmetic | Auto = "bfloat16"  # which a job had before there was a choice
    npu: NpuOptions
    lora: Lora | None
    continue_adapter: bool = False
    recompute: bool | Auto = False
    hyperparameters: JobHyperparameters
    data: DataOptions
    validation_data: FileOptions | None = None
    eval_every: int | Auto
    eval_tokens: int | None
    checkpoint_every: int | None
    sample_prompts: list[str] | Auto
    budget: Budget
    min_precision: float | None = None

    @property
    def file_ids(self) -> dict[str, str]:
        """The job's uploads, by the fields that name them."""
        named = {"training_file": self.training_file, "validation_file": self.validation_file}
        return {field: file_id for field, file_id in named.items() if file_id}

    @property
    def may_fold(self) -> bool:
        """Whether a small file may be scored out of fold, which gives no score along the way."""
        return not self.budget.patience

    def model_name(self, job_id: str, origin: str) -> str:
        """Returns the name of the job's model, whose line was tuned from `origin`."""
        return f"ft:{origin.removeprefix('local:')}:{name_part(self.suffix or '')}:{job_id.removeprefix('ftjob-')}"

    def for_the_card(self) -> dict[str, Any]:
        """Returns the settings that a download shows, none of which holds any of the user's text."""
        shown = {"task", "seed", "backend", "arithmetic", "lora", "hyperparameters"}
        shown |= {"eval_every", "eval_tokens", "budget"}
        return self.model_dump(mode="json", include=shown)


class Choice(NamedTuple):
    """Names the model that `auto` stands for, and says why."""

    model: str
    reason: str

    @property
    def note(self) -> str:
        return f"Chose the model {self.model}: {self.reason}."


class LeftOpen(Record):
    """What a request said of the settings whose defaults depend on the task, which only its files can tell."""

    hyperparameters: dict[str, Any]  # those that it gave
    eval_tokens_is_auto: bool
    evaluations: int | None = None  # how many an `eval_every` of `auto` must give, for a sweep's early stopping
    is_supervised: bool = Field(default=False, exclude_if=lambda said: not said)  # whether its `method` said so


class StoredSettings(JobSettings):
    """A job's settings as they are stored. While some are `left_open`, they show the defaults for text."""

    left_open: LeftOpen | None = None
    request: dict[str, Any] | None = None  # the fields that were given; release 0.1.0 did not keep them
    model_note: str | None = None  # why `auto` chose the model
    has_rungs: bool = False  # whether its sweep compares it with others along the way

    @property
    def may_fold(self) -> bool:
        return super().may_fold and not self.has_rungs

    def noted(self, data: DataSummary) -> DataSummary:
        """Returns a summary that also says why the model was chosen."""
        return data.model_copy(update={"notes": (self.model_note, *data.notes)}) if self.model_note else data

    def shown(self) -> JobSettings:
        return JobSettings(**{name: getattr(self, name) for name in JobSettings.model_fields})


def name_part(suffix: str) -> str:
    """Returns a job's suffix as it stands in its model's name, which goes into URLs, commands and Markdown.

    Letters, digits, dots, hyphens and underscores stay. Other signs only part the words, as a space does.
    """
    marked = "".join(sign if sign in " ._-" or unicodedata.category(sign)[0] in "LMN" else ":" for sign in suffix)
    return "-".join(filter(None, re.split(r" *:[ :]*", marked))).replace(" ", "-")
