"""Answers the rows of a file, and scores the answers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from tiletune.engine.backends.protocol import Backend
from tiletune.engine.data.asking import AskedRow
from tiletune.engine.data.formats.values import encodable
from tiletune.engine.data.items import Where
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import StoppedError
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE, Finished, Predictor, ShouldStop
from tiletune.engine.evaluation.scores import Prediction, Report
from tiletune.engine.models.calibration import Threshold
from tiletune.engine.models.model import Model
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.record import Record
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.tasks.search import Searcher
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import Tokenizer

_STORING_SECONDS = 0.5  # after which the rows that are ready no longer wait for the rest of their group


class AnsweredRow(Record):
    """Holds one row of the file, and the model's answer to it."""

    number: int  # among the file's rows of data, from 1
    cells: dict[str, str]
    prompt: str  # into which any spans point
    expected: str | None
    prediction: Prediction
    # Releases up to 0.2.0 stored neither of these.
    location: str | None = None  # as messages name it, such as "row 7"
    file_row: int | None = None  # its number in a table or a Parquet file that is not in a zip


@dataclass(frozen=True)
class Answered:
    """Carries the next rows, and the measured time that they took."""

    rows: list[AnsweredRow]
    seconds: float


class Review(Record):
    """Which of an evaluation's rows need review. The two shares are measured on its file, once all is answered."""

    promised: Threshold
    coverage: float | None = None
    precision: float | None = None


class Scored(NamedTuple):
    report: Report | None  # None if no row has an answer
    review: Review | None


def predictor_for(
    task: Task,
    loaded: tuple[Model[Any], Backend, Tokenizer],
    rows: Callable[[], Iterable[AskedRow]],
    should_stop: ShouldStop = lambda: False,
    passages: Iterable[str] | None = None,
) -> Predictor:
    """Returns what answers a file's rows. Unless it is given `passages`, a search is among the rows' own."""
    predictor = type_of(task).predictor(task, *loaded)
    if isinstance(predictor, Searcher):
        asked = (row.question for row in rows() if isinstance(row.question, Question))
        pairs = [(question.text, passage) for question in asked for passage in question.passages]
        predictor.add_answers(pairs)
        predictor.add_passages((passage for _, passage in pairs) if passages is None else passages, should_stop)
    return predictor


def answers(
    predictor: Predictor,
    rows: Iterator[AskedRow],
    filename: str,
    should_stop: ShouldStop = lambda: False,
    on_finished: Callable[[int], object] = lambda _: None,
) -> Iterator[Answered]:
    """Yields the rows with their answers, in order, in groups that are worth storing together.

    A row waits for those before it, but `on_finished` is told at once how many more rows have their answers.
    """
    began = clock_while_awake()
    with suppress(StoppedError):
        while group := _next_group(rows, predictor.least_tokens):
            waiting: Finished = {}
            ready: list[AnsweredRow] = []
            place = 0
            for finished in predictor.answering([row.question for row in group], should_stop):
                on_finished(len(finished))
                waiting |= finished
                while place in waiting:
                    ready.append(answered_row(group[place], waiting.pop(place), filename))
                    place += 1
                now = clock_while_awake()
                if ready and (place == len(group) or now - began >= _STORING_SECONDS):
                    yield Answered(ready, now - began)
                    began, ready = now, []


def score(rows: Iterable[AnsweredRow], task: Task, threshold: Threshold | None) -> Scored:
    scorer, total = type_of(task).scorer(task), 0
    passed: Counter[bool | None] = Counter()  # by whether they are right
    for row in rows:
        total += 1
        scorer.add(row.expected, row.prediction)
        if threshold and not threshold.needs_review(row.prediction.confidence):
            passed[row.prediction.right] += 1
    if not threshold:
        return Scored(scorer.report(), None)
    precision = passed[True] / scored if (scored := passed[True] + passed[False]) else None
    return Scored(scorer.report(), Review(promised=threshold, coverage=passed.total() / total, precision=precision))


def _next_group(rows: Iterator[AskedRow], least_tokens: int) -> list[AskedRow]:
    """Takes the rows that are answered and stored together."""
    group = list(islice(rows, QUESTIONS_AT_ONCE))
    tokens = sum(map(tokens_of, group))
    while tokens < least_tokens and (row := next(rows, None)):
        group.append(row)
        tokens += tokens_of(row)
    return group


def tokens_of(row: AskedRow) -> int:
    """Counts a row's tokens. A row that is skipped counts as one."""
    return max(1, len(row.question.answer) + (len(row.question.prompt) if isinstance(row.question, Question) else 0))


def answered_row(row: AskedRow, prediction: Prediction, filename: str) -> AnsweredRow:
    return AnsweredRow(
        number=row.number,
        cells=row.cells,
        prompt=row.prompt,
        expected=row.question.expected,
        prediction=prediction,
        **answered_place(row.where, row.number, filename),
    )


def answered_place(where: Where, number: int, filename: str) -> dict[str, Any]:
    """Returns the fields of an answered row that give its place in the file of that name."""
    member = where.file.removeprefix(filename).removeprefix("/")  # of a zip
    place = f"{where.unit} {where.number}" if where.unit else ""
    return {
        "location": encodable(", ".join(filter(None, (member, place)))) or f"document {number}",
        "file_row": where.number if where.unit == "row" and not member else None,
    }
