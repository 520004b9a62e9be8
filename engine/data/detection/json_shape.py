"""Learns the JSON schema that a file's replies keep to, and writes a reply with its keys in the schema's order."""

import json
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from tiletune.engine.data.formats.json_stream import MAX_DEPTH, depth_of
from tiletune.engine.data.formats.values import DECODER, Number, as_text, encodable, parsed

MAX_SCHEMA_DEPTH = 8  # a list or an object that lies deeper may hold anything
MAX_KEYS = 100  # of one object, which stays open if it has more
MAX_KEY_CHARS = 100
MAX_FIELDS = 300  # in all

# An object's keys are free if it has at least so many, and if a new one comes with at least this share of the objects.
_FREE_KEYS, _FREE_SHARE = 8, 0.2
_TYPES = ("object", "array", "string", "number", "boolean", "null")

Schema = dict[str, Any]


class Reply(NamedTuple):
    """Holds a reply that is an object."""

    value: dict[str, object]
    is_json: bool  # False if it is spelled as Python prints it


def read_reply(text: str) -> Reply | None:
    """Returns the object that a reply spells, or None if it spells none."""
    value = parsed(text)
    if not isinstance(value, dict) or depth_of(value) > MAX_DEPTH:
        return None
    try:
        json.loads(text.strip(), parse_constant=_refuse, parse_int=str)
    except ValueError:
        return Reply(DECODER.decode(as_text(value)), is_json=False)
    try:
        return Reply(DECODER.decode(text.strip()), is_json=True)
    except KeyError:  # a key is there twice
        return None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def written(text: str, reply: Reply, schema: Schema, *, afresh: bool = False) -> str:
    """Returns a reply's own text if it is JSON in the schema's order, and unless `afresh`. Else writes it so."""
    ordered = as_text(_in_order(reply.value, schema))
    return text.strip() if reply.is_json and not afresh and ordered == as_text(reply.value) else ordered


def _in_order(value: object, schema: Mapping[str, Any]) -> object:
    if isinstance(value, list):
        return [_in_order(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    known = {key: _in_order(value[key], properties[key]) for key in properties if key in value}
    return known | {key: each for key, each in value.items() if key not in properties}


class Shape:
    """Gathers what the replies have in common, in memory that the limits bound."""

    def __init__(self) -> None:
        self._root, self._fields = _Place(), 0
        self.orders_disagree = False  # known once `schema` has been called

    def add(self, reply: Reply) -> None:
        self._add(self._root, reply.value, depth=1)

    def schema(self) -> Schema:
        """Returns a schema under which every reply so far is valid, once its keys are in the schema's order.

        It has no lists of values and no lengths, since new rows have new values.
        """
        return self._schema(self._root)

    def _add(self, place: "_Place", value: object, depth: int) -> None:
        place.count += 1
        place.types.add(_type_of(value))
        if isinstance(value, list) and depth <= MAX_SCHEMA_DEPTH:
            for each in value:
                place.items = place.items or _Place()
                self._add(place.items, each, depth + 1)
        elif isinstance(value, dict) and place.keys is not None:
            place.objects += 1
            new = [key for key in value if key not in place.keys]
            has_odd_key = any(len(key) > MAX_KEY_CHARS or encodable(key) != key for key in new)
            is_large = len(place.keys) + len(new) > MAX_KEYS or self._fields + len(new) > MAX_FIELDS
            if depth > MAX_SCHEMA_DEPTH or has_odd_key or is_large:
                self._fields -= place.fields()
                place.keys = None
                return
            self._fields += len(new)
            place.neighbours.update(dict.fromkeys(pairwise(value)))
            members = [place.keys.setdefault(key, _Place()) for key in value]
            for position, (member, each) in enumerate(zip(members, value.values(), strict=True)):
                member.positions += position
                self._add(member, each, depth + 1)

    def _schema(self, place: "_Place") -> Schema:
        types = [name for name in _TYPES if name in place.types]
        if types == ["null"]:  # which says nothing of the values that new rows have
            return {}
        schema: Schema = {"type": types[0] if len(types) == 1 else types}
        if place.items:
            schema["items"] = self._schema(place.items)
        if place.keys and not place.has_free_keys():
            order = self._order(place.keys, place)
            schema["properties"] = {key: self._schema(place.keys[key]) for key in order}
            schema["required"] = [key for key in order if place.keys[key].count == place.objects]
            schema["additionalProperties"] = False
        return schema

    def _order(self, keys: Mapping[str, "_Place"], place: "_Place") -> list[str]:
        """Returns an order of keys that every object keeps to or, if there is none, their average order."""
        sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(keys, ()))
        for earlier, later in place.neighbours:
            sorter.add(later, earlier)
        try:
            return list(sorter.static_order())
        except CycleError:
            self.orders_disagree = True
            return sorted(keys, key=lambda key: keys[key].positions / keys[key].count)


class _Place:
    """Describes the values that were found at one path in the replies."""

    def __init__(self) -> None:
        self.count = self.objects = 0
        self.positions = 0  # the sum of its key's positions in the objects around it
        self.types: set[str] = set()
        self.items: _Place | None = None
        self.keys: dict[str, _Place] | None = {}  # None once a limit is passed
        self.neighbours: dict[tuple[str, str], None] = {}  # each key with one that came next, as they were met

    def fields(self) -> int:
        """Counts the keys of the objects here, with all keys below them."""
        members = (self.keys or {}).values()
        return sum(1 + each.fields() + (each.items.fields() if each.items else 0) for each in members)

    def has_free_keys(self) -> bool:
        """Tells whether new rows will have new keys. The keys that came only once estimate how often (Good-Turing)."""
        keys = self.keys or {}
        once = sum(member.count == 1 for member in keys.values())
        is_mostly_new = self.objects > 1 and len(keys) >= _FREE_KEYS and 2 * once > len(keys)
        return is_mostly_new and once >= _FREE_SHARE * self.objects


def _type_of(value: object) -> str:
    if isinstance(value, Number):
        return "number"  # also where all are whole, as prices may happen to be
    return {dict: "object", list: "array", str: "string", bool: "boolean"}.get(type(value), "null")
