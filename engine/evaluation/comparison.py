"""Compares two models' answers to the same rows, in memory that does not grow with the rows."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest
from typing import Literal, NamedTuple

from pydantic import Field

from tiletune.engine.data.formats.values import comparable
from tiletune.engine.errors import EngineError
from tiletune.engine.evaluation.paired import PairedSums
from tiletune.engine.evaluation.scores import Prediction, Report, Scorer, is_scored
from tiletune.engine.record import Record
from tiletune.engine.text.counts import counted
from tiletune.engine.text.figures import is_a_share
from tiletune.engine.text.task import TaskName

Change = Literal["fixed", "broken"]
Verdict = Literal["better", "worse", "unclear"]


class NotComparableError(EngineError):
    """Two models' answers cannot be set side by side."""


class Answers(NamedTuple):
    """Holds one model's answers to a file. The `scorer` is its task's, and has counted nothing yet."""

    scorer: Scorer
    rows: Iterable[tuple[str | None, Prediction]]  # all of the file's in order, each with its expected answer
    rows_in_training: int | None = None  # None if that is not known
    answer_column: str | None = None


class WorseLabel(Record):
    """The new model finds fewer of this label's or tag's rows, or of this kind's spans, than the old one."""

    label: str
    rows: int
    old_recall: float
    new_recall: float


class Comparison(Record):
    """Says how a new model differs from an old one. All is measured on the rows that both have a score for."""

    rows: int
    task: TaskName
    score_name: str = Field(description="This is the task's main score. Only a `loss` is better when it is lower.")
    is_share: bool = Field(description="This says whether that score is a share, which is shown in percent.")
    old_score: float
    new_score: float
    old_scores: dict[str, float] = Field(description="These are all the task's scores, with the main one first.")
    new_scores: dict[str, float]
    difference: float = Field(description="This is the new score less the old one.")
    interval: tuple[float, float] = Field(description="This is the difference's 95% interval.")
    verdict: Verdict = Field(description="This judges the new model. It is `unclear` if the interval holds 0.")
    summary: str = Field(description="This is the verdict in plain words.")
    fixed: int | None = Field(description="Only the new model has these rows right. Null if it is judged by loss.")
    broken: int | None = Field(description="Only the old model has these rows right. Null if it is judged by loss.")
    worse_labels: tuple[WorseLabel, ...] = Field(description="The label that lost the most rows comes first.")
    warnings: tuple[str, ...]


def change_of(old: Prediction, new: Prediction) -> Change | None:
    """Tells whether the new model has fixed a row, has broken it, or neither."""
    if None in (old.right, new.right) or old.right == new.right:
        return None
    return "fixed" if new.right else "broken"


def check_comparable(old: Answers, new: Answers) -> None:
    """Raises NotComparableError for what is known before any row is read."""
    if (was := old.scorer.task.name) != (now := new.scorer.task.name):
        cause = f"The old model has the task {was!r}, and the new one {now!r}."
        raise NotComparableError(f"{cause} Compare two models of one task.", code="different_tasks")
    if old.answer_column and new.answer_column and old.answer_column != new.answer_column:
        cause = f"The old model is scored on the column {old.answer_column!r}, and the new on {new.answer_column!r}."
        raise NotComparableError(f"{cause} Name one column of answers for both.", code="different_answers")


def compare(old: Answers, new: Answers) -> Comparison:
    """Reads both models' answers once, and returns how they differ, or raises NotComparableError."""
    check_comparable(old, new)
    sums, lone_rows = PairedSums(new.scorer.main_score), 0
    changes: Counter[Change | None] = Counter()
    for old_row, new_row in zip_longest(old.rows, new.rows):
        if not old_row or not new_row:
            message = "The two models were given different rows. Read the file with the same options for both."
            raise NotComparableError(message, code="different_rows")
        (old_expected, before), (new_expected, after) = old_row, new_row  # each model may spell an answer its own way
        if not (is_scored(before) and is_scored(after)):
            lone_rows += is_scored(before) or is_scored(after)
            continue
        if after.right is None and before.loss_tokens != after.loss_tokens:
            cause = "The two models cut the text into different tokens, so their losses cannot be compared."
            raise NotComparableError(f"{cause} Compare two that share a base.", code="different_tokenizers")
        old.scorer.add(old_expected, before)
        new.scorer.add(new_expected, after)
        # One scorer gives both, so that equal answers have equal terms: a number's are measured from its own origin.
        sums.add(new.scorer.terms(old_expected or "", before), new.scorer.terms(new_expected or "", after))
        changes[change_of(before, after)] += 1
    old_report, new_report = old.scorer.report(), new.scorer.report()
    if not old_report or not new_report:
        raise no_answers()
    return _comparison(
        new.scorer.task.name, old_report, new_report, sums.interval(), changes, _warnings(old, new, lone_rows)
    )


