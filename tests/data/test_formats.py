import csv
import datetime
import io
import json
import re
import zipfile

import openpyxl
import pytest
from arro3.core import Array, DataType, Field, list_array, struct_array
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from tests import runs
from tests.files import Reader, edited, html, parquet, pdf, saved, sheet_xml, table, word, workbook, zipped
from tests.runs import jsonl
from tiletune.engine.data.formats import archive, plain_text
from tiletune.engine.data.items import Findings, Where
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.rows import sheets
from tiletune.engine.errors import DataError

PAIRS = [("Café, or tea?", "007"), ("null", 'Two\nlines; "quoted"'), ("NA", "None"), ("“Price”?", "5 € – cheap")]
DOCUMENTS = ["First note,\nin two lines.", "Déjà vu; <|endoftext|> is only text here.", "007"]


def chat(prompt, reply):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


ROWS = [("prompt", "completion"), *PAIRS]
RECORDS = [{"prompt": prompt, "completion": reply} for prompt, reply in PAIRS]
PAIR_FILES = {
    "plain.csv": table(ROWS),
    "mark.csv": table(ROWS).encode("utf-8-sig"),
    "utf16.csv": table(ROWS).encode("utf-16"),
    "unmarked.csv": table(ROWS).encode("utf-16-be"),
    "windows.csv": table(ROWS).replace("\n", "\r\n").encode("windows-1252"),
    "mac.csv": table(ROWS).replace("\n", "\r"),
    "semicolons.csv": table(ROWS, delimiter=";"),
    "declared.csv": "sep=|\n" + table(ROWS, delimiter="|"),
    "tabs.tsv": table(ROWS, delimiter="\t"),
    "excel-unicode.txt": table(ROWS, delimiter="\t").encode("utf-16"),
    "title.csv": table([("Questions, and answers", ""), (), (" Question ", "ANSWER "), PAIRS[0], ("", ""), *PAIRS[1:]]),
    "bare-title.csv": "Export, 1 May\n" + table(ROWS),
    "extra.csv": table([("id", "Response", "Instruction"), *((n, b, a) for n, (a, b) in enumerate(PAIRS))]),
    "spaced.csv": table(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "joined.csv": "\ufeff" + table(ROWS[:3]) + "\ufeff" + table([ROWS[0], *ROWS[3:]]),
    "reply.json": json.dumps({"message": "OK", "data": RECORDS}),
    "log.json": json.dumps([m | {"conversation_id": n} for n, pair in enumerate(PAIRS) for m in chat(*pair)]),
    "indexed.csv": table([("", *ROWS[0]), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "no-suffix": table(ROWS),
    "lines.jsonl": jsonl(RECORDS),
    "lines.json": "\ufeff" + jsonl(RECORDS).replace("\n", "\r\n\r\n"),
    "lines.txt": jsonl(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "messages.jsonl": jsonl({"messages": chat(*pair)} for pair in PAIRS),
    "lists.jsonl": jsonl(chat(*pair) for pair in PAIRS),
    "parts.jsonl": jsonl({"messages": chat([{"type": "text", "text": a}], b)} for a, b in PAIRS),
    "alpaca.json": json.dumps([{"instruction": a, "input": "", "output": b} for a, b in PAIRS]),
    "sharegpt.json": json.dumps(
        [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in PAIRS]
    ),
    "book.xlsx": workbook(About=[("Read me first",)], Data=[("Support",), (), *ROWS]),
    "pairs.parquet": parquet(prompt=[a for a, _ in PAIRS], completion=[b for _, b in PAIRS]),
    "parquet.zip": zipped({"a": parquet(q=[a for a, _ in PAIRS], a=[b for _, b in PAIRS])}),
    "book.csv": workbook(Data=ROWS),
    "all.zip": zipped({"b.xlsx": workbook(Data=[ROWS[0], *PAIRS[2:]]), "a/a.jsonl": jsonl(RECORDS[:2])}),
}
SEPARATED = [DOCUMENTS[0], "<|endoftext|>", DOCUMENTS[1], "<|endoftext|>", DOCUMENTS[2]]
TEXT_FILES = {
    "notes.txt": "\n<|endoftext|>\n".join(DOCUMENTS) + "\n",
    "notes.md": "".join(f"{text}\n<|endoftext|>\n" for text in DOCUMENTS).replace("\n", "\r\n").encode("windows-1252"),
    "notes.jsonl": jsonl({"Text": text, "id": 1} for text in DOCUMENTS),
    "notes.json": json.dumps(DOCUMENTS),
    "notes.csv": table([("My notes",), (), ("text",), *zip(DOCUMENTS)]),
    "titled.csv": table([("Notes",), ("text",), *zip(DOCUMENTS)]),
    "notes.parquet": parquet(text=DOCUMENTS),
    "notes.docx": word(*SEPARATED),
    "notes.html": html(*SEPARATED),
    "notes.pdf": pdf(*SEPARATED),
    "mixed.zip": zipped({"1.docx": word(DOCUMENTS[0]), "2.pdf": pdf(DOCUMENTS[1]), "3.htm": html(DOCUMENTS[2])}),
    "notes.zip": zipped({"3.txt": DOCUMENTS[2], "1.md": DOCUMENTS[0], "2.txt": DOCUMENTS[1].encode("utf-16")}),
}


@pytest.mark.parametrize(("files", "expected"), [(PAIR_FILES, PAIRS), (TEXT_FILES, DOCUMENTS)])
def test_the_same_data_reads_the_same_in_every_form(read, tmp_path, models, files, expected):
    fingerprints = set()
    for name, content in files.items():
        assert read(name, content) == expected, name
        assert read.findings.skipped.count == (name == "joined.csv"), name
        path = (tmp_path / "upload").rename(tmp_path / name)
        fingerprints.add(runs.dataset(path, models["gpt2"], tmp_path / "cache").summary.fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", '{"text": "one\u2028line\x85too"}\n', ["one\u2028line\x85too"]),
        ("a.jsonl", '{"prompt": 1.50, "completion": false}', [("1.50", "false")]),
        ("a.jsonl", '{"instruction": "Add", "input": "1 + 1", "output": "2", "text": "…"}', [("Add\n\n1 + 1", "2")]),
        ("a.json", json.dumps(chat("Hi", "Hello")), [("Hi", "Hello")]),
        ("a.tsv", 'q\ta\n"Well," she said\t5" nails\n', [('"Well," she said', '5" nails')]),
        ("a.csv", "system,user,assistant\nBe brief,Hi,Yo\n", [("Be brief", "Hi", "Yo")]),
        ("a.csv", table([("text",), ("x" * 200_000,)]), ["x" * 200_000]),
        ("a.csv", "text\nplain\nquestion\nbody\n", ["plain", "question", "body"]),
        ("a.tsv", 'q\ta\n1\t"Never closed\n2\tit is 5"\n', [("1", '"Never closed'), ("2", 'it is 5"')]),
        ("a.txt", "Name……………\xa0\xa0\xa0\xa0".encode("cp1252"), ["Name……………\xa0\xa0\xa0\xa0"]),
        ("a.txt", "¿Qué? ¡Sí! ñandú".encode("cp1252"), ["¿Qué? ¡Sí! ñandú"]),
        ("a.json", '[{"q": 1e5, "a": "\\ud83d", "id": NaN}]', [("1e5", "\ud83d")]),
        ("a.xlsx", workbook(S=[("text",), ("id_x0041__x000D_\nnext",)]), ["id_x0041_\nnext"]),
        ("a.txt", "[1] A footnote.\n{not json}", ["[1] A footnote.\n{not json}"]),
        ("a.txt", '{"a": 1} is an object.', ['{"a": 1} is an object.']),
        (
            "a.xlsx",
            workbook(S=[("text",), (7,), (0.1 + 0.2,), (datetime.date(2024, 2, 1),)]),
            ["7", "0.3", "2024-02-01"],
        ),
    ],
    ids=range(16),
)
def test_values_stay_as_typed(read, name, content, expected):
    assert read(name, content) == expected


@pytest.mark.parametrize(
    "prose",
    [
        "Notes, mostly\nMilk, eggs\nTea, jam\n",
        "Hi Sam,\n\nThe boiler is fixed.\nYou can call, text, or email.\n\nThanks, and best wishes, Jo\n",
        "You can call, text, or email.\nThanks, and best wishes, Jo\n",
        "Our FAQ\n\n| Question | Answer |\n|---|---|\n| Hi | Yo |\n",
    ],
)
def test_prose_is_not_taken_for_a_table(read, prose):
    assert read("a.txt", prose) == [prose]


def test_a_sheets_numbers_are_as_it_shows_them(read):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    for value, layout in ((7, "000"), (2.5, "0"), (0.125, "0.00"), (0.5, "0%"), ("#N/A", "General")):
        book.active.cell(book.active.max_row + 1, 1, value).number_format = layout
    book.save(file := io.BytesIO())
    assert read("a.xlsx", file.getvalue()) == ["007", "3", "0.13", "50%"]
    assert read.findings.skipped.places[0].reason == "a cell holds the error #N/A"


def test_shared_strings_and_dates_from_1904_are_read_as_they_show(read):
    book = openpyxl.Workbook()
    book.epoch = MAC_EPOCH
    for value in ("text", datetime.datetime(2024, 2, 1, 9, 30), datetime.timedelta(hours=26), True):
        book.active.append([value])
    cell = '<row><c t="s"><v>1</v></c></row></sheetData>'
    content = edited(saved(book), "xl/worksheets/sheet1.xml", "</sheetData>", cell)
    rich = (
        '<r><rPr><b/></rPr><t>東</t></r><r><t>京_x000A__x005F_x0041_</t></r><rPh sb="0" eb="2"><t>トウキョウ</t></rPh>'
    )
    with zipfile.ZipFile(file := io.BytesIO(content), "a") as parts:
        parts.writestr("xl/texts.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t/></si><si>{rich}</si></sst>')
    listed = f'<Override PartName="/xl/texts.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    content = edited(file.getvalue(), "[Content_Types].xml", "</Types>", listed)
    assert read("a.xlsx", content) == ["2024-02-01 09:30:00", "1 day, 2:00:00", "TRUE", "東京\n_x0041_"]


def test_a_date_in_a_japanese_format_is_a_date(read):
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.cell(2, 1, 45323).number_format = "0.00%"
    assert read("a.xlsx", edited(saved(book), "xl/styles.xml", 'numFmtId="10"', 'numFmtId="31"')) == ["2024-02-01"]


def test_a_sheets_reader_marks_its_hidden_rows(monkeypatch):
    content = sheet_xml('<row hidden="1"><c><v>1</v></c></row><row hidden="0"><c><v>2</v></c></row>')
    monkeypatch.setattr(sheets, "read_table", lambda rows, *_, **__: rows)
    rows = sheets.read_workbook(io.BytesIO(content), DataOptions(), Where("a"), Findings())
    assert [(row.number, row.hidden) for row in rows] == [(1, False), (2, True), (3, False)]


def strings(**columns):
    """Returns a Parquet column of objects, whose members are strings."""
    arrays = [Array(values, DataType.string()) for values in columns.values()]
    return struct_array(arrays, fields=[Field(name, DataType.string()) for name in columns])


def test_an_object_in_parquet_has_no_null_for_the_keys_of_other_rows(read):
    content = parquet(prompt=["a", "b"], completion=strings(name=["Jo", None], city=[None, "Ulm"]))
    assert read("a", content) == [("a", '{"name": "Jo"}'), ("b", '{"city": "Ulm"}')]


def test_a_message_in_parquet_with_a_null_text_is_blank(read):
    messages = strings(role=["user", "assistant"] * 2, content=["Hi", None, "Hey", "Yo"])
    assert read("a", parquet(messages=list_array(Array([0, 2, 4], DataType.int32()), messages))) == [("Hey", "Yo")]


def test_a_formula_gives_the_result_that_was_saved_in_its_own_row(read):
    rows = [("q", "a"), ("plain", "1"), (), ("sum", "=1+1"), ("between", "3"), ("unsaved", "=2+2"), ("last", "=2+3")]
    with zipfile.ZipFile(io.BytesIO(workbook(S=rows))) as book:
        members = {name: book.read(name) for name in book.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    for formula, result in ((b"1+1", b"2"), (b"2+3", b"5")):
        members[sheet] = re.sub(
            re.escape(formula) + rb"</f><v ?(/>|></v>)", b"%b</f><v>%b</v>" % (formula, result), members[sheet]
        )
    assert read("a.xlsx", zipped(members)) == [("plain", "1"), ("sum", "2"), ("between", "3"), ("last", "5")]
    (skipped,) = read.findings.skipped.places
    assert skipped.location == "row 6"
    assert skipped.reason.startswith("a formula has no saved value")


def test_what_is_skipped_is_counted_and_located(read):
    members = {".DS_Store": "x", "__MACOSX/._a": "x", "photo": b"\x89PNG\r\n", "logo.svg": "<svg/>", "empty.txt": " \n"}
    members |= {"t.csv": "q,a\nHi,\nYo,Hey\n", "f.xlsx": workbook(S=[("text",), ("=1+1",)])}
    members["c.jsonl"] = jsonl(
        [{"messages": chat("Hi", "")}, {"messages": chat(None, "Yo")}, {"messages": [{"role": "tool"}]}]
    )
    assert read("a.zip", zipped(members)) == [("Yo", "Hey")]
    places = [(place.file.removeprefix("a.zip/"), place.location) for place in read.findings.skipped.places]
    assert places == [
        *((name, None) for name in (".DS_Store", "__MACOSX/._a")),
        *(("c.jsonl", f"line {n}") for n in (1, 2, 3)),
        ("empty.txt", None),
        ("f.xlsx", "row 2"),
        ("logo.svg", None),
        ("photo", None),
        ("t.csv", "row 2"),
    ]


REFUSALS = {
    "a.txt: the PDF is damaged": ("a.txt", b"%PDF-1.7\n"),
    "a.docx: the Word file cannot be read": ("a.docx", zipped({"word/document.xml": "<w/>"})),
    "a.zip/b.pdf: the PDF is damaged": ("a.zip", zipped({"a.txt": " ", "b.pdf": "%PDF-1.4"})),
    "binary data": ("a.bin", bytes(range(256))),
    "line 40001: this holds a zero byte": ("a.txt", b"a\n" * 40_000 + b"\0"),
    "line 3: the file is UTF-8, but": ("a.txt", "Déjà vu, ça\nété\n".encode() + b"caf\xe9 au lait"),
    "neither UTF-8 nor Windows-1252": ("a.txt", "Привет, как дела у тебя сегодня?".encode("cp1251")),
    "line 2: this is not valid JSON": ("a.jsonl", '{"text": "a"}\n{"text": "b"\n{"text": "c"}\n'),
    "closing . is missing after record 1": ("a.json", '[{"text": "a"}'),
    "nested more than 32": ("a.jsonl", '{"text": "a", "b": ' + "[" * 32 + "]" * 32 + "}"),
    "line 1: the JSON is nested": ("a.json", '{"a":' * 100_000),
    "'text' is there twice": ("a.jsonl", '{"text": "a", "text": "b"}'),
    "line 1: message 1 has the role 'robot'": ("a.jsonl", '{"messages": [{"role": "robot", "content": "x"}]}'),
    "each record is one message": ("a.jsonl", jsonl(chat("Hi", "Yo"))),
    "a.csv, row 1: each record is one": ("a.csv", "id,role,text\n1,user,Hi\n"),
    "are 'Question', 'Solution', 'Notes'": ("a.csv", "Question,Solution,Notes\n1,2,3\n"),
    "are 'question', 'A', 'B'": ("a.csv", "question,A,B,correct\nPeru?,Quito,Lima,B\n"),
    "are 'Subject', 'Description'": ("a.csv", "Text\nSubject,Description\n1,2\n3,4\n"),
    "row 2: this has 3 cells": ("a.csv", "prompt,completion,\nHi,Hello, friend\n"),
    "tr.txt, line 1: this is neither": ("tr.txt", "Günaydın, teşekkür ederim".encode("cp1254")),
    "jp.txt, line 1: this is neither": ("jp.txt", "こんにちは、今日はいい天気ですね。".encode("shift_jis")),
    "mac.txt, line 1: this is neither": ("mac.txt", "It’s a “nice” day".encode("mac-roman")),
    "'text' holds a list": ("a.jsonl", '{"text": ["a"]}'),
    "row 3: this has 3 cells": ("a.csv", "q,a\nHi,Yo\nWell, hello,there\nA,B\n"),
    "row 2: a quote is not closed": ("a.csv", 'q,a\n"Hi,Yo\nA,B\n'),
    "The columns are 'left', 'right'. Set data.text_column": ("a.csv", "left,right\nnote,2\n3,4\n"),
    "not clear what to train on": ("a.csv", "question,answer,reply\n1,2,3\n"),
    "two columns are named 'text'": ("a.csv", "text,text\n1,2\n"),
    "Set data.sheet to one of 'A', 'B'": ("a.xlsx", workbook(A=ROWS, B=ROWS)),
    "the zip cannot be read": ("a.zip", zipped({"a.txt": "text"})[:-30]),
    "a zip inside a zip": ("a.zip", zipped({"b.zip": zipped({"a.txt": "text"})})),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_cannot_be_read_is_refused_with_its_place(read, cause):
    with pytest.raises(DataError, match=cause):
        read(*REFUSALS[cause])


def test_options_settle_what_is_unclear(read):
    assert read("a.csv", "Left,right\n1,2\n", prompt_column="right", completion_column="left") == [("2", "1")]
    assert read("a.txt", "Привет".encode("cp1251"), encoding="cp1251") == ["Привет"]
    assert read("a.xlsx", workbook(A=ROWS, B=ROWS[:2]), sheet="B") == PAIRS[:1]
    alpaca = {"prompt_column": "instruction", "completion_column": "output"}
    assert read("a.csv", "instruction,input,output\nAdd,1+1,2\n", **alpaca) == [("Add\n\n1+1", "2")]
    assert read("a.csv", "q,a\n1,2", format="text") == ["q,a\n1,2"]


@pytest.mark.parametrize(
    "content", [zipped({str(n): "x" * 400 for n in range(5)}), workbook(A=ROWS)], ids=["zip", "xlsx"]
)
@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_MEMBERS", 4, "over 4 files"), ("MAX_UNPACKED_BYTES", 1999, "unpacks to")]
)
def test_archives_have_limits(read, monkeypatch, content, limit, value, cause):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(DataError, match=cause):
        read("a", content)


@given(st.lists(st.text("ab \n<|>", min_size=1, max_size=90), min_size=2, max_size=5), st.integers(1, 200))
def test_documents_are_cut_alike_wherever_the_chunks_end(documents, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_text, "_CHUNK_CHARS", chunk)
        found = plain_text.read_text(io.StringIO("\n<|endoftext|>\n".join(documents) + "\n"), Where("a"))
        assert ["".join(document.chunks) for document in found] == documents
