"""Sets an experiment's figures beside those of Rösti and Franz's paper, and says where each of ours comes from."""

import statistics
from collections.abc import Iterable
from typing import Any, Literal

from tiletune.engine.npu.devices import DEVICES, HOST_FLOPS_PER_SECOND
from tiletune.engine.npu.ledger import Ledger
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.recorder import Call
from tiletune.engine.npu.report import OffloadReport, StageSeconds
from tiletune.engine.paper.experiment import Experiment
from tiletune.engine.record import Record

Basis = Literal["measured here", "estimated here", "predicted", "fitted to the paper"]

LEGEND = (
    "measured here: timed or computed on this machine, which has no NPU in use.\n"
    "estimated here: from CPU time and assumed watts.\n"
    "predicted: from the time model, whose costs are fitted to another chip's timings and to nothing in the paper.\n"
    "fitted to the paper: takes the paper's own figures for its CPU as input, and so is not a reproduction."
)

# The paper's step on mains, derived from its speed-ups and its throughput chart.
_FLOPS, _OTHER_SECONDS, _MATMUL_SECONDS, _OFFLOAD_SECONDS = 197e9, 0.46, 0.90, 0.31
_BATTERY_FLOPS_PER_SECOND = 95e9, 111e9  # without and with the NPU, as read from that chart by a third party
_SHAPE_SPEEDUPS = {(256, 50257, 768): "4.2, the best", (256, 768, 2304): "1.8, the worst"}
_LAPTOP_WATTS = 20.0, 40.0  # assumed: the whole laptop at work on battery
_LEFT_OPEN: dict[str, dict[str, Any]] = {
    "The paper's design": {},
    "Zero-copy buffers": {"zero_copy": True},
    "Weights kept packed": {"packed_weights": True},
    "The best tile": {"tile": "best"},
    "All three": {"zero_copy": True, "packed_weights": True, "tile": "best"},
    "XDNA2": {"device": "xdna2"},
    "XDNA2 with all three": {"device": "xdna2", "zero_copy": True, "packed_weights": True, "tile": "best"},
}


class Line(Record):
    """Holds one of our figures, the paper's figure for the same thing, and how ours was obtained."""

    name: str
    ours: str
    paper: str
    basis: Basis


class Section(Record):
    title: str
    lines: list[Line]
    notes: list[str]


def compare(experiment: Experiment) -> list[Section]:
    """Returns the sections that `tiletune paper` prints."""
    return [part(experiment) for part in (_this_machine, _stages, _speedups, _throughput, _numerics, _left_open)]


def _lines(basis: Basis, rows: Iterable[tuple[str, str, str]]) -> list[Line]:
    """Returns lines that have one basis. Each row is a name, our figure and the paper's."""
    return [Line(name=name, ours=ours, paper=paper, basis=basis) for name, ours, paper in rows]


def _project(experiment: Experiment, calls: list[Call] | None = None, **options: Any) -> OffloadReport:
    """Prices one step of the experiment, or only the given calls, under the given NPU options."""
    ledger, run = Ledger(NpuOptions(**options)), experiment.npu
    ledger.add_step(run.calls if calls is None else calls, run.step_seconds, run.step_joules, idle_watts=0)
    return ledger.report()


def _total(stages: StageSeconds) -> float:
    return float(sum(stages.model_dump().values()))


def _offload_seconds(experiment: Experiment, calls: list[Call] | None = None, **options: Any) -> float:
    return max(_total(_project(experiment, calls, **options).totals.modelled_seconds), 1e-12)


def _this_machine(experiment: Experiment) -> Section:
    calls = experiment.npu.calls
    gigaflops = sum(call.flops for call in calls) / 1e9
    work = f"{len(calls)} calls, {gigaflops:.1f} GFLOP"
    lines = _lines("measured here", [("Weight matmuls in a step", work, "147 calls, 189.8 GFLOP")])
    for name, run, paper in (("npu", experiment.npu, "0.77 s"), ("cpu", experiment.cpu, "1.36 s")):
        basis: Basis = "estimated here" if run.source == "estimated" else "measured here"
        efficiency = gigaflops / max(run.step_joules, 1e-9)
        lines += _lines("measured here", [(f"A step on {name}", f"{run.step_seconds:.3f} s", paper)])
        lines += _lines(basis, [(f"GFLOP per joule on {name}", f"{efficiency:.1f}", "not given")])
    title = f"The job on this machine ({experiment.machine})"
    return Section(title=title, lines=lines, notes=["The emulated NPU is this CPU at work."])


def _stages(experiment: Experiment) -> Section:
    total, stages = _offload_seconds(experiment), _project(experiment).totals.modelled_seconds
    call_of_shape = {call[:3]: call for call in experiment.npu.calls}
    gain = statistics.mean(
        _offload_seconds(experiment, [call], reconfiguration="whole_array") / _offload_seconds(experiment, [call])
        for call in call_of_shape.values()
    )
    offloaded = f"{total:.3f} s ({total / _OFFLOAD_SECONDS - 1:+.0%})"
    rows = [
        *(
            (stage.capitalize(), f"{seconds:.3f} s", "")
            for stage, seconds in stages.model_dump(exclude={"convert"}).items()
        ),
        ("Offloaded matmuls in a step", offloaded, f"{_OFFLOAD_SECONDS} s"),
        ("Minimal against whole-array reconfiguration, first calls", f"{gain:.1f} times", "3.5 times"),
    ]
    return Section(title="The paper's laptop, by stage", lines=_lines("predicted", rows), notes=[])


