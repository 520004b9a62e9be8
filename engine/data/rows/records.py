"""Turns records, as JSON or a Parquet file holds them, into what is trained."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from tiletune.engine.data.formats import label_studio
from tiletune.engine.data.formats.values import is_blank, is_null, unix_lines
from tiletune.engine.data.items import Document, Entry, Findings, Found, Item, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import template_names
from tiletune.engine.data.rows.examples import Fields
from tiletune.engine.data.rows.fields import choose_fields, reading_of
from tiletune.engine.data.rows.messages import holds_messages
from tiletune.engine.data.rows.names import among, folded, numbered
from tiletune.engine.data.rows.nesting import inner_records, key_of_records
from tiletune.engine.data.rows.paths import steps_of, with_paths

_Keys = tuple[str, ...]
_SHAPES_KEPT = 1000


def read_records(records: Iterable[tuple[Where, object]], options: DataOptions, findings: Findings) -> Iterator[Found]:
    """Yields an entry for each record, or a document for a bare string."""
    return _Reader(options, findings).entries(records)


def with_messages_named(record: Mapping[str, object], options: DataOptions) -> Mapping[str, object]:
    """Renames a record's one list of messages to "messages", if the names of its keys give no reading."""
    lists = [key for key, value in record.items() if isinstance(value, list)]
    if not lists or reading_of(record, options):
        return record
    keys = [key for key in lists if holds_messages(record[key])]
    if len(keys) != 1:
        return record
    renamed = {"messages" if key == keys[0] else key: value for key, value in record.items()}
    return renamed if reading_of(renamed, options) else record


def _with_keys(values: list[object]) -> dict[str, object]:
    """Names a list's values: as messages, as spaCy's text with its annotations, or as a table's columns."""
    if (
        len(values) == 2
        and isinstance(values[0], str)
        and isinstance(values[1], dict)
        and not holds_messages(values[1])
    ):
        return {"text": values[0], **values[1]}
    if not values or any(isinstance(value, dict) for value in values) or all(isinstance(x, list) for x in values):
        return {"messages": values}
    return {numbered(column): value for column, value in enumerate(values)}


class _Reader:
    """Reads one file's records, and remembers the roles that it chose for each set of keys."""

    def __init__(self, options: DataOptions, findings: Findings) -> None:
        self._options, self._findings = options, findings
        template = options.prompt_template
        self._in_template = {name: folded(name) for name in template_names(template)} if template else {}
        self._labelling, self._is_earlier = options.labelling, options.known.is_earlier
        self._paths = [name for name in options.columns if len(steps_of(name)) > 1]
        self._chosen: dict[tuple[_Keys, _Keys], Fields] = {}  # by a record's keys, and those of them that are null
        self._full_keys: _Keys = ()  # of an earlier record, which a later one may have only some of
        self._key_of_list: str | None = None  # under which an earlier record had its own records

    def entries(self, records: Iterable[tuple[Where, object]]) -> Iterator[Found]:
        options, findings = self._options, self._findings
        for at, record in self._looking_ahead((at, self._named(record)) for at, record in records):
            if isinstance(record, str) and record.strip():
                yield Document(at, [unix_lines(record)])
            elif not isinstance(record, dict):
                yield self._entry({}, at, "the record has no text")
            elif all(map(is_null, record.values())):
                yield self._entry(record, at, "the record is empty")
            elif (key := key_of_records(record, options)) is not None:
                self._key_of_list = key
                elements = ((at, element) for element in record[key])
                yield from self.entries(inner_records(record, key, elements, options, at, findings))
            elif self._has_empty_list(record):
                yield self._entry(record, at, f"{self._key_of_list!r} is empty")
            else:
                yield self._entry(record, at, None)

    def _named(self, record: object) -> object:
        """Gives a record a key for each value that it may be read by."""
        if isinstance(record, list):
            record = _with_keys(record)
        if not isinstance(record, dict) or self._is_earlier:
            return record
        whole = with_paths(record, self._paths) if self._paths else record
        if "data" in record and label_studio.is_task(record):
            return label_studio.flattened(record) | {path: whole[path] for path in self._paths if path in whole}
        return whole

    def _entry(self, record: Mapping[str, object], where: Where, fault: str | None) -> Entry:
        return Entry(where, tuple(record), record, partial(self._item, record, where), fault)

    def _item(self, record: Mapping[str, object], where: Where) -> Item | None:
        if lacking := [name for name in self._labelling if name not in record and not among(record, [folded(name)])]:
            record = {**record, **dict.fromkeys(lacking)}
            if not reading_of(record, self._options):
                self._findings.skipped.add(where, f"it has no {lacking[0]!r}")
                return None
        if self._in_template and among(record, self._in_template.values()):  # a missing part is blank
            record = {**{name: None for name, key in self._in_template.items() if not among(record, [key])}, **record}
        record = with_messages_named(record, self._options)
        return self._fields(record, where).item(record, where, self._findings)

    def _looking_ahead(self, records: Iterator[tuple[Where, object]]) -> Iterator[tuple[Where, object]]:
        """Passes records through. If the first lacks a key that it needs, the second shows which one that is."""
        opening = list(islice(records, 1))
        if opening and isinstance(first := opening[0][1], dict) and not reading_of(first, self._options):
            opening += islice(records, 1)
            if isinstance(second := opening[-1][1], dict) and reading_of(second, self._options):
                self._full_keys = tuple(second)
        return chain(opening, records)

    def _has_empty_list(self, record: dict[str, object]) -> bool:
        key = self._key_of_list
        return key is not None and key in record and is_blank(record[key]) and not reading_of(record, self._options)

    def _fields(self, record: Mapping[str, object], where: Where) -> Fields:
        keys = tuple(record)
        nulls = tuple(key for key, value in record.items() if is_null(value) or value == [])
        if fields := self._chosen.get((keys, nulls)):
            return fields
        if len(self._chosen) > _SHAPES_KEPT:
            self._chosen.clear()
        names, absent = keys, set(nulls)
        if reading_of(keys, self._options):
            self._full_keys = self._full_keys if set(keys) < set(self._full_keys) else keys
        elif set(keys) < set(self._full_keys):  # a missing key is a blank, as it would be in a table
            names = self._full_keys
            absent |= set(names) - set(keys)
        fields = choose_fields(names, self._options, where, self._findings, nulls=absent)
        self._chosen[keys, nulls] = fields
        return fields
