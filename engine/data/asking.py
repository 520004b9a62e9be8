"""Reads a file's rows as questions for a model, to score its answers or to fill them in."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from tiletune.engine.data.detection.answers import untrained
from tiletune.engine.data.detection.matching import matched, without_columns
from tiletune.engine.data.detection.profile import profile_of
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.formats.grid import Unreadable
from tiletune.engine.data.formats.values import UntrainableError, as_text, encodable, is_blank
from tiletune.engine.data.items import MAX_RECORD_CHARS, Conversation, Document, Entry, Findings, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source, read_entries
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.fields import reading_of
from tiletune.engine.data.rows.labels import Spellings, is_placeholder
from tiletune.engine.data.rows.listed_texts import by_lines
from tiletune.engine.data.rows.names import among, folded
from tiletune.engine.data.rows.pairs import SAME_REPLIES, Preferred
from tiletune.engine.data.rows.records import with_messages_named
from tiletune.engine.data.rows.spans import unanswered
from tiletune.engine.data.tokens.question import Asked, Passage, Question
from tiletune.engine.data.tokens.tokenizing import skips_calls
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import form_named, type_of
from tiletune.engine.text.chat import Message, offering, tools_of, up_to_scored_reply
from tiletune.engine.text.task import Task, text_of
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tools import calls_answer

_SHAPES_KEPT = 16
_ROWS_OF_A_PLACEHOLDER = 5  # a label that the model lacks is one, if it is the only label of so many rows
_NOTHING = Question(prompt=())


class AskedRow(NamedTuple):
    """Holds one row of a file, and what the model is asked about it."""

    number: int  # among the rows of data, from 1
    cells: dict[str, str]  # the file's own columns, in their order. Records in JSON may each have other ones.
    prompt: str  # the last message before the answer, or the document
    question: Asked  # which has neither a prompt nor an answer if the row is skipped
    headings: Mapping[str, str]  # by column, the header's cell as it was typed, if there is a header
    where: Where
    options: DataOptions  # with which `read_entries` gives the same rows again


def find_task(source: Source, options: DataOptions) -> Task:
    """Returns the task that a file poses to a model which has none of its own. It may read the whole file."""
    return _task_and_options(source, options)[0]


def read_rows(
    source: Source,
    options: DataOptions,
    task: Task | None,
    tokenizer: Tokenizer,
    context_length: int,
    findings: Findings,
) -> Iterator[AskedRow]:
    """Yields every row of data in the file's order, and counts in `findings` those about which nothing can be asked.

    `options` are those that the model was trained with, or the user's own. Without a `task`, the file decides it.
    Raises DataError if the file cannot be read, or if it is not clear which column holds the text.
    """
    if task is None:
        task, options = _task_and_options(source, options)
    options = matched(source, options.knowing(has_pairs=type_of(task).has_pairs), task, type_of(task), findings)
    reader = RowReader(options, task, findings)
    asker = _Asker(task, tokenizer, context_length, findings, _only_label(source, options, task))
    entries = read_entries(source, options, findings)
    if task.encoder and not options.known.is_earlier:
        entries = by_lines(entries, findings, keeps_paragraphs=type_of(task).is_verbatim)
    for number, entry in enumerate(entries, 1):
        cells, item = reader.read(entry)
        prompt, question = asker.ask(item) if item else ("", _NOTHING)
        headings = entry.headings if isinstance(entry, Entry) else {}
        yield AskedRow(number, cells, encodable(prompt), question, headings, entry.where, options)


def _only_label(source: Source, options: DataOptions, task: Task) -> str | None:
    """Returns the label that fills a file's column of labels, if there is only one."""
    if not type_of(task).has_labels:
        return None
    profile = profile_of(source, options, is_head_enough=True)
    column = profile.columns.get(profile.find(options.label_column) or "") if options.label_column else None
    if column and column.values and len(column.values) == 1 and column.filled >= _ROWS_OF_A_PLACEHOLDER:
        return next(iter(column.values))
    return None


