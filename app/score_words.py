"""Puts a job's score into words, for its log and for the command line."""

from typing import TYPE_CHECKING

from tiletune.engine.text.counts import counted

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.engine.training.events import Results


def score_in_words(results: "Results") -> str:
    """Returns the score of a job's model, or else its latest, with its interval and the rows it was measured on."""
    _, score, interval = results.figures
    assert results.score_name and interval  # only a job with a score is put into words
    name, (low, high) = results.score_name.replace("_", " "), interval
    rows = counted(results.score_rows or 0, "held-out row")
    return f"{name} {score:.1%} (95% interval {low:.1%} to {high:.1%}, measured on {rows})"
