"""The schemas of a sweep and of its request."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator

from tiletune.app.figures import own_figures, score_in_words
from tiletune.app.limits import LIMITS
from tiletune.app.planning.sweep_grid import in_words
from tiletune.app.schemas.common import filled
from tiletune.app.store import sweep_ranking
from tiletune.app.store.records import ENDED, EarlyStopping, JobRecord, Status, SweepRecord
from tiletune.app.store.sweep_ranking import Measure, Ranking
from tiletune.engine.evaluation.scores import ScoreName
from tiletune.engine.record import Record

SweepStatus = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]

_EXAMPLE: dict[str, Any] = {
    "job": {"model": "gpt2", "training_file": "file-ID"},
    "grid": {"hyperparameters.learning_rate": [1e-4, 3e-4], "seed": [0, 1]},
}


class AskedEarlyStopping(Record):
    """Successive halving compares a sweep's jobs at a few points, its rungs, and stops those that trail there."""

    reduction_factor: int = Field(
        default=2, ge=2, le=4, strict=True, description="At each rung, one in this many jobs goes on."
    )
    rungs: int = Field(
        default=2,
        ge=1,
        le=3,
        strict=True,
        description="The last rung is at a job's steps divided by `reduction_factor`, and each earlier one at the "
        "next one's divided again. By default they are at a quarter and at half.",
    )


class SweepRequest(Record):
    """This request describes a sweep, which is one job for each combination of a grid's values."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    job: dict[str, Any] = Field(
        description="This is the body that the jobs share, as `POST /v1/fine_tuning/jobs` takes it. It may leave out "
        "a required field that the grid has."
    )
    grid: dict[Annotated[str, Field(min_length=1, max_length=100)], list[Any]] = Field(
        min_length=1,
        max_length=32,
        description="This maps any fields of a job, such as `model` or `lora.rank`, to the values to try. It may have "
        f"up to {LIMITS.sweep_jobs} combinations.",
    )
    early_stopping: AskedEarlyStopping | None = Field(
        default=None, description="Null lets every job run to its end. `{}` stops trailing jobs, by the defaults."
    )

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _true_is_the_defaults(cls, asked: Any) -> Any:
        return ({} if asked else None) if isinstance(asked, bool) else asked


class RankingQuery(Record):
    """This parameter names the jobs to rank."""

    jobs: str = Field(max_length=32_000, description="Commas part the ids. One that no job has is left out.")


class RankedJob(Record):
    """This object is one job's row in a ranking.

    Its figures are measured on held-out rows. They are its model's once it has succeeded, and the latest until then.
    They are null until a trained step has been measured.
    """

    job: str
    rank: int | None = Field(description="1 is the best. Only a job that has succeeded and can be compared has one.")
    combination: dict[str, Any] = Field(description="This holds the job's value of each field in its sweep's grid.")
    status: Status
    step: int
    total_steps: int | None
    chosen_step: int | None = Field(description="This step's weights are the job's model, once it has succeeded.")
    score_name: ScoreName | None
    score: float | None
    score_interval: tuple[float, float] | None = Field(description="This is the 95% interval of `score`.")
    valid_loss: float | None
    seconds: float = Field(description="This is the measured time that the job has run.")
    fine_tuned_model: str | None
    stopped_early: bool = Field(description="This is true if early stopping cancelled the job.")
    note: str | None = Field(description="This says why the job was stopped, has failed, is paused or waits.")

    @classmethod
    def of(cls, job: JobRecord, rank: int | None) -> Self:
        """Returns a stored job as its sweep shows it."""
        results = job.shown_results
        note = job.error.message if job.error else job.shown_stop_reason
        if job.waits_at_rung and job.status == "queued":
            note = "It waits for the other jobs to come as far."
        return filled(
            cls,
            job,
            **own_figures(results, job.status)._asdict(),
            chosen_step=results.chosen_step,
            score_name=results.score_name,
            seconds=results.seconds,
            job=job.id,
            rank=rank,
            combination=job.combination or {},
            fine_tuned_model=job.model_name if job.status == "succeeded" else None,
            stopped_early=job.shown_stop_reason is not None,
            note=note,
        )

    @classmethod
    def all_of(cls, ranking: Ranking) -> list[Self]:
        """Returns a ranking's rows, in its order."""
        ranks = {job.id: rank for rank, job in enumerate(ranking.finalists, 1)}
        return [cls.of(job, ranks.get(job.id)) for job in ranking.jobs]


