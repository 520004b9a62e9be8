"""Where a training step goes: by operation, by matmul shape, and the share that more threads cannot shorten.

python -m benchmarks.step_profile [MODEL] [--batch 4] [--length 64] [--trained N] [--lora] [--threads N] [--kernel K]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Any

from tests import runs
from tiletune.engine import hub
from tiletune.engine.kernels import _native
from tiletune.engine.machine import cpu_name
from tiletune.engine.models.weights import Weights
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import Stepper

SERIAL = "Python and numpy"


def time_kernels(spent: Counter[str], clock: Callable[[], float]) -> None:
    """Makes each C function add its seconds to `spent`."""

    def timed(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = clock()
            result = kernel(*arguments)
            spent[name] += clock() - start
            return result

        return call

    for name, kernel in list(vars(_native).items()):
        if callable(kernel) and not name.startswith("_"):
            setattr(_native, name, timed(name, kernel))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="gpt2")
    for name, default in (("--batch", 4), ("--length", 64), ("--trained", 0), ("--threads", None), ("--steps", 9)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--kernel")
    parser.add_argument("--arithmetic", default="bfloat16")
    options = parser.parse_args(arguments)
    host, spent = Host(threads=options.threads, kernel=options.kernel), Counter()
    backend = choose_backend(host, arithmetic=options.arithmetic, packs_once=True)
    clock = time.thread_time if backend.threads == 1 else time.perf_counter
    time_kernels(spent, clock)
    h = runs.hyperparameters(batch_size=options.batch, sequence_length=options.length, max_grad_norm=1.0)
    stepper = Stepper(
        Weights(hub.fetch(hub.repository_of(options.model))), backend, h, Lora() if options.lora else None, 0
    )
    untrained = options.length - options.trained if options.trained else 0
    operations, shapes = [], []
    for number in range(1, options.steps + 2):  # the first step touches fresh memory, and is not counted
        examples = runs.random_examples([options.length] * options.batch, number, untrained=untrained)
        spent.clear()
        start = clock()
        with backend.recording() as calls:
            stepper.step(examples, number, 1e-5)
        spent[SERIAL] = clock() - start - spent.total()
        operations.append(spent.copy())
        shapes.append(Counter())
        for call in calls:
            shapes[-1][call[:3], call.fused] += call.host_seconds

    seconds = {name: median(each[name] for each in operations[1:]) for name, _ in spent.most_common()}
    total = sum(seconds.values())
    print(f"{cpu_name()}, kernel {backend.ops.kernel}, {backend.threads} threads: {total:.3f} s a step, measured.\n")
    print("| Operation | ms | Share |\n|---|---|---|")
    for name, own in seconds.items():
        print(f"| {name} | {1e3 * own:.1f} | {own / total:.1%} |")
    if backend.threads == 1:
        serial = seconds[SERIAL] / total
        print(f"\nModelled by Amdahl's law, 8 threads give at most {1 / (serial + (1 - serial) / 8):.1f} times one.")
    print("\n| M × K × N | Calls | ms | GFLOP/s |\n|---|---|---|---|")
    for shape, fused in (each for each in shapes[-1] if all(each in step for step in shapes[1:])):
        own = [call for call in calls if (call[:3], call.fused) == (shape, fused)]
        took = median(each[shape, fused] for each in shapes[1:])
        name, rate = " × ".join(map(str, shape)) + ", with AdamW" * fused, sum(call.flops for call in own) / took
        print(f"| {name} | {len(own)} | {1e3 * took:.1f} | {rate / 1e9:.0f} |")


if __name__ == "__main__":
    main()