def _speedups(experiment: Experiment) -> Section:
    def speedup(calls: list[Call]) -> str:
        return f"{sum(call.flops for call in calls) / HOST_FLOPS_PER_SECOND / _offload_seconds(experiment, calls):.1f}"

    offloaded = [shape.shape for shape in _project(experiment).shapes if shape.placement == "npu"]
    calls = [call for call in experiment.npu.calls if call[:3] in offloaded]
    rows = []
    for shape in offloaded:
        own = [call for call in calls if call[:3] == shape]
        rows.append((" × ".join(map(str, shape)), speedup(own), _SHAPE_SPEEDUPS.get(shape, "")))
    rows += [
        ("Forward", speedup([call for call in calls if call.role == "forward"]), "3.1"),
        ("Backward", speedup([call for call in calls if call.role != "forward"]), "2.8"),
        ("Overall", speedup(calls), f"{_MATMUL_SECONDS / _OFFLOAD_SECONDS:.1f}"),
    ]
    note = "The NPU's side is predicted. llm.c's side is the paper's mean rate, taken for every shape alike."
    return Section(title="Matmul speed-up over llm.c", lines=_lines("fitted to the paper", rows), notes=[note])


def _throughput(experiment: Experiment) -> Section:
    stages = _project(experiment).totals.modelled_seconds
    alone, mains = _OTHER_SECONDS + _MATMUL_SECONDS, _OTHER_SECONDS + _total(stages)
    slowdown = _FLOPS / _BATTERY_FLOPS_PER_SECOND[0] / alone
    gain, rate = alone / mains, _FLOPS / (mains * slowdown)
    busy, (low, high) = stages.kernel / mains, DEVICES["xdna1"].watts
    most_power = 1 + busy * high / _LAPTOP_WATTS[0]
    least_power = 1 - busy * (0.5 - low / _LAPTOP_WATTS[1])
    span = f"{gain / most_power:.1f} to {gain / least_power:.1f} times"
    rows = [
        ("On mains", f"{_FLOPS / mains / 1e9:.0f} GFLOP/s, {gain:.1f} times", "255 GFLOP/s, 1.7 times"),
        ("On battery", f"{rate / 1e9:.0f} GFLOP/s, {gain:.1f} times", "111 GFLOP/s, 1.2 times"),
        ("FLOP per joule on mains", span, "not given"),
        ("FLOP per joule on battery", span, "1.4 times"),
    ]
    note = (
        "On battery, everything is taken to slow down as llm.c does; the paper's NPU run slowed more. The watts are "
        "assumed: 20 to 40 for the laptop, of which it saves none to half while it waits, and 1 to 5 for the NPU."
    )
    title = "Whole steps on the paper's laptop, against llm.c"
    return Section(title=title, lines=_lines("fitted to the paper", rows), notes=[note])


def _numerics(experiment: Experiment) -> Section:
    npu, cpu = experiment.npu, experiment.cpu
    metrics = "Σ|C − C₃₂| / Σ(|A|·|B|)", "‖C − C₃₂‖ / ‖C₃₂‖"
    rows = []
    for metric, values in zip(metrics, zip(*experiment.divergences, strict=True), strict=True):
        ours = f"mean {statistics.mean(values):.3%}, worst {max(values):.3%}"
        rows.append((f"Divergence as {metric}", ours, "mean under 0.06%, worst 0.1%"))
    gap = max(abs(a - b) for a, b in zip(npu.losses, cpu.losses, strict=True))
    rows.append(("Training loss, largest gap between npu and cpu", f"{gap:.4f}", ""))
    if npu.valid_loss is not None and cpu.valid_loss is not None:
        rows.append(("Validation loss on npu, and on cpu", f"{npu.valid_loss:.4f}, {cpu.valid_loss:.4f}", ""))
    note = "Over the shapes, on standard normal factors. The paper defines no metric, so neither compares with it."
    return Section(title="Numerics", lines=_lines("measured here", rows), notes=[note])


def _left_open(experiment: Experiment) -> Section:
    """Prices the optimisations that the paper did not try, beside this machine's own kernel."""
    reports = {name: _project(experiment, **options) for name, options in _LEFT_OPEN.items()}
    here = max(report.projection.replaced_host_seconds for report in reports.values() if report.projection)
    lines = _lines("measured here", [("This machine's own kernel", f"{here:.3f} s", "")])
    for name, report in reports.items():
        verdict = "; this machine is faster" if report.projection and report.projection.host_is_faster else ""
        ours = f"{_total(report.totals.modelled_seconds):.3f} s at {'/'.join(map(str, report.tile))}{verdict}"
        lines += _lines("predicted", [(name, ours, "")])
    title = "What the paper left open: a step's offloaded matmuls"
    return Section(title=title, lines=lines, notes=["Each is an option in a job's `npu`."])
