"""The task `json`: to fill in an object, under the schema that the training file's replies keep to."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tiletune.engine.data.detection.answers import with_objects, with_one_answer
from tiletune.engine.data.detection.json_shape import read_reply, written
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item, Where
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.evaluation import json_fields
from tiletune.engine.evaluation.scores import MOST_NAMES, OTHER, FieldScore, Prediction, Report, Scorer
from tiletune.engine.tasks.base import Defaults, TaskType, Words, scored_defaults
from tiletune.engine.text.task import TASK_FILE, Task


class _JsonScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._valid = 0
        self._field_rows: Counter[str] = Counter()
        self._field_right: Counter[str] = Counter()

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        self._valid += json_fields.fields_of(prediction.predicted) is not None
        for path, agrees in json_fields.compare(expected, prediction.predicted).items():
            name = path if path in self._field_rows or len(self._field_rows) < MOST_NAMES else OTHER
            self._field_rows[name] += 1
            self._field_right[name] += agrees

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        compared = self._field_rows.total()
        scores = {
            "exact_match": share,
            "field_accuracy": self._field_right.total() / compared if compared else share,
            "valid_json": self._valid / self.rows,
            "loss": loss,
        }
        fields = [
            FieldScore(field=path, rows=count, accuracy=self._field_right[path] / count)
            for path, count in self._field_rows.items()
        ]
        return Report(rows=self.rows, scores=scores, interval=interval, fields=tuple(fields))


class JsonTask(TaskType):
    name = "json"
    words = Words(
        "JSON objects",
        "fill in a JSON object",
        f"It answers with a JSON object, whose schema is in `{TASK_FILE}`. Decode it greedily.",
    )
    has_one_answer = has_objects = True
    scorer, score_name = _JsonScorer, "exact_match"

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        if not found.json_schema:
            return items
        return with_objects(with_one_answer(items, findings), found.json_schema, findings, reorder=found.reorders_keys)

    def expected(self, task: Task, answer: str, where: Where, findings: Findings) -> str | None:
        if reply := read_reply(answer):
            return written(answer, reply, task.json_schema or {})
        findings.warn(where, "rows whose answer is not a JSON object are not scored. Mend them.")
        return None

    def defaults(self, data: DataSummary) -> Defaults:
        return scored_defaults(data.train.sequences, enough_rows=600, least_epochs=2)

    def value_of(self, answer: str) -> Any:
        """Returns the object, or the text of one that the model did not finish."""
        return json.loads(answer) if (reply := read_reply(answer)) and reply.is_json else answer

    def is_right(self, expected: str, predicted: str) -> bool:
        return json_fields.is_same_object(expected, predicted)
