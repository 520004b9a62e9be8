"""Prints an evaluation's scores, and where its model is weakest."""

from tiletune.app.cli.client import Json
from tiletune.app.cli.display import duration, print_table, printable
from tiletune.engine.text.counts import counted

_LINES = 8  # in each table
CELL_CHARS = 70
SHARES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "exact_match": "Exact match",
    "field_accuracy": "Field accuracy",
    "valid_json": "Valid JSON",
    "stopped": "Replies that end",
}


def print_report(evaluation: Json, mistakes: list[Json]) -> None:
    print_scores(evaluation)
    print_review(evaluation)
    pairs = evaluation["confusions"] or []
    weakest = _weakest(evaluation["labels"] or [])
    print_section("Weakest labels", ["Label", "Rows", "Precision", "Recall"], weakest)
    fields = sorted(evaluation["fields"] or [], key=lambda field: field["accuracy"])
    lines = [[shortened(field["field"]), f"{field['rows']:,}", f"{field['accuracy']:.1%}"] for field in fields]
    print_section("Fields, weakest first", ["Field", "Rows", "Right"], lines, most=3 * _LINES)
    lines = [[shortened(pair["expected"]), shortened(pair["predicted"]), f"{pair['rows']:,}"] for pair in pairs]
    print_section("Most confused labels", ["Expected", "Predicted", "Rows"], lines)
    _print_mistakes(mistakes)
    print_warnings(evaluation)


def print_scores(evaluation: Json) -> None:
    rows, seconds = evaluation["scored_rows"], duration(evaluation["seconds"])
    print(printable(f"{evaluation['model']}: scores measured on {counted(rows, 'row')}, in {seconds}"))
    for place, (name, value) in enumerate(evaluation["scores"].items()):
        title = SHARES.get(name, name.replace("_", " ").capitalize())
        line = f"{title}: {value:.1%}" if name in SHARES else f"{title}: {value:,.3f}"
        if place == 0 and evaluation["interval"]:
            low, high = evaluation["interval"]
            line += f" (95% interval: {low:.1%} to {high:.1%})"
        print(line)
    if evaluation["majority_score"] is not None:
        print(f"Always giving the commonest label: {evaluation['majority_score']:.1%}")


def print_review(evaluation: Json) -> None:
    """Prints how many rows need no review, if the evaluation has a `min_precision`."""
    if (coverage := evaluation.get("coverage")) is None:
        return
    right = "" if evaluation["precision"] is None else f", and {evaluation['precision']:.1%} of those are right"
    wanted = f"{evaluation['min_precision'] * 100:g}%"
    print(f"At a min_precision of {wanted}: {coverage:.1%} of the rows need no review{right} (measured)")


def print_warnings(evaluation: Json) -> None:
    if evaluation["notes"] or evaluation["warnings"]:
        print()
    for note in evaluation["notes"]:
        print(printable(f"Note: {note}"))
    for warning in evaluation["warnings"]:
        print(printable(f"Warning: {warning}"))


def _weakest(labels: list[Json]) -> list[list[str]]:
    """Returns a line for each of the file's labels that has a mistake, with the lowest F1 score first."""

    def f1(label: Json) -> float:
        precision, recall = float(label["precision"]), float(label["recall"])
        return 2 * precision * recall / (precision + recall) if recall else 0.0

    def precision(label: Json) -> str:
        return f"{label['precision']:.1%}" if label["precision"] or label["given"] else "-"

    return [
        [shortened(label["label"]), f"{label['rows']:,}", precision(label), f"{label['recall']:.1%}"]
        for label in sorted(labels, key=f1)
        if label["rows"] and f1(label) < 1
    ]


def print_section(title: str, header: list[str], lines: list[list[str]], most: int = _LINES) -> None:
    if lines:
        print(f"\n{title}")
        print_table(None, header, lines[:most])


def _print_mistakes(mistakes: list[Json]) -> None:
    if mistakes:
        print("\nFirst mistakes")
    for row in mistakes:
        confidence = "" if row["confidence"] is None else f" (confidence {row['confidence']:.0%})"
        print(f"At {printable(row['location'])}: {shortened(row['prompt'], 3 * CELL_CHARS)}")
        print(f"  expected:  {shortened(row['expected'] or '', 3 * CELL_CHARS)}")
        print(f"  predicted: {shortened(row['predicted'], 3 * CELL_CHARS)}{confidence}")


def shortened(text: str, chars: int = CELL_CHARS) -> str:
    """Returns a text on one line, cut to a length."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= chars else f"{line[: chars - 1]}…"
