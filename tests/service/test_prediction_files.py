"""The files that predictions are written to, without a service."""

import codecs
import csv
import datetime
import io
import json
import zipfile
from decimal import Decimal
from types import SimpleNamespace

import arro3.io
import openpyxl
import pytest
from arro3.core import Array, DataType, Field, Schema, Table, struct_array
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import Table as SheetTable

from tests.evaluating import as_csv, from_csv
from tests.files import edited, parquet, saved, workbook, zipped
from tiletune.app.answering.result import EvaluationRow
from tiletune.app.answering.rows import answered_row
from tiletune.app.data_dir import DataDir
from tiletune.app.planning.evaluation_file import survey
from tiletune.app.planning.formulas import could_run
from tiletune.app.planning.survey import Survey
from tiletune.app.prediction_files.formats import check_output, download_name
from tiletune.app.prediction_files.request import FileRequest, write_predictions
from tiletune.app.store import evaluation_rows
from tiletune.engine.data.asking import read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import EngineError
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer

INBOX = "text;n;n\r\nCafé, please;1;=2\r\n"
SHEET = "xl/worksheets/sheet1.xml"
DAY, MOMENT = datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30)


class Evaluated:
    """Stores an evaluation of a file as a worker does. The model's answer is the prompt in capitals."""

    def __init__(self, root, tokenizer, name, content, *, task="reply", answer=str.upper, trained=None, **options):
        self.data, self.name, findings = DataDir(root), name, Findings()
        self.data.files.mkdir(parents=True), self.data.evaluations.mkdir()
        source = Source(self.data.files / "file", name)
        source.path.write_bytes(content)
        options = DataOptions(**{"text_column": "text"} | options)
        asked = list(read_rows(source, options, Task(name=task), tokenizer, 256, findings))
        found = Survey.model_validate_json(survey(source, asked, findings, trained).model_dump_json())
        self.record = SimpleNamespace(id="e", file_id="file", task=task, data=options, survey=found, review=None)
        self.record.rows = self.record.rows_bytes = 0
        answers = [Prediction(predicted=answer(r.prompt), confidence=0.5) if r.prompt else Prediction() for r in asked]
        rows = [answered_row(row, prediction, name) for row, prediction in zip(asked, answers, strict=True)]
        evaluation_rows.append(self.data, self.record, rows)

    def written(self, file_format):
        write_predictions(self.data, FileRequest(self.record, self.name, file_format), file := io.BytesIO())
        return file.getvalue()

    def book(self, **options):
        return openpyxl.load_workbook(io.BytesIO(self.written("xlsx")), **options)

    def values(self):
        return list(self.book().active.values)

    def records(self):
        return list(map(json.loads, self.written("jsonl").splitlines()))

    def table(self):
        return arro3.io.read_parquet(self.written("parquet")).read_all()

    def locations(self):
        return [EvaluationRow.of(row).location for row in evaluation_rows.read(self.data, self.record)]


@pytest.fixture
def evaluated(models, tmp_path_factory):
    tokenizer = load_tokenizer(models["gpt2"])
    return lambda *file, **options: Evaluated(tmp_path_factory.mktemp("data"), tokenizer, *file, **options)


def columns_of(table):
    return {name: table.column(name).to_pylist() for name in table.column_names}


def parts_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


@pytest.mark.parametrize(
    ("name", "content", "options", "is_marked"),
    [
        ("a.csv", INBOX.encode(), {}, False),
        ("a.csv", INBOX.encode(), {"encoding": "UTF8"}, False),
        ("a.jsonl", b'{"text": "Rye?"}', {}, False),
        ("a.csv", INBOX.encode("utf-8-sig"), {}, True),
        ("a.csv", INBOX.encode("windows-1252"), {}, True),
        ("a.txt", INBOX.encode("utf-16"), {}, True),
        ("a.xlsx", workbook(S=[("text",), ("Rye?",)]), {}, True),
        ("a.zip", zipped({"a.csv": INBOX}), {}, True),
    ],
    ids=["plain", "named encoding", "jsonl", "marked", "windows-1252", "utf-16", "xlsx", "zip"],
)
def test_a_csv_has_a_byte_order_mark_unless_its_input_is_plain_utf8(evaluated, name, content, options, is_marked):
    written = evaluated(name, content, **options).written("csv")
    assert written.startswith(codecs.BOM_UTF8 * is_marked + b"text")
    assert written.count(codecs.BOM_UTF8) == is_marked


