"""Prints a comparison of two models."""

from tiletune.app.cli.client import Json
from tiletune.app.cli.display import printable
from tiletune.app.cli.evaluation_report import CELL_CHARS, label_heads, print_section, shortened, shown_answer
from tiletune.engine.text.answer_words import label_noun
from tiletune.engine.text.counts import counted
from tiletune.engine.text.figures import figure, score_title


def print_comparison(comparison: Json) -> None:
    """Prints the fields of a `Comparison`, its `old_model` and `new_model`, and its `fixed_rows` and `broken_rows`."""
    task, name, is_share = comparison["task"], comparison["score_name"], comparison["is_share"]

    def change(value: float) -> str:
        return f"{100 * value:+.1f}" if is_share else f"{value:+,.3f}"

    print(f"{score_title(name)}, measured on {counted(comparison['rows'], 'row')}")
    print(printable(f"Old: {figure(name, comparison['old_score'])}  {comparison['old_model']}"))
    print(printable(f"New: {figure(name, comparison['new_score'])}  {comparison['new_model']}"))
    low, high = map(change, comparison["interval"])
    print(f"Difference: {change(comparison['difference'])}{' points' * is_share} (95% interval: {low} to {high})")
    if "mae" in comparison["new_scores"]:
        old, new = (figure("mae", comparison[f"{which}_scores"]["mae"]) for which in ("old", "new"))
        print(f"Mean error: {old} for the old model, and {new} for the new one")
        print("A row counts as right if the model is nearer to it than the mean is on average.")
    if comparison["fixed"] is not None:
        print(f"It fixed {counted(comparison['fixed'], 'row')}, and broke {comparison['broken']:,}.")
    print(comparison["summary"])
    lines = [
        [shortened(label["label"]), f"{label['rows']:,}", f"{label['old_recall']:.1%}", f"{label['new_recall']:.1%}"]
        for label in comparison["worse_labels"]
    ]
    print_section(
        f"{label_noun(task).capitalize()}s that got worse", [*label_heads(task), "Old recall", "New recall"], lines
    )
    _print_rows(task, "First broken rows", comparison["broken_rows"])
    _print_rows(task, "First fixed rows", comparison["fixed_rows"])
    if comparison["warnings"]:
        print()
    for warning in comparison["warnings"]:
        print(printable(f"Warning: {warning}"))


def _print_rows(task: str, title: str, rows: list[Json]) -> None:
    if rows:
        print(f"\n{title}")
    for row in rows:
        print(f"At {printable(row['location'])}: {shortened(row['prompt'], 3 * CELL_CHARS)}")
        if task == "number":  # neither model's is the right one
            print(f"  expected: {row['expected']}")
        print(f"  old: {shown_answer(task, row['old_predicted'])}")
        print(f"  new: {shown_answer(task, row['predicted'])}")
