"""A validation file is read by its own options, and its errors name those."""

import io

import openpyxl
import pytest

from tests.evaluating import as_csv, tickets
from tiletune.engine.data.options import DataOptions, FileOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.errors import DataError

TRAIN, HELD_OUT = tickets(40), [[f"{text} café", label] for text, label in tickets(12, seed=1, first=100)]


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in [["text", "category"], *rows]:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def prepared(tmp_path, models):
    def prepared(validation, own=None, training=None, **options):
        sources = []
        for name, content in (("train", training or as_csv(TRAIN)), ("held", validation)):
            (path := tmp_path / f"{name}.{'xlsx' if content.startswith(b'PK') else 'csv'}").write_bytes(content)
            sources.append(Source(path, path.name))
        given = own and FileOptions(**own)
        return prepare(*sources, models["gpt2"], DataOptions(**options), 64, 256, tmp_path, validation_options=given)

    return prepared


@pytest.mark.parametrize(
    ("training", "options", "validation"),
    [
        (workbook(March=TRAIN, April=TRAIN), {"sheet": "March"}, workbook(May=HELD_OUT)),
        (workbook(March=TRAIN, April=TRAIN), {"sheet": "March"}, workbook(April=TRAIN, March=HELD_OUT)),
        (as_csv(TRAIN, delimiter=";"), {"delimiter": ";"}, as_csv(HELD_OUT)),
        (None, {"encoding": "cp1250"}, as_csv(HELD_OUT)),
        (None, {"encoding": "cp850"}, as_csv(HELD_OUT).decode().encode("cp850")),
        (None, {"text_column": "text", "label_column": "category"}, as_csv(HELD_OUT, ("Message", "Queue"))),
    ],
    ids=["other sheet", "same sheet", "other delimiter", "utf-8", "same encoding", "other columns"],
)
def test_the_training_files_options_hold_only_where_they_fit(prepared, training, options, validation):
    expected = prepared(as_csv(HELD_OUT)).summary.validation_tokens_fingerprint
    assert prepared(validation, training=training, **options).summary.validation_tokens_fingerprint == expected


@pytest.mark.parametrize(
    ("validation", "own", "choices"),
    [
        (workbook(May=TRAIN, June=HELD_OUT), {"sheet": "June"}, ["May", "June"]),
        (
            as_csv([[text[::-1], text, label] for text, label in HELD_OUT], ("left", "right", "category")),
            {"text_column": "right"},
            ["left", "right", "category"],
        ),
    ],
    ids=["sheet", "column"],
)
def test_a_question_names_the_option_that_answers_it(prepared, validation, own, choices):
    with pytest.raises(DataError) as refused:
        prepared(validation)
    (option,) = own
    assert (refused.value.param, refused.value.choices) == (f"validation_data.{option}", choices)
    assert f" validation_data.{option}" in refused.value.message
    expected = prepared(as_csv(HELD_OUT)).summary.validation_tokens_fingerprint
    data = prepared(validation, own)
    assert (data.summary.validation_tokens_fingerprint, data.summary.text_column) == (expected, "text")
    assert getattr(data.validation_reading, option) == own[option]


def test_a_column_that_is_named_is_never_guessed(prepared):
    with pytest.raises(DataError, match="'body'") as refused:
        prepared(as_csv(HELD_OUT), {"text_column": "body"})
    assert refused.value.param == "validation_data.text_column"


def test_rows_that_are_marked_for_testing_are_read(prepared):
    marked = as_csv([[*row, "test"] for row in HELD_OUT], ("text", "category", "split"))
    assert prepared(marked).summary.validation.sequences == len(HELD_OUT)


def test_it_needs_the_context_that_the_training_rows_have(prepared):
    training = as_csv([[text, f"See {text}", f"So {text}"] for text, _ in TRAIN], ("question", "context", "answer"))
    with pytest.raises(DataError, match="'context'") as refused:
        prepared(as_csv(HELD_OUT, ("question", "answer")), training=training)
    assert refused.value.param.startswith("validation_")


def test_labels_count_by_what_they_mean_in_both_files(prepared):
    training = as_csv([[text, ("1", "1.0", "2")[n % 3]] for n, (text, _) in enumerate(TRAIN)])
    data = prepared(as_csv([[text, "2.0"] for text, _ in HELD_OUT]), training=training)
    assert (data.task.labels, data.summary.warnings) == (("1", "2"), ())
