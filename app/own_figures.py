"""Tells a job's own figures from the base model's, which its results hold until its first evaluation."""

from tiletune.engine.training.events import Figures, Results


def own_figures(results: Results, status: str) -> Figures:
    """Returns the figures of a job's model, or else its latest. They are None until a trained step is measured.

    The last step of a job that has succeeded always is. `job_search.SCORE` and the page's `figuresOf` keep this rule.
    """
    is_measured = status == "succeeded" or results.figures.valid_loss != results.initial_valid_loss
    return results.figures if is_measured else Figures(None, None, None)
