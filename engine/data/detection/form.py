"""Defines what the way from files to tokens asks of a task. Each task in engine/tasks/ answers it."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from tiletune.engine.data.detection.survey import Survey
from tiletune.engine.data.items import Findings, Item, Where
from tiletune.engine.text.task import Task, TaskName


class Form:
    """Describes the form of a task's rows. The defaults are those of prompts with free replies."""

    name: ClassVar[TaskName]
    has_prompts: ClassVar = True  # or else its rows are documents
    # A prompt with one right answer gets it greedily and without thinking. The answer is never cut, and is scored.
    has_one_answer: ClassVar = False
    has_labels: ClassVar = False  # whether the answers are a closed set, which the model keeps
    has_objects: ClassVar = False  # whether they are JSON objects
    has_pairs: ClassVar = False  # whether each row has a chosen reply and a rejected one
    needs_encoder: ClassVar = False  # whether a causal model cannot learn it
    has_passages: ClassVar = False  # whether each answer is one of some passages, which come with the questions
    is_verbatim: ClassVar = False  # whether its answers point into the text, which must then stay as it was typed
    folds_below: ClassVar = 0  # an encoder scores a file of fewer rows out of fold
    least_held_out: ClassVar = 0  # rows, by default, as far as a fifth of the file has them
    chat_template: ClassVar[str | None] = None  # which takes the place of the model's own

    def examples(self, items: Iterator[Item], found: Survey, findings: Findings) -> Iterator[Item]:
        """Gives what a file's reader yields the form that is trained, and skips what cannot have it."""
        return items

    @property
    def has_label_column(self) -> bool:
        """Tells whether `text_column` and `label_column` name its columns, and not those of a prompt and its reply."""
        return self.has_labels or (self.needs_encoder and not self.has_passages)

    def names_in(self, answer: str) -> Iterable[str]:
        """Returns the tags or the kinds of span that an answer has."""
        return ()

    def completed(self, task: Task, answers: Iterator[str], file: Where) -> Task:
        """Returns a task with what it takes from the answers that are trained. Refuses them if they teach nothing."""
        return task

    def check_kinds(self, file: Where, *, has_conversations: bool) -> None:
        """Refuses the file of a job that asks for this task, if its examples are of the wrong kind."""

    def expected(self, task: Task, answer: str, where: Where, findings: Findings) -> str | None:
        """Returns a row's answer as it would be trained, or None if it cannot be scored."""
        return answer
