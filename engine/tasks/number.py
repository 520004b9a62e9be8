"""The task `number`: to give a text a number, such as a rating or a price.

Each prediction's interval is the same distance to either side. That distance, which is the calibration's `fitted`, is a
quantile of the held-out rows' errors (split conformal prediction; Lei and others, 2018).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.items import Where
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Examples
from tiletune.engine.data.tokens.word_dropout import TextDropout
from tiletune.engine.evaluation.linear_head import Head, fit_outputs
from tiletune.engine.evaluation.pooled import EncoderPredictor, PooledPredictor
from tiletune.engine.evaluation.scores import Prediction, Report, Scorer
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.pooled import NumberLoss
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import Defaults, Words
from tiletune.engine.tasks.encoder import EncoderTask, Frozen, WithTargets, encoder_defaults, use_of
from tiletune.engine.text.answers import number_answer
from tiletune.engine.text.task import NumberScale, Task
from tiletune.engine.text.tokenizer import Tokenizer

_COVERAGE = 0.95
_POINTS = 500  # at most, for a scatter plot
_DIGITS = 5  # that are kept of a spread
_PENALTY = 2.0
_ROWS_TO_TUNE = 100


class _Estimator(PooledPredictor):
    def predict_from(self, vectors: Floats, expected: Sequence[str | None]) -> list[Prediction]:
        scale, predictions = _scale_of(self.task), []
        for output, answer in zip(self._outputs(vectors)[:, 0].tolist(), expected, strict=True):
            value = _rounded(scale.mean + scale.spread * output, scale)
            own = Prediction(predicted=number_answer(value))
            if answer is not None:
                error = abs(value - float(answer))
                loss = min(error / scale.spread, 1e100) ** 2
                own = own.model_copy(update={"right": error <= scale.mean_error, "summed_loss": loss, "loss_tokens": 1})
            predictions.append(_with_interval(own, self.model.calibration, scale))
        return predictions


def _with_interval(prediction: Prediction, calibration: Calibration | None, scale: NumberScale) -> Prediction:
    if not calibration or calibration.fitted is None:
        return prediction
    value, reach = float(prediction.predicted), float(calibration.fitted[0]) * scale.spread
    return prediction.model_copy(update={"interval": (_rounded(value - reach, scale), _rounded(value + reach, scale))})


def _rounded(value: float, scale: NumberScale) -> float:
    return round(value, _DIGITS - 1 - math.floor(math.log10(scale.spread)))


def _scale_of(task: Task) -> NumberScale:
    assert task.scale
    return task.scale


class _NumberScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._sums, self._origin = np.zeros(6), None if task.scale is None else task.scale.mean
        self._errors = self._squared_errors = self._mean_errors = 0.0
        self._with_intervals = self._within = 0
        self._points: list[tuple[float, float]] = []
        self._stride = 1  # between the rows that are points

    def terms(self, expected: str, prediction: Prediction) -> Sequence[float]:
        """The numbers are taken from an origin near them, or their squares would swallow their differences."""
        self._origin = float(expected) if self._origin is None else self._origin
        x, y = float(expected) - self._origin, float(prediction.predicted) - self._origin
        return 1, x, y, x * x, y * y, x * y

    def main_score(self, sums: Sequence[float]) -> float:
        """Returns Pearson's correlation, or 0 if either side is constant."""
        x, y, xx, yy, xy = (each / sums[0] for each in sums[1:])
        spreads = max(0.0, xx - x * x - 1e-12 * xx) ** 0.5 * max(0.0, yy - y * y - 1e-12 * yy) ** 0.5
        return float(min(1.0, max(-1.0, (xy - x * y) / spreads))) if spreads else 0.0

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        right, value = float(expected), float(prediction.predicted)
        self._sums += self.terms(expected, prediction)
        self._errors += abs(value - right)
        self._squared_errors += (value - right) ** 2
        self._mean_errors += abs(right - self.task.scale.mean) if self.task.scale else 0
        if prediction.interval:
            self._with_intervals += 1
            self._within += prediction.interval[0] <= right <= prediction.interval[1]
        if (self.rows - 1) % self._stride == 0:
            self._points.append((right, value))
        if len(self._points) > _POINTS:
            self._points, self._stride = self._points[::2], 2 * self._stride

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        """The correlation's interval is by Fisher's transformation."""
        rows, pearson = self.rows, self.main_score(self._sums.tolist())
        centre = math.atanh(min(0.999999, max(-0.999999, pearson)))
        reach = NormalDist().inv_cdf(0.975) / math.sqrt(rows - 3) if rows > 3 else math.inf
        return Report(
            rows=rows,
            scores={
                "pearson": pearson,
                "mae": self._errors / rows,
                "rmse": math.sqrt(self._squared_errors / rows),
                "loss": loss,
            },
            interval=(min(pearson, math.tanh(centre - reach)), max(pearson, math.tanh(centre + reach))),
            mean_mae=self._mean_errors / rows if self.task.scale else None,
            within_interval=self._within / self._with_intervals if self._with_intervals else None,
            points=tuple(self._points),
        )


class NumberTask(EncoderTask):
    name = "number"
    words = Words(
        "A number",
        "give a number",
        "It is an encoder, which gives a text a number.",
        right="nearer than the mean is on average",
    )
    scorer, score_name = _NumberScorer, "pearson"
    folds_below = 250
    dropout, softening = TextDropout, 0.5

    def completed(self, task: Task, answers: Iterator[str], file: Where) -> Task:
        values = np.fromiter(map(float, answers), np.float64)
        if values.min() == values.max():
            raise file.error(f"the rows that are trained all have the number {values[0]:g}. Add rows with others.")
        mean = float(values.mean())
        scale = NumberScale(mean=mean, spread=float(values.std()), mean_error=float(np.abs(values - mean).mean()))
        return task.model_copy(update={"scale": scale})

    def value_of(self, answer: str) -> Any:
        return float(answer)

    def outputs(self, task: Task) -> int:
        return 1

    def objective(self, task: Task) -> Objective[Any]:
        return NumberLoss(use_of(task))

    def defaults(self, data: DataSummary) -> Defaults:
        size = 16 if data.train.sequences < 2000 else 32
        own = encoder_defaults(data, rate_factor=1, batch_size=size, enough_rows=4000, epochs=(2, 4))
        return own._replace(max_steps=1) if data.train.sequences < _ROWS_TO_TUNE else own

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        scale = _scale_of(dataset.task)
        return WithTargets(dataset.train, lambda answer: (float(answer) - scale.mean) / scale.spread)

    def first_head(self, frozen: Frozen) -> Head:
        targets = np.array([[example.label] for example in frozen.examples], np.float32)

        def losses(outputs: Floats, rows: slice) -> tuple[float, Floats]:
            errors = outputs - targets[rows]
            return float(np.vdot(errors, errors)), 2 * errors

        return fit_outputs(frozen.vectors(), 1, losses, frozen.should_stop, penalty=_PENALTY)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> EncoderPredictor:
        return _Estimator(model, backend, task, 1)

    def calibrated(
        self, task: Task, centres: Calibration, expected: Sequence[str | None], raw: Sequence[Prediction]
    ) -> tuple[Calibration, list[Prediction]]:
        """Under 19 rows cannot give the interval its coverage, so the model then gives none."""
        errors, rank = sorted(math.sqrt(row.summed_loss) for row in raw), math.ceil(_COVERAGE * (len(raw) + 1))
        fitted = replace(centres, fitted=np.array([errors[rank - 1]], np.float32)) if rank <= len(raw) else centres
        return fitted, [_with_interval(row, fitted, _scale_of(task)) for row in raw]
