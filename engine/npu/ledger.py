"""Counts what a job's matmuls would move on the device, and projects the time and energy of its steps there."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from tiletune.engine.backends.protocol import Role
from tiletune.engine.npu.devices import DEVICES
from tiletune.engine.npu.options import FactorType, NpuOptions
from tiletune.engine.npu.plan import Design, Plan, plan_for
from tiletune.engine.npu.recorder import Call
from tiletune.engine.npu.report import (
    Counts,
    OffloadReport,
    Projection,
    Range,
    ShapeReport,
    Sides,
    Totals,
    Traffic,
)
from tiletune.engine.npu.timing import (
    Handling,
    Stages,
    best_design,
    call_stages,
    reconfigure_seconds,
    repays_dispatch,
)


class _Group(BaseModel):
    """Holds sums over the calls of one type whose shapes differ only in their number of tokens."""

    shape: Sides  # of the call with the most tokens
    fewest_tokens: int
    most_tokens: int
    offloaded: bool
    factor_type: FactorType = "bfloat16"
    roles: list[Role] = []
    calls: int = 0
    flops: int = 0
    host_seconds: float = 0.0
    stages: Stages = Stages()


class LedgerState(BaseModel):
    """Holds the ledger's sums over the steps so far. A checkpoint stores it, so that a resumed job counts on."""

    chosen: tuple[Sides, int] | None = None  # the tile and its C buffers
    groups: dict[str, _Group] = {}
    last_dispatch: Sides | None = None
    last_type: FactorType = "bfloat16"
    traffic: dict[str, int] = dict.fromkeys(Traffic.model_fields, 0)
    reconfigurations: int = 0
    steps: int = 0
    step_seconds: float = 0.0
    step_joules: float = 0.0
    replaced_seconds: float = 0.0
    projected_joules: tuple[float, float] = (0.0, 0.0)


class StepProjection(NamedTuple):
    """Holds the modelled time and energy of one step, had its offloaded matmuls run on the NPU."""

    seconds: float
    joules: float  # the middle of the range


def fixed_design(options: NpuOptions) -> Design:
    """Returns the design that the options ask for. If the tile is "best", the paper's tile stands in for it."""
    tile = (64, 64, 32) if options.tile == "best" else options.tile
    return Design(DEVICES[options.device], tile, options.c_buffers).checked("npu.tile")