def test_a_table_keeps_its_header_and_a_record_tells_its_columns_apart(evaluated):
    inbox = evaluated("a.csv", INBOX.encode(), answer=lambda _: "a")
    assert inbox.written("csv").decode() == "text;n;n;prediction;confidence\r\nCafé, please;1;'=2;a;0.5\r\n"
    assert inbox.written("tsv").decode() == "text\tn\tn\tprediction\tconfidence\r\nCafé, please\t1\t'=2\ta\t0.5\r\n"
    record = {"text": "Café, please", "n": "1", "n (column 3)": "=2", "prediction": "a", "confidence": 0.5}
    assert inbox.records() == [record]


HARMLESS = ["+44 20 7946 0958", "+1 (555) 123-4567", "+44(0)20", "+1-555-0100", "- item", "- Q3 results", "@home"]
HARMLESS += ["@joe1", "- fix it (urgent)", "-5", "-1.5e+3", "-1,234.50", "-5%", "-", "=", "+/-5", "\tnote", "a=b"]
HARMLESS += ["@sam great! thanks", "-- Jo", "+1 from me", "@united flight (UA123) late", "@anna great!Thanks"]
HARMLESS += ["@bob I love it (really!)", "- Refund(s) due", "-5 degrees (again!)"]
RUNNABLE = ["=1+1", " =A1", "\t=x", "＝1", "+SUM(A1)", "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "-A1", "+a1+b1", "+1+1"]
RUNNABLE += ["+SUM (A1)", '+HYPERLINK ("h")', "+T (T (1))", "＋SUM（1）", "+Sheet2!A1", "@cmd | x ! A0", "-\nNOW()"]
RUNNABLE += ["+'file:///a.ods'#$S.A1", '+"a"&B2', "-_xlfn.WEBSERVICE(A1)", "-a b+NOW()", "-a b+cmd|x!A0"]


@pytest.mark.parametrize("text", HARMLESS + RUNNABLE)
def test_only_what_a_spreadsheet_could_run_is_guarded(text):
    assert could_run(text) == (text in RUNNABLE)


def test_a_csv_is_copied_and_its_guarded_cells_are_counted(evaluated):
    rows = [["x", cell] for cell in HARMLESS + RUNNABLE]
    inbox = evaluated("a.csv", as_csv([*rows, ["sum", ""]], ("text", "=note")), answer={"x": "a", "sum": "=A1"}.get)
    header, *lines, last = from_csv(inbox.written("csv"))
    assert [line[1] for line in lines] == HARMLESS + [f"'{cell}" for cell in RUNNABLE]
    assert (header[1], last[2]) == ("'=note", "'=A1")
    assert inbox.record.survey.shown()["guarded_cells"] == len(RUNNABLE) + 2


def test_the_text_of_a_csv_stays_text_in_any_format(evaluated):
    cells = ["=1+1", "#N/A", "-5", "2.50", "007", "123", " a\r\n<b> & c ", "2024-02-01"]
    inbox = evaluated("a.csv", as_csv([["x", cell] for cell in cells], ("text", "cell")))
    assert [(row[1].value, row[1].data_type) for row in inbox.book().active][1:] == [(cell, "s") for cell in cells]
    assert columns_of(inbox.table())["cell"] == [record["cell"] for record in inbox.records()] == cells
    escapes = evaluated("a.csv", as_csv([["x", "\x07_x0041_"]], ("text", "cell"))).written("xlsx")
    assert b">_x0007__x005F_x0041_<" in parts_of(escapes)[SHEET]


def test_a_text_too_long_for_a_cell_is_refused_with_its_place(evaluated):
    with pytest.raises(EngineError, match="32,767 characters in a cell, and B2"):
        evaluated("a.csv", as_csv([["x", "y" * 40_000]], ("text", "cell"))).written("xlsx")


def ledger():
    """Returns a workbook as people keep one, with a title, formats, a formula, a chart and a second sheet."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Tickets of February"])
    sheet.append([])
    sheet.append(["text", "price", "share", "day", "code", "paid", "double"])
    sheet.append(["one", 1234.5678, 0.123456, DAY, "123", True, "=B4*2"])
    sheet.append([None, 2.5, 0.5, MOMENT, "007", False])
    sheet.append([])
    sheet.append(["three", 7, 0.25, None, "x"])
    for place, layout in (("B4", "0.00"), ("B5", "0"), ("C4", "0%")):
        sheet[place].number_format = layout
    sheet["G3"].font = Font(bold=True)
    sheet.merge_cells("A1:K1")
    sheet.row_dimensions[7].hidden = True
    sheet.add_data_validation(DataValidation(type="list", formula1='"a,b"', sqref="E4:E7"))
    (chart := BarChart()).add_data(Reference(sheet, 2, 4, 2, 7))
    sheet.add_chart(chart, "M3")
    book.create_sheet("Notes").append(["Keep me", 1.5])
    return edited(saved(book), SHEET, "<f>B4*2</f><v></v>", "<f>B4*2</f><v>2469.1356</v>")


def test_a_workbook_comes_back_as_it_was_with_two_more_columns(evaluated):
    content = ledger()
    book = evaluated("a.xlsx", content)
    before, after = parts_of(content), parts_of(book.written("xlsx"))
    assert list(before) == list(after)
    assert [name for name in before if before[name] != after[name]] == [SHEET]
    own, sheet = openpyxl.load_workbook(io.BytesIO(content)).active, book.book().active

    def described(cells):
        return [[(cell.value, cell.data_type, cell.number_format) for cell in row] for row in cells["A1:G7"]]

    assert described(sheet) == described(own)
    assert book.book(data_only=True).active["G4"].value == 2469.1356
    added = [[cell.value for cell in row] for row in sheet["H3:I7"]]
    assert added == [["prediction", "confidence"], ["ONE", 0.5], [None, None], [None, None], ["THREE", 0.5]]
    assert (sheet["H3"].font.b, sheet["H4"].font.b, sheet.row_dimensions[7].hidden) == (True, False, True)
    assert (sheet.merged_cells, sheet.data_validations) == (own.merged_cells, own.data_validations)
    assert b"<drawing " in after[SHEET]
    assert book.locations() == ["row 4", "row 5", "row 7"]
    read = book.record.survey.shown()
    assert (read["sheet"], read["sheets"], read["has_header"]) == ("Sheet", ("Sheet", "Notes"), True)


def test_a_workbook_gives_other_formats_its_values_and_not_their_display(evaluated):
    book = evaluated("a.xlsx", ledger())
    _, first, second, _ = csv.reader(io.StringIO(book.written("csv").decode("utf-8-sig")))
    assert first == ["one", "1234.5678", "0.123456", "2024-02-01", "123", "TRUE", "2469.1356", "ONE", "0.5"]
    assert second[1:4] == ["2.5", "0.5", "2024-02-01 09:30:00"]
    first, second, _ = book.records()
    assert list(first.values()) == ["one", 1234.5678, 0.123456, "2024-02-01", "123", True, 2469.1356, "ONE", 0.5]
    assert (second["day"], second["prediction"]) == ("2024-02-01T09:30:00", None)
    columns = columns_of(book.table())
    assert (columns["price"], columns["code"]) == ([1234.5678, 2.5, 7], ["123", "007", "x"])
    assert (columns["day"], columns["paid"]) == ([datetime.datetime(2024, 2, 1), MOMENT, None], [True, False, None])


def test_the_new_columns_overwrite_nothing_and_are_not_hidden(evaluated):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (["text", "n"], ["one", 1, None, "a remark"], ["two", 2]):
        sheet.append(row)
    sheet.merge_cells("D2:E2")
    sheet["F3"].number_format = sheet["G3"].number_format = sheet["J3"].number_format = "yyyy"
    sheet.column_dimensions.group("C", "Z", hidden=True)
    written = evaluated("a.xlsx", saved(book)).book().active
    assert [row[:7] for row in written.values] == [
        ("text", "n", None, None, None, "prediction", "confidence"),
        ("one", 1, None, "a remark", None, "ONE", 0.5),
        ("two", 2, None, None, None, "TWO", 0.5),
    ]
    assert written["J3"].number_format == "yyyy"
    spans = [(each.min, each.max, each.hidden) for each in written.column_dimensions.values()]
    assert spans == [(3, 5, True), (6, 7, False), (8, 26, True)]


def test_a_sheet_without_a_header_gets_none_and_states_its_new_size(evaluated):
    content = workbook(S=[("the first text", 1), ("the second text", 2)])
    content = edited(content, SHEET, '<row r="1">', '<row r="1" spans="1:2">')
    content = edited(content, SHEET, 'ref="A1:B2"', 'ref="A1"')  # as some programs write, whatever the size
    book = evaluated("a.xlsx", content, text_column="column 1")
    rows = [("the first text", 1, "THE FIRST TEXT", 0.5), ("the second text", 2, "THE SECOND TEXT", 0.5)]
    assert list(book.book(read_only=True).active.values) == rows  # which trusts the stated size
    assert b"spans" not in parts_of(book.written("xlsx"))[SHEET]
    assert book.record.survey.has_header is False


def test_a_sheet_may_prefix_its_tags_and_leave_out_its_cells_places(evaluated):
    rows = "".join(f'<x:row><x:c t="str"><x:v>{text}</x:v></x:c></x:row>' for text in ("text", "a&#13;é&amp;"))
    xml = f'<x:worksheet xmlns:x="{openpyxl.xml.constants.SHEET_MAIN_NS}"><x:sheetData>{rows}</x:sheetData>'
    content = zipped(parts_of(workbook(S=[])) | {SHEET: f"{xml}</x:worksheet>".encode("utf-16")})
    assert evaluated("a.xlsx", content).values() == [("text", "prediction", "confidence"), ("a\ré&", "A\nÉ&", 0.5)]


def test_a_filter_and_a_table_take_in_the_new_columns_so_that_sorting_keeps_rows_whole(evaluated):
    content = workbook(S=[("text", "n"), ("one", 1)])
    filtered, tabled = (openpyxl.load_workbook(io.BytesIO(content)) for _ in range(2))
    filtered.active.auto_filter.ref = "A1:B2"
    assert evaluated("a.xlsx", saved(filtered)).book().active.auto_filter.ref == "A1:D2"
    tabled.active.add_table(SheetTable(displayName="Tickets", ref="A1:B2"))
    table = evaluated("a.xlsx", saved(tabled)).book().active.tables["Tickets"]
    assert (table.ref, table.autoFilter.ref) == ("A1:D2", "A1:D2")
    assert [(each.id, each.name) for each in table.tableColumns][2:] == [(3, "prediction"), (4, "confidence")]


def orders():
    """Returns Parquet columns of types that text would lose."""

    def cast(texts, kind):
        return Array(texts, DataType.string()).cast(kind)

    return {
        "text": Array(["one", None, "three"], DataType.large_string()),
        "id": Array([2**60 + 1, 2, None], DataType.int64()),
        "price": cast(["1.50", "2.25", None], DataType.decimal128(5, 2)),
        "day": cast(["2024-02-01", None, None], DataType.date32()),
        "at": cast(["2024-02-01T09:30:00Z", None, None], DataType.timestamp("ms", tz="UTC")),
        "blob": Array([b"\xff", None, b""], DataType.binary()),
        "more": struct_array([Array([1, None, 3], DataType.int8())], fields=[Field("n", DataType.int8())]),
        "__index_level_0__": Array([7, 8, 9], DataType.int16()),
    }


def test_a_parquet_file_keeps_its_schema_its_metadata_and_its_values(evaluated):
    own = Table.from_pydict(orders(), metadata={"pandas": "{}"})
    arro3.io.write_parquet(own, file := io.BytesIO())
    written = evaluated("a.parquet", file.getvalue()).table()
    added = [Field("prediction", DataType.string()), Field("confidence", DataType.float64())]
    assert written.schema == Schema([*map(own.field, own.column_names), *added], metadata={"pandas": "{}"})
    assert columns_of(written) == columns_of(own) | {
        "prediction": ["ONE", None, "THREE"],
        "confidence": [0.5, None, 0.5],
    }


def test_a_parquet_file_gives_other_formats_its_values(evaluated):
    file = evaluated("a.parquet", parquet(**orders()))
    assert file.values()[1][:4] == ("one", str(2**60 + 1), 1.5, datetime.datetime(2024, 2, 1))
    assert file.values()[1][4:7] == ("2024-02-01 09:30:00+00:00", None, '{"n": 1}')
    first = json.loads(file.written("jsonl").splitlines()[0], parse_float=Decimal)
    assert (first["id"], str(first["price"]), first["more"]) == (2**60 + 1, "1.50", {"n": 1})


def test_json_records_keep_their_values_and_a_predicted_object_is_an_object(evaluated):
    lines = b'{"n": 1.50, "text": "one", "id": 1, "x": null}\n\n{"text": "two", "n": 2, "id": "b", "big": 1e999}\n'
    file = evaluated("a.jsonl", lines, task="json", answer={"one": '{"total": 2.50}', "two": '{"tot'}.get)
    assert file.written("jsonl").decode().splitlines() == [
        '{"n": 1.50, "text": "one", "id": 1, "x": null, "prediction": {"total": 2.50}, "confidence": 0.5}',
        '{"text": "two", "n": 2, "id": "b", "big": 1e999, "prediction": "{\\"tot", "confidence": 0.5}',
    ]
    columns = columns_of(file.table())
    assert (columns["n"], columns["id"], columns["big"]) == ([1.5, 2], ["1", "b"], [None, "1e999"])
    assert file.locations() == ["line 1", "line 3"]


def test_a_zip_becomes_one_table_and_its_rows_name_their_files(evaluated):
    file = evaluated("a.zip", zipped({"b.xlsx": workbook(S=[("text", "n"), ("one", 2.5)]), "c.txt": "two"}))
    assert file.values()[1:] == [("one", 2.5, "ONE", 0.5), ("two", None, "TWO", 0.5)]
    assert file.locations() == ["b.xlsx, row 2", "c.txt"]


def test_the_rows_of_an_earlier_release_open_and_never_take_another_rows_values(evaluated):
    file = evaluated("a.xlsx", workbook(S=[("text", "n"), ("one", 1), ("two", 2)]))
    prediction = {"predicted": "a", "right": None, "confidence": 0.5, "stopped": True}
    rows = [
        {"number": number, "cells": {"text": text, "n": n}, "prompt": text, "expected": None, "prediction": prediction}
        for number, text, n in ((1, "one", "1"), (2, "read otherwise", "2"))
    ]
    stored = "".join(json.dumps(row) + "\n" for row in rows).encode()
    file.record.rows_bytes = file.data.rows_of("e").write_bytes(stored)
    fields = {"rows": 2, "format": "xlsx", "delimiter": None, "columns": ["text", "n"], "rows_in_training": None}
    file.record.survey = Survey.model_validate(fields | {"notes": [], "warnings": []})
    assert file.locations() == ["data row 1", "data row 2"]
    assert file.values()[1:] == [("one", 1, "a", 0.5), ("read otherwise", "2", "a", 0.5)]
    assert file.record.survey.shown()["guarded_cells"] is None


def test_a_row_is_in_training_whatever_its_case_and_spacing(evaluated, tmp_path):
    (path := tmp_path / "training.csv").write_bytes(as_csv([["My lamp broke", "a"]], ("text", "answer")))
    trained = Source(path, path.name), DataOptions(text_column="text", label_column="answer")
    content = as_csv([["my  LAMP broke", "a"], ["another", "a"]], ("text", "answer"))
    assert evaluated("a.csv", content, trained=trained).record.survey.rows_in_training == 1


def test_a_survey_shows_the_columns_that_were_read_until_its_file_is_deleted(evaluated):
    found = evaluated("a.xlsx", workbook(Secret=[("secret body",), ("Rye?",)])).record.survey
    assert found.read_as.prompt_column == "secret body"
    assert "secret" not in found.without_text().model_dump_json().lower()


def test_a_workbook_with_macros_keeps_the_suffix_that_excel_needs(tmp_path):
    assert download_name("a.b.XLSM", "xlsx") == "a.b.predictions.xlsm"
    assert check_output(tmp_path / "out.xlsm", tmp_path / "a.xlsm") == "xlsx"
    with pytest.raises(EngineError, match=r"End that name in .*\.xlsm"):
        check_output(tmp_path / "out.xlsx", tmp_path / "a.xlsm")
