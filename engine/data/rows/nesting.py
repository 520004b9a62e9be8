"""Finds the records that lie in a list inside an object, and tells such an object from a record that has a list."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from tiletune.engine.data.formats import label_studio, telegram
from tiletune.engine.data.formats.values import as_text, is_blank, is_null, truth
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.data.rows import names
from tiletune.engine.data.rows.cells import is_prose
from tiletune.engine.data.rows.fields import header_strength, reading_of
from tiletune.engine.data.rows.marked import has_offsets
from tiletune.engine.data.rows.messages import has_role, holds_messages, is_exchange
from tiletune.engine.data.rows.names import among, folded, listed
from tiletune.engine.data.rows.paths import steps_of
from tiletune.engine.data.rows.unused import report_unused

WRAPPERS = ("data", "records", "rows", "items", "examples", "results", "dataset", "train")
_REMARKS = ("message", "note", "notes")  # what a wrapper says of itself, as in {"message": "OK", "data": […]}
_INHERITED = (*names.PROMPT, *names.CONTEXT, *names.SYSTEM, *names.HISTORY, *names.MEDIA, *names.MARKS, *names.TOOLS)


def key_of_records(outer: Mapping[str, object], options: DataOptions, *, is_whole_file: bool = False) -> str | None:
    """Returns the key of the list that holds an object's records, or None if the object is itself a record."""
    firsts = {key: value[0] for key, value in outer.items() if isinstance(value, list) and value}
    lists = {key: inner for key, inner in firsts.items() if isinstance(inner, dict)}
    if not lists:
        rows = [key for key, inner in firsts.items() if isinstance(inner, list) and len(inner) > 1]
        if not is_whole_file or reading_of(outer, options) or any(map(_has_prose, outer.values())):
            return None
        return rows[0] if len(rows) == 1 else names.first(rows, ["train"])
    if "messages" in lists and telegram.is_chat(outer, lists["messages"]):
        return "messages"
    own = reading_of(outer, options)
    if own and own.messages in lists:
        return own.messages if _are_records(own.messages, lists[own.messages], options, is_whole_file) else None
    if own and (not own.text or options.text_column or folded(own.text) == "text"):
        return None
    lists = {key: inner for key, inner in lists.items() if not holds_messages(inner)}
    if not options.known.is_earlier and _is_annotated(outer, lists, options):
        return None
    found = [key for key, inner in lists.items() if _outranks(outer, key, inner, options)]
    if not found and not own and not header_strength(outer, options):
        is_wrapper = is_whole_file or not any(map(_has_prose, (v for key, v in outer.items() if key not in lists)))
        # Its records are then refused by their own keys, or hold lists in their turn.
        found = [key for key in lists if is_wrapper or folded(key) in WRAPPERS or _leads_to_names(lists[key], options)]
    return found[0] if len(found) == 1 else names.first(found, ["train"])


def _is_annotated(outer: Mapping[str, object], lists: Mapping[str, object], options: DataOptions) -> bool:
    """Tells whether an object's lists, whose first members are given, say something of its own text."""
    asked = {folded(steps_of(name)[0]) for name in options.labelling}
    is_answer = (among(lists, asked) and options.text_column) or any(has_offsets([each]) for each in lists.values())
    has_text = among(outer, names.TOKENS) or any(_has_prose(v) for key, v in outer.items() if key not in lists)
    is_pair = among(outer, names.QUERIES) and among(lists, names.PASSAGES) and not among(outer, names.COMPLETION)
    return bool((is_answer and has_text) or is_pair or label_studio.is_task(outer))


def _has_prose(value: object) -> bool:
    """Tells whether a value is a phrase, or an object with one in it. A record has such a text, and a wrapper not."""
    return (
        any(map(_has_prose, value.values())) if isinstance(value, dict) else isinstance(value, str) and is_prose(value)
    )


def _leads_to_names(record: Mapping[str, object], options: DataOptions) -> bool:
    """Tells whether a record has a known name for a text or a prompt, or the first record in one of its lists has."""
    firsts = (value[0] for value in record.values() if isinstance(value, list) and value)
    inner = (first for first in firsts if isinstance(first, dict))
    return header_strength(record, options) > 0 or any(_leads_to_names(each, options) for each in inner)


