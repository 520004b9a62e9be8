"""What a run is: a spec that holds every resolved setting, and can be sent to another process as JSON."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tiletune.engine.backends.protocol import Arithmetic as Arithmetic
from tiletune.engine.energy.options import EnergyOptions
from tiletune.engine.models.lora import Lora as Lora
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision

Schedule = Literal["constant", "linear", "cosine"]
BackendName = Literal["npu", "cpu"]

MOST_STEPS = 10_000_000
MOST_BETA = 100


class Hyperparameters(Record):
    """Sets how long a run is, and how each of its steps updates the weights.

    The service makes its request's fields and a job's from these, so their limits and descriptions are public.
    """

    n_epochs: int = Field(ge=1, le=1000)
    max_steps: int | None = Field(ge=1, le=MOST_STEPS, description="If set, this decides the length.")
    batch_size: int = Field(ge=1, le=4096, description="This counts blocks of text, or conversations.")
    sequence_length: int = Field(ge=1, le=131_072)
    gradient_accumulation_steps: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0, le=1e6)
    lr_schedule: Schedule
    warmup_steps: int = Field(ge=0, le=10_000_000)
    weight_decay: float = Field(ge=0, le=10)
    max_grad_norm: float | None = Field(gt=0, le=1e9, description="Null turns clipping off.")
    word_dropout: float = Field(
        default=0.0,
        ge=0,
        le=0.9,
        description="For `label`, each word of a training text is left out with this probability.",
    )
    beta: float | None = Field(
        default=None,
        gt=0,
        le=MOST_BETA,
        exclude_if=lambda beta: beta is None,
        description="For `preference`, a higher one keeps the model nearer to its base. Other tasks have none.",
    )


class Budget(Record):
    """Sets limits that end a run early, as a success."""

    seconds: float | None = Field(default=None, gt=0)
    joules: float | None = Field(default=None, gt=0)
    patience: int | None = Field(default=None, ge=1, description="Evaluations in a row with no new best.")
    fit: bool = Field(
        default=False,
        description="Chooses the number of steps, and so the schedule, to end at `seconds`. It takes the place of "
        "`n_epochs` and `max_steps`.",
    )

    @model_validator(mode="after")
    def _fit_has_seconds(self) -> Self:
        if self.fit and not self.seconds:
            raise ValueError("fit needs seconds, the time that the run is to take")
        return self


class RunSpec(Record):
    """Holds all that decides a run's weights. The same spec on the same kernel gives the same bits."""

    model_folder: Path
    dataset_folder: Path
    hyperparameters: Hyperparameters
    eval_every: int = Field(ge=1)
    eval_tokens: int | None = Field(default=None, ge=1, description="Null evaluates all the validation data.")
    seed: int = Field(default=0, ge=0, lt=2**63)
    shuffle: bool = True
    backend: BackendName = "npu"
    arithmetic: Arithmetic = "bfloat16"
    npu: NpuOptions = NpuOptions()
    lora: Lora | None = None
    recompute: bool = Field(default=False, description="Makes each block's activations again in the backward pass.")
    adapter_file: Path | None = Field(default=None, description="An earlier run's adapter, for `lora` to go on from.")
    checkpoint_every: int | None = Field(default=None, ge=1, description="In steps; null goes by the clock.")
    sample_prompts: tuple[str, ...] = ()
    budget: Budget = Budget()
    min_precision: Precision | None = Field(default=None, description="The model keeps this in its task.")


class MemoryShare(Record):
    """Holds the memory that a run may use in place of this machine's, with the words for a run that needs more."""

    bytes: int
    holder: str = Field(description='This goes before "has 2.00 GB".')
    cure: str = Field(description="This sentence says how to make the share larger.")


class Host(Record):
    """Says how to use this machine. It is apart from the spec, since a run may resume under other settings."""

    threads: int | None = Field(default=None, ge=1, description="Null takes every usable core.")
    memory: MemoryShare | None = Field(default=None, description="Null takes all of this machine's.")
    kernel: str | None = Field(default=None, description="Null takes the fastest that this CPU can run.")
    energy: EnergyOptions = EnergyOptions()
