"""The task `tags`: to give a text any number of labels from a closed set.

Each tag has a sigmoid of its own. The held-out rows choose one shift for all the logits, which is the calibration's
`fitted`. A tag is then given if its probability is over a half. A shift for each tag would follow those rows' noise.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import respelled, warn_of_unknown
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item, Where
from tiletune.engine.data.rows.labels import speller
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Examples
from tiletune.engine.data.tokens.word_dropout import TextDropout
from tiletune.engine.evaluation.calibrating import calibrated
from tiletune.engine.evaluation.linear_head import Head, fit_tags
from tiletune.engine.evaluation.pooled import EncoderPredictor, PooledPredictor
from tiletune.engine.evaluation.scores import LabelScore, Prediction
from tiletune.engine.evaluation.set_scores import Members, SetScorer
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.calibration import Calibration, logit
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.pooled import TagLoss, sigmoid, tag_losses
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import SPARSE_RATE_FACTOR, Defaults, Words
from tiletune.engine.tasks.encoder import EncoderTask, Frozen, WithTargets, encoder_defaults, use_of
from tiletune.engine.text.answers import tags_answer, tags_in
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

LISTED, LEAST_LISTED = 1e-3, 3  # a tag under that probability is left out, but for the likeliest
_SHIFTS = np.linspace(-2.5, 2.5, 51)
_BLUR = 0.5  # of the logits, in choosing the shift, so that no single row decides it
_SHIFT_COST = 0.5  # in tags that are missed, for a shift of 1. Few rows should not move it far.
_ROWS_TO_TUNE = 100


class _Tagger(PooledPredictor):
    def predict_from(self, vectors: Floats, expected: Sequence[str | None]) -> list[Prediction]:
        logits, tags = self._outputs(vectors), self.task.labels
        probabilities, orders = sigmoid(logits), np.argsort(-logits, axis=1, kind="stable")
        counts = np.maximum(LEAST_LISTED, (probabilities >= LISTED).sum(axis=1))
        losses = tag_losses(logits, np.array([_marks(answer or "[]", tags) for answer in expected]))
        predictions = []
        for at, (answer, distance) in enumerate(zip(expected, self._distances(vectors), strict=True)):
            own = {tags[tag]: float(probabilities[at, tag]) for tag in orders[at, : counts[at]]}
            loss: dict[str, Any] = {"summed_loss": float(losses[at]), "loss_tokens": 1} if answer else {}
            raw = Prediction(probabilities=own, distance=distance, **loss)
            predictions.append(_decided(raw, answer, self.model.calibration))
        return predictions


def _decided(raw: Prediction, expected: str | None, calibration: Calibration | None) -> Prediction:
    """Chooses the tags from their own probabilities. The confidence is in the whole set."""
    own = raw.probabilities or {}
    if calibration and calibration.fitted is not None:
        own = {tag: 1 / (1 + math.exp(-logit(each) - float(calibration.fitted[0]))) for tag, each in own.items()}
    predicted = tags_answer(tag for tag, each in own.items() if each > 0.5)
    confidence = math.prod(max(each, 1 - each) for each in own.values())
    changes = {
        "predicted": predicted,
        "right": None if expected is None else predicted == expected,
        "confidence": calibration.confidence(confidence, raw.distance) if calibration else confidence,
        "probabilities": own,
    }
    return raw.model_copy(update=changes)


def _spelled(answer: str, tags: tuple[str, ...]) -> str:
    return tags_answer(map(speller(tags), tags_in(answer)))


def _marks(answer: str, tags: Sequence[str]) -> NDArray[np.bool_]:
    own = set(tags_in(answer))
    return np.array([tag in own for tag in tags])


def _best_shift(expected: Sequence[str | None], raw: Sequence[Prediction]) -> float:
    """Returns the shift that gives the best micro F1."""
    answers = [set(tags_in(answer or "[]")) for answer in expected]
    pairs = [
        (logit(p), tag in own)
        for own, row in zip(answers, raw, strict=True)
        for tag, p in (row.probabilities or {}).items()
    ]
    logits, is_right = np.array(pairs, np.float32).T
    given = sigmoid((logits + _SHIFTS[:, None].astype(np.float32)) / np.float32(_BLUR))
    f1 = (2 * given @ is_right - _SHIFT_COST * _SHIFTS**2) / (given.sum(axis=1) + sum(map(len, answers)) + 1)
    return float(_SHIFTS[f1.argmax()])


class _TagScorer(SetScorer):
    def members(self, answer: str) -> Members:
        return {(tag, 0, 0) for tag in tags_in(answer)}

    def _scores(self, f1: float, labels: Sequence[LabelScore]) -> dict[str, float]:
        each = [2 * tag.recall * tag.rows / (tag.rows + (tag.given or 0)) for tag in labels]
        return {"micro_f1": f1, "macro_f1": fmean(each) if each else f1}


class TagsTask(EncoderTask):
    name = "tags"
    words = Words("Tags", "give any of {labels} tags", "It is an encoder, which gives a text any number of its tags.")
    scorer, score_name = _TagScorer, "micro_f1"
    is_calibrated, folds_below = True, 250
    dropout, softening = TextDropout, 0.5

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        return respelled(items, findings, lambda answer: _spelled(answer, found.labels))

    def expected(self, task: Task, answer: str, where: Where, findings: Findings) -> str | None:
        answer = _spelled(answer, task.labels)
        warn_of_unknown(tags_in(answer), task.labels, "tags", where, findings)
        return answer

    def names_in(self, answer: str) -> Iterable[str]:
        return tags_in(answer)

    def completed(self, task: Task, answers: Iterator[str], file: Where) -> Task:
        if len(set(answers)) < 2:
            raise file.error("the rows that are trained all have the same tags, or none. Add rows with others.")
        return task

    def value_of(self, answer: str) -> Any:
        return tags_in(answer)

    def objective(self, task: Task) -> Objective[Any]:
        return TagLoss(use_of(task))

    def defaults(self, data: DataSummary) -> Defaults:
        own = encoder_defaults(data, rate_factor=SPARSE_RATE_FACTOR, batch_size=16, enough_rows=8000, epochs=(2, 8))
        return own._replace(max_steps=1) if data.train.sequences < _ROWS_TO_TUNE else own

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        return WithTargets(dataset.train, lambda answer: _marks(answer, dataset.task.labels))

    def first_head(self, frozen: Frozen) -> Head:
        return fit_tags(frozen.vectors(), np.array([example.label for example in frozen.examples]), frozen.should_stop)

    def groups(self, examples: Examples) -> NDArray[np.int64]:
        """A text is of the kind of its rarest tag. Those without a tag are one more kind."""
        rarest = (np.flatnonzero(examples[row].label)[-1:] for row in range(len(examples)))
        return np.array([int(tag[0]) + 1 if len(tag) else 0 for tag in rarest], np.int64)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> EncoderPredictor:
        return _Tagger(model, backend, task, self.outputs(task))

    def calibrated(
        self, task: Task, centres: Calibration, expected: Sequence[str | None], raw: Sequence[Prediction]
    ) -> tuple[Calibration, list[Prediction]]:
        shifted = replace(centres, fitted=np.array([_best_shift(expected, raw)], np.float32))
        return calibrated(shifted, [_decided(*row, shifted) for row in zip(raw, expected, strict=True)])
