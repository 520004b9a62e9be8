"""Reads the text layer of a PDF as one document, with its lines as they are printed."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import IO

import pypdfium2

from tiletune.engine.data.formats.plain_text import split_documents
from tiletune.engine.data.items import MAX_RECORD_CHARS, PLACES_SHOWN, Document, Findings, Where

MAX_PAGES = 10_000

_OCR = "Run OCR on it, with OCRmyPDF for example, and upload the result."
_SPLIT = "Split it into several files."
# A font that does not say which letters its glyphs are gives control codes and private ones.
_NO_LETTER = re.compile("[\x00-\x08\x0b-\x1f\ue000-\uf8ff\ufffd]")


def read_pdf(file: IO[bytes], where: Where, findings: Findings) -> Iterator[Document]:
    """Yields the text of all pages as one document, and warns of pages that have none."""
    texts, without_text, chars = [], [], 0
    for number, text in enumerate(_pages(file, where), 1):
        chars += len(text)
        if chars > MAX_RECORD_CHARS:
            raise where.error(f"the PDF holds over {MAX_RECORD_CHARS:,} characters. {_SPLIT}")
        letters = _NO_LETTER.sub("", text)
        if letters.strip() and len(letters) > 0.9 * len(text):
            texts.append(letters)
        else:
            without_text.append(number)
    if not texts:
        raise where.error(f"this PDF has no text that can be read, so it is probably a scan. {_OCR}")
    findings.detect(format="pdf")
    findings.note(where, "a PDF is read line by line as printed, with headers and page numbers, and without pictures.")
    if without_text:
        pages = ", ".join(map(str, without_text[:PLACES_SHOWN])) + (", …" if len(without_text) > PLACES_SHOWN else "")
        findings.warn(where, f"pages without readable text are left out: {pages}. They may be scans. {_OCR}")
    yield from split_documents(["\n".join(texts)], where)


def _pages(file: IO[bytes], where: Where) -> Iterator[str]:
    """Yields each page's text."""
    try:
        with closing(pypdfium2.PdfDocument(file)) as document:
            if len(document) > MAX_PAGES:
                raise where.error(f"the PDF has over {MAX_PAGES:,} pages. {_SPLIT}")
            for index in range(len(document)):
                with closing(document[index]) as page, closing(page.get_textpage()) as layer:
                    # PDFium puts U+0002 for a hyphen at the end of a line, and joins the lines.
                    yield layer.get_text_bounded().replace("\r\n", "\n").replace("\x02", "-\n")
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise where.error("the PDF is encrypted. Save a copy without a password, and upload that.") from error
        raise where.error("the PDF is damaged or cut short. Export it again, or save its text.") from error
