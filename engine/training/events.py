"""What a run reports while it goes."""

from typing import Literal, NamedTuple, Self

from tiletune.engine.energy.report import EnergyReport
from tiletune.engine.evaluation.scores import Report, ScoreName
from tiletune.engine.models.calibration import Threshold
from tiletune.engine.npu.report import OffloadReport
from tiletune.engine.record import Record

EndReason = Literal["completed", "budget_seconds", "budget_joules", "patience"]
# How a run is asked to stop. "for_now" saves all that is needed to go on, and "for_good" only the weights.
Stop = Literal["for_now", "for_good"]


class MetricsRow(Record):
    """The figures of one step. Row 0 holds only the base model's validation loss and score."""

    step: int
    train_loss: float | None = None  # before this step's update
    valid_loss: float | None = None  # after it
    valid_score: float | None = None
    learning_rate: float | None = None
    tokens: int = 0  # of the step's examples, prompts included, though a shared prefix is computed once
    seconds: float = 0.0  # measured: batch, forward, backward and update
    flops: int = 0  # of the weight matmuls
    joules: float = 0.0  # from the source that the results name
    projected_seconds: float | None = None  # modelled: this step with its matmuls on the NPU
    projected_joules: float | None = None


class Figures(NamedTuple):
    """Holds what was measured of one step on the held-out data."""

    valid_loss: float | None
    score: float | None
    score_interval: tuple[float, float] | None


class Results(Record):
    """The figures of the run so far, over all its resumptions."""

    train_loss: float | None = None
    initial_step: int = 0  # of the `initial_` figures: 0 for the base model, and 1 for a head on a frozen encoder
    initial_valid_loss: float | None = None
    valid_loss: float | None = None  # the latest
    best_valid_loss: float | None = None  # of the best step
    best_step: int | None = None  # 0 if no step has beaten the base model
    score_name: ScoreName | None = None
    initial_score: float | None = None  # the base model's; all scores are measured on the held-out rows
    score: float | None = None  # the latest
    best_score: float | None = None
    score_interval: tuple[float, float] | None = None  # the 95% interval of `score`
    score_rows: int | None = None
    threshold: Threshold | None = None  # what the chosen step answers at the job's `min_precision`
    out_of_fold: bool = False  # whether each training row was scored by a model that was trained without it
    majority_score: float | None = None  # of always giving the commonest label
    chosen_step: int | None = None  # whose weights are the run's model; it and its figures come when the run ends
    chosen_valid_loss: float | None = None
    chosen_score: float | None = None
    chosen_score_interval: tuple[float, float] | None = None
    trained_tokens: int = 0
    seconds: float = 0.0  # measured: steps, evaluations, samples and checkpoints, without pauses or sleep
    tokens_per_second: float | None = None  # measured, over the steps alone
    peak_memory_bytes: int = 0
    energy: EnergyReport | None = None
    end_reason: EndReason | None = None

    @property
    def figures(self) -> Figures:
        """The figures of the run's model, or the latest ones until that is chosen."""
        if self.chosen_step is None:
            return Figures(self.valid_loss, self.score, self.score_interval)
        return Figures(self.chosen_valid_loss, self.chosen_score, self.chosen_score_interval)

    @property
    def trails_the_base(self) -> bool:
        """Whether those figures are no better than the base model's. An encoder's base has no figures."""
        loss, score, _ = self.figures
        if loss is None or self.initial_valid_loss is None or self.initial_step:
            return False
        return merit(score, loss) <= merit(self.initial_score, self.initial_valid_loss)

    def choosing(self, step: int, figures: Figures) -> Self:
        """Returns these results with a step as the run's model."""
        chosen = {f"chosen_{name}": value for name, value in figures._asdict().items()}
        return self.model_copy(update={"chosen_step": step, **chosen})

    def ended_at(self, last_step: int) -> Self:
        """Returns the results of a run that has ended. Its model is its last step, unless it has chosen another."""
        return self.choosing(self.chosen_step or last_step, self.figures)


def merit(score: float | None, loss: float) -> tuple[float, float]:
    """Returns what makes one step better than another: a higher score, if there is one, and then a lower loss."""
    return score or 0.0, -loss


class Checkpoint(Record):
    """A step whose weights are saved."""

    step: int
    created_at: int
    train_loss: float | None
    valid_loss: float | None
    valid_score: float | None = None
    resumable: bool  # whether it holds the optimiser's state
    size_bytes: int


class Started(Record):
    """The run goes on from `step`. Rows, samples and checkpoints of later steps, if reported before, are void.

    From step 0 the run starts afresh, and reports row 0 and its samples again.
    """

    step: int
    total_steps: int
    kernel: str
    threads: int
    results: Results


class Fitted(Record):
    """A run with `budget.fit` has timed its first steps, and chosen how many it takes."""

    total_steps: int


class Stepped(Record):
    """A step is done. One whose evaluation or samples a stop cut short is reported again when the run resumes."""

    row: MetricsRow
    results: Results
    seconds_left: float | None  # estimated


class Mistake(Record):
    """A held-out row that the model answered wrongly. Each text is cut to its first 2,000 characters."""

    prompt: str
    expected: str  # empty for a label that training never saw
    predicted: str
    confidence: float | None


class Scored(Record):
    """The held-out rows have been scored, which all tasks but `text` and `reply` do. The step's row follows.

    A run that chooses an earlier step than its last as its model sends that step's scores again at its end.
    """

    step: int
    report: Report
    mistakes: tuple[Mistake, ...]  # at most 100, the most confident first


class Sampled(Record):
    """What the model wrote for one of the run's prompts after a step."""

    step: int
    prompt: str
    text: str
    finish_reason: Literal["stop", "length"] | None


class CheckpointsChanged(Record):
    """The checkpoints have changed. One that is no longer listed is about to be removed."""

    checkpoints: tuple[Checkpoint, ...]  # oldest first


class Offloaded(Record):
    """The NPU's ledger so far. It comes after the first step, every few seconds, and at the end."""

    report: OffloadReport


class Notice(Record):
    """Something that the user should know, and that does not stop the run."""

    level: Literal["info", "warn"]
    message: str


class Stopped(Record):
    """The run was asked to stop, and can go on from `step`."""

    step: int
    results: Results


class Finished(Record):
    """The run has ended at `step`. Its model is the checkpoint of `results.chosen_step`."""

    step: int
    results: Results


Event = Started | Fitted | Stepped | Scored | Sampled | CheckpointsChanged | Offloaded | Notice | Stopped | Finished
