"""Tells a job's own figures from the base model's, and puts its score into words."""

from typing import TYPE_CHECKING

from tiletune.engine.text.counts import counted
from tiletune.engine.text.figures import figure, score_words

if TYPE_CHECKING:  # the command line starts without numpy
    from tiletune.engine.training.events import Figures, Results


def own_figures(results: "Results", status: str) -> "Figures":
    """Returns the figures of a job's model, or else its latest. They are None until a trained step is measured.

    The last step of a job that has succeeded always is. `job_search.SCORE` and the page's `figuresOf` keep this rule.
    """
    is_measured = (
        status == "succeeded" or results.initial_step or results.figures.valid_loss != results.initial_valid_loss
    )
    return (
        results.figures if is_measured else results.figures._replace(valid_loss=None, score=None, score_interval=None)
    )


def score_in_words(results: "Results") -> str:
    """Returns the score of a job's model, or else its latest, with its interval and the rows it was measured on."""
    _, score, interval = results.figures
    assert results.score_name and interval  # only a job with a score is put into words
    name = results.score_name
    value, low, high = (figure(name, each) for each in (score or 0, *interval))
    count = results.score_rows or 0
    rows = f"{counted(count, 'row')}, out of fold" if results.out_of_fold else counted(count, "held-out row")
    return f"{score_words(name)} {value} (95% interval {low} to {high}, measured on {rows})"
