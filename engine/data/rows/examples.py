"""Builds a document or a conversation from a record whose columns have been given their roles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import takewhile

from tiletune.engine.data.formats import values
from tiletune.engine.data.formats.values import UntrainableError, as_text, is_blank, parsed, truth
from tiletune.engine.data.formats.wrapped_answers import unwrapped
from tiletune.engine.data.items import Conversation, Document, Findings, Item, Where
from tiletune.engine.data.options import CellReader
from tiletune.engine.data.prompt_template import fill_template
from tiletune.engine.data.rows import messages as chats
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.labels import ERROR_VALUES, LONG_LABEL, MAX_LABEL_CHARS, MAX_LABELS, SEVERAL_LABELS
from tiletune.engine.data.rows.messages import as_messages, as_reply, holds_messages
from tiletune.engine.data.rows.names import folded
from tiletune.engine.data.rows.pairs import NO_REJECTED, paired
from tiletune.engine.data.rows.tool_use import with_tools
from tiletune.engine.data.rows.unused import warn_of_label
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tools import Tools

MARKED = " marks it not to be trained"  # after a column's name, why a row is skipped

_NO_ANSWER = Message("assistant", "")


@dataclass(frozen=True)
class Fields:
    """Names the column that plays each role, spelled as it is in the file. Iterating gives every column in use."""

    text: str | None = None
    messages: str | None = None
    prompt: str | None = None
    completion: str | None = None
    label: str | None = None  # to be predicted from the text, or from the template
    context: tuple[str, ...] = ()  # these follow the prompt, as Alpaca's `input` does
    system: str | None = None
    history: str | None = None
    reasoning: str | None = None
    tools: str | None = None
    reads_tools: bool = True  # or else a row that calls one is skipped
    checks_calls: bool = True  # those of a rejected reply may be invalid
    usual_tools: Tools = ()  # for a row that defines none
    marks: tuple[str, ...] = ()  # these may say that the row is not to be trained
    media: tuple[str, ...] = ()
    template: str | None = None
    placeholders: tuple[tuple[str, str], ...] = ()  # each name in the template, with its column
    answer_columns: tuple[str, ...] = ()  # these take the place of the label
    cells: CellReader | None = None  # which reads the text and the answer, unless each is its cell's text
    verdict: str | None = None  # where Prodigy says "reject" or "ignore"
    relevance: str | None = None  # where 0 says that a passage is not its query's
    rejected: str | None = None  # the worse reply of a preference pair

    def __iter__(self) -> Iterator[str]:
        single: tuple[str | None, ...] = (self.text, self.messages, self.prompt, self.completion, self.label)
        single += (self.system, self.history, self.reasoning, self.tools, self.relevance, self.rejected)
        single += self.answer_columns
        in_template = (column for _, column in self.placeholders)
        return iter(dict.fromkeys(filter(None, (*single, *self.context, *self.marks, *self.media, *in_template))))

    @property
    def question(self) -> list[str]:
        """Returns the columns that say what a row asks."""
        return [*filter(None, (self.text, self.messages, self.prompt)), *(column for _, column in self.placeholders)]

    @property
    def answers(self) -> list[str]:
        """Returns the columns that hold a row's answer, unless that is among its messages."""
        return [*filter(None, (self.label, self.completion)), *self.answer_columns]

    @property
    def is_labelled(self) -> bool:
        return bool(self.label or self.answer_columns)

    @property
    def additions(self) -> list[str]:
        """Returns the columns that add to the prompt, though no option names them."""
        return [*self.context, *filter(None, [self.system])]

    @cached_property
    def _text_and_label(self) -> tuple[str, str] | None:
        """Returns the columns of the text and the label, if nothing else has a say in a row."""
        is_plain = len(list(self)) == 2 and not (self.template or self.cells or self.verdict)
        return (self.text, self.label) if is_plain and self.text and self.label and self.text != self.label else None

    def item(
        self, record: Mapping[str, object], where: Where, findings: Findings, *, needs_answer: bool = True
    ) -> Item | None:
        """Builds a record's document or conversation. Returns None if the record is skipped, and counts it.

        Unless it `needs_answer`, a record that has none gives a conversation that ends with a blank reply, and
        no mark leaves a record out.
        """
        if pair := self._text_and_label:  # most such rows need no look beyond this, which is several times faster
            text, label = record.get(pair[0]), record.get(pair[1])
            if type(text) is str and type(label) is str and text.strip() and (answer := _plain_label(label)):
                return Conversation(where, [Message("user", values.unix_lines(text)), answer])
        try:
            return _Row(self, record, where, findings, needs_answer=needs_answer).item()
        except UntrainableError as reason:
            findings.skipped.add(where, str(reason))
            return None
        except RecursionError:
            raise where.error("the JSON in a cell is nested too deeply. Flatten it.") from None


