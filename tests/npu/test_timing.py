from statistics import median

import pytest

from benchmarks import fit_npu
from tiletune.engine.errors import SettingError
from tiletune.engine.models.registry import parse_config
from tiletune.engine.npu.estimates import EstimateRequest, estimate_matmul
from tiletune.engine.npu.ledger import Ledger, LedgerState
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.recorder import Call
from tiletune.engine.npu.timing import COSTS


def paper_step(host_seconds=0.001):
    sides = [
        (layer.inputs, layer.outputs, False) for layer in parse_config({"model_type": "gpt2"}).build().linear_layers()
    ]
    sides.append((768, 50257, True))
    calls = [Call(256, k, n, "forward", turned, host_seconds) for k, n, turned in sides]
    calls += [Call(256, n, k, "input_gradient", not turned, host_seconds) for k, n, turned in reversed(sides)]
    return calls + [Call(n, 256, k, "weight_gradient", False, host_seconds) for k, n, _ in sides]


def report_of(calls, **options):
    ledger = Ledger(NpuOptions(**options))
    ledger.add_step(calls, sum(call.host_seconds for call in calls) + 0.1, 10, 5)
    return ledger.report()


def test_the_costs_are_those_of_the_fit_and_hold_on_timings_left_out():
    assert pytest.approx(fit_npu.fit(fit_npu.FITTED), rel=1e-3) == COSTS
    errors = [abs(error) for error in fit_npu.errors(fit_npu.HELD_OUT, COSTS)]
    assert median(errors) <= 0.05
    assert max(errors) <= 0.21


def test_the_papers_step_is_predicted_within_30_per_cent():
    report = report_of(paper_step())
    assert (report.totals.offloaded_calls_per_step, round(report.totals.flops / 1e9)) == (147, 190)
    assert report.projection.offload_seconds == pytest.approx(0.31, rel=0.3)
    assert (50432, 256, 768) in [shape.padded for shape in report.shapes]


@pytest.mark.parametrize(
    "option", [{"zero_copy": True}, {"packed_weights": True}, {"tile": "best"}, {"device": "xdna2"}]
)
def test_what_the_paper_left_open_would_each_help(option):
    assert report_of(paper_step(), **option).projection.speedup > report_of(paper_step()).projection.speedup


@pytest.mark.parametrize(("host_seconds", "said"), [(0.001, True), (0.01, False)])
def test_a_faster_host_is_said_to_be_so(host_seconds, said):
    report = report_of(paper_step(host_seconds))
    assert report.projection.host_is_faster == any("beats" in note for note in report.notes) == said
    assert report.projection.step_joules.low < report.projection.step_joules.high


@pytest.mark.parametrize("shape", [(256, 768, 8), (256, 8, 3072), (1, 768, 50257)])
def test_small_products_stay_on_the_host(shape):
    report = report_of([Call(*shape, "forward", True, 0.001)])
    assert (report.shapes[0].placement, report.counts.traffic.dispatches, report.projection.speedup) == ("host", 0, 1)


def test_a_ledger_goes_on_from_its_saved_state():
    first = Ledger(NpuOptions(tile="best"))
    first.add_step(paper_step(), 1, 10, 5)
    second = Ledger(NpuOptions(tile="best"), LedgerState.model_validate_json(first.state.model_dump_json()))
    assert first.add_step(paper_step()[:9], 1, 10, 5) == second.add_step(paper_step()[:9], 1, 10, 5)
    assert first.report() == second.report()


def test_tiles_are_checked_and_the_best_is_chosen():
    stock = estimate_matmul(EstimateRequest(shape=(2048, 2048, 2048), tile=(64, 64, 32)))
    assert stock.l1.used_bytes == 44_288
    assert estimate_matmul(EstimateRequest(shape=(2048, 2048, 2048))).kernel_seconds < stock.kernel_seconds
    with pytest.raises(SettingError, match="= 68,864 bytes, of 65,536"):
        estimate_matmul(EstimateRequest(shape=(512, 512, 512), tile=(64, 64, 64)))
    with pytest.raises(SettingError, match="4/8/4"):
        estimate_matmul(EstimateRequest(shape=(512, 512, 512), tile=(64, 60, 32)))


def test_a_step_of_both_types_is_reported_by_type():
    plain = Call(256, 768, 3072, "forward", True, 0.001)
    report = report_of([plain, plain._replace(role="input_gradient", int8=True)], zero_copy=True)
    first, second = report.shapes
    assert [(shape.factor_type, shape.tiling.k_blocks) for shape in report.shapes] == [("bfloat16", 1), ("int8", 3)]
    assert report.int8.peak_flops_per_second == 2 * report.array.peak_flops_per_second
    assert first.modelled_seconds.convert == second.modelled_seconds.copy_ == 0
    host_bytes = 2 * 5 * (256 * 768 + 768 * 3072) + (3 + 1) * 4 * 256 * 3072  # which zero_copy does not save
    assert second.modelled_seconds.convert == pytest.approx(host_bytes / 45e9)
    assert "assumed" in report.notes[-1]
    assert report_of([plain]).int8 is None


def test_an_int8_estimate_has_half_the_reads_and_a_result_for_each_block():
    wide, narrow = (
        estimate_matmul(EstimateRequest(shape=(256, 1024, 128), tile=(64, 64, 32), factor_type=name))
        for name in ("bfloat16", "int8")
    )
    assert (narrow.tile, narrow.l1) == ((64, 128, 32), wide.l1)
    assert (2 * narrow.traffic.a_bytes, narrow.traffic.c_bytes) == (wide.traffic.a_bytes, 4 * wide.traffic.c_bytes)


def test_a_fused_update_stays_on_the_host():
    """The two calls have the same FLOPs, so 4 of the fused call's 5 ms are its update."""
    plain = Call(256, 768, 3072, "forward", True, 0.001)
    fused = Call(768, 256, 3072, "weight_gradient", False, 0.005, fused=True)
    assert report_of([plain, fused]).projection.replaced_host_seconds == pytest.approx(0.002)
    narrow = [plain._replace(host_seconds=0.0005, int8=True), fused._replace(int8=True)]
    assert report_of([plain, *narrow]).projection.replaced_host_seconds == pytest.approx(0.002)
