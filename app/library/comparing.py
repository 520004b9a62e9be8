"""Compares two models on one file, in the caller's own process."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from tiletune.app.answering.reading import Reading
from tiletune.app.answering.result import EvaluationRow
from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.library.evaluating import Asker, sitting
from tiletune.app.library.rows import Rows
from tiletune.engine.evaluation.comparison import Answers, change_of, compare
from tiletune.engine.tasks.registry import type_of


class Answered(NamedTuple):
    """Holds a model's answers to a file, and no longer the model."""

    model: str
    reading: Reading
    rows: list[AnsweredRow]

    def answers(self) -> Answers:
        task, rows = self.reading.task, ((row.expected, row.prediction) for row in self.rows)
        return Answers(type_of(task).scorer(task), rows, None, self.reading.survey.answer_column)


def answers_of(asker: Asker, file: Rows, data: Mapping[str, Any]) -> Answered:
    with sitting(asker, file, None, data) as own:
        return Answered(asker.name, own.reading, list(own.rows()))


def compared(old: Answered, new: Answered, most_rows: int) -> dict[str, Any]:
    """Returns the fields of a comparison, with the two models' names and the first rows that were fixed and broken."""
    fields = compare(old.answers(), new.answers()).model_dump(mode="json")
    for change in ("fixed", "broken"):
        pairs = zip(old.rows, new.rows, strict=True)
        changed = (pair for pair in pairs if change_of(pair[0].prediction, pair[1].prediction) == change)
        fields[f"{change}_rows"] = [
            EvaluationRow.of(after).model_dump(mode="json") | {"old_predicted": before.prediction.predicted}
            for before, after in islice(changed, most_rows)
        ]
    return fields | {"object": "evaluation.comparison", "old_model": old.model, "new_model": new.model}