def inner_records(
    outer: Mapping[str, object],
    key: str,
    elements: Iterable[tuple[Where, object]],
    options: DataOptions,
    where: Where,
    findings: Findings,
) -> Iterator[tuple[Where, object]]:
    """Yields the records in the list under `key`. Each takes the prompt, context and marks of the object around it."""
    values = outer[key]
    if key == "messages" and isinstance(values, list) and telegram.is_chat(outer, values[0]):
        yield from telegram.read_chat(outer, elements, options, findings)
        return
    if isinstance(values, list) and _is_segment(key, values[0]):
        messages = _segments((segment for _, segment in elements), options, where)
        yield where, {name: value for name, value in outer.items() if name != key} | {"messages": messages}
        return
    shared = {name: value for name, value in _shared(outer, key, options).items() if not is_blank(value)}
    lost = dict.fromkeys(name for name, value in outer.items() if name != key and not is_blank(value))
    unshared: set[str] = set()
    for at, element in elements:
        if shared and isinstance(element, dict):
            merged = shared | {name: v for name, v in element.items() if name not in shared or not is_null(v)}
            if reading_of(merged, options) or not reading_of(element, options):
                element = merged
            else:
                unshared.update(shared)
        yield at, element
    report_outer([name for name in lost if name not in shared or name in unshared], key, where, findings)


def report_outer(keys: list[str], key_of_list: str, where: Where, findings: Findings) -> None:
    """Reports the keys of an object that its records, under `key_of_list`, do not take."""
    file = Where(where.file)
    if splits := among(keys, names.HELD_OUT):
        cure = "To validate on such a list, upload it as the validation file."
        findings.warn(file, f"only {key_of_list!r} is read, and not {listed(splits)}. {cure}")
    cure = f"To keep such a key, copy it into each record under {key_of_list!r}."
    own = among(keys, ["schema"]) if key_of_list == "data" else []  # pandas' `table` describes its columns there
    report_unused([key for key in keys if key not in splits], cure, file, findings, metadata_too=own)


def _shared(outer: Mapping[str, object], key: str, options: DataOptions) -> dict[str, object]:
    """Returns the values of an object that hold for each record in its list: the usual ones, and those asked for."""
    asked = [options.prompt_column, options.completion_column]
    asked += template_names(options.prompt_template) if options.prompt_template else ()
    wanted = (*_INHERITED, *(folded(name) for name in asked if name))
    return {name: outer[name] for name in among(outer, wanted) if name != key}


def _are_records(key: str, inner: dict[str, object], options: DataOptions, is_whole_file: bool) -> bool:
    """Tells whether a list that is named as messages are holds records instead, of which `inner` is the first."""
    if has_role(inner):
        return False
    if is_exchange(inner):  # the turns of one conversation, unless that would be all that the file has
        return is_whole_file and folded(key) != "conversation"
    reading = reading_of(inner, options)
    return reading is not None and folded(reading.text or "text") == "text"


def _outranks(outer: Mapping[str, object], key: str, inner: dict[str, object], options: DataOptions) -> bool:
    """Tells whether the objects in a list, of which `inner` is the first, are more to the point than their parent."""
    merged = _shared(outer, key, options) | inner
    reading = reading_of(merged, options) or reading_of(inner, options)
    if _is_segment(key, inner) or (reading and not reading.text):
        return True
    if reading and (folded(key) in WRAPPERS or options.text_column):
        return True
    # Mere texts, such as a post's comments or a question's answers, never displace what their parent says.
    has_own_text = any(folded(name) not in (*_REMARKS, "user") for name in among(outer, (*names.TEXT, *names.PROMPT)))
    if reading:
        return not has_own_text
    return not reading_of(outer, options) and header_strength(merged, options) > header_strength(outer, options)


def _is_segment(key: str, entry: object) -> bool:
    """Tells whether an entry is one of axolotl's segments: a stretch of text, and whether to train it."""
    if key != "segments" or not isinstance(entry, dict):
        return False
    return "text" in entry and isinstance(entry.get("label"), bool)


def _segments(segments: Iterable[object], options: DataOptions, where: Where) -> list[object]:
    """Returns segments as messages, in which each run of trained segments is a reply."""
    if options.template != "raw":
        cause = "'segments' are laid out already, so they take no chat template. Set data.template to \"raw\"."
        raise where.error(cause, "data.template")
    entries = (segment if isinstance(segment, dict) else {"text": segment} for segment in segments)
    return [
        {"role": "assistant" if trained else "user", "content": "".join(as_text(entry.get("text")) for entry in run)}
        for trained, run in groupby(entries, lambda entry: bool(truth(entry.get("label"))))
    ]