def _plain_label(cell: str) -> Message | None:
    """Returns the reply for a label that needs no mending, and that can spell neither a list nor an error."""
    is_plain = len(cell) <= MAX_LABEL_CHARS and cell[:1].isalnum() and cell.isprintable() and cell not in ERROR_VALUES
    return _reply_of(cell) if is_plain else None


_reply_of = lru_cache(MAX_LABELS)(partial(Message, "assistant"))


class _Row:
    """Reads one record. Its methods raise UntrainableError if the record is to be skipped."""

    def __init__(
        self, fields: Fields, record: Mapping[str, object], where: Where, findings: Findings, *, needs_answer: bool
    ) -> None:
        self._needs_answer = needs_answer
        self._fields, self._record, self._where, self._findings = fields, record, where, findings

    def item(self) -> Item:
        mark = self._mark() if self._fields.marks else None
        if mark and self._needs_answer:
            raise UntrainableError(f"{mark!r}{MARKED}")
        rejection = self._rejection() if self._fields.verdict or self._fields.relevance else None
        if rejection and self._needs_answer:
            raise UntrainableError(rejection)
        item = self._unmarked_item()
        is_wrong = rejection or (mark and folded(mark) in names.VERDICTS)
        if is_wrong and isinstance(item, Conversation):  # a wrong reply scores nothing
            return Conversation(item.where, [*item.messages[:-1], _NO_ANSWER])
        return self._with_rejected(item) if self._fields.rejected else item

    def _with_rejected(self, chosen: Item) -> Item:
        """Reads the row again with the rejected reply in the chosen one's place, and joins the two."""
        if isinstance(chosen, Conversation) and chosen.messages[-1] is _NO_ANSWER:
            return chosen
        fields = replace(self._fields, completion=self._fields.rejected, checks_calls=False)
        try:
            if is_blank(parsed(self._value(fields.completion))):
                raise UntrainableError(NO_REJECTED)
            other = _Row(fields, self._record, self._where, self._findings, needs_answer=True)
            return paired(chosen, other._unmarked_item(), self._findings)
        except UntrainableError as reason:
            if self._needs_answer:
                raise
            self._findings.warn(self._where, f"a row is not scored if {reason}. Mend it.")
            return chosen

    def _rejection(self) -> str | None:
        """Says why the row's answer is known not to be the right one, if it is."""
        fields, file = self._fields, Where(self._where.file)
        if (verdict := self._value(fields.verdict)) in ("reject", "ignore"):
            reason = f"its {fields.verdict!r} is {verdict!r}"
        elif truth(self._value(fields.relevance)) is False:
            reason = f"its {fields.relevance!r} says that the passage is not relevant"
        else:
            return None
        self._findings.note(file, f"a row is not {'trained' if self._needs_answer else 'scored'} if {reason}.")
        return reason

    def _by_cells(self, reader: CellReader) -> Conversation:
        fields = self._fields
        cell = self._value(name := fields.text or fields.prompt)
        if fields.template or (fields.prompt and not reader.is_verbatim):
            prompt = self._prompt()
        elif (text := reader.text(cell)).strip():
            prompt = [Message("user", text)]
        else:
            raise UntrainableError(f"{name!r} is blank")
        cells = {name: self._value(name) for name in fields.answers}
        if fields.label:
            cells[fields.label] = unwrapped(cells[fields.label])
        return Conversation(self._where, [*prompt, self._answer(reader, cells, cell)])

    def _answer(self, reader: CellReader, cells: Mapping[str, object], text_cell: object) -> Message:
        try:
            answer = reader.answer(cells, text_cell)
        except UntrainableError as reason:
            lost = "skipped" if self._needs_answer else "not scored"
            self._findings.warn(self._where, f"a row is {lost} if {reason}. Mend it.")
            if self._needs_answer:
                raise
            return _NO_ANSWER
        if not answer and self._needs_answer:
            self._findings.warn(
                self._where, f"rows whose {names.listed(list(cells))} is blank are skipped. Fill it in."
            )
            raise UntrainableError(f"{names.listed(list(cells))} is blank")
        return Message("assistant", answer)

    def _unmarked_item(self) -> Item:
        fields = self._fields
        self._check_media()
        if fields.cells and fields.answers and fields.question and not fields.messages:
            return self._by_cells(fields.cells)
        if fields.label:
            prompt = self._prompt() if fields.template else [Message("user", self._filled(fields.text))]
            return Conversation(self._where, [*prompt, Message("assistant", self._label(fields.label))])
        if fields.text:
            return self._document(fields.text)
        if fields.messages:
            turns = self._conversation(fields.messages)
        elif fields.prompt or fields.template:
            turns = _joined(self._prompt(), self._reply())
        elif as_reply(self._value(fields.completion)):  # a preference pair, each of whose halves holds the prompt
            turns = self._reply()
        else:
            return self._document(fields.completion or "")
        opening = list(takewhile(lambda message: message.role == "system", turns))
        messages = [*opening, *self._history(), *turns[len(opening) :]]
        has_answer = any(message.role == "assistant" and message.trained for message in messages)
        if not self._needs_answer and not has_answer and any(message.role == "user" for message in messages):
            messages = [*messages[: -1 if messages[-1].role == "assistant" else None], _NO_ANSWER]
        while messages and not (messages[-1].role == "assistant" and messages[-1].trained):
            messages.pop()
        if not messages:
            raise UntrainableError("it has no assistant reply to train on")
        if fields.cells and len(messages) > 1 and messages[-1] is not _NO_ANSWER:
            messages[-1] = self._answer(fields.cells, {"reply": messages[-1].content}, messages[-2].content)
        if (reasoning := as_text(self._value(fields.reasoning))).strip() and not messages[-1].reasoning:
            messages[-1] = replace(messages[-1], reasoning=reasoning)
        system = [message for message in self._system() if message.content != messages[0].content or not opening]
        return Conversation(self._where, self._with_tools([*system, *messages]))

    def _with_tools(self, messages: list[Message]) -> list[Message]:
        fields = self._fields
        if not fields.reads_tools:
            return messages
        definitions = self._value(fields.tools)
        if not definitions and isinstance(prompt := self._value(fields.prompt), dict) and "messages" in prompt:
            definitions = prompt.get("tools")
        usual, checks = fields.usual_tools, fields.checks_calls
        return with_tools(messages, definitions, usual, self._where, self._findings, checks=checks)

    def _value(self, name: str | None) -> object:
        return self._record.get(name) if name else None

    def _filled(self, name: str | None) -> str:
        """Returns a column's text, which must not be blank."""
        if not (text := as_text(self._value(name))).strip():
            raise UntrainableError(f"{name!r} is blank")
        return text

    def _label(self, name: str) -> str:
        """Returns a row's label as it is spelled in the file. A list of one label is that label."""
        value = unwrapped(self._value(name))
        if isinstance(listed := parsed(value), list) and len(listed) < 2:
            value = listed = next(iter(listed), None)
        if isinstance(listed, list | dict) and not self._needs_answer:
            self._findings.warn(self._where, f"a row is not scored if {SEVERAL_LABELS}. Keep the main one.")
            return ""
        if isinstance(listed, list | dict):
            self._findings.warn(self._where, f"a row is skipped if {SEVERAL_LABELS}. Keep the main one.")
            raise UntrainableError(SEVERAL_LABELS)
        if is_blank(value) and self._needs_answer:
            cure = "Fill it in or, to train on the texts alone, set task to 'text'."
            self._findings.warn(self._where, f"rows whose {name!r} is blank are skipped. {cure}")
            raise UntrainableError(f"{name!r} is blank")
        label = values.encodable(as_text(value))
        if label in ERROR_VALUES and self._needs_answer:
            self._findings.warn(self._where, f"rows whose {name!r} holds an error, as {label}, are skipped. Mend them.")
            raise UntrainableError(f"{name!r} holds the error {label}")
        if len(label) > MAX_LABEL_CHARS and self._needs_answer:
            self._findings.warn(self._where, f"a row is skipped if {LONG_LABEL}. Shorten it.")
            raise UntrainableError(LONG_LABEL)
        return label

    def _messages(self, value: object) -> list[Message]:
        return chats.read_messages(value, self._where, self._findings, reads_tools=self._fields.reads_tools)

    def _mark(self) -> str | None:
        """Returns the column that says that the row is not to be trained, if one clearly does."""
        file = Where(self._where.file)
        warnings = self._findings if self._needs_answer else Findings()  # they are all about training
        for name in self._fields.marks:
            if is_blank(value := self._value(name)):
                continue
            key, meaning = folded(name), truth(value)
            is_clear = meaning is not None and (key in names.SURE_MARKS or self._is_clear(key, value))
            if is_clear and meaning == names.MARKS[key]:
                if key == "label":
                    cure = "If it is a category and not a verdict on the reply, rename it."
                    warnings.warn(file, f"rows whose {name!r} is false or 0 are not trained on. {cure}")
                return name
            if key == "label" and not is_clear:
                warn_of_label(name, file, warnings)
            elif not is_clear:
                cure = "To leave a row out, delete it, or write true in a column named do_not_train."
                warnings.warn(file, f"{name!r} is not always true or false, and is ignored where not. {cure}")
        return None

    def _is_clear(self, key: str, value: object) -> bool:
        """Tells whether a column that may as well hold a fact about the row judges its reply.

        True and false do. 0 and 1, or yes and no, do so only beside the keys that training tools use.
        """
        if str(value).strip().casefold() in ("true", "false"):
            return True
        has_tools_keys = self._fields.messages or folded(self._fields.completion or "") == "completion"
        return bool(has_tools_keys) and key != "loss"  # which as a number is an amount

    def _check_media(self) -> None:
        for name in self._fields.media:
            value = self._value(name)
            if not is_blank(parsed(value)) and truth(value) is not False:
                cure = "If their text stands alone, remove or rename that column."
                lost = f"rows that fill {name!r} are skipped, since only text can be trained on."
                self._findings.warn(Where(self._where.file), f"{lost} {cure}")
                raise UntrainableError(f"it needs the image, audio or video in {name!r}")

    def _document(self, name: str) -> Document:
        if isinstance(self._value(name), list | dict):
            cure = "Join it into one string, or put a conversation under 'messages'."
            raise self._where.error(f"{name!r} holds a list or an object, not text. {cure}")
        return Document(self._where, [self._filled(name)])

    def _system(self) -> list[Message]:
        value = self._value(self._fields.system)
        if isinstance(value, str) and isinstance(inner := parsed(value), dict) and "parts" in inner:
            value = inner
        elif isinstance(value, dict) and holds_messages(value):
            value = value.get("content", value.get("value")) or value
        text, _ = chats.read_content(value, "its system message")
        return [Message("system", text)] if text.strip() else []

    def _history(self) -> list[Message]:
        history = parsed(self._value(self._fields.history))
        if is_blank(history):
            return []
        if isinstance(history, list) and (holds_messages(history) or all(map(chats.is_exchange, history))):
            return self._messages(history)
        lost = f"{self._fields.history!r} is left out where it is not a list of earlier turns."
        cure = 'Write it as [["question", "reply"], …], or name it in data.prompt_template.'
        self._findings.warn(Where(self._where.file), f"{lost} {cure}")
        return []

    def _conversation(self, name: str) -> list[Message]:
        """Returns the messages in a column, and then the reply that another column gives to them, if one does."""
        value = parsed(self._value(name))
        if isinstance(value, str) and value.strip():
            cure = "For text, set data.text_column, or data.prompt_column and data.completion_column."
            raise self._where.error(f"{name!r} is not a JSON list of messages. {cure}")
        if not self._needs_answer and (asked := chats.without_blank_reply(value)) is not value:
            return [*self._messages(asked), _NO_ANSWER]
        messages = self._messages(value)
        completion = self._fields.completion
        if not completion or is_blank(self._value(completion)):
            return messages
        if not messages or messages[-1].role != "assistant":
            return _joined(messages, self._reply()) if messages or folded(completion) in names.CHOSEN else []
        if folded(completion) in (*names.CHOSEN, *names.REJECTED):  # the last message may be the pair's other reply
            return _joined(messages[:-1], self._reply())
        if as_text(self._value(completion)) != messages[-1].content:
            lost = f"{completion!r} is not trained on where {name!r} already ends with a reply."
            self._findings.warn(Where(self._where.file), f"{lost} To train it, take that reply out of {name!r}.")
        return messages

    def _prompt(self) -> list[Message]:
        """Returns what precedes the reply. Replies within a prompt are read by the model, but are not trained."""
        fields = self._fields
        if fields.template:
            texts = {name: as_text(self._value(column)) for name, column in fields.placeholders}
            if not any(text.strip() for text in texts.values()):
                raise UntrainableError("every column in data.prompt_template is blank")
            return [Message("user", values.unix_lines(fill_template(fields.template, texts)))]
        value = self._value(fields.prompt)
        if entries := as_messages(value):
            messages = [replace(m, trained=False) if m.role == "assistant" else m for m in self._messages(entries)]
            self._warn_of_keys_beside_messages(parsed(value))
        elif chats.holds_parts(parsed(value)):
            messages = self._messages([{"role": "user", "content": parsed(value)}])
        else:
            messages = [Message("user", self._filled(fields.prompt))]
        for context in map(self._value, fields.context):
            if earlier := as_messages(context):
                messages = [replace(m, trained=False) for m in self._messages(earlier)] + messages
            elif not is_blank(context):
                messages[-1] = replace(messages[-1], content=f"{messages[-1].content}\n\n{as_text(context)}")
        return messages

    def _warn_of_keys_beside_messages(self, prompt: object) -> None:
        if isinstance(prompt, dict) and "messages" in prompt:
            known = ("messages", "tools", "parallel_tool_calls")
            if lost := [key for key, value in prompt.items() if key not in known and not is_blank(value)]:
                cause = f"the prompt has {names.listed(lost)}, which the model does not see."
                self._findings.warn(self._where, f"{cause} To keep what it says, put that in a system message.")

    def _reply(self) -> list[Message]:
        name = self._fields.completion
        value = self._value(name)
        if not self._needs_answer and not as_text(value).strip():
            return [_NO_ANSWER]
        if entries := as_reply(value) or (self._fields.reads_tools and chats.as_calling_reply(value)):
            return self._messages(entries)
        if isinstance(span := parsed(value), dict) and span.keys() == {"text", "answer_start"}:  # as in SQuAD
            answer = next(iter(span["text"]), None) if isinstance(span["text"], list) else span["text"]
            if is_blank(answer):
                raise UntrainableError(f"{name!r} is blank")
            self._findings.note(Where(self._where.file), f"of the answers in {name!r}, the first is trained.")
            return [Message("assistant", as_text(answer))]
        if isinstance(value, list | dict):
            self._findings.note(Where(self._where.file), f"the lists and objects in {name!r} are trained as JSON.")
        return [Message("assistant", self._filled(name))]


def _joined(prompt: list[Message], reply: list[Message]) -> list[Message]:
    """Puts a reply after its prompt. A reply that is a whole conversation may repeat the prompt, which counts once."""
    if reply[0].role == "assistant":
        return prompt + reply
    spoken = [(message.role, message.content) for message in prompt if message.role != "system"]
    turns = [message for message in reply if message.role != "system"]
    if [(message.role, message.content) for message in turns[: len(spoken)]] != spoken:
        return prompt + reply
    own_system = [] if prompt[:1] and prompt[0].role == "system" else [m for m in reply if m.role == "system"]
    return own_system + prompt + turns[len(spoken) :]
