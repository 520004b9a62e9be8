"""People's own files are read as they look, and what is left out of them is said."""

import errno
import io
import tempfile

import docx
import numpy as np
import openpyxl
import pytest
from arro3.core import Array, DataType, Field, list_array, struct_array

from tests import runs
from tests.files import Reader, edited, html, parquet, pdf, saved, sheet_xml, table, word, word_xml, workbook, zipped
from tiletune.engine.data.formats import archive, delimited
from tiletune.engine.data.formats import parquet as parquet_reader
from tiletune.engine.data.formats.grid import Row
from tiletune.engine.data.items import MAX_RECORD_CHARS, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows.header import find_header
from tiletune.engine.data.rows.text_format import find_delimiter
from tiletune.engine.errors import DataError


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


def said(messages, words):
    return any(words in message for message in messages)


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def cell(place, text):
    return f'<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>'


def test_word_and_html_lay_out_lists_and_tables_alike(read):
    document = docx.Document()
    document.add_heading("Soup")
    document.add_paragraph("Serves two.")
    document.add_paragraph("")
    for text, style in (("Leeks", "List Bullet"), ("Then:", None), ("Chop", "List Number"), ("Boil", "List Number")):
        document.add_paragraph(text, style)
    grid = document.add_table(2, 2)
    grid.cell(0, 0).merge(grid.cell(0, 1)).text = "Times"
    grid.cell(1, 0).text, grid.cell(1, 1).text = "Boil", "20\nminutes"
    document.add_paragraph("Enjoy.")
    page = """<h1>Soup</h1><p>Serves
        <b>two</b>.<ul><li>Leeks</ul><p>Then:<ol><li>Chop<li><p>Boil</ol>
        <table><tr><th colspan=2>Times<tr><td>Boil<td><p>20<p>minutes</table><p>Enjoy."""
    expected = "Soup\n\nServes two.\n\n- Leeks\n\nThen:\n\n1. Chop\n2. Boil\n\nTimes\nBoil\t20 minutes\n\nEnjoy."
    for name, content in (("a.docx", saved(document)), ("a.html", page)):
        assert read(name, content) == [expected]
        assert read.findings.format == name[2:]
        assert said(read.findings.notes, "tables are trained as text")
        assert not read.findings.warnings


def test_a_word_file_is_read_with_its_changes_accepted(read):
    body = f"""<w:sdt><w:sdtContent><w:p>{run("Dear ")}<w:ins>{run("Jo")}</w:ins>
        <w:del><w:r><w:delText>Sam</w:delText><w:tab/></w:r></w:del><w:hyperlink>{run(", hello")}</w:hyperlink>
        <w:r><w:rPr><w:vanish/></w:rPr><w:t>secret</w:t></w:r></w:p></w:sdtContent></w:sdt>"""
    assert read("a.docx", word_xml(body)) == ["Dear Jo, hello"]
    assert read.findings.notes == ["a.docx: left out: hidden text, tracked deletions."]


def test_a_word_file_warns_of_text_outside_its_body(read):
    box = f"<w:r><w:pict><w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent></w:pict></w:r>"
    assert read("a.docx", word_xml(f"<w:p>{run('Body')}<w:r><w:footnoteReference/></w:r>{box}</w:p>")) == ["Body"]
    assert said(read.findings.warnings, "footnotes, text boxes are not trained on")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a", "<!-- saved --><!DOCTYPE html><title>T</title><style>p{}</style><nav>Home</nav>A &amp; B", "A & B"),
        ("a.txt", "<html><p hidden>x</p><p style='display: none'>y</p><script>'</p>'</script>Seen", "Seen"),
        ("a.html", "<pre>\nif x:\n    <i>y</i></pre><div>a</div><div>b <br> c</div>", "if x:\n    y\n\na\nb\nc"),
        ("a.html", "<ol start=3><li>a<ul><li>b</ul><li>c</ol>", "3. a\n  - b\n4. c"),
        ("a.html", "<table><tr><td>a<table><tr><td>b<td>c</table><td>d</table>", "a b c\td"),
        ("a.html", '<meta charset="windows-1251"><p>Привет'.encode("cp1251"), "Привет"),
        ("a.html", '<meta charset="windows-1251"><p>Привет', "Привет"),
        ("a.html", "<p>a</p></body></html><p>b", "a\n\nb"),
        ("a.html", "<div>" * 240 + "deep" + "</div>" * 240 + "after", "deep\nafter"),
        ("a.html", "<p>" + "é &lt; " * 30_000, ("é < " * 30_000).strip()),
        ("a.md", "<html> is a tag.", "<html> is a tag."),
        ("a.txt", "PAR1 is a gene.", "PAR1 is a gene."),
    ],
    ids=range(12),
)
def test_a_page_is_read_as_a_browser_shows_it(read, name, content, expected):
    assert read(name, content) == [expected]


