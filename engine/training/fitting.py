"""Chooses the number of steps with which a run ends at its time budget, from the pace of its warm-up.

The warm-up's learning rates do not depend on the run's length. So the choice can wait for its end, and the run still
gives the bits of one that was given that length from the start. A warm-up of fewer than `TIMED_STEPS` is too short to
time, so the few steps between its end and the choice take their rates from the estimated length.
"""

import statistics

from tiletune.engine.training.checkpoints import RunState
from tiletune.engine.training.samples import FIRST_TOKENS, LATER_TOKENS
from tiletune.engine.training.spec import MOST_STEPS, RunSpec

TIMED_STEPS = 3  # at least
_MARGIN = 0.04  # of the time, for checkpoints and a pace that drifts: a run that is late loses its last steps


def steps_that_fit(
    spec: RunSpec,
    state: RunState,
    paces: list[float],
    save_seconds: float,
    closing_seconds: float = 0,
    closing_share: float = 0,
) -> int:
    """Returns the run's length. `paces` has the seconds from each step to the next, with all that came between.

    The last measurement takes `closing_seconds` more than the others so far, and `closing_share` of each further step.
    """
    assert spec.budget.seconds
    evaluation = state.evaluation_seconds + save_seconds if state.evaluation_seconds else 0  # each may be a new best
    ending = state.evaluation_seconds + save_seconds + 2 * state.sample_seconds * LATER_TOKENS / FIRST_TOKENS
    left = spec.budget.seconds * (1 - _MARGIN) - state.results.seconds - ending
    left -= closing_seconds
    each = statistics.median(paces) * (1 + closing_share) + evaluation / spec.eval_every
    return min(state.row.step + max(1, int(left / each)), MOST_STEPS)
