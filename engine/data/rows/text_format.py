"""Finds a text file's format and delimiter, by its name and by the column names that it opens with."""

import csv
import io
import json
import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from tiletune.engine.data.formats.delimited import SEP_LINE
from tiletune.engine.data.formats.grid import Row
from tiletune.engine.data.options import DataOptions, Format
from tiletune.engine.data.rows.fields import is_surely_header
from tiletune.engine.data.rows.header import HEADER_ROWS, find_header

BINARY_FORMATS = ("zip", "xlsx", "docx", "pdf", "parquet")
_SUFFIXES: dict[str, Format] = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json", ".jsonl": "jsonl"}
_SUFFIXES |= {".ndjson": "jsonl", ".htm": "html", ".html": "html", ".xhtml": "html"}
_HTML_START = re.compile(r"(?is)\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*+<(!doctype\s+html|html)[\s>]")
_JSON_START = re.compile(r'\s*(\[\s*){0,2}\{\s*"([^"\\\n]|\\.)*"\s*:')
_DELIMITERS = ",\t;|"


def text_format(head: str, suffix: str, options: DataOptions) -> tuple[Format, str]:
    """Returns a text file's format, and the delimiter to use if it is a table."""
    asked = None if options.format in BINARY_FORMATS else options.format
    kind = asked or _SUFFIXES.get(suffix)
    if asked not in (None, "csv", "tsv") or (not asked and suffix in (".md", ".markdown")):
        return asked or "text", ""
    if kind == "html" or (not asked and _HTML_START.match(head)):
        return "html", ""
    if not asked and _JSON_START.match(head) and (kind or _starts_as_json(head)):
        return "json", ""
    delimiter = find_delimiter(head, options, "\t" if kind == "tsv" else ",")
    if _is_plainly_a_table(head, delimiter, options) or (options.delimiter and not kind):
        return "csv", delimiter
    return kind or "text", delimiter


def _starts_as_json(head: str) -> bool:
    """Tells whether the text is JSON, rather than prose that opens with an example of JSON."""
    head = head.lstrip()
    try:
        rest = head[json.JSONDecoder().raw_decode(head)[1] :].lstrip()
    except (ValueError, RecursionError):
        return True  # cut off, or damaged, which the reader will say
    return not rest or rest[0] in "{["


class _Trial(NamedTuple):
    """Says how the start of a file reads with one delimiter."""

    names: list[str]  # of the header
    place: int  # of the header, among rows that are not blank
    known: int  # of the names
    fitting: float  # the share of the rows below that are as wide as the header
    is_punctuation: bool = False  # whether a space mostly follows it, as in prose


@lru_cache(maxsize=len(_DELIMITERS))  # a member of a zip is read twice in a row
def _try_delimiter(head: str, delimiter: str, options: DataOptions) -> _Trial:
    """Reads the start of a file with a delimiter that may be the wrong one."""
    parsed = (Row.of(*row) for row in enumerate(csv.reader(io.StringIO(head), delimiter=delimiter)))
    rows = list(islice((row for row in parsed if row.filled), HEADER_ROWS))
    if not rows:
        return _Trial([], place=0, known=0, fitting=0)
    place, known = find_header(rows, options)
    header, below = rows[place], rows[place + 1 :]
    fitting = sum(row.width == header.width for row in below) / max(1, len(below))
    later_cells = [cell for row in rows for column, cell in row.cells.items() if column]
    is_punctuation = 2 * sum(cell.startswith(" ") for cell in later_cells) > len(later_cells)
    return _Trial(header.names, place, known, fitting, is_punctuation)


def find_delimiter(head: str, options: DataOptions, fallback: str = ",") -> str:
    """Returns the delimiter that the options or the file name, or else the one that scores best on `head`.

    A delimiter scores a point for each known name in the header, and up to one more if it splits most rows as it
    splits the header. One that is mostly followed by a space may be punctuation, so it must split every row alike or
    show a known name. Of equals, the one that gives the more even rows wins, then one that is no punctuation, and then
    the one that gives the wider rows.
    """
    if options.delimiter:
        return options.delimiter
    if declared := SEP_LINE.match(head):
        return declared[1]

    # A sniffer cannot replace this rule. csv.Sniffer gives up on one column and on a ragged row, and takes over 10 s
    # on 30 KB of open quotes. CleverCSV splits a single column at a "|" in its text, and misses quoted cells.
    def score(delimiter: str) -> tuple[float, float, bool, int]:
        trial = _try_delimiter(head, delimiter, options)
        is_prose = trial.is_punctuation and not trial.known and (trial.place > 0 or trial.fitting < 1)
        fitting = 0 if is_prose else trial.fitting
        split_alike = fitting if len(trial.names) > 1 and fitting > 0.5 else 0
        return trial.known + split_alike, fitting, not trial.is_punctuation, len(trial.names)

    return max(dict.fromkeys(fallback + _DELIMITERS), key=score)


def _is_plainly_a_table(head: str, delimiter: str, options: DataOptions) -> bool:
    """Tells whether a text opens with known names over rows that fit them, as prose and Markdown do not."""
    if SEP_LINE.match(head):
        return True
    names, place, known, fitting, _ = _try_delimiter(head, delimiter, options)
    if len(names) < 2 or fitting <= 0.8 or not is_surely_header(names, options):
        return False
    is_markdown = delimiter == "|" and not names[0]
    is_sentence = names[-1].endswith((".", "!", "?"))
    return (place == 0 or (place <= 2 and known > 1)) and not is_markdown and not is_sentence
