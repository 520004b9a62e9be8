"""Reads an HTML file as one document: the text that a browser shows, without its tags."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import IO

from lxml import etree

from tiletune.engine.data.formats.plain_text import TABLES_AS_TEXT, Layout, list_item, split_documents
from tiletune.engine.data.items import Document, Findings, Where

MAX_CHARS = 32 << 20
MAX_ELEMENTS = 500_000
MAX_DEPTH = 250  # the parser gives up a little further down
_CHUNK_CHARS = 1 << 16

_UNSEEN = {"title", "script", "style", "template", "noscript", "nav", "select", "svg", "iframe"}
_LISTS = {"ul", "ol", "menu"}
_PARAGRAPHS = {"p", "pre", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6", "caption", "figcaption", "address"}
_BLOCKS = {
    *(_LISTS | _PARAGRAPHS),
    *("article", "aside", "body", "center", "dd", "details", "div", "dl", "dt", "fieldset", "figure", "footer"),
    *("form", "header", "hr", "legend", "li", "main", "section", "summary", "table"),
}
_SPACE = re.compile(r"[ \t\n\f\r]+")
_LAST_END_TAG, _END_TAG_CHARS = re.compile(r"(?i)</(body|html)\s*>"), 16
_NOT_DISPLAYED = re.compile(r"(?i)display\s*:\s*none")


def read_web_page(text: IO[str], where: Where, findings: Findings) -> Iterator[Document]:
    """Yields the page's text, and says what is left out of it."""
    chunks = filter(None, _chunks(text, where, findings))
    first = next(chunks, None)
    if first is None:
        raise where.error("the page has no text outside its scripts and menus. Copy its text from a browser to a file.")
    findings.detect(format="html")
    findings.note(where, "tags, scripts, menus and hidden parts are left out. To train on them, set data.format: text.")
    yield from split_documents(chain([first], chunks), where)


def _chunks(text: IO[str], where: Where, findings: Findings) -> Iterator[str]:
    """Yields the page's text as it is parsed. No tree is built."""
    page, chars = _Page(where), 0
    parser = etree.HTMLParser(target=page, encoding="utf-8", huge_tree=True)
    pieces = iter(partial(text.read, _CHUNK_CHARS), "")
    for chunk in _without_last_end_tags(pieces) if etree.LIBXML_VERSION < (2, 14) else pieces:
        chars += len(chunk)
        if chars > MAX_CHARS:
            raise page.too_large(f"{MAX_CHARS:,} characters")
        parser.feed(chunk.encode(errors="replace"))
        yield page.layout.take()
    parser.close()
    yield page.layout.take()
    if page.has_table:
        findings.note(where, TABLES_AS_TEXT)


def _without_last_end_tags(pieces: Iterator[str]) -> Iterator[str]:
    """Leaves out </body> and </html>, which a browser reads past. The older libxml2 in Windows' lxml stops there."""
    held = ""
    for piece in pieces:
        joined = _LAST_END_TAG.sub("", held + piece)
        yield joined[:-_END_TAG_CHARS]
        held = joined[-_END_TAG_CHARS:]  # a tag may begin here and end in the next piece
    yield held


class _Page:
    """Receives the parser's events, and gathers text until a block ends."""

    def __init__(self, where: Where) -> None:
        self.layout, self.has_table = Layout(), False
        self._where, self._elements = where, 0
        self._open: list[str] = []
        self._unseen = self._preformatted = self._rows = 0  # how many such elements are open
        self._pieces: list[str] = []
        self._cells: list[str] = []  # of the outermost row, which takes in any table inside it
        self._numbers: list[int | None] = []  # of each open list's latest item, or None for bullets
        self._starts_item = False

    def too_large(self, limit: str) -> Exception:
        """Builds the error for a page that passes a limit."""
        return self._where.error(f"the page has over {limit}. Split it, or save it from a browser as text.")

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        """Opens an element."""
        self._elements += 1
        if self._elements > MAX_ELEMENTS:
            raise self.too_large(f"{MAX_ELEMENTS:,} elements")
        if len(self._open) == MAX_DEPTH:
            raise self.too_large(f"{MAX_DEPTH} elements inside one another")
        hidden = attributes and ("hidden" in attributes or _NOT_DISPLAYED.search(attributes.get("style", "")))
        if self._unseen or hidden or tag in _UNSEEN:
            self._unseen += 1
        elif tag == "br":
            self._pieces.append("\n")
        elif tag in _BLOCKS or tag == "tr":
            self._end_block()
            self._preformatted += tag == "pre"
            self._rows += tag == "tr"
            if tag in _LISTS:
                first = attributes.get("start", "") if attributes else ""
                self._numbers.append(None if tag != "ol" else int(first[:9]) - 1 if first.isdecimal() else 0)
            elif tag == "li" and self._numbers:
                self._starts_item = True
                if self._numbers[-1] is not None:
                    self._numbers[-1] += 1
        self._open.append(tag)

    def end(self, tag: str) -> None:
        """Closes an element. The parser closes every element that it has opened."""
        if self._unseen:
            self._unseen -= 1
        elif tag in ("td", "th") and self._rows == 1:
            self._cells.append(" ".join("".join(self._pieces).split()))
            self._pieces = []
        elif tag == "tr" and self._rows == 1:
            self.layout.add("\t".join(self._cells), "row")
            self._cells, self._rows, self.has_table = [], 0, True
        elif tag in _BLOCKS or tag in ("tr", "td", "th"):
            self._end_block()
            self._preformatted -= tag == "pre"
            self._rows -= tag == "tr"
            if tag in _LISTS:
                self._numbers.pop()
            if tag == "li":
                self._starts_item = False
        self._open.pop()

    def data(self, text: str) -> None:
        """Takes a run of text."""
        if not self._unseen:
            self._pieces.append(text if self._preformatted else _SPACE.sub(" ", text))

    def close(self) -> None:
        """Ends the page."""
        self._end_block()

    def _end_block(self) -> None:
        """Lays out the text since the last edge of a block. Inside a table's row, such an edge is only a space."""
        if self._rows:
            self._pieces.append(" ")
            return
        text, self._pieces = "".join(self._pieces), []
        if not text.strip():
            return
        if not self._preformatted:
            text = re.sub(" ?\n ?", "\n", re.sub("  +", " ", text)).strip(" ")
        text = text.strip("\n")
        if self._starts_item and self._numbers:
            self.layout.add(list_item(text, len(self._numbers) - 1, self._numbers[-1]), "item")
            self._starts_item = False
        else:
            self.layout.add(text, "line" if _PARAGRAPHS.isdisjoint(self._open) else "paragraph")
