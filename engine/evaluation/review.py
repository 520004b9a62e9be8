"""Turns a `min_precision` into the threshold below which a model's answers need review, and says what that means."""

from typing import NamedTuple

from tiletune.engine.errors import SettingError
from tiletune.engine.models.calibration import Calibration, Threshold, rows_to_promise
from tiletune.engine.text.counts import counted
from tiletune.engine.text.task import Task

_NO_CALIBRATION = (
    "this model has no calibration: its step was not scored on held-out rows, or an earlier release trained it. "
    "Use a job's own model, or train it again with some rows held out"
)


class Promise(NamedTuple):
    """Holds a model's threshold for a precision, with a warning if it cannot promise that."""

    threshold: Threshold
    warning: str | None = None


def check_has_labels(*, has_labels: bool) -> None:
    """Refuses a `min_precision` for a model that does not choose among labels."""
    if not has_labels:
        cause = "min_precision needs a model of labels, tags or spans, since no other confidence is calibrated."
        raise _refusal(f"{cause} Leave it out, or train on a file with a column of labels.")


def check_can_promise(task: Task | None, *, is_calibrated: bool) -> None:
    """Refuses a `min_precision` for a model whose confidences say nothing of how often it is right."""
    check_has_labels(has_labels=bool(task and task.labels))
    if not is_calibrated:
        raise _refusal(f"min_precision cannot be kept, since {_NO_CALIBRATION}. Or leave min_precision out.")


def promise_of(task: Task | None, calibration: Calibration | None, asked: float | None = None) -> Promise | None:
    """Returns what a model promises for the precision that is asked for, or else for its own, if it has one."""
    if asked:
        check_can_promise(task, is_calibrated=calibration is not None)
    if not (wanted := asked or (task and task.min_precision)):
        return None
    if not calibration:  # the model's own default cannot be left out, so it is no reason to refuse
        none_passes = Threshold(min_precision=wanted, threshold=None, coverage=0, precision=None)
        return Promise(none_passes, f"Every row needs review, since {_NO_CALIBRATION}.")
    threshold = calibration.threshold(wanted)
    if threshold.threshold is not None:
        return Promise(threshold)
    rows, needed = len(calibration.right), rows_to_promise(wanted)
    cause = f"the model was scored on only {counted(rows, 'row')}, and that takes at least {needed:,}"
    if rows >= needed:
        cause = f"even the model's surest answers to its {counted(rows, 'scored row')} were wrong too often"
    cure = "Lower min_precision, or train on more rows."
    return Promise(threshold, f"Every row needs review. {wanted * 100:g}% right cannot be promised: {cause}. {cure}")


def _refusal(message: str) -> SettingError:
    return SettingError(message, param="min_precision", code="unsupported_parameter")
