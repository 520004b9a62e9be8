"""The task `preference`: to write replies that are more like each pair's chosen one than its rejected one.

Its scores need no second model. A pair's margin is the mean log-probability of a token of the chosen reply, less that
of the rejected one. Sums in place of means would mostly tell which reply is shorter.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.answers import untrained
from tiletune.engine.data.detection.pairs import is_pair
from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Conversation, Findings, Item
from tiletune.engine.data.rows.pairs import NO_REJECTED
from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.pairs import PairTokenizing, PairTrimmer
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.evaluation.causal import ReplyWriter
from tiletune.engine.evaluation.predictor import Finished, Predictor, ShouldStop
from tiletune.engine.evaluation.scores import Prediction, Report, Scorer
from tiletune.engine.generation.cache import Cache
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.preference import BETA, PreferenceLoss
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import PREFERENCE_RATE_FACTOR, Defaults, TaskType, Words, answer_sampling
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer


def ranked(prediction: Prediction, rejected_loss: float, rejected_tokens: int) -> Prediction:
    """Returns a prediction, which has the chosen reply's loss, with its pair's margin. Over 0 is right."""
    margin = rejected_loss / rejected_tokens - prediction.summed_loss / prediction.loss_tokens
    return prediction.model_copy(update={"margin": margin, "right": margin > 0})


class _PairRanker(ReplyWriter):
    """Writes a reply as for the task `reply`, and ranks the two replies of a row that has them."""

    def _answer(
        self, questions: Sequence[Question], caches: Sequence[Cache], should_stop: ShouldStop
    ) -> Iterator[Finished]:
        others = [question._replace(answer=question.rejected) for question in questions]
        rejected = self._token_losses(others, caches, should_stop)
        for finished in super()._answer(questions, caches, should_stop):
            yield {
                at: ranked(answer, sum(rejected[at]), len(rejected[at])) if rejected[at] else answer
                for at, answer in finished.items()
            }


class _PreferenceScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._margins = 0.0

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        self._margins += prediction.margin or 0.0

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        scores = {"preference_accuracy": share, "margin": self._margins / self.rows, "loss": loss}
        return Report(rows=self.rows, scores=scores, interval=interval)


class PreferenceTask(TaskType):
    name = "preference"
    words = Words(
        "Preferred replies",
        "prefer the chosen replies to the rejected ones",
        "It replies in a conversation, and was tuned on pairs of a chosen and a rejected reply (DPO).",
        right="ranked rightly",
        losses="The training loss is DPO's, from 0.69. The validation loss is the chosen replies', and may rise.",
    )
    has_pairs = True
    scorer, score_name = _PreferenceScorer, "preference_accuracy"
    tokenizing, trimmer = PairTokenizing, PairTrimmer

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        for item in items:
            if not isinstance(item, Conversation) or not is_pair(item):
                findings.skipped.add(item.where, NO_REJECTED)
            elif not any(message.role == "user" for message in item.messages):
                findings.skipped.add(item.where, "it has no prompt")
            else:
                yield item._replace(messages=[*untrained(item.messages[:-1]), item.messages[-1]])

    def objective(self, task: Task) -> Objective[Any]:
        return PreferenceLoss()

    def defaults(self, data: DataSummary) -> Defaults:
        factor = PREFERENCE_RATE_FACTOR
        return Defaults(factor, 8, "linear", 10, lora_rate_factor=factor, beta=BETA)

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> Predictor:
        return _PairRanker(model, backend, tokenizer, answer_sampling(task, **sampling), self.is_right)
