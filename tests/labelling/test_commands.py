"""`tiletune check` and `tiletune predict --labels`, on a tiny encoder."""

import json

import openpyxl
import pytest
from typer import BadParameter

from tests import tiny
from tests.evaluating import as_csv, from_csv
from tests.service.test_cli import tiletune
from tests.training.test_encoders import TOPICS, rows
from tiletune import train
from tiletune.app.answering.texts import TUNED
from tiletune.app.cli.labelling import labels_of


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("encoder") / "bert", "bert")


@pytest.fixture
def command(tmp_path):
    yield lambda *arguments, **options: tiletune(*arguments, **options, TILETUNE_DATA_DIR=str(tmp_path / "none"))
    assert not (tmp_path / "none").exists()


def test_check_puts_the_wrong_rows_first_with_their_places_and_types(bert, tmp_path, command):
    table = [[number, *row] for number, row in enumerate(rows(240))]
    table[10][2], table[100][2] = "post", "money"
    table += [[240, table[0][1].upper(), "goods"], [241, "=1+1", None]]
    book = openpyxl.Workbook()
    for line in [["id", "text", "label"], *table]:
        book.active.append(line)
    book.active["B243"].data_type = "s"
    book.save(tmp_path / "rows.xlsx")
    found = command("check", tmp_path / "rows.xlsx", "--model", bert, "-o", tmp_path / "out.xlsx", "--json")
    header, *written = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert header == ("id", "text", "label", "suggested", "suspicion", "location", "near_duplicate")
    first = {row[0]: (row[3], row[5]) for row in written[:3]}
    assert first == {10: ("goods", "row 12"), 100: ("goods", "row 102"), 240: ("money", "row 242")}
    twins = {row[0]: row[6] for row in written}
    assert twins[240] == "row 2" and "row 242" not in twins.values()
    assert [row[4] for row in written[:-1]] == sorted((row[4] for row in written[:-1]), reverse=True)
    assert (len(written), written[-1][:5]) == (242, (241, "=1+1", None, None, None))
    assert [each["row"] - 1 for each in found["suspects"][:3]] == list(first)
    assert [each["label"] for each in found["near_duplicates"][0]["rows"]] == ["goods", "money"]
    printed = command("check", tmp_path / "rows.xlsx", "--model", bert)
    assert "post -> goods" in printed and "skipped 1" in printed and "At row 242 (goods)" in printed


def test_a_tuned_encoder_and_a_rare_label_are_warned_of(bert, tmp_path, command):
    (file := tmp_path / "rows.csv").write_bytes(as_csv([*rows(60), ["a lone row", "lone"]]))
    (rare,) = command("check", file, "--model", bert, "--json")["warnings"]
    assert "'lone'" in rare and "money" not in rare
    with pytest.warns(UserWarning, match="rare labels"):
        train(file, model=bert, output=tmp_path / "tuned")
    assert command("check", file, "--model", tmp_path / "tuned", "--json")["warnings"] == [rare, TUNED]
    assert "has been tuned" in command("predict", tmp_path / "tuned", file, "--labels", "a,b", "-o", tmp_path / "o.csv")


def test_check_takes_tags(bert, tmp_path, command):
    one, other = rows(200), rows(201, seed=1)[1:]
    records = [{"text": f"{a} {b}", "tags": [x, y]} for (a, x), (b, y) in zip(one, other, strict=True)]
    records += [{"text": text, "tags": [tag]} for text, tag in rows(100, seed=2)]
    right, records[7]["tags"] = sorted(records[7]["tags"]), []
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    command("check", tmp_path / "rows.jsonl", "--model", bert, "-o", tmp_path / "out.jsonl")
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["location"], first["tags"], first["suggested"]) == ("line 8", [], right)


def test_names_fill_a_file_in_and_its_own_labels_only_score_them(bert, tmp_path, command):
    labels = "--labels", ",".join(f"{label}={words}" for label, words in TOPICS.items())
    (tmp_path / "new.csv").write_bytes(as_csv([[text] for text, _ in rows(90)], ["message"]))
    printed = command("predict", bert, tmp_path / "new.csv", *labels, "-o", tmp_path / "out.csv")
    header, *written = from_csv((tmp_path / "out.csv").read_bytes())
    right = sum(row[1] == label for row, (_, label) in zip(written, rows(90), strict=True)) / 90
    assert header == ["message", "prediction", "confidence"] and right > 0.9
    assert "Nothing has been scored yet" in printed
    (tmp_path / "wrong.csv").write_bytes(
        as_csv([[text, "post"] for text, _ in rows(89)] + [[rows(90)[-1][0], "goods"]])
    )
    found = command("predict", bert, tmp_path / "wrong.csv", *labels, "-o", tmp_path / "again.csv", "--json")
    assert [row[2] for row in from_csv((tmp_path / "again.csv").read_bytes())[1:]] == [row[1] for row in written]
    assert found["scored_rows"] == 90 and found["scores"]["accuracy"] < 0.45
    assert "--labels A,B,C" in command("predict", "auto", tmp_path / "new.csv", "-o", tmp_path / "out.csv", status=2)


def test_labels_are_listed_with_commas_or_one_to_a_flag():
    assert labels_of(["a, b c,HUM:ind,"]) == {"a": "", "b c": "", "HUM:ind": ""}
    assert labels_of(["a: x, y = z", "b"]) == {"a": "x, y = z", "b": ""}
    for flag, words in (("a", "two or more"), ("a,A", "twice"), ("a=x, y,b=z", "once for each label")):
        with pytest.raises(BadParameter, match=words):
            labels_of([flag])