def test_a_spaced_table_may_have_no_space_before_a_quote(read):
    assert read("a.csv", 'q, a\nTea?,"Yes, please"\nMilk?, No\n') == [("Tea?", "Yes, please"), ("Milk?", "No")]


def test_the_format_text_keeps_a_pages_tags(read):
    assert read("a.html", "<p>Hi</p>", format="text") == ["<p>Hi</p>"]


def test_a_pdf_keeps_its_lines_and_warns_of_pages_without_text(read):
    assert read("a", pdf("A well-\nknown café", "", "The end", "")) == ["A well-\nknown café\nThe end"]
    assert read.findings.format == "pdf"
    assert said(read.findings.warnings, "pages without readable text are left out: 2, 4.")


def test_parquet_holds_conversations(read):
    fields = [Field(name, DataType.string()) for name in ("role", "content")]
    columns = [Array(values, DataType.string()) for values in (["user", "assistant"], ["Hi", "Yo"])]
    messages = list_array(Array([0, 2], DataType.int32()), struct_array(columns, fields=fields))
    assert read("a", parquet(messages=messages)) == [("Hi", "Yo")]
    assert (read.findings.format, read.findings.columns) == ("parquet", ("messages",))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (Array.from_numpy(np.array([0.1, np.nan], np.float32)), ["0.1"]),
        (Array([7], DataType.int64()), ["7"]),
        (Array(["2024-02-01"], DataType.string()).cast(DataType.date32()), ["2024-02-01"]),
        (Array(["2024-02-01"], DataType.string()).cast(DataType.timestamp("ms")), ["2024-02-01"]),
        (Array(["1.50"], DataType.string()).cast(DataType.decimal128(5, 2)), ["1.50"]),
        (["a\r\nb", None, *"cdefg"], ["a\nb", *"cdefg"]),
    ],
    ids=range(6),
)
def test_parquet_values_are_spelled_as_in_a_table(read, column, expected):
    assert read("a", parquet(text=column, __index_level_0__=column)) == expected
    assert read.findings.columns == ("text",)


def test_a_formulas_placeholder_is_not_trained(read):
    content = sheet_xml("<row><c><f>1-1</f><v>0</v></c></row><row><c><v>0</v></c></row>")
    assert read("a.xlsx", content) == ["0"]
    assert said(read.findings.warnings, "row 2: rows are skipped where a formula has no saved value")
    assert read("a.xlsx", edited(content, "xl/workbook.xml", ' fullCalcOnLoad="1"', "")) == ["0", "0"]
    assert not read.findings.warnings


def test_a_merged_cell_counts_for_every_row_and_hidden_rows_are_left_out(read):
    book = openpyxl.Workbook()
    for row in (("FAQ",), ("q", "a"), ("Hi", "Hello"), ("Hey",), ("Bye",), ("Late?", "No")):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    book.active.row_dimensions[6].hidden = True
    assert read("a.xlsx", saved(book)) == [("Hi", "Hello"), ("Hey", "Hello")]
    assert said(read.findings.notes, "a merged cell counts")
    assert said(read.findings.notes, "1 row is left out, since a row is not trained if it is hidden")


