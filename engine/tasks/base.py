"""Defines what a task is: its examples, objective, predictor, scores, defaults and words."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.detection.form import Form
from tiletune.engine.data.summary import FEW_ROWS, DataSummary
from tiletune.engine.data.tokens.dataset import Dataset, Examples
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.data.tokens.tokenizing import Tokenizing
from tiletune.engine.data.tokens.trimming import Trimmer
from tiletune.engine.data.tokens.word_dropout import WordDropout
from tiletune.engine.evaluation.calibrating import calibrated
from tiletune.engine.evaluation.causal import ReplyWriter
from tiletune.engine.evaluation.predictor import Predictor
from tiletune.engine.evaluation.scores import Prediction, ScoreName, Scorer
from tiletune.engine.generation.sampling import Sampling
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.model import Model
from tiletune.engine.objectives.next_token import NextToken
from tiletune.engine.objectives.protocol import Objective
from tiletune.engine.text.chat import without_reasoning
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

MANY_ROWS = 20_000
SCORED_RATE_FACTOR, FEW_ROWS_RATE_FACTOR = 3, 0.5  # the second is an encoder's
SPARSE_RATE_FACTOR = 2  # for tags and spans, most of whose targets are zero
PREFERENCE_RATE_FACTOR = 0.1
_LONGEST_ANSWER_TOKENS = 1024
_ENOUGH_STEPS, _MOST_EPOCHS, _MOST_SCORED_EPOCHS = 100, 3, 10


class Words(NamedTuple):
    """Holds what users are told of a task."""

    title: str
    goal: str  # follows "The model will learn to", and may count the {labels}
    card: str  # in an export's README.md
    right: str = "exactly right"  # what a row is that counts for the score
    losses: str = ""  # says why the training and validation losses differ, if they do


class Defaults(NamedTuple):
    """Holds the settings that a job leaves out. docs/training.md gives the reasons."""

    rate_factor: float = 1  # of the family's rate, when every weight is trained
    batch_size: int = 4
    lr_schedule: str = "cosine"
    warmup_divisor: int = 20  # of the run's steps
    n_epochs: Callable[[int], int] = lambda steps_each: min(_MOST_EPOCHS, math.ceil(_ENOUGH_STEPS / steps_each))
    word_dropout: float = 0.0
    max_steps: int | None = None  # for a job that says nothing of how it is to train
    most_scores: int = 5  # along the way, after the first
    lora_rate_factor: float = 1
    beta: float | None = None  # if it takes one


def scored_defaults(rows: int, *, enough_rows: int, least_epochs: int) -> Defaults:
    """Returns the defaults of a task with one answer, which is learnt from `enough_rows` over all epochs."""
    epochs = min(_MOST_SCORED_EPOCHS, max(least_epochs, round(enough_rows / rows)))
    batch_size = 8 if rows < FEW_ROWS else 16 if rows < MANY_ROWS else 32
    return Defaults(SCORED_RATE_FACTOR, batch_size, "linear", 10, lambda _: epochs)


def answer_sampling(task: Task, **fields: Any) -> Sampling:
    """Returns how a written answer is decoded to be scored or predicted, unless some fields are given."""
    usual: dict[str, Any] = {"max_tokens": _LONGEST_ANSWER_TOKENS, "temperature": 0, "json_schema": task.json_schema}
    return Sampling(**usual | fields, logprobs=True)


class TaskType(Form):
    """Says how one kind of answer is trained, given and scored. The defaults are those of a free reply."""

    words: ClassVar[Words]
    scorer: ClassVar[type[Scorer]]
    score_name: ClassVar[ScoreName | None] = None  # which chooses a run's best step. Without one, the loss does.
    tokenizing: ClassVar[type[Tokenizing]] = Tokenizing
    trimmer: ClassVar[type[Trimmer]] = Trimmer
    dropout: ClassVar[type[WordDropout[Any]] | None] = None  # if it takes `word_dropout`
    is_calibrated: ClassVar = False  # whether its confidence is the chance of being right, as `min_precision` needs

    def objective(self, task: Task) -> Objective[Any]:
        return NextToken()

    def defaults(self, data: DataSummary) -> Defaults:
        return Defaults()

    def training_examples(self, dataset: Dataset, tokenizer: Tokenizer) -> Examples:
        return dataset.train

    def predictor(
        self, task: Task, model: Model[Any], backend: Backend, tokenizer: Tokenizer, **sampling: Any
    ) -> Predictor:
        """Returns what asks a model. It writes greedily, unless some fields of `Sampling` are given."""
        return ReplyWriter(model, backend, tokenizer, answer_sampling(task, **sampling), self.is_right)

    def is_right(self, expected: str, predicted: str) -> bool:
        """Tells whether a written answer is the expected one. Any reasoning before it does not count."""
        return without_reasoning(expected).strip() == without_reasoning(predicted).strip()

    def value_of(self, answer: str) -> Any:
        """Returns an answer as JSON holds it."""
        return answer

    def calibrated(
        self, task: Task, centres: Calibration, expected: Sequence[str | None], raw: Sequence[Prediction]
    ) -> tuple[Calibration, list[Prediction]]:
        """Fits a calibration to a model's answers to held-out rows, and returns those as it would then give them."""
        return calibrated(centres, raw)

    def answer_reader(self, task: Task, tokenizer: Tokenizer) -> Callable[[list[int]], str]:
        """Returns what turns the trained tokens of a held-out example back into its answer."""
        return lambda tokens: tokenizer.decode(tokens[:-1]).strip()

    def held_out_questions(self, dataset: Dataset, chosen: Sequence[int], tokenizer: Tokenizer) -> list[Question]:
        """Returns the questions for some held-out examples, if those are not each a prompt with one reply."""
        return []

    def facts(self) -> dict[str, Any]:
        """Returns what the page and the command line need to show this task."""
        traits = ("has_prompts", "has_one_answer", "has_labels", "has_label_column", "has_passages", "has_pairs")
        return self.words._asdict() | {
            name: getattr(self, name) for name in (*traits, "needs_encoder", "is_calibrated")
        }
