"""Prints an evaluation's scores, and where its model is weakest."""

from tiletune.app.cli.client import Json
from tiletune.app.cli.display import duration, print_table, printable
from tiletune.engine.text.answer_words import answer_in_words, label_noun
from tiletune.engine.text.counts import counted
from tiletune.engine.text.figures import figure, margin_in_words, score_title

_LINES = 8  # in each table
CELL_CHARS = 70


def print_report(evaluation: Json, mistakes: list[Json]) -> None:
    print_scores(evaluation)
    print_review(evaluation)
    pairs = evaluation["confusions"] or []
    weakest = _weakest(evaluation["labels"] or [])
    task = evaluation["task"]
    print_section(f"Weakest {label_noun(task)}s", [*label_heads(task), "Precision", "Recall"], weakest)
    fields = sorted(evaluation["fields"] or [], key=lambda field: field["accuracy"])
    lines = [[shortened(field["field"]), f"{field['rows']:,}", f"{field['accuracy']:.1%}"] for field in fields]
    print_section("Fields, weakest first", ["Field", "Rows", "Right"], lines, most=3 * _LINES)
    lines = [[shortened(pair["expected"]), shortened(pair["predicted"]), f"{pair['rows']:,}"] for pair in pairs]
    print_section("Most confused labels", ["Expected", "Predicted", "Rows"], lines)
    _print_mistakes(task, mistakes)
    print_warnings(evaluation)


def print_scores(evaluation: Json) -> None:
    rows, seconds = evaluation["scored_rows"], duration(evaluation["seconds"])
    print(printable(f"{evaluation['model']}: scores measured on {counted(rows, 'row')}, in {seconds}"))
    for place, (name, value) in enumerate(evaluation["scores"].items()):
        line = f"{score_title(name)}: {figure(name, value)}"
        if place == 0 and evaluation["interval"]:
            low, high = (figure(name, bound) for bound in evaluation["interval"])
            line += f" (95% interval: {low} to {high})"
        print(line)
    if evaluation["majority_score"] is not None:
        print(f"Always giving the commonest label: {evaluation['majority_score']:.1%}")
    print_task_figures(evaluation)


def print_task_figures(report: Json) -> None:
    """Prints what only one task measures, of an evaluation or of a job's held-out rows."""
    if (by_the_mean := report.get("mean_mae")) is not None:
        own = figure("mae", report["scores"]["mae"])
        print(f"It is off by {own} on average, and always giving the mean is off by {figure('mae', by_the_mean)}.")
    if (within := report.get("within_interval")) is not None:
        print(f"Its 95% intervals held the right number in {within:.1%} of these rows.")
    if (missed := report.get("redaction_missed")) is not None:
        print(f"A redaction misses {missed:.1%} of these rows' spans, in whole or in part.")
    if report.get("base_margin") is not None:
        print(f"After training, {margin_in_words(report)}.")


def label_heads(task: str) -> list[str]:
    """Returns the headings of a label's name and of its count."""
    return [label_noun(task).capitalize(), "Spans" if task == "spans" else "Rows"]


def shown_answer(task: str, answer: str | None) -> str:
    return shortened(answer_in_words(task, answer or ""), 3 * CELL_CHARS)


def print_review(evaluation: Json) -> None:
    """Prints how many rows need no review, if the evaluation has a `min_precision`."""
    if (coverage := evaluation.get("coverage")) is None:
        return
    right = "" if evaluation["precision"] is None else f", and {evaluation['precision']:.1%} of those are right"
    wanted = f"{evaluation['min_precision'] * 100:g}%"
    print(f"At a min_precision of {wanted}: {coverage:.1%} of the rows need no review{right} (measured)")


def print_guarded(cells: int) -> None:
    if cells:
        how = "with an apostrophe in front. An .xlsx file needs none."
        print(f"Guarded {counted(cells, 'cell')} that a spreadsheet could run, {how}")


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


def _print_mistakes(task: str, mistakes: list[Json]) -> None:
    if mistakes:
        print("\nFirst mistakes")
    for row in mistakes:
        remark = "" if row["confidence"] is None else f" (confidence {row['confidence']:.0%})"
        if row.get("interval"):
            remark = " (95% interval: {} to {})".format(*row["interval"])
        rank = f" (ranked {row['rank']:,})" if row.get("rank") else ""
        print(f"At {printable(row['location'])}: {shortened(row['prompt'], 3 * CELL_CHARS)}")
        print(f"  expected:  {shown_answer(task, row['expected'])}{rank}")
        print(f"  predicted: {shown_answer(task, row['predicted'])}{remark}")


def shortened(text: str, chars: int = CELL_CHARS) -> str:
    """Returns a text on one line, cut to a length."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= chars else f"{line[: chars - 1]}…"
