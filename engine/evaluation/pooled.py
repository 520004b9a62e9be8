"""What the predictors of encoders share, and that of one label."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.tokens.question import Asked, Question
from tiletune.engine.errors import ModelError, NotFiniteOutputError
from tiletune.engine.evaluation.predictor import Predictor, ShouldStop
from tiletune.engine.evaluation.scores import Prediction, label_prediction
from tiletune.engine.generation.decode import Piece
from tiletune.engine.generation.decoder import Outcomes, Request, Serving, label_piece
from tiletune.engine.generation.labels import LEAST_LISTED, LIKELY, listed
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.model import PooledModel
from tiletune.engine.objectives.pooled import Texts, text_vectors
from tiletune.engine.text.task import Task

_STEP_TOKENS = 4096  # of all requests together, so that a short one never waits long behind a large one


class EncoderPredictor(Predictor):
    """Asks an encoder whose head has so many `outputs`."""

    least_tokens = 16_384

    def __init__(self, model: PooledModel, backend: Backend, task: Task, outputs: int) -> None:
        bias = model.head.parameters.get("bias")
        if not task.encoder or (outputs and (not bias or len(bias.values) != outputs)):
            message = "The encoder has no head for its labels. Download or copy the model again, or train it."
            raise ModelError(message, param="model")
        self.model, self.backend, self.task, self.use = model, backend, task, task.encoder

    def predict(self, questions: Sequence[Asked], should_stop: ShouldStop = lambda: False) -> list[Prediction]:
        asked = {at: each for at, each in enumerate(questions) if isinstance(each, Question) and len(each.prompt)}
        answers = iter(self._answer(list(asked.values()), should_stop) if asked else ())
        return [next(answers) if at in asked else Prediction() for at in range(len(questions))]

    def decoder(self) -> Serving | None:
        return None

    @abstractmethod
    def _answer(self, questions: Sequence[Question], should_stop: ShouldStop) -> list[Prediction]: ...

    def _outputs(self, vectors: Floats) -> Floats:
        outputs = self.model.head.logits(vectors, self.backend)
        if not np.isfinite(outputs).all():
            raise NotFiniteOutputError
        return outputs


class PooledPredictor(EncoderPredictor):
    """Answers from one vector for each text."""

    def vectors(self, texts: Texts, should_stop: ShouldStop = lambda: False) -> Floats:
        return text_vectors(self.model.body, self.backend, texts, self.use, should_stop)

    @abstractmethod
    def predict_from(self, vectors: Floats, expected: Sequence[str | None]) -> list[Prediction]:
        """Does what `predict` does, for texts whose vectors are at hand."""

    def _answer(self, questions: Sequence[Question], should_stop: ShouldStop) -> list[Prediction]:
        vectors = self.vectors([question.prompt for question in questions], should_stop)
        return self.predict_from(vectors, [question.expected for question in questions])

    def _distances(self, vectors: Floats) -> list[float]:
        """Returns how far from the training rows each text is."""
        return self.model.calibration.distances(vectors) if self.model.calibration else [0.0] * len(vectors)


class PooledLabeller(PooledPredictor):
    def __init__(self, model: PooledModel, backend: Backend, task: Task) -> None:
        super().__init__(model, backend, task, len(task.labels))
        self._labels, self._numbers = task.labels, {label: number for number, label in enumerate(task.labels)}

    def predict_from(self, vectors: Floats, expected: Sequence[str | None]) -> list[Prediction]:
        all_logs, distances = self._judge(vectors)
        predictions = []
        for logs, best, label, distance in zip(all_logs, all_logs.argmax(axis=1), expected, distances, strict=True):
            numbers = (best, self._numbers[label]) if label in self._numbers else (best,)
            found = {self._labels[number]: float(logs[number]) for number in numbers}
            predictions.append(label_prediction(found, label, self.model.calibration, distance))
        return predictions

    def probabilities(self, texts: Sequence[Sequence[int]]) -> list[dict[str, float]]:
        """Returns each text's likeliest labels with their calibrated probabilities, the best first."""
        all_logs, distances = self._judge(self.vectors(texts))
        orders = np.argsort(-all_logs, axis=1, kind="stable")
        counts = np.maximum(LEAST_LISTED, (all_logs >= np.log(LIKELY)).sum(axis=1))
        return [
            listed({self._labels[at]: float(logs[at]) for at in order[:count]}, distance, self.model.calibration)
            for logs, order, count, distance in zip(all_logs, orders, counts, distances, strict=True)
        ]

    def decoder(self) -> Serving:
        return _Queue(self)

    def _judge(self, vectors: Floats) -> tuple[Floats, list[float]]:
        """Returns the log-probabilities (texts, labels), and how far from the training rows each text is."""
        logits = self._outputs(vectors)
        logits = logits - logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True, dtype=np.float64))
        return logits, self._distances(vectors)


class _Queue(Serving):
    """Labels some prompts of each request in a step."""

    def __init__(self, labeller: PooledLabeller) -> None:
        self._labeller = labeller
        self._answered: dict[Request, int] = {}  # how many of each one's prompts

    def add(self, request: Request) -> None:
        self._answered[request] = 0

    def remove(self, request: Request) -> None:
        self._answered.pop(request, None)

    def step(self) -> Outcomes:
        taken: list[tuple[Request, int]] = []
        for request, at in self._answered.items():
            room = _STEP_TOKENS / len(self._answered)
            while room > 0 and at < len(request.prompts):
                taken.append((request, at))
                room, at = room - len(request.prompts[at]), at + 1
        if not taken:
            return {}
        found = self._labeller.probabilities([request.prompts[at] for request, at in taken])
        pieces: dict[Request, list[Piece]] = {request: [] for request, _ in taken}
        for (request, at), probabilities in zip(taken, found, strict=True):
            pieces[request] += [label_piece(request, at, choice, probabilities, 1) for choice in range(request.choices)]
            self._answered[request] = at + 1
        self._answered = {request: at for request, at in self._answered.items() if at < len(request.prompts)}
        return dict(pieces)