def _task_and_options(source: Source, options: DataOptions) -> tuple[Task, DataOptions]:
    found = survey(source, options, None, held_out=True)
    if form_named(found.task).needs_encoder:
        try:
            found = survey(source, options, "label", held_out=True)
        except DataError:
            cause = f"this poses the task {found.task!r}, which a model cannot answer until it is trained for it."
            raise Where(source.name).error(
                f"{cause} Train on such a file, and name the tuned model.", "model"
            ) from None
    if found.task:
        return Task(name=found.task, labels=found.labels, json_schema=found.json_schema), found.options
    profile = profile_of(source, found.options, is_head_enough=True)
    has_documents = not profile.columns or reading_of(profile.columns, found.options)
    return Task(name="text" if has_documents and not profile.has_conversations else "reply"), found.options


class RowReader:
    """Gives each row its cells as text, and its document or conversation. A missing answer is a blank reply."""

    def __init__(self, options: DataOptions, task: Task, findings: Findings) -> None:
        self._options, self._plain, self._findings = options, without_columns(options), findings
        self._form, self._tools = type_of(task), task.usual_tools
        self._roles = lru_cache(_SHAPES_KEPT)(self._roles_of)

    def read(self, entry: Entry | Document) -> tuple[dict[str, str], Item | None]:
        if isinstance(entry, Document):
            return self._document(entry)
        typed = {**entry.cells, **entry.as_typed}
        cells = {encodable(name): _shown(typed.get(name)) for name in entry.columns}
        own = typed if self._form.is_verbatim else entry.cells
        record = dict(own if entry.in_table else with_messages_named(own, self._plain))
        fields = None if entry.fault else self._fields(entry, record)
        if not fields:
            self._findings.skipped.add(entry.where, entry.fault or "it has no prompt")
            return cells, None
        for name in fields:
            if isinstance(cell := record.get(name), Unreadable):
                if name not in fields.answers:
                    self._findings.skipped.add(entry.where, str(cell))
                    return cells, None
                record[name] = None
                fields = replace(fields, cells=fields.cells and unanswered(fields.cells))  # a blank may be an answer
        if self._form.has_one_answer or self._tools:
            fields = replace(fields, reads_tools=bool(self._tools), usual_tools=self._tools)
        return cells, fields.item(record, entry.where, self._findings, needs_answer=False)

    def _document(self, document: Document) -> tuple[dict[str, str], Item | None]:
        """Reads a document whole. To a model that answers, it is one prompt."""
        text = document.whole_text()
        if text is None:
            raise document.where.error(f"a document is over {MAX_RECORD_CHARS:,} characters. Split it.")
        cells = {"text": encodable(text)}
        if not text.strip():
            self._findings.skipped.add(document.where, "it is blank")
            return cells, None
        if not self._form.has_prompts:
            return cells, Document(document.where, [text])
        if "\n" in text.strip():
            cure = "To ask about each line, save the lines as a CSV file with a header."
            self._findings.warn(document.where, f"a document is one prompt, however many lines it has. {cure}")
        asked = [Message("user", text), Message("assistant", "")]
        return cells, Conversation(document.where, offering(self._tools, asked))

    def _fields(self, entry: Entry, record: dict[str, object]) -> Fields | None:
        """Gives a row's columns their roles. A record in JSON that lacks the usual columns may have its own shape."""
        columns = entry.columns if entry.in_table else tuple(record)
        fields = self._roles(columns)
        if entry.in_table or (fields and not all(is_blank(record.get(name)) for name in fields.question)):
            return fields
        filled = [name for name in columns if not is_blank(record[name])]
        own = reading_of(filled, self._plain) or reading_of([*filled, "completion"], self._plain)
        return own if own and not own.text and self._form.has_prompts else fields

    def _roles_of(self, columns: tuple[str, ...]) -> Fields | None:
        """Returns the roles that the options give to some columns. One that they name but is missing is blank."""
        lacking = [name for name in self._options.columns if not among(columns, [folded(name)])]
        return reading_of((*columns, *lacking), self._options)


def _shown(value: object) -> str:
    """Returns a cell as text, with its own line ends. A value that has no text, such as an image, is blank."""
    if isinstance(value, str):
        return encodable(value.shown if isinstance(value, Unreadable) else str(value))
    try:
        return encodable(as_text(value))
    except UntrainableError:
        return ""


