"""What the command line counts of an evaluation: no skipped row as predicted, and no share of no rows."""

from tests.evaluating import as_csv, tickets, train_on_tickets
from tests.service.test_cli import tiletune


def test_a_skipped_row_and_a_label_that_was_never_given_are_not_counted(service, tmp_path):
    model, url, file = train_on_tickets(service)["id"], ("--url", service.url), tmp_path / "in.csv"
    file.write_bytes(as_csv([tickets(1)[0], ["", "sun"], ["1000: the ice", "hail"]]))
    output = tmp_path / "out.csv"
    printed = tiletune("predict", model, file, "--output", output, *url)
    assert f"Wrote 3 rows to {output}, 1 of them without a prediction." in printed
    assert "1 of the 2 rows with an answer is also in" in printed
    weakest = tiletune("eval", model, file, *url).partition("Weakest labels")[2].splitlines()
    assert ["hail", "1", "-", "0.0%"] in map(str.split, weakest)
