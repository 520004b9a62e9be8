"""`tiletune.train` and a model, on the frames of pandas and polars."""

import pandas
import polars
import pytest

import tiletune
from tests import tiny
from tests.evaluating import tickets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = [{"Message": text, "Queue": label, "Age": at} for at, (text, label) in enumerate(tickets(60))]
ROWS[3]["Queue"] = ROWS[5]["Message"] = ROWS[7]["Age"] = None


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_frame_trains_as_its_rows_do_and_predictions_make_a_frame(library, tmp_path):
    fields = {"model": tiny.write_model(tmp_path / "bert", "bert"), "text_column": "Message", "label_column": "Queue"}
    frame = library.DataFrame(ROWS)
    model = tiletune.train(frame, output=tmp_path / "frame", **fields)
    expected = tiletune.train(ROWS, output=tmp_path / "rows", **fields).predict(ROWS)
    assert len(model.labels) == 3
    assert model.predict(frame) == model.predict(frame["Message"]) == expected
    assert expected[5].error.code == "blank_input"
    answers = library.DataFrame(model.predict(frame[10:]))
    assert list(answers["prediction"]) == [each.prediction for each in expected[10:]]
    assert model.evaluate(frame).scored_rows == 58


def test_pandas_own_types_are_read_as_their_values(tmp_path):
    frame = pandas.DataFrame(ROWS).convert_dtypes().astype({"Queue": "category"})
    frame["Day"] = pandas.to_datetime(["2026-01-02"] * 59 + [None])
    base = tiny.write_model(tmp_path / "bert", "bert")
    model = tiletune.train(frame, output=tmp_path / "out", model=base, text_column="Message", label_column="Queue")
    assert sorted(model.labels) == ["Zanzibar wind", "rain", "sun"]
    assert pandas.DataFrame(model.predict(frame["Message"]))["prediction"].isna().sum() == 1
    with pytest.raises(tiletune.EngineError, match="several columns that are called 'Queue'"):
        model.predict(pandas.concat([frame, frame["Queue"]], axis=1))


def test_a_gap_does_not_turn_whole_numbers_into_other_labels(tmp_path):
    frame = pandas.DataFrame([{"text": row["Message"], "label": row["Queue"] and len(row["Queue"])} for row in ROWS])
    model = tiletune.train(frame, output=tmp_path / "out", model=tiny.write_model(tmp_path / "bert", "bert"))
    assert sorted(model.labels) == ["13", "3", "4"]
    gaps = model.predict([{"text": pandas.NA}, {"text": pandas.NaT}, pandas.NA])
    assert [each.error and each.error.code for each in gaps] == ["blank_input"] * 3
