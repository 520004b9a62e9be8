"""The task `reply` on a file that has tools: to call the right one, and to reply where none fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune.engine.data.summary import DataSummary
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.data.tokens.tool_rows import read_held_out
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.tasks.base import Defaults, Words, scored_defaults
from tiletune.engine.tasks.reply import ReplyTask
from tiletune.engine.text.task import TASK_FILE, Task
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tools import calls_in


class _NextTokenAfterTools(NextToken):
    """Leaves a pass its room beside what its examples share, since the tools' definitions alone may fill one."""

    counts_shared_tokens = False


class ToolsTask(ReplyTask):
    words = Words(
        "Tool calls",
        "call the right tool, or reply where none fits",
        f"It calls the tools that a request offers. Those of its training are in `{TASK_FILE}`. Decode it greedily.",
    )
    score_name = "exact_match"

    def objective(self, task: Task) -> Objective[Any]:
        return _NextTokenAfterTools()

    def defaults(self, data: DataSummary) -> Defaults:
        return scored_defaults(data.train.sequences, enough_rows=1000, least_epochs=1)._replace(rate_factor=1)

    def value_of(self, answer: str) -> Any:
        """Returns a list of the calls, or the text of a reply that has none."""
        return [call.fields for call in calls_in(answer)] or answer

    def held_out_questions(self, dataset: Dataset, chosen: Sequence[int], tokenizer: Tokenizer) -> list[Question]:
        """Asks for one reply of each example, as an evaluation does. A block of text is one to continue."""
        rows, questions = read_held_out(dataset.folder), []
        for index in chosen:
            inputs, targets = dataset.validation[index]
            row = rows.get(index - dataset.validation.blocks)
            replies = np.flatnonzero(np.diff(targets >= 0, prepend=False, append=False)).reshape(-1, 2)
            start, end = replies[max(0, len(replies) - 1 - (row.later_replies if row else 0))]
            prompt, answer = inputs[: start + 1].tolist(), targets[start:end].tolist()
            if row:
                questions.append(Question(prompt, answer, row.expected, row.prompt, tools=row.tools))
            else:
                questions.append(Question(prompt, answer, tokenizer.decode(answer[:-1])))
        return questions
