"""The route that compares two evaluations of one file, and the rows on which they differ."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query

from tiletune.app.api.service import ServiceOf
from tiletune.app.errors import ApiError, conflict
from tiletune.app.schemas.common import filled
from tiletune.app.schemas.comparisons import ComparedRow, ComparisonQuery, EvaluationComparison
from tiletune.app.store import evaluation_rows, evaluations
from tiletune.app.store.database import Database
from tiletune.app.store.records import EvaluationRecord
from tiletune.engine.evaluation.comparison import Answers, Change, change_of, check_comparable, compare, no_answers
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Task

router = APIRouter(prefix="/v1/evaluations", tags=["evaluations"])


@router.get("/{evaluation_id}/comparison")
def compare_evaluations(
    evaluation_id: str, query: Annotated[ComparisonQuery, Query()], service: ServiceOf
) -> EvaluationComparison:
    """Compare a new model's evaluation with an old model's on the same file, row by row. Both must have succeeded."""
    database = service.database
    old, new = _pair(database, query.older, evaluation_id)
    comparison = compare(_answers(database, old), _answers(database, new))
    names = {"old_evaluation": old.id, "new_evaluation": new.id, "old_model": old.model, "new_model": new.model}
    return filled(EvaluationComparison, comparison, **names)


def compared_rows(
    database: Database, old_id: str, new_id: str, after: int | None, change: Change | None
) -> Iterator[ComparedRow]:
    """Yields the new model's rows with the old one's answers, or only those that have a `change`."""
    old, new = _pair(database, old_id, new_id)
    check_comparable(_answers(database, old), _answers(database, new))
    for before, row in zip(*(evaluation_rows.read(database.data, each, after) for each in (old, new)), strict=False):
        if change in (None, change_of(before.prediction, row.prediction)):
            yield ComparedRow.of(row, new.review).model_copy(update={"old_predicted": before.prediction.predicted})


def _pair(database: Database, old_id: str, new_id: str) -> tuple[EvaluationRecord, EvaluationRecord]:
    """Returns two evaluations, if both have answered all the same rows."""
    with database.read() as db:
        new, old = evaluations.get(db, new_id), evaluations.get(db, old_id)
    if old.file_id != new.file_id:
        message = "The two evaluations read different uploads. Evaluate both models on one."
        raise ApiError(400, "different_files", message, "with")
    if not new.data:
        raise evaluations.rows_deleted()
    for each in (old, new):
        if each.status != "succeeded":
            message = f"The evaluation {each.id} is {each.status}. Compare two that have succeeded."
            raise conflict("evaluation_not_succeeded", message)
    sheets = {each.survey.sheet for each in (old, new) if each.survey and each.survey.sheet}
    if old.rows != new.rows or len(sheets) > 1:
        message = "The two evaluations read different rows of the file. Give both the same `data`."
        raise ApiError(400, "different_rows", message, "with")
    return old, new


def _answers(database: Database, evaluation: EvaluationRecord) -> Answers:
    """Returns an evaluation's answers. Its job may be gone, so its own report stands in for the model's labels."""
    survey, report = evaluation.survey, evaluation.report
    if not (survey and report and evaluation.task):
        raise no_answers()
    task = Task(name=evaluation.task, labels=tuple(label.label for label in report.labels or ()))
    rows = ((row.expected, row.prediction) for row in evaluation_rows.read(database.data, evaluation))
    return Answers(type_of(task).scorer(task), rows, survey.rows_in_training, survey.answer_column)