def test_far_rows_and_columns_are_not_filled_in(read):
    rows = f'<row r="2">{cell("A2", "near")}{cell("XFD2", "x")}</row><row r="1000000000">{cell("A9", "far")}</row>'
    assert read("a.xlsx", sheet_xml(rows + '<row><c t="e"><v>#N/A</v></c></row>')) == ["near", "far"]
    assert read.findings.skipped.places[0].location == "row 1000000001"


def test_a_long_sheet_loses_no_row(read):
    texts = [f"row {number}" for number in range(2000)]
    assert read("a.xlsx", workbook(S=[("text",), *zip(texts)])) == texts


def test_an_unreadable_member_is_skipped_whole_and_listed(read):
    members = {"a.txt": "Kept", "b.pdf": pdf(""), "c.jsonl": '{"text": "Half"}\n{"text": ', "d.zip": zipped({"e": "e"})}
    members |= {"f.csv": "left,right\n1,2\n", "g.doc": b"\xd0\xcf\x11\xe0", "h.docx": word("Kept too")}
    assert read("a.zip", zipped(members)) == ["Kept", "Kept too"]
    causes = ["probably a scan", "line 2: this is not valid JSON", "zip inside a zip", "data.text_column", "an old"]
    for cause, place, warning in zip(causes, read.findings.skipped.places, read.findings.warnings, strict=True):
        assert cause in place.reason
        assert cause in warning and warning.startswith(f"{place.file}: the whole file is skipped")
    assert read.findings.columns is None


@pytest.mark.parametrize(("offset", "cause"), [(16, "Bad CRC"), (8, "it is encrypted")])
def test_a_damaged_or_encrypted_member_is_skipped(read, offset, cause):
    content = bytearray(zipped({"a.txt": "Lost. " * 100_000, "b.txt": "Kept"}))
    content[content.index(b"PK\x01\x02") + offset] ^= 1
    assert read("a.zip", content) == ["Kept"]
    assert said(read.findings.warnings, cause)


def test_a_zip_with_nothing_left_offers_its_members_choices(read):
    with pytest.raises(DataError) as caught:
        read("a.zip", zipped({"a.csv": "left,right\n1,2\n", "b.pdf": pdf("")}))
    assert caught.value.choices == ["left", "right"]


@pytest.mark.parametrize("member", [workbook(S=[("text",), ("x" * 30_000,)]), parquet(text=["x" * 30_000])], ids=[0, 1])
def test_a_limit_on_the_upload_is_not_a_skipped_member(read, monkeypatch, member):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 59_000)
    assert len(read("a.zip", zipped({"a.txt": "fine", "b": member}))) == 2  # the trial reading is not counted
    with pytest.raises(DataError, match="the limit is 1 GiB"):
        read("a.zip", zipped({"a.txt": "fine", "b": member, "c": member}))


def test_a_full_disk_or_a_wrong_option_is_not_a_skipped_member(read, monkeypatch):
    with pytest.raises(DataError, match="no encoding 'klingon'"):
        read("a.zip", zipped({"a.txt": "fine", "b.pdf": pdf("Text")}), encoding="klingon")

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", fail)
    with pytest.raises(OSError, match="No space"):
        read("a.zip", zipped({"a.txt": "fine", "b.pdf": pdf("Text")}))


SIZED = {
    "line.csv": lambda size: "text\n" + "x" * size + "\n",
    "unended.csv": lambda size: "text\n" + "x" * size,
    "lines.csv": lambda size: 'text\n"x\n' + "x" * (size - 4) + '"\n',
    "a.xlsx": lambda size: sheet_xml(f"<row>{cell('A2', 'x' * size)}</row>"),
    "a.parquet": lambda size: parquet(text=["x" * size]),
}


@pytest.mark.parametrize("name", SIZED)
def test_the_limit_on_a_record_is_exact(read, name):
    assert len(read(name, SIZED[name](MAX_RECORD_CHARS))) == 1
    with pytest.raises(DataError, match="a record is over 16,777,216 characters"):
        read(name, SIZED[name](MAX_RECORD_CHARS + 1))