class _Asker:
    """Tokenizes a row's prompt and its answer. A prompt's tokens never depend on the answer."""

    def __init__(
        self, task: Task, tokenizer: Tokenizer, context_length: int, findings: Findings, only_label: str | None
    ) -> None:
        self._task, self._tokenizer, self._context_length, self._findings = task, tokenizer, context_length, findings
        self._form = type_of(task)
        self._trimmer = self._form.trimmer(tokenizer, context_length, findings, self._form, task.labels)
        self._tokenizing = self._form.tokenizing(
            tokenizer, self._trimmer, Findings()
        )  # whose warnings are about training
        self._spellings, self._only_label = Spellings(task.labels), only_label
        self._answer_tokens = self._trimmer.answer_room

    def ask(self, item: Item) -> tuple[str, Asked]:
        """Returns a row's prompt as text, and its question."""
        if isinstance(item, Document):
            text = "".join(item.chunks)
            if not self._form.has_prompts:
                return text, Passage(self._tokenizing.document_tokens(Document(item.where, [text])))
            item = Conversation(item.where, [Message("user", text), Message("assistant", "")])
        messages = item.messages if self._form.has_pairs else up_to_scored_reply(item.messages)
        if skips_calls(messages, self._tokenizer, item.where, self._findings):
            return "", _NOTHING
        *earlier, reply = (self._tokenizing.unmarked(message, item.where) for message in messages)
        if not earlier or not self._form.has_prompts:
            self._findings.skipped.add(item.where, "it is not a document" if earlier else "it has no prompt")
            return "", _NOTHING
        try:
            return earlier[-1].content, self._question(earlier, reply, item.where)
        except DataError as error:
            raise item.where.error(error.message) from error

    def _question(self, earlier: list[Message], reply: Message, where: Where) -> Question:
        fitted = self._trimmer.fit_prompt(untrained(earlier), self._answer_tokens, where)
        if not fitted:
            return _NOTHING
        earlier, prompt = fitted
        if self._form.has_pairs:
            return self._pair_question(earlier, prompt, reply, where)
        expected, tools = self._expected(calls_answer(reply.content, reply.calls), where), tools_of(earlier)
        text = encodable(text_of(earlier)) if self._form.needs_encoder else ""
        if expected is None:
            return Question(prompt, text=text, tools=tools)
        if self._form.has_labels or self._form.needs_encoder:
            answer = list(self._trimmer.answer_tokens(expected))
        else:
            reply = reply if reply.calls else Message("assistant", expected, reasoning=reply.reasoning)
            tokens, trained = self._tokenizer.encode_conversation([*earlier, reply])
            answer = [token for token, is_trained in zip(tokens, trained, strict=True) if is_trained]
        room = None if self._task.encoder else self._context_length - len(prompt)  # an encoder's text may be longer
        passages = json.loads(encodable(reply.content)) if self._form.has_passages else ()
        return Question(prompt, answer[:room], encodable(expected), text, passages, tools=tools)

    def _pair_question(self, earlier: list[Message], prompt: list[int], reply: Message, where: Where) -> Question:
        """Returns a prompt with both its replies. Without a pair, it has no answer to be scored by."""
        if not isinstance(reply, Preferred):
            if reply.content.strip():
                self._findings.note(Where(where.file), "a row is scored only if it has a chosen and a rejected reply.")
            return Question(prompt)
        room = self._context_length - len(prompt)
        encoded = (self._tokenizer.encode_conversation([*earlier, each]) for each in (reply.chosen, reply.rejected))
        chosen, rejected = (list(compress(tokens, trained))[:room] for tokens, trained in encoded)
        if chosen == rejected:
            self._findings.warn(where, f"a row is not scored if {SAME_REPLIES}. Mend it.")
            return Question(prompt)
        return Question(prompt, chosen, encodable(calls_answer(reply.content, reply.calls)), rejected=rejected)

    def _expected(self, answer: str, where: Where) -> str | None:
        """Returns an answer as it would be trained, or None if it is blank or not of the task's form."""
        if not answer.strip():
            return None
        if self._form.has_labels:
            if label := self._spellings.find(answer):
                return label
            if answer == self._only_label or is_placeholder(answer):
                cause = f"{answer[:40]!r} is no label of the model, and is taken to stand for a missing one"
                self._findings.note(Where(where.file), f"{cause}, so rows that have it get a prediction and no score.")
                return None
            cure = "Spell them as the training file does, or train on rows that have them."
            self._findings.warn(where, f"rows with a label that the model does not have count as wrong. {cure}")
        return self._form.expected(self._task, answer, where, self._findings)
