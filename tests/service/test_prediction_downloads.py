"""The route that gives an evaluation's file back, and the command that saves it."""

import io
from urllib.parse import quote

import openpyxl
import pytest

from tests.evaluating import EVALUATIONS, as_csv, from_csv, rows_of, submit, tickets, until
from tests.files import workbook
from tests.live import refusal
from tests.service.test_cli import tiletune
from tiletune.app.cli.evaluations import no_answers

ROWS = [[text, label, 0.5 + number] for number, (text, label) in enumerate(tickets(40))]
BOOK = workbook(Notes=[("Keep me",)], Data=[("February",), (), ("text", "category", "price"), *ROWS])
NAME = "März; 100%.xlsx"


@pytest.fixture(scope="module")
def evaluation(service):
    return until(service, submit(service, "local:gpt2", BOOK, NAME))


def download(service, evaluation, route="file", **query):
    return service.http.get(f"{EVALUATIONS}/{evaluation['id']}/{route}", params=query)


def test_a_file_comes_back_in_its_own_format_and_under_its_own_name(service, evaluation):
    reply, rows = download(service, evaluation), rows_of(service, evaluation)
    name = quote("März; 100%.predictions.xlsx")
    assert reply.headers["content-disposition"] == (
        f"attachment; filename=\"M_rz_ 100_.predictions.xlsx\"; filename*=UTF-8''{name}"
    )
    book = openpyxl.load_workbook(io.BytesIO(reply.content))
    assert book.sheetnames == ["Notes", "Data"]
    for row in rows:
        cells = book["Data"][int(row["location"].removeprefix("row "))]
        assert (cells[0].value, cells[3].value) == (row["prompt"], row["predicted"])
    assert (rows[0]["row"], rows[0]["location"]) == (1, "row 4")
    assert (evaluation["sheet"], evaluation["has_header"], evaluation["guarded_cells"]) == ("Data", True, 0)
    assert (evaluation["read_as"]["text_column"], evaluation["read_as"]["label_column"]) == ("text", "category")
    assert refusal(download(service, evaluation, format="pdf"), 400)["param"] == "format"


def test_the_rows_as_csv_can_be_only_the_later_mistakes(service, evaluation):
    reply = download(service, evaluation, "rows", format="csv", right=False, after=5)
    assert reply.headers["content-disposition"].endswith(".predictions.csv")
    wrong = [ROWS[row["row"] - 1] for row in rows_of(service, evaluation, right=False) if row["row"] > 5]
    assert [[text, label, float(price)] for text, label, price, *_ in from_csv(reply.content)[1:]] == wrong != []


def test_predict_saves_the_same_file_and_says_how_many_cells_it_guarded(service, tmp_path):
    content = as_csv(
        [[*row, "=1+1" if at < 2 else "- item"] for at, row in enumerate(tickets(40))], ("text", "label", "x")
    )
    (file := tmp_path / "in.csv").write_bytes(content)
    printed = tiletune("predict", "local:gpt2", file, "--output", tmp_path / "out.csv", "--url", service.url)
    assert "Guarded 2 cells" in printed
    evaluation = until(service, submit(service, "local:gpt2", content))
    assert (tmp_path / "out.csv").read_bytes() == download(service, evaluation).content
    assert (evaluation["guarded_cells"], evaluation["encoding"]) == (2, "utf-8")


def test_a_file_without_answers_is_refused_with_the_readers_notes(tmp_path):
    evaluation = {"task": "label", "columns": ["text", "label"], "notes": ["a.csv: every label is -1."]}
    error = no_answers(tmp_path / "a.csv", evaluation)
    assert error.message.endswith("\nNote: a.csv: every label is -1.")
