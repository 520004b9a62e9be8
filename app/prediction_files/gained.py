"""Says which columns a row gains from its answer, and of which kind each is."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from tiletune.engine.data.detection.json_shape import read_reply
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.text.answers import tags_in
from tiletune.engine.text.task import TaskName

# An `object` is the text of one, which the model may not have finished. A `value` is any that JSON holds.
Kind = Literal["text", "number", "integer", "truth", "tags", "spans", "object", "value"]

_DIGITS = 6  # of a confidence or a similarity
_PLACES = ("second", "third", "fourth", "fifth")


class Gained(NamedTuple):
    name: str
    kind: Kind
    value: Callable[[Prediction], Any]  # for a row that is answered


def _confidence(prediction: Prediction) -> float | None:
    return None if prediction.confidence is None else round(prediction.confidence, _DIGITS)


def _bound(side: int, prediction: Prediction) -> float | None:
    return prediction.interval[side] if prediction.interval else None


def _passage(place: int, prediction: Prediction) -> str | None:
    return next((found.text for found in (prediction.passages or ())[place:]), None)


def _similarity(place: int, prediction: Prediction) -> float | None:
    return next((round(found.similarity, _DIGITS) for found in (prediction.passages or ())[place:]), None)


def _has_tag(tag: str, prediction: Prediction) -> int:
    return int(tag in tags_in(prediction.predicted))


def _span_texts(kind: str, prediction: Prediction) -> str | None:
    texts = (span["text"] for span in json.loads(prediction.predicted) if span["label"] == kind)
    return "; ".join(dict.fromkeys(texts)) or None


def _field(name: str, prediction: Prediction) -> object:
    return reply.value.get(name) if (reply := read_reply(prediction.predicted)) else None


_CONFIDENCE = Gained("confidence", "number", _confidence)
_TEXT = Gained("prediction", "text", lambda prediction: prediction.predicted)
_OWN: dict[TaskName | None, tuple[Gained, ...]] = {
    "json": (_TEXT._replace(kind="object"), _CONFIDENCE),
    "tags": (Gained("prediction", "tags", lambda prediction: tags_in(prediction.predicted)), _CONFIDENCE),
    "spans": (Gained("prediction", "spans", lambda prediction: json.loads(prediction.predicted)), _CONFIDENCE),
    "number": (
        Gained("prediction", "number", lambda prediction: float(prediction.predicted)),
        Gained("low", "number", partial(_bound, 0)),
        Gained("high", "number", partial(_bound, 1)),
    ),
    "search": (
        _TEXT,
        Gained("similarity", "number", partial(_similarity, 0)),
        *(
            column
            for place, name in enumerate(_PLACES, 1)
            for column in (
                Gained(f"{name}_passage", "text", partial(_passage, place)),
                Gained(f"{name}_similarity", "number", partial(_similarity, place)),
            )
        ),
    ),
}
_PARTS: dict[TaskName | None, tuple[Kind, Callable[[str, Prediction], Any]]] = {
    "label": ("integer", lambda label, prediction: int(label == prediction.predicted)),
    "tags": ("integer", _has_tag),
    "spans": ("text", _span_texts),
    "json": ("value", _field),
}


def own_columns(task: TaskName | None) -> tuple[Gained, ...]:
    """Returns the columns that every model of a task gives, with `prediction` first."""
    return _OWN.get(task, (_TEXT, _CONFIDENCE))


def part_columns(task: TaskName | None, answer_columns: Sequence[str]) -> tuple[Gained, ...]:
    """Returns a column for each of those that held a part of the answer in training."""
    if task not in _PARTS:
        return ()
    kind, value = _PARTS[task]
    return tuple(Gained(name, kind, partial(value, name)) for name in answer_columns)
