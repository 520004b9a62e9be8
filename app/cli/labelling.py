"""`tiletune check` finds a file's wrong labels, and `tiletune predict --labels` guesses labels from their names."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from tiletune.app.cli import in_process
from tiletune.app.cli.client import AsJson, Json, Url
from tiletune.app.cli.display import printable
from tiletune.app.cli.evaluation_options import DataSettings, File, fields_of
from tiletune.app.cli.evaluation_report import CELL_CHARS, print_guarded, print_section, print_warnings, shortened
from tiletune.app.cli.service import DataDir
from tiletune.engine.text.counts import counted

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.app.library.text_files import Loader

_SHOWN = 5
_DESCRIBED = re.compile(r"=|:\s")

_Column = Annotated[str | None, Option(help="By default, it is found in the file.")]


def check(
    file: File,
    output: Annotated[Path | None, Option("--output", "-o", help="Gets every row, the likeliest wrong first.")] = None,
    model: Annotated[str, Option(help="An encoder that has not been tuned on this file.")] = "auto",
    text_column: _Column = None,
    label_column: _Column = None,
    settings: DataSettings = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Find the rows whose labels or tags are likeliest to be wrong."""
    from tiletune.app.library import checking

    data = fields_of(settings, None, text_column=text_column, label_column=label_column)["data"]
    with _loader(model, url, data_dir) as load:
        found = checking.check(load, file, output, data)
    if as_json:
        print(json.dumps(found))
    else:
        _print_check(found)


def predict_from_names(
    model: str, file: Path, labels: list[str], output: Path, data: Json, url: str | None, data_dir: Path | None
) -> Json:
    from tiletune.app.library import naming

    described = labels_of(labels)
    with _loader(model, url, data_dir) as load:
        return naming.predict_from_names(load, file, described, output, data)


def labels_of(flags: list[str]) -> dict[str, str]:
    """Returns each label with its description. One flag lists them with commas, and each of several flags has one."""
    pieces, labels = flags if len(flags) > 1 else flags[0].split(","), dict[str, str]()
    for piece in filter(str.strip, pieces):
        name, description, *_ = (part.strip() for part in [*_DESCRIBED.split(piece, maxsplit=1), ""])
        if len(flags) == 1 and piece[0].isspace() and not description and any(labels.values()):
            cause = f"{name!r} may be a label, or a part of the description before it."
            raise BadParameter(f"{cause} Give --labels once for each label.")
        if not name or name.casefold() in map(str.casefold, labels):
            raise BadParameter(f"--labels has {name!r} twice." if name else f"{piece!r} has no label's name.")
        labels[name] = description
    if len(labels) < 2:
        raise BadParameter("--labels takes two or more, as in billing,delivery.")
    return labels


def print_guesses(found: Json) -> None:
    blank = f", {skipped:,} of them without a prediction" if (skipped := found["skipped_rows"]) else ""
    print(printable(f"Wrote {counted(found['rows'], 'row')} to {found['output']}{blank}, by {found['model']}."))
    print_guarded(found["guarded_cells"])
    print("These are guesses from the labels' names and the rows' likeness, and their confidence is not calibrated.")
    if found["scores"]:
        (low, high), rows = found["interval"], counted(found["scored_rows"], "row")
        score = f"{found['scores']['accuracy']:.1%} (95% interval: {low:.1%} to {high:.1%})"
        print(f"Accuracy: {score}, measured on {rows} whose own labels were not learnt from.")
    else:
        print("Nothing has been scored yet. To learn how often they are right, use the page's Label screen.")
    labels = sorted(found["labels"], key=lambda label: -label["given"])
    lines = [[shortened(label["label"]), f"{label['given']:,}"] for label in labels]
    print_section("Rows for each label", ["Label", "Rows"], lines, most=100)
    print_warnings(found)


@contextmanager
def _loader(model: str, url: str | None, data_dir: Path | None) -> Iterator["Loader"]:
    with ExitStack() as stack:
        where = (None if model == "auto" else url), data_dir
        yield lambda auto: stack.enter_context(
            in_process.loaded(auto if model == "auto" else model, *where, is_folder=False)
        )


def _print_check(found: Json) -> None:
    def answer(labels: str | list[str]) -> str:
        return shortened(labels if isinstance(labels, str) else "; ".join(labels) or "no tag")

    skipped = f", and skipped {count:,} that lack a text or a label" if (count := found["skipped_rows"]) else ""
    print(f"Checked {counted(found['checked_rows'], 'row')}, each by a head that was fitted without it{skipped}.")
    print(f"It would label {found['suspect_rows']:,} of them otherwise (measured).")
    if found["suspects"]:
        print("\nLikeliest wrong, though often it is the model that errs")
    for row in found["suspects"][: 2 * _SHOWN]:
        print(f"At {printable(row['location'])}: {shortened(row['text'], 3 * CELL_CHARS)}")
        print(f"  {answer(row['label'])} -> {answer(row['suggested'])} (suspicion {row['suspicion']:.1%}, estimated)")
    if pairs := found["near_duplicate_pairs"]:
        print(f"\nNear-duplicates with different labels: {counted(pairs, 'pair')}")
    for pair in found["near_duplicates"][:_SHOWN]:
        for lead, row in zip(("At", "  and"), pair["rows"], strict=True):
            print(f"{lead} {printable(row['location'])} ({answer(row['label'])}): {shortened(row['text'])}")
    lines = [
        [*map(shortened, pair["labels"]), f"{pair['rows']:,}", f"{pair['share']:.0%}"]
        for pair in found["confused_labels"]
    ]
    print_section(
        "Labels that are hard to tell apart, and may be one", ["Label", "And", "Rows swapped", "Of theirs"], lines
    )
    print_warnings(found)
    print(
        printable(f"\nWrote every row to {found['output']}." if found["output"] else "\nFor every row, give --output.")
    )
    print_guarded(found["guarded_cells"])
