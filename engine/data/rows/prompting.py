"""Turns what a user types into the prompt that a model was trained on, by the columns that its task records."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tiletune.engine.data.formats.values import DECODER, unix_lines
from tiletune.engine.data.items import Conversation, Findings, Where
from tiletune.engine.data.prompt_template import fill_template, template_names, template_texts
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.names import SYSTEM, first, folded, listed
from tiletune.engine.errors import DataError
from tiletune.engine.text.chat import Message, offering
from tiletune.engine.text.task import Columns
from tiletune.engine.text.tools import Tools

_WHERE = Where("The row")
_NO_COLUMN = "(no answer)"


def input_columns(columns: Columns) -> list[str]:
    """Returns the names of the columns that a prompt is built from, or none if it is one plain text."""
    if columns.prompt_template:  # which takes the place of all other columns but the system message
        return [*template_names(columns.prompt_template), *filter(None, [_system_column(columns)])]
    question = columns.prompt_column or columns.text_column
    return [question, *columns.context_columns] if question and columns.context_columns else []


def as_trained(columns: Columns, messages: Sequence[Message]) -> list[Message]:
    """Returns a conversation as a file's row with the same content would give it.

    A user's message that is a JSON object of the model's columns is a row. Any other text that ends the conversation
    goes into the model's template, unless it has that form already. Earlier texts stay, as a row's history does.
    Raises DataError if the model needs columns that the message does not have.
    """
    asked: list[Message] = []
    for place, message in enumerate(messages, 1):
        text = unix_lines(message.content)
        if message.role == "user" and (row := _row_in(text, columns)):
            built = _from_row(columns, row, message.tools)
            system = [built.pop(0)] if built[0].role == "system" else []
            asked = [*system, *asked[bool(system and asked and asked[0].role == "system") :], *built]
        elif message.role == "user" and place == len(messages):
            _check_additions(columns, asked, text)
            asked.append(replace(message, content=_in_template(columns, text)))
        else:
            asked.append(replace(message, content=text))
    return asked


def input_messages(columns: Columns, given: object, *, verbatim: bool = False, tools: Tools = ()) -> list[Message]:
    """Returns the prompt for a text, or for an object with the model's columns. Raises DataError if it gives none.

    A `verbatim` text keeps even its line ends.
    """
    if isinstance(given, dict):
        if names := input_columns(columns):
            keys = {name: name if name in given else first(given, [folded(name)]) for name in names}
            if missing := [name for name in names if keys[name] is None]:
                raise _lacking(names, f"this row lacks {listed(missing)}")
            return _from_row(columns, {name: given[key] for name, key in keys.items()}, tools)
        own = columns.prompt_column or columns.text_column or "text"
        usual = [folded(own), "messages", "prompt", "text"]
        if not (key := first(given, usual) if len(given) != 1 else next(iter(given))):
            raise _lacking([own], "this row lacks it")
        if not isinstance(given[key], str | None):
            return _from_row(columns, {own: given[key]}, tools)
        given = given[key]
    if not isinstance(given, str | None):
        raise DataError("The input is neither a text nor an object with the model's columns. Send one of those.")
    if not given or not given.strip():
        raise DataError("The input is blank. Give it a text.", code="blank_input")
    asked = [Message("user", given)]
    return offering(tools, asked if verbatim else as_trained(columns, asked))


def _system_column(columns: Columns) -> str | None:
    """Returns the column that gave each row a system message of its own, if one did."""
    return first(columns.context_columns, SYSTEM)


def _check_additions(columns: Columns, earlier: Sequence[Message], text: str) -> None:
    """Refuses a text that plainly lacks what the context columns added to a prompt."""
    names, system, roles = input_columns(columns), _system_column(columns), {message.role for message in earlier}
    if system in names and "system" not in roles:
        raise _lacking(names, f"this text comes without {system!r}", ", or a system message before the text")
    contexts = [] if columns.prompt_template else [name for name in names[1:] if name != system]
    if contexts and "\n\n" not in text.strip() and "user" not in roles:
        raise _lacking(names, f"this text lacks {listed(contexts)}", ", or their texts with a blank line between them")


def _row_in(text: str, columns: Columns) -> dict[str, object] | None:
    """Returns the cells of the row that a text spells, by the model's names for them, or None if it spells none."""
    names, template, record = input_columns(columns), columns.prompt_template or "", None
    if names and text.lstrip().startswith("{"):
        with suppress(ValueError, KeyError, RecursionError):
            record = DECODER.decode(text)
    if not record or len(names) == 1 < len(record):  # the one column's own text may be JSON, such as a log's line
        return None
    if record.keys() != set(names) and template.lstrip().startswith("{{") and _has_form(template, text):
        return None  # the template itself writes JSON
    keys = {name: name if name in record else first(record, [folded(name)]) for name in names}
    row = {name: record[key] for name, key in keys.items() if key}
    if row and (missing := [name for name in names if name not in row]):
        raise _lacking(names, f"this row lacks {listed(missing)}")
    return row or None


def _from_row(columns: Columns, row: Mapping[str, object], tools: Tools = ()) -> list[Message]:
    """Builds a row's prompt with the code that builds it from a file."""
    names, system, findings = list(row), _system_column(columns), Findings()
    texts = [name for name in names if name != system]
    if template := columns.prompt_template:
        fields = Fields(template=template, placeholders=tuple(zip(texts, texts, strict=True)))
    else:
        fields = Fields(prompt=texts[0], context=tuple(texts[1:]))
    fields = replace(fields, system=system, completion=_NO_COLUMN, reads_tools=bool(tools), usual_tools=tools)
    item = fields.item(row, _WHERE, findings, needs_answer=False)
    if not isinstance(item, Conversation):
        raise _lacking(names, f"this row cannot be asked: {findings.skipped.places[0].reason}")
    return item.messages[:-1]


def _in_template(columns: Columns, text: str) -> str:
    """Returns a text in the form of the model's template, if it has one."""
    if not (template := columns.prompt_template) or _has_form(template, text):
        return text
    if len(names := template_names(template)) == 1:
        return unix_lines(fill_template(template, {names[0]: text}))
    raise _lacking(input_columns(columns), "this is one text", f", or a text in the form {template[:300]!r}")


def _has_form(template: str, text: str) -> bool:
    """Tells whether a text has a template's own words, from its first to its last. White space does not count."""
    opening, *inner, closing = ("".join(piece.split()) for piece in template_texts(template))
    rest = "".join(text.split())
    if not rest.startswith(opening):
        return False
    rest = rest.removeprefix(opening)
    for piece in filter(None, inner):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(closing)


def _lacking(names: Sequence[str], cause: str, other_way: str = "") -> DataError:
    example = json.dumps(dict.fromkeys(names, "…"), ensure_ascii=False)
    error = DataError(
        f"The model's prompt is built from the columns {listed(names)}, and {cause}. "
        f"Send a JSON object as the text, as in {example}{other_way}.",
        code="missing_columns",
    )
    error.choices = list(names)
    return error