class Ledger:
    """Plans and prices the matmuls that a job's steps have made, and keeps their totals. It computes none of them."""

    def __init__(self, options: NpuOptions, state: LedgerState | None = None) -> None:
        self.state = state or LedgerState()
        self._options = options
        self._design = fixed_design(options)
        if self.state.chosen:
            self._design = Design(self._design.device, *self.state.chosen)

    def add_step(self, calls: Sequence[Call], seconds: float, joules: float, idle_watts: float) -> StepProjection:
        """Records the calls of one step, and returns the step's projection for the NPU.

        `seconds` and `joules` are what the whole step took on this machine.
        """
        state, device = self.state, self._design.device
        offloaded = [call for call in calls if self._offloads(call)]
        if self._options.tile == "best" and not state.chosen and offloaded:
            self._design = best_design(device, Counter((call[:3], _type_of(call)) for call in offloaded))
            state.chosen = self._design.tile, self._design.c_buffers
        stages = _sum([self._add_call(call) for call in calls])
        replaced = _product_seconds(offloaded)

        # While the array works, the host draws between its idle watts and what it draws when busy.
        watts, waiting = joules / seconds, stages.kernel + stages.reconfigure
        working = seconds - replaced + sum(stages) - waiting
        low = working * watts + waiting * (min(idle_watts, watts) + device.watts[0])
        high = working * watts + waiting * (watts + device.watts[1])

        state.steps += 1
        state.step_seconds += seconds
        state.step_joules += joules
        state.replaced_seconds += replaced
        state.projected_joules = state.projected_joules[0] + low, state.projected_joules[1] + high
        return StepProjection(working + waiting, (low + high) / 2)

    def report(self) -> OffloadReport:
        """Returns the report on the steps so far."""
        state, steps = self.state, max(1, self.state.steps)
        groups = list(state.groups.values())
        offloaded = [group for group in groups if group.offloaded]
        stages = _sum([group.stages for group in groups])
        has_int8 = any(group.factor_type == "int8" for group in offloaded)
        projection = self._projection(sum(stages)) if state.steps else None
        return OffloadReport(
            device=self._options.device,
            tile=self._design.tile,
            c_buffers=self._design.c_buffers,
            options=self._options,
            array=self._design.describe(),
            int8=self._design.describe_int8() if has_int8 else None,
            steps=state.steps,
            shapes=tuple(self._shape_report(group, steps) for group in groups),
            totals=Totals(
                calls_per_step=sum(group.calls for group in groups) / steps,
                offloaded_calls_per_step=sum(group.calls for group in offloaded) / steps,
                reconfigurations_per_step=state.reconfigurations / steps,
                flops=sum(group.flops for group in groups) / steps,
                offloaded_flops=sum(group.flops for group in offloaded) / steps,
                host_seconds=sum(group.host_seconds for group in groups) / steps,
                step_seconds=state.step_seconds / steps,
                step_joules=state.step_joules / steps,
                modelled_seconds=stages.report(steps),
            ),
            counts=Counts(
                calls=sum(group.calls for group in groups),
                offloaded_calls=sum(group.calls for group in offloaded),
                reconfigurations=state.reconfigurations,
                traffic=Traffic(**state.traffic),
            ),
            projection=projection,
            notes=self._notes(projection, has_int8),
        )

    def _offloads(self, call: Call) -> bool:
        return self._options.exact or repays_dispatch(self._design.device, call[:3], _type_of(call))

    def _add_call(self, call: Call) -> Stages:
        """Adds a call to its group, and returns its modelled stages, which are zero if it stays on the host."""
        shape, factor_type, offloaded = call[:3], _type_of(call), self._offloads(call)
        tokens_along_k = call.role == "weight_gradient"
        tokens = call.k if tokens_along_k else call.m
        key = f"{call.m} T {call.n} {offloaded}" if tokens_along_k else f"T {call.k} {call.n} {offloaded}"
        key += " int8" * call.int8
        if key not in self.state.groups:
            self.state.groups[key] = _Group(
                shape=shape, fewest_tokens=tokens, most_tokens=tokens, offloaded=offloaded, factor_type=factor_type
            )
        group = self.state.groups[key]
        if tokens > group.most_tokens:
            group.shape, group.most_tokens = shape, tokens
        group.fewest_tokens = min(group.fewest_tokens, tokens)
        if call.role not in group.roles:
            group.roles.append(call.role)
        group.calls += 1
        group.flops += call.flops
        group.host_seconds += call.host_seconds
        if not offloaded:
            return Stages()
        stages = self._offload(call, plan_for(self._design.for_type(factor_type), shape))
        group.stages = _sum([group.stages, stages])
        return stages

    def _offload(self, call: Call, plan: Plan) -> Stages:
        """Counts a call's traffic and reconfigurations, and returns its modelled stages."""
        state, options = self.state, self._options
        changes = 0
        for dispatch in plan.dispatches:
            changes += (dispatch, plan.design.factor_type) != (state.last_dispatch, state.last_type)
            state.last_dispatch, state.last_type = dispatch, plan.design.factor_type
        state.reconfigurations += changes
        for name, count in plan.traffic.__dict__.items():
            state.traffic[name] += count

        # The array reads A by rows and B by columns. In a weight's gradient, A is transposed and B is no weight.
        # The host computes in floats, so it has to convert for an int8 product even in shared buffers.
        copy, is_gradient = call.int8 or not options.zero_copy, call.role == "weight_gradient"
        a, b = Handling(copy, transpose=is_gradient), Handling(copy, transpose=not call.b_transposed)
        if options.packed_weights and not is_gradient:
            b = Handling(copy=False, transpose=False)
        seconds_each = reconfigure_seconds(self._design.device, options.reconfiguration == "whole_array")
        return call_stages(plan, a, b, copy_result=copy)._replace(reconfigure=changes * seconds_each)

    def _shape_report(self, group: _Group, steps: int) -> ShapeReport:
        plan = plan_for(self._design.for_type(group.factor_type), group.shape) if group.offloaded else None
        return ShapeReport(
            shape=group.shape,
            factor_type=group.factor_type,
            padded=plan.padded if plan else group.shape,
            tiling=plan.tiling if plan else None,
            fewest_tokens=group.fewest_tokens,
            most_tokens=group.most_tokens,
            roles=tuple(group.roles),
            placement="npu" if plan else "host",
            reason=None if plan else "Too small to repay a dispatch, its copies and its padding.",
            calls_per_step=group.calls / steps,
            flops=group.flops / steps,
            host_seconds=group.host_seconds / steps,
            modelled_seconds=group.stages.report(steps),
        )

    def _projection(self, offload_seconds: float) -> Projection:
        state, watts = self.state, self._design.device.watts
        projected = state.step_seconds - state.replaced_seconds + offload_seconds
        return Projection(
            step_seconds=projected / state.steps,
            offload_seconds=offload_seconds / state.steps,
            replaced_host_seconds=state.replaced_seconds / state.steps,
            speedup=state.step_seconds / projected,
            host_is_faster=state.replaced_seconds < offload_seconds,
            step_joules=Range(
                low=state.projected_joules[0] / state.steps, high=state.projected_joules[1] / state.steps
            ),
            npu_watts=Range(low=watts[0], high=watts[1]),
        )

    def _notes(self, projection: Projection | None, has_int8: bool) -> tuple[str, ...]:
        notes = ["Nothing here ran on an NPU, and emulating one saves no energy. Device figures are modelled."]
        if projection and projection.host_is_faster:
            notes.append(
                f"This machine's own kernel beats the projected NPU: {projection.replaced_host_seconds:.3g} s a step "
                f"measured, against {projection.offload_seconds:.3g} s modelled."
            )
        if self._design.device.arithmetic == "bfp16" and not self._options.exact:
            notes.append("Only npu.exact applies XDNA2's bfp16, which is coarser than the job's bfloat16.")
        if has_int8:
            notes.append(
                "For int8, the host rotates and rounds the factors, and scales the array's sums for each block of 256. "
                "That time is assumed, and so is a change of type costing what a change of shape does."
            )
        return tuple(notes)


def _type_of(call: Call) -> FactorType:
    return "int8" if call.int8 else "bfloat16"


def _product_seconds(calls: Sequence[Call]) -> float:
    """Returns the time that the products of these calls took on this machine.

    A fused call also updates a weight, which would stay on the host. So its product alone is taken to run at the rate
    of the calls that are not fused: those of its own type, if there are any.
    """
    unfused = [call for call in calls if not call.fused]
    seconds_per_flop = {}
    for int8 in (False, True):
        alike = [call for call in unfused if call.int8 == int8] or unfused
        seconds_per_flop[int8] = sum(call.host_seconds for call in alike) / max(1, sum(call.flops for call in alike))
    return sum(
        min(call.host_seconds, call.flops * seconds_per_flop[call.int8]) if call.fused else call.host_seconds
        for call in calls
    )


def _sum(stages: Sequence[Stages]) -> Stages:
    return Stages(*map(sum, zip(*stages, strict=True)))
