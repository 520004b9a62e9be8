"""The task `reply`: to write a free reply to a prompt or in a conversation."""

from tiletune.engine.data.items import Where
from tiletune.engine.evaluation.call_scores import CallCounts
from tiletune.engine.evaluation.scores import Prediction, Report, Scorer
from tiletune.engine.tasks.base import TaskType, Words
from tiletune.engine.text.task import Task


class _ReplyScorer(Scorer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._calls = CallCounts()

    def _add_details(self, expected: str, prediction: Prediction) -> None:
        if prediction.had_tools:
            self._calls.add(expected, prediction.predicted, prediction.stopped)

    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        scores = {"exact_match": share, **self._calls.scores(), "stopped": self.stopped / self.rows, "loss": loss}
        return Report(rows=self.rows, scores=scores, interval=interval).model_copy(update=self._calls.details())


class ReplyTask(TaskType):
    name = "reply"
    words = Words("Free replies", "write a reply", "It replies in a conversation.")
    scorer = _ReplyScorer

    def check_kinds(self, file: Where, *, has_conversations: bool) -> None:
        if not has_conversations:
            cause = "the task 'reply' needs prompts with replies, and this has only documents."
            raise file.error(f"{cause} Set data.prompt_column and data.completion_column, or leave task out.", "task")
