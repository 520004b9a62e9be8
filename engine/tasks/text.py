"""The task `text`: to continue documents."""

import math

from tiletune.engine.data.items import Where
from tiletune.engine.evaluation.scores import Report, Scorer
from tiletune.engine.tasks.base import TaskType, Words

_LARGEST_EXPONENT = 700  # whose power of e is still finite


class _TextScorer(Scorer):
    def _report(self, share: float, interval: tuple[float, float], loss: float) -> Report:
        scores = {"loss": loss, "perplexity": math.exp(min(loss, _LARGEST_EXPONENT))}
        return Report(rows=self.rows, scores=scores, interval=None)


class TextTask(TaskType):
    name = "text"
    words = Words("Running text", "continue text in this style", "It continues a document.")
    has_prompts = False
    scorer = _TextScorer

    def check_kinds(self, file: Where, *, has_conversations: bool) -> None:
        if has_conversations:
            cure = "Set data.text_column to the column that is to be continued, or leave task out."
            raise file.error(f"the task 'text' needs documents, and this has conversations. {cure}", "task")