def test_the_limit_on_columns_is_exact_and_ignores_quoted_commas(read):
    commas = "a,b\n" + "a," * 20_000
    assert read("a.csv", table([("text", "id"), (commas, 1), ("x", *[""] * 16_383)])) == [commas, "x"]
    with pytest.raises(DataError, match="row 2: this has over 16,384 cells"):
        read("a.csv", "text,id\nx" + "," * 16_384)


def test_a_row_that_is_too_wide_is_refused_before_it_is_built():
    text = io.StringIO('"\n",a,b,' * 100_000)
    with pytest.raises(DataError, match="over 16,384 cells"):
        list(delimited.delimited_rows(text, ",", Where("a"), quoted=True))
    assert text.read()


@pytest.mark.parametrize(
    ("module", "name", "write"),
    [
        (delimited, "a.csv", lambda blanks: "text,id\n" + ",\n" * blanks + "x,1\n\n"),
        (parquet_reader, "a", lambda blanks: parquet(text=[*[None] * blanks, "x", None])),
    ],
)
def test_a_run_of_blank_rows_has_a_limit(read, monkeypatch, module, name, write):
    monkeypatch.setattr(module, "MAX_BLANK_ROWS", 5)
    assert read(name, write(5)) == ["x"]
    with pytest.raises(DataError, match="over 5 consecutive rows are blank"):
        read(name, write(6))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["question,answer", "q,a"], 0),
        (["Export,1 May", "id,text", "1,x"], 1),
        (["Text", "left,right", "1,2"], 1),
        (["left,right", "note,2", "3,4"], 0),
        (["Export,1 May", "", "id,note", "1,x"], 1),
        ([",content", "0,x", "1,y"], 0),
        (["content,kind", *["x,y"] * 8, "z,text"], 0),
    ],
)
def test_the_header_is_the_first_row_to_rank_highest(lines, expected):
    rows = [Row.of(number, line.split(",")) for number, line in enumerate(lines) if line]
    assert find_header(rows, DataOptions())[0] == expected


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("q;a\n1,2,3;4\n", ";"),
        ("text\np|q\nhello\np|q\n", ","),
        ("x|y\n1,2|3\n4|5\n", "|"),
        ("text\nWell, yes\nNo, sir\nMaybe\n", "\t"),
        ("text\n", ","),
    ],
)
def test_the_delimiter_is_the_one_that_scores_best(head, expected):
    assert find_delimiter(head, DataOptions()) == expected


