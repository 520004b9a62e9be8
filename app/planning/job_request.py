"""The schema of a request for a job or for its preview."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from tiletune.app.planning.hyperparameters import AskedHyperparameters, Auto
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.errors import SettingError
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.record import Record
from tiletune.engine.text.task import Precision, TaskName
from tiletune.engine.training.spec import MOST_BETA, Arithmetic, BackendName, Budget, Lora

MAX_PROMPT_CHARS = 4000

Steps = Annotated[int, Field(ge=1, le=10_000_000, strict=True)]
Name = Annotated[str, Field(min_length=1, max_length=500)]
AskedBeta = Annotated[float, Field(gt=0, le=MOST_BETA, strict=True)] | Auto | None
SamplePrompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARS)]


class MethodSettings(Record):
    """This object holds the hyperparameters of one method, as in OpenAI's API."""

    hyperparameters: AskedHyperparameters = AskedHyperparameters()


class Method(Record):
    """The method is OpenAI's place for the hyperparameters. They may be given here or at the top level."""

    type: Literal["supervised", "dpo"] | None = Field(default=None, description="`dpo` implies the task `preference`.")
    supervised: MethodSettings | None = None
    dpo: MethodSettings | None = None
    beta: AskedBeta = Field(default="auto", description="This is short for `dpo.hyperparameters.beta`.")

    @property
    def named(self) -> set[str]:
        """Returns the methods that its fields speak of."""
        spoken = {"supervised": self.supervised, "dpo": self.dpo or self.beta not in (None, "auto")}
        return {name for name, is_given in spoken.items() if is_given or name == self.type}

    def given(self) -> list[dict[str, Any]]:
        """Returns the hyperparameters in each of its places."""
        nested = [each.hyperparameters.given() for each in (self.supervised, self.dpo) if each]
        return [*nested, AskedHyperparameters(beta=self.beta).given()]


class JobRequest(Record):
    """This request describes a job. Only `training_file` is required."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "training_file": "file-ID"}]})

    model: Name = Field(
        default="auto",
        description="Give a hub id or `local:NAME`, each with an optional `@REVISION`, or a job's `fine_tuned_model`. "
        "`auto` chooses by the task, the texts' language and length, and `budget.seconds`.",
    )
    training_file: Name
    validation_file: Name | None = None
    task: Literal[TaskName, Auto] = Field(
        default="auto",
        description="This says what the model is to answer with: `text` (documents), `reply` (free replies), `label` "
        "(one of a closed set) or `json` (an object), among others. `auto` finds that in the training file.",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0
    suffix: str | None = Field(
        default=None,
        pattern=r"^[^\x00-\x1f\x7f-\x9f]{0,64}$",
        description="Name the job with at most 64 characters on one line. The model's name includes its words.",
    )
    metadata: dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]] = Field(
        default={}, max_length=16
    )
    backend: BackendName = "npu"
    arithmetic: Literal[Arithmetic, Auto] = Field(
        default="auto",
        description="`bfloat16` takes no shortcut. `sampled` samples the vocabulary in the backward pass, and holds "
        "the optimiser's moments in 16 bits. `int8` also has 8-bit products in the backward pass. `auto` takes what "
        "is fastest on this CPU.",
    )
    npu: NpuOptions = NpuOptions()
    lora: Lora | None = Field(default=None, description="Null trains every weight.")
    continue_adapter: bool = Field(
        default=False,
        description="If `model` is a LoRA job's, this trains its adapter further. Otherwise it is fused into the "
        "weights, and `lora` says how those are trained.",
    )
    recompute: StrictBool | Auto = Field(
        default="auto",
        description="True makes each block's activations again in the backward pass, which gives the same weights in "
        "less memory and more time. `auto` does so when the machine's memory calls for it.",
    )
    hyperparameters: AskedHyperparameters = AskedHyperparameters()
    data: DataOptions = DataOptions()
    validation_data: FileOptions | None = Field(
        default=None, description="This says how the validation file is read, apart from the training file."
    )
    eval_every: Steps | Auto = "auto"
    eval_tokens: Annotated[int, Field(ge=1, le=2**40, strict=True)] | Auto | None = Field(
        default="auto",
        description="An evaluation takes about this many validation tokens, always the same ones. Null takes all. "
        "`auto` is 2,048 of a held-out share. It is all of a validation_file, of a share that is split by rows, and "
        "if the task has a score.",
    )
    checkpoint_every: Steps | None = Field(default=None, description="This counts steps. Null saves by the clock.")
    sample_prompts: Annotated[list[SamplePrompt], Field(max_length=8)] | Auto = Field(
        default="auto", description="`auto` takes held-out ones, and [] turns samples off."
    )
    budget: Budget = Budget()
    min_precision: Precision | None = Field(
        default=None,
        description="For labels, this is the model's own default in predictions and evaluations: it marks as "
        "`needs_review` the rows that must be left out, so that the others are right this often.",
    )
    method: Method | None = None
    integrations: Annotated[list[str], Field(max_length=0)] | None = Field(default=None, description="None exist.")

    @model_validator(mode="before")
    @classmethod
    def _null_is_default(cls, body: Any) -> Any:
        """Drops the null fields that have a default, except `eval_tokens`, whose null has a meaning."""
        if not isinstance(body, dict):
            return body
        defaulted = cls.model_fields.keys() - {"training_file", "eval_tokens"}
        return {name: value for name, value in body.items() if value is not None or name not in defaulted}

    @model_validator(mode="after")
    def _spellings_agree(self) -> Self:
        """Refuses a hyperparameter that has two values, and a method that does not go with the task."""
        given = self.given_hyperparameters()
        for name, value in (each for place in (self.method or Method()).given() for each in sorted(place.items())):
            if given[name] != value:
                message = f"{name} has one value in hyperparameters and another in method. Give it once."
                raise SettingError(message, param=f"hyperparameters.{name}")
        if len(self.methods) > 1:
            raise SettingError("method speaks of both supervised and dpo. Give one of them.", param="method")
        if self.methods and self.task != "auto" and (self.task == "preference") != ("dpo" in self.methods):
            message = f"The method {min(self.methods)!r} does not go with the task {self.task!r}."
            raise SettingError(f"{message} Leave one of them out.", param="method")
        return self

    @property
    def methods(self) -> set[str]:
        return self.method.named if self.method else set()

    @property
    def implied_task(self) -> Literal[TaskName, Auto]:
        return "preference" if "dpo" in self.methods else self.task

    def given_hyperparameters(self) -> dict[str, Any]:
        """Returns the hyperparameters that were chosen, in any of their places."""
        places = [*(self.method or Method()).given(), self.hyperparameters.given()]
        return {name: value for place in places for name, value in place.items()}