def no_answers() -> NotComparableError:
    message = "No row has an answer on which both models are scored. Give a file with answers, or name their column."
    return NotComparableError(message, code="no_answers")


def _comparison(
    task: TaskName,
    old: Report,
    new: Report,
    interval: tuple[float, float],
    changes: Counter[Change | None],
    warnings: list[str],
) -> Comparison:
    name, (low, high) = next(iter(new.scores)), interval
    is_share, is_loss = is_a_share(name), name == "loss"
    verdict: Verdict = "unclear" if low <= 0 <= high else "better" if (low > 0) != is_loss else "worse"
    difference = new.scores[name] - old.scores[name]
    if verdict != "unclear" and "mae" in new.scores and (new.scores["mae"] > old.scores["mae"]) == (difference > 0):
        cause = (
            "The mean error says the opposite, since a correlation is blind to numbers that are all too high or low."
        )
        warnings = [*warnings, f"{cause} If the numbers themselves matter, go by the mean error."]
    return Comparison(
        rows=new.rows,
        task=task,
        old_scores=old.scores,
        new_scores=new.scores,
        score_name=name,
        is_share=is_share,
        old_score=old.scores[name],
        new_score=new.scores[name],
        difference=difference,
        interval=(max(low, -1.0), min(high, 1.0)) if is_share else interval,
        verdict=verdict,
        summary=_summary(verdict, -difference if is_loss else difference, new.rows),
        fixed=None if is_loss else changes["fixed"],
        broken=None if is_loss else changes["broken"],
        worse_labels=_worse_labels(old, new),
        warnings=tuple(warnings),
    )


def _summary(verdict: Verdict, gain: float, rows: int) -> str:
    if verdict != "unclear":
        return f"The new model is {verdict} than the old one, by more than chance would explain."
    if not gain:
        return f"The two models score the same on {counted(rows, 'row')}."
    lead = f"The new model scores {'better' if gain > 0 else 'worse'} on {counted(rows, 'row')}"
    return f"{lead}, but chance could explain that. More rows would tell them apart more surely."


def _worse_labels(old: Report, new: Report) -> tuple[WorseLabel, ...]:
    recalls = {comparable(label.label): label.recall for label in old.labels or () if label.rows}
    recalls |= {label.label: label.recall for label in old.labels or () if label.rows}
    worse = []
    for label in new.labels or ():
        before = recalls.get(label.label, recalls.get(comparable(label.label), 0.0))
        if label.rows and label.recall < before:
            worse.append(WorseLabel(label=label.label, rows=label.rows, old_recall=before, new_recall=label.recall))
    return tuple(sorted(worse, key=lambda each: round((each.new_recall - each.old_recall) * each.rows)))


def _warnings(old: Answers, new: Answers, lone_rows: int) -> list[str]:
    warnings = []
    for which, shared in (("old", old.rows_in_training), ("new", new.rows_in_training)):
        if shared is None:
            warnings.append(
                f"It is not known whether the {which} model trained on these rows: its training file is not here."
            )
        elif shared:
            warnings.append(
                f"The {which} model's training file has {shared:,} of these rows, which flatters it. "
                "Compare on rows that neither model has seen."
            )
    if lone_rows:
        warnings.append(f"Left out: {counted(lone_rows, 'row')} that only one of the models has a score for.")
    return warnings
