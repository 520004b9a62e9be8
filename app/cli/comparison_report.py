"""Prints a comparison of two models."""

from tiletune.app.cli.client import Json
from tiletune.app.cli.display import printable
from tiletune.app.cli.evaluation_report import CELL_CHARS, SHARES, print_section, shortened
from tiletune.engine.text.counts import counted


def print_comparison(comparison: Json) -> None:
    """Prints the fields of a `Comparison`, its `old_model` and `new_model`, and its `fixed_rows` and `broken_rows`."""
    name, is_share = comparison["score_name"], comparison["is_share"]

    def score(value: float) -> str:
        return f"{value:.1%}" if is_share else f"{value:,.3f}"

    def change(value: float) -> str:
        return f"{100 * value:+.1f}" if is_share else f"{value:+,.3f}"

    print(f"{SHARES.get(name, name.replace('_', ' ').capitalize())}, measured on {counted(comparison['rows'], 'row')}")
    print(printable(f"Old: {score(comparison['old_score'])}  {comparison['old_model']}"))
    print(printable(f"New: {score(comparison['new_score'])}  {comparison['new_model']}"))
    low, high = map(change, comparison["interval"])
    print(f"Difference: {change(comparison['difference'])}{' points' * is_share} (95% interval: {low} to {high})")
    if comparison["fixed"] is not None:
        print(f"It fixed {counted(comparison['fixed'], 'row')}, and broke {comparison['broken']:,}.")
    print(comparison["summary"])
    lines = [
        [shortened(label["label"]), f"{label['rows']:,}", f"{label['old_recall']:.1%}", f"{label['new_recall']:.1%}"]
        for label in comparison["worse_labels"]
    ]
    print_section("Labels that got worse", ["Label", "Rows", "Old recall", "New recall"], lines)
    _print_rows("First broken rows", comparison["broken_rows"])
    _print_rows("First fixed rows", comparison["fixed_rows"])
    if comparison["warnings"]:
        print()
    for warning in comparison["warnings"]:
        print(printable(f"Warning: {warning}"))


def _print_rows(title: str, rows: list[Json]) -> None:
    if rows:
        print(f"\n{title}")
    for row in rows:
        print(f"At {printable(row['location'])}: {shortened(row['prompt'], 3 * CELL_CHARS)}")
        print(f"  old: {shortened(row['old_predicted'], 3 * CELL_CHARS)}")
        print(f"  new: {shortened(row['predicted'], 3 * CELL_CHARS)}")
