"""Ranks a sweep's jobs, or any others, as far as their figures can be compared."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from tiletune.app.figures import own_figures
from tiletune.app.store.records import JobRecord
from tiletune.engine.evaluation.scores import ScoreName
from tiletune.engine.tasks.registry import type_for
from tiletune.engine.training.events import merit

Measure = Literal[ScoreName, "valid_loss"]
Merit = Callable[[float | None, float], tuple[float, float]]

_UNFINISHED_TIER, _TIERS = 2, {"succeeded": 3, "cancelled": 1, "failed": 0}


class Basis(NamedTuple):
    """Says what a job is measured on. Two jobs can be compared only if their bases are equal."""

    measure: Measure
    rows: tuple[object, ...]
    tokens: str | None  # a loss is a mean over tokens, while a score does not depend on them


class Ranking(NamedTuple):
    jobs: list[JobRecord]  # the best first, or in the grid's order if they cannot be compared
    finalists: list[JobRecord]  # the first of those: all that have succeeded and have a rank
    measure: Measure | None
    obstacle: str | None = None  # why the jobs cannot be compared


def basis_of(job: JobRecord) -> Basis | None:
    """Returns what a job is measured on. That is None until it is validated, and if it has no held-out rows."""
    data, settings = job.data_summary, job.settings
    if not data or not data.scored_rows:
        return None
    # Which examples `eval_tokens` takes depends on their number and their lengths.
    subset = (settings.eval_tokens, data.validation) if settings.eval_tokens else None
    rows = settings.validation_file or settings.training_file, data.validation_rows_fingerprint, subset
    if score_name := type_for(data).score_name:
        return Basis(score_name, rows, None)
    return Basis("valid_loss", rows, data.validation_tokens_fingerprint)


def merit_among(jobs: Sequence[JobRecord]) -> Merit:
    """Returns what makes one of these jobs better than another, from its score and its loss.

    The loss breaks a tie between scores only if all the jobs' losses are means over the same tokens.
    """
    if len({job.data_summary.validation_tokens_fingerprint for job in jobs if job.data_summary}) <= 1:
        return merit
    return lambda score, loss: merit(score, loss if score is None else 0.0)


def rank(jobs: Sequence[JobRecord]) -> Ranking:
    """Orders jobs by their models' scores, and then by their validation losses. Other jobs go by their latest.

    Those that have succeeded come first, then the unfinished, the cancelled and the failed. Only the first get a rank,
    since only their figures are final.
    """
    contenders = [job for job in jobs if job.data_summary and job.status not in ("failed", "cancelled")]
    bases = set(map(basis_of, contenders))
    if obstacle := _obstacle(bases):
        return Ranking(list(jobs), [], None, obstacle)
    ordered = _best_first(jobs, merit_among(jobs))
    basis = next(filter(None, [*bases, *map(basis_of, jobs)]), None)
    return Ranking(ordered, [job for job in ordered if job.status == "succeeded"], basis.measure if basis else None)


def rank_any(jobs: Sequence[JobRecord]) -> Ranking:
    """Ranks jobs that share no grid. If they cannot be compared they get no rank, but still go by their figures."""
    ranking = rank(jobs)
    return ranking._replace(jobs=_best_first(jobs, merit)) if ranking.obstacle else ranking


def _best_first(jobs: Sequence[JobRecord], merit_of: Merit) -> list[JobRecord]:
    def standing(job: JobRecord) -> tuple[object, ...]:
        figures, tier = own_figures(job.shown_results, job.status), _TIERS.get(job.status, _UNFINISHED_TIER)
        if figures.valid_loss is None:
            return tier, False
        rungs_reached = len(job.rungs or ()) if job.status == "cancelled" else 0
        return tier, True, rungs_reached, merit_of(figures.score, figures.valid_loss)

    return sorted(jobs, key=standing, reverse=True)


def is_within_interval(ranking: Ranking) -> bool | None:
    """Tells whether the best score is within the 95% interval of the next. Returns None if there are no two scores."""
    figures = [job.shown_results.figures for job in ranking.finalists[:2]]
    if len(figures) < 2 or figures[0].score is None or not figures[1].score_interval:
        return None
    return figures[0].score <= figures[1].score_interval[1]


def _obstacle(bases: set[Basis | None]) -> str | None:
    """Returns the reason why jobs with these bases cannot be ranked, with its cure, or None if they can be."""
    known = [basis for basis in bases if basis]
    if None in bases:
        return "A job has no held-out rows, so the jobs cannot be ranked. Give a validation_file, or more data."
    if len({basis.measure for basis in known}) > 1:
        return "The jobs have different tasks, so they cannot be ranked. Run a sweep for each task."
    if len({basis.tokens for basis in known}) > 1 and len({basis.rows[:2] for basis in known}) == 1:
        return (
            "The validation losses are over different tokens, as they are with different tokenizers, so they cannot be "
            "compared. Score the models on one file with an evaluation, or compare their samples."
        )
    if len(known) > 1:
        return (
            "The jobs are measured on different held-out rows, so they cannot be ranked. Give all of them one "
            "validation_file, no eval_tokens, and a sequence_length that skips none of its rows."
        )
    return None