TEXT = "The boiler is fixed, and the bill is paid."
BOOK = workbook(S=[("text",), (TEXT,)])
MAIN, STRICT = "http://schemas.openxmlformats.org/", "http://purl.oclc.org/ooxml/"
LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>/ID[<00><00>]"
# By the refusal: the file's name, what is refused, what its cure gives, and a limit that is lowered for the test.
CURES = {
    "probably a scan. Run OCR": ("a.pdf", pdf(""), pdf(TEXT), None),
    "encrypted. Save a copy without a password": ("a.pdf", pdf(TEXT, trailer=LOCK), pdf(TEXT), None),
    "PDF is damaged or cut short. Export it again": ("a.pdf", pdf(TEXT)[:60], pdf(TEXT), None),
    "over 1 pages. Split it": ("a", pdf(TEXT, TEXT), zipped({"a": pdf(TEXT), "b": pdf(TEXT)}), ("pdf.MAX_PAGES", 1)),
    "PDF holds over 50 characters. Split it": ("a", pdf(TEXT, TEXT), pdf(TEXT), ("pdf.MAX_RECORD_CHARS", 50)),
    "Parquet file is damaged or cut short. Export": ("a", parquet(text=[TEXT])[:-9], parquet(text=[TEXT]), None),
    "no text in its body. Move the text": ("a.docx", word(" "), word(TEXT), None),
    "Save it again as docx": ("a.docx", word_xml("<w:p>"), word(TEXT), None),
    "Save it as a Word Document": ("a.docx", edited(word(TEXT), "_rels/.rels", MAIN, STRICT), word(TEXT), None),
    "over 99 bytes. Split it, or save it as plain text": ("a", word(TEXT), TEXT, ("word.MAX_UNPACKED_BYTES", 99)),
    "over 99 bytes of XML. Split it, or save it as plain": ("a", word(TEXT), TEXT, ("word.MAX_XML_BYTES", 99)),
    "over 99 XML elements and attributes. Split it, or": ("a", word(TEXT), TEXT, ("word.MAX_XML_NODES", 99)),
    "no text outside its scripts and menus. Copy": ("a", "<html><script>show()</script>", TEXT, None),
    "over 250 elements inside one another. Split it, or": ("a", "<html>" + "<div>" * 300 + TEXT, TEXT, None),
    "over 4 elements. Split it": ("a.html", html(*[TEXT] * 3), html(TEXT), ("web_page.MAX_ELEMENTS", 4)),
    "page has over 60 characters. Split it": ("a.html", html(TEXT, TEXT), html(TEXT), ("web_page.MAX_CHARS", 60)),
    "Strict Open XML workbook. Save it as an Excel": ("a", edited(BOOK, "xl/workbook.xml", MAIN, STRICT), BOOK, None),
    "workbook is damaged .* Save it again": ("a", sheet_xml("<row>"), BOOK, None),
    "no worksheet. Put the data on one": ("a", edited(BOOK, "xl/_rels/workbook.xml.rels", "sheet1", "x"), BOOK, None),
    "16,384 cells. Remove the columns": ("a", sheet_xml("<row>" + "<c/>" * 16_385 + "</row>"), BOOK, None),
    "blank. Delete them": ("a.csv", f'text\n\n\n"{TEXT}"', f'text\n"{TEXT}"', ("delimited.MAX_BLANK_ROWS", 1)),
    "Delete their rows": ("a.csv", f'text\n,,,\n"{TEXT}"', f'text\n"{TEXT}"', ("delimited.MAX_BLANK_CELLS", 3)),
    "Save it as docx or xlsx": ("a", b"\xd0\xcf\x11\xe0", word(TEXT), None),
    "PowerPoint file. Save it as plain text, docx, PDF": ("a", zipped({"ppt/presentation.xml": ""}), pdf(TEXT), None),
    "an image. Type its text": ("a", b"\x89PNG", TEXT, None),
    "Unpack it, and zip everything once": ("a", zipped({"b": zipped({"c": TEXT})}), zipped({"c": TEXT}), None),
}


@pytest.mark.parametrize("refusal", CURES)
def test_each_cure_leads_to_a_dataset(tmp_path, models, monkeypatch, refusal):
    name, refused, cured, limit = CURES[refusal]
    if limit:
        monkeypatch.setattr(f"tiletune.engine.data.formats.{limit[0]}", limit[1])

    def prepare(content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache")

    with pytest.raises(DataError, match=refusal):
        prepare(refused)
    assert prepare(cured).summary.train.trained_tokens


def test_a_warning_about_many_files_does_not_hide_the_others(read):
    members = {f"{number:02}.csv": "text,title\nRye.,Bread\n" for number in range(30)}
    read("a.zip", zipped(members | {"scan.pdf": pdf("")}))
    *listed, last = read.findings.warnings
    assert "scan.pdf: the whole file is skipped" in listed[-1]
    assert last.startswith("There are more")


def test_a_readme_beside_conversations_gets_a_warning(read):
    read("a.zip", zipped({"README.md": "About.", "faq.csv": "q,a\nRye?,Yes.\n"}))
    assert [warning.partition(":")[0] for warning in read.findings.warnings] == ["a.zip/README.md"]
    read("a.zip", zipped({"README.md": "About.", "notes.txt": "Rye."}))
    assert read.findings.warnings == []
