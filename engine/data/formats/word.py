"""Reads the body of a Word file (docx) as one document: its paragraphs, lists and tables, in their order."""

import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import nsmap, qn

from tiletune.engine.data.formats.plain_text import TABLES_AS_TEXT, Layout, list_item, split_documents
from tiletune.engine.data.items import Document, Findings, Where, blaming_the_file
from tiletune.engine.errors import DataError

# python-docx holds the whole file in memory, and some 200 bytes for each node of its XML.
MAX_UNPACKED_BYTES = 128 << 20
MAX_XML_BYTES = 32 << 20
MAX_XML_NODES = 750_000

_PARAGRAPH, _TABLE, _ROW, _CELL, _RUN = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:r"))
_PROPERTIES, _VALUE, _TEXT = map(qn, ("w:pPr", "w:val", "w:t"))
_REMOVED = (qn("w:del"), qn("w:moveFrom"))  # by tracked changes
_CHARACTERS = {qn("w:tab"): "\t", qn("w:ptab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_LOST = {
    qn("w:footnoteReference"): "footnotes",
    qn("w:endnoteReference"): "endnotes",
    qn("w:txbxContent"): "text boxes",
    qn("m:oMath"): "equations",
    qn("w:altChunk"): "embedded files",
    qn("w:object"): "embedded files",
}
_ASIDE = {
    qn("w:headerReference"): "page headers",
    qn("w:footerReference"): "page footers",
    qn("w:commentReference"): "comments",
    qn("w:drawing"): "pictures",
    qn("w:del"): "tracked deletions",
    qn("w:vanish"): "hidden text",
}


def read_word(file: IO[bytes], where: Where, findings: Findings) -> Iterator[Document]:
    """Yields the file's text, and says what is left out of it."""
    with blaming_the_file(where, "the Word file cannot be read ({}). Save it again as docx, or as text."):
        _check(file, where)
        document = docx.Document(file)
        text = _Body(document).text()
    if not text:
        raise where.error("the Word file has no text in its body. Move the text there, or run OCR on its pictures.")
    findings.detect(format="docx")
    tags = {element.tag for element in document.element.iter(_TABLE, *_LOST, *_ASIDE)}
    if lost := sorted({_LOST[tag] for tag in tags if tag in _LOST}):
        findings.warn(where, f"{', '.join(lost)} are not trained on. To keep them, move their text into the body.")
    if aside := sorted(_ASIDE[tag] for tag in tags if tag in _ASIDE):
        findings.note(where, f"left out: {', '.join(aside)}.")
    if _TABLE in tags:
        findings.note(where, TABLES_AS_TEXT)
    yield from split_documents([text], where)


def _check(file: IO[bytes], where: Where) -> None:
    """Refuses a file that is too large to hold in memory, or is in the one dialect that python-docx does not read."""

    def too_large(limit: str) -> DataError:
        return where.error(f"the Word file holds over {limit}. Split it, or save it as plain text.")

    with zipfile.ZipFile(file) as parts:
        if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED_BYTES:
            raise too_large(f"{MAX_UNPACKED_BYTES:,} bytes")
        xml_parts = [part for part in parts.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in xml_parts) > MAX_XML_BYTES:
            raise too_large(f"{MAX_XML_BYTES:,} bytes of XML")
        nodes = sum(xml.count(b"<") - xml.count(b"</") + xml.count(b'="') for xml in map(parts.read, xml_parts))
        if nodes > MAX_XML_NODES:
            raise too_large(f"{MAX_XML_NODES:,} XML elements and attributes")
        if b"purl.oclc.org/ooxml" in parts.read("_rels/.rels"):
            raise where.error("this is a Strict Open XML document. Save it as a Word Document (.docx).")


# python-docx's `Paragraph.text` drops tracked insertions, content controls and simple fields without a word, and knows
# no lists. So the elements that it has parsed are walked here.
class _Body:
    """Lays out a document's body, and numbers its lists on the way."""

    def __init__(self, document: Any) -> None:
        self._body = document.element.body
        self._style_lists = {
            style.get(qn("w:styleId")): style.find("w:pPr/w:numPr", nsmap) for style in document.styles.element
        }
        self._starts = _list_starts(document)
        self._counts: dict[str, Counter[int]] = {}  # by list, the items so far at each depth

    def text(self) -> str:
        """Returns the whole body as plain text."""
        layout = Layout()
        for block in _within(self._body, _PARAGRAPH, _TABLE):
            if block.tag == _TABLE:
                for row in _within(block, _ROW):
                    layout.add("\t".join(map(_cell_text, _within(row, _CELL))), "row")
            elif text := _paragraph_text(block):
                item = self._as_item(block, text)
                layout.add(item or text, "item" if item else "paragraph")
        return layout.take()

    def _as_item(self, paragraph: Any, text: str) -> str | None:
        """Returns a paragraph with its bullet or number, or None if it is in no list."""
        properties = paragraph.find(_PROPERTIES)
        if properties is None:
            return None
        numbering = properties.find("w:numPr", nsmap)
        if numbering is None:
            numbering = self._style_lists.get(_value(properties, "w:pStyle", "Normal"))
        if numbering is None:
            return None
        name, depth = _value(numbering, "w:numId", "0"), int(_value(numbering, "w:ilvl", "0"))
        if depth not in self._starts.get(name, {}):
            return None
        above = self._counts.get(name, Counter())
        counts = self._counts[name] = Counter({level: above[level] for level in above if level <= depth})
        counts[depth] += 1
        start = self._starts[name][depth]
        return list_item(text, depth, None if start is None else start + counts[depth] - 1)


def _list_starts(document: Any) -> dict[str, dict[int, int | None]]:
    """Returns the first number of each list at each depth, which is None where the list has bullets."""
    parts = [link.target_part for link in document.part.rels.values() if link.reltype == RELATIONSHIP_TYPE.NUMBERING]
    if not parts:
        return {}
    root = parts[0].element
    designs: dict[str, dict[int, int | None]] = {}
    for design in root.iterfind("w:abstractNum", nsmap):
        starts = designs[design.get(qn("w:abstractNumId"))] = {}
        for depth, level in enumerate(design.findall("w:lvl", nsmap)[:9]):  # Word has nine
            if (style := _value(level, "w:numFmt", "decimal")) != "none":
                starts[depth] = None if style == "bullet" else int(_value(level, "w:start", "1"))
    lists = root.iterfind("w:num", nsmap)
    return {each.get(qn("w:numId")): designs.get(_value(each, "w:abstractNumId", ""), {}) for each in lists}


def _value(parent: Any, path: str, default: str) -> str:
    """Returns the `w:val` of the element at a path, or the default if there is no such element."""
    element = parent.find(path, nsmap)
    return default if element is None else str(element.get(_VALUE, "true"))


def _within(parent: Any, *tags: str) -> Iterator[Any]:
    """Yields the outermost elements with the given tags, looking inside links, controls and tracked insertions."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif len(child) and child.tag not in _REMOVED:
            yield from _within(child, *tags)


def _paragraph_text(paragraph: Any) -> str:
    """Returns a paragraph's text as Word shows it once all changes are accepted."""
    pieces = []
    for run in _within(paragraph, _RUN):
        if _value(run, "w:rPr/w:vanish", "false") in ("false", "0", "off"):
            pieces += [(part.text or "") if part.tag == _TEXT else _CHARACTERS.get(part.tag, "") for part in run]
    text = "".join(pieces).strip("\n")
    return text if text.strip() else ""


def _cell_text(cell: Any) -> str:
    """Returns all the text of a table's cell on one line."""
    return " ".join(word for paragraph in _within(cell, _PARAGRAPH) for word in _paragraph_text(paragraph).split())