class Sweep(Record):
    """A sweep runs one job for each combination of a grid's values, and ranks them."""

    id: str
    object: Literal["fine_tuning.sweep"] = "fine_tuning.sweep"
    status: SweepStatus = Field(
        description="A sweep has succeeded once all its jobs have ended, if any of them succeeded. It is paused while "
        "all that it waits for is a paused job."
    )
    created_at: int
    finished_at: int | None
    job: dict[str, Any] = Field(description="This is the body that the jobs share, as the request gave it.")
    grid: dict[str, list[Any]]
    early_stopping: EarlyStopping | None
    jobs: list[str] = Field(description="These are the jobs' ids, in the grid's order. Its last field changes fastest.")
    ranked_by: Measure | None = Field(
        description="This is null until a job is validated, and if the jobs cannot be compared."
    )
    best_job: str | None = Field(
        description="This is the best of the jobs that have succeeded so far. It is null if they cannot be compared."
    )
    best_within_interval: bool | None = Field(
        description="This is true if the best score is within the 95% interval of the next, so that its lead may be "
        "chance. It is null unless two jobs have succeeded with a score."
    )
    summary: str = Field(description="This says in words which job is the best and how surely, or why none is.")
    ranking: list[RankedJob] = Field(
        description="This has a row for every job: those with a rank, then the unfinished, the cancelled and the "
        "failed. Jobs that cannot be compared are in the grid's order."
    )

    @classmethod
    def of(cls, sweep: SweepRecord, jobs: list[JobRecord]) -> Self:
        """Returns a stored sweep as the API shows it."""
        ranking, status = sweep_ranking.rank(jobs), _status(sweep, jobs)
        has_ended = status in ENDED
        return cls(
            **sweep.model_dump(include={"id", "created_at", "job", "grid", "early_stopping"}),
            status=status,
            finished_at=max([sweep.created_at, *(job.finished_at or 0 for job in jobs)]) if has_ended else None,
            jobs=[job.id for job in jobs],
            ranked_by=ranking.measure,
            best_job=next((job.id for job in ranking.finalists), None),
            best_within_interval=sweep_ranking.is_within_interval(ranking),
            summary=_summary(ranking, has_ended=has_ended),
            ranking=RankedJob.all_of(ranking),
        )


def _status(sweep: SweepRecord, jobs: list[JobRecord]) -> SweepStatus:
    statuses = {job.status for job in jobs}
    if unfinished := [job for job in jobs if job.status not in ENDED]:
        if "running" in statuses:
            return "running"
        if "paused" in statuses and all(job.status == "paused" or job.waits_at_rung for job in unfinished):
            return "paused"
        return "running" if any(job.starts for job in jobs) else "queued"
    if sweep.cancelled:
        return "cancelled"
    return "succeeded" if "succeeded" in statuses else "failed" if "failed" in statuses else "cancelled"


def _summary(ranking: Ranking, *, has_ended: bool) -> str:
    if ranking.obstacle:
        return ranking.obstacle
    best = ranking.finalists[0] if ranking.finalists else None
    if not best or not best.results:
        return "No job succeeded." if has_ended else "No job has succeeded yet."
    results = best.results
    figure = score_in_words(results) if results.score_name else f"validation loss {results.figures.valid_loss:.4f}"
    sentence = f"The best{'' if has_ended else ' so far'} is {in_words(best.combination or {})}, with {figure}."
    match sweep_ranking.is_within_interval(ranking):
        case True:
            return f"{sentence} That is within the interval of the next best, so its lead may be chance."
        case False:
            return f"{sentence} That is above the interval of the next best."
    return sentence
