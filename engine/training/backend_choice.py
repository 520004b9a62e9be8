"""From a run's settings to its backend."""

from threadpoolctl import threadpool_limits

from tiletune.engine.backends.cpu import Float32Backend, NpuBackend
from tiletune.engine.backends.protocol import Arithmetic
from tiletune.engine.kernels.native import NativeOps, choose_kernel
from tiletune.engine.kernels.reference import Ops
from tiletune.engine.machine import usable_cores
from tiletune.engine.models.config import Config
from tiletune.engine.models.registry import read_config
from tiletune.engine.npu.exact import ExactNpuBackend
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.recorder import Recorder
from tiletune.engine.training.spec import BackendName, Host, RunSpec

# 8-bit products lose to `avx2_int16`. They have never been timed on Arm, nor on the old CPUs that take `avx2`.
_GAINS_FROM_INT8 = {"avx512_bf16", "avx512_vnni", "avx_vnni"}
_LEAST_WIDTH = 256  # a narrower model gains no time from any shortcut
_PACKED_BYTES = 66 / 64  # of a weight, with its share of a block's unit and sum
_MOST_PACKED_BYTES = 500e6


def fastest_arithmetic(host: Host, config: Config, *, has_pairs: bool = False) -> Arithmetic:
    """Returns the arithmetic that takes each shortcut from which a model gains on this CPU.

    Pairs get no 8-bit products. The gradients of two similar replies nearly cancel, and their rounding errors do not.
    """
    if config.body().tokens.width < _LEAST_WIDTH:
        return "bfloat16"
    return "int8" if choose_kernel(host.kernel) in _GAINS_FROM_INT8 and not has_pairs else "sampled"


def packed_bytes(spec: RunSpec, config: Config) -> float:
    """Returns the size of a run's 8-bit copy of its frozen weights. Where memory may be short, it keeps none."""
    if spec.arithmetic != "int8" or not spec.lora or spec.lora.quantization or spec.recompute:
        return 0
    size = _PACKED_BYTES * sum(layer.inputs * layer.outputs for layer in spec.lora.adapted_layers(config.body()))
    return size if size <= _MOST_PACKED_BYTES else 0


def backend_for(spec: RunSpec, host: Host) -> Recorder:
    packs_once = bool(packed_bytes(spec, read_config(spec.model_folder)))
    return choose_backend(host, spec.backend, spec.npu, spec.arithmetic, packs_once=packs_once)


def choose_backend(
    host: Host,
    name: BackendName = "npu",
    npu: NpuOptions | None = None,
    arithmetic: Arithmetic = "bfloat16",
    *,
    packs_once: bool = False,
) -> Recorder:
    """Returns a backend, under a recorder of its products.

    This also sets the threads of numpy's BLAS for the whole process. Beside our own, its idle threads would spin.
    """
    threads = host.threads or usable_cores()
    threadpool_limits(threads if name == "cpu" else 1, user_api="blas")
    if name == "cpu":
        return Recorder(Float32Backend(Ops(), threads))
    ops = NativeOps(host.kernel, threads)
    if npu and npu.exact:
        return Recorder(ExactNpuBackend(ops, threads, npu, arithmetic))
    return Recorder(NpuBackend(ops, threads, arithmetic, packs_once=packs_once))
