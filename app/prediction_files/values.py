"""Turns a value from one format into what another format can hold."""

import datetime
import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from tiletune.engine.data.formats.values import Number, as_text, encodable

Moment = datetime.date | datetime.time | datetime.timedelta

LARGEST_SHEET_INTEGER = 10**15 - 1  # of which a spreadsheet shows every digit
_INT64_LIMIT = 1 << 63


def text_of(value: object) -> str:
    """Returns a value as text, with all its digits. A list or an object is written as JSON."""
    return encodable(str(value) if isinstance(value, str | Moment | Decimal) else as_text(value))


def exact_number(value: object) -> int | float | None:
    """Returns a number as an int or a float, or None if it is no number or neither would hold it."""
    if isinstance(value, bool) or not isinstance(value, int | float | Number | Decimal):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    with suppress(InvalidOperation):  # its exponent has too many digits
        exact = Decimal(value)
        if str(value).removeprefix("-").isdecimal():
            return int(exact) if -_INT64_LIMIT <= exact < _INT64_LIMIT else None
        if Decimal(repr(float(exact))) == exact:
            return float(exact)
    return None
