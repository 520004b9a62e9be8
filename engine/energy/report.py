"""Reports the energy that a job used on this machine. The projection for the NPU is in the offload report."""

from typing import Literal

from pydantic import Field

from tiletune.engine.record import Record

EnergySource = Literal["rapl", "battery", "estimated"]

COVERAGE: dict[EnergySource, str] = {
    "rapl": "Measured by RAPL. It covers the whole processor package, other programs included.",
    "battery": "Measured at the battery. It covers the whole laptop, the screen and other programs included.",
    "estimated": "Estimated from CPU time and assumed watts, for all or part of the job.",
}
_SHARED_MEASURED = "Other jobs may have run at the same time. Their energy is in it too, so do not add the jobs up."
_SHARED_ESTIMATED = "Other jobs may have run at the same time. Each counts all base watts, so do not add the jobs up."


class EnergyReport(Record):
    """Reports a job's energy, and whether it was measured or estimated.

    Every figure includes the energy of evaluations, samples and checkpoints, also those per step and per token.
    """

    joules: float
    source: EnergySource
    shared: bool = Field(
        default=False, description="Whether other jobs may have run on the machine, and count some of the same energy."
    )
    note: str = Field(description="Says how the figures were obtained, and what they cover.")
    joules_per_step: float | None
    joules_per_1000_tokens: float | None
    joules_to_best: float | None = Field(description="The energy spent up to the best validation loss.")


def summarise(
    *, joules: float, source: EnergySource, shared: bool, steps: int, tokens: int, joules_to_best: float | None
) -> EnergyReport:
    caveat = _SHARED_ESTIMATED if source == "estimated" else _SHARED_MEASURED
    return EnergyReport(
        joules=joules,
        source=source,
        shared=shared,
        note=f"{COVERAGE[source]} {caveat}" if shared else COVERAGE[source],
        joules_per_step=joules / steps if steps else None,
        joules_per_1000_tokens=1000 * joules / tokens if tokens else None,
        joules_to_best=joules_to_best,
    )


def joint_source(earlier: EnergySource, later: EnergySource) -> EnergySource:
    """Returns the source of a sum of two stretches, such as before and after a resume.

    The sum counts as measured only if the same sensor measured both.
    """
    return earlier if earlier == later else "estimated"
