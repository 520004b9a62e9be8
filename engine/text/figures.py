"""Puts scores into words."""

from collections.abc import Mapping
from typing import Any

_NOT_SHARES = ("loss", "perplexity", "calibration_error", "pearson", "mae", "rmse", "mrr", "margin")
_IN_UNITS = ("mae", "rmse")  # those of the file
_TITLES = {
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "span_f1": "span F1",
    "valid_json": "valid JSON",
    "no_call_accuracy": "no-call accuracy",
    "stopped": "replies that end",
    "pearson": "correlation",
    "mae": "mean error",
    "rmse": "root mean square error",
    "mrr": "mean reciprocal rank",
}


def score_forms() -> dict[str, object]:
    """Returns what the page needs to name and write scores as this module does."""
    return {"titles": _TITLES, "not_shares": _NOT_SHARES, "in_units": _IN_UNITS}


def is_a_share(score_name: str) -> bool:
    return score_name not in _NOT_SHARES


def figure(score_name: str, value: float) -> str:
    """Returns a share in percent, and any other score with at least three digits that count."""
    if is_a_share(score_name):
        return f"{value:.1%}"
    return f"{value:.3g}" if score_name in _IN_UNITS and 0 < value < 0.1 else f"{value:,.3f}"


def margin_in_words(report: Mapping[str, Any]) -> str:
    """Sets a preference job's margin beside its base model's."""
    return (
        f"the margin is {report['scores']['margin']:.3f}, against the base model's {report['base_margin']:.3f}, and "
        f"training favoured the chosen reply in {report['reward_accuracy']:.1%} of the held-out pairs (measured)"
    )


def score_words(score_name: str) -> str:
    return _TITLES.get(score_name, score_name.replace("_", " "))


def score_title(score_name: str) -> str:
    words = score_words(score_name)
    return words[0].upper() + words[1:]
