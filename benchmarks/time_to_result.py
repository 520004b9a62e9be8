"""From a cold start to a model that labels texts well enough, against a transformers `Trainer` script.

python -m benchmarks.time_to_result [TRAIN.csv TEST.csv] [--target 0.9] [--epochs 1 2 3]

Each side trains for the first number of epochs, and starts afresh with the next until its model reaches the target on
the test rows. A run's time goes from the start of its process to its saved model. So that both sides do the same work,
ours holds no rows out and drops no words. Each file has a header, a column of texts and then a column of labels.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.few_rows import evaluate, read, train_on
from benchmarks.training import KEEP_PAGES, SMOL
from tests.live import Service, environment
from tests.tiny import ROOT
from tiletune.engine import hub
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.machine import cpu_name, usable_cores

BATCH_SIZE, LEARNING_RATE = 16, 3e-4


class Result(NamedTuple):
    seconds: float
    scoring_seconds: float
    accuracy: float


def run_ours(options: argparse.Namespace, steps: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder))
        start = time.perf_counter()
        with service:
            h = {"max_steps": steps, "batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE, "word_dropout": 0}
            fields = {"model": options.model, "hyperparameters": h, "data": {"validation_fraction": 0}}
            model = train_on(service, read(options.train), **fields)["fine_tuned_model"]
            trained = time.perf_counter()
            accuracy = evaluate(service, model, read(options.test))["scores"]["accuracy"]
            return Result(trained - start, time.perf_counter() - trained, accuracy)


def run_peer(options: argparse.Namespace, steps: int) -> Result:
    arguments = [options.train, options.test, options.model, BATCH_SIZE, steps, LEARNING_RATE]
    arguments += ["--bfloat16"] * (kernel_names()[0] == "avx512_bf16") + ["--compile"] * options.compile
    command = [sys.executable, "-m", "benchmarks.trainer_script", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment(**KEEP_PAGES), stdout=subprocess.PIPE, text=True) as peer:
        next(line for line in peer.stdout if line == "trained\n")
        trained = time.perf_counter()
        accuracy = float(peer.stdout.readline())
        return Result(trained - start, time.perf_counter() - trained, accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path, nargs="?", default=ROOT / "examples/tickets.csv")
    parser.add_argument("test", type=Path, nargs="?", default=ROOT / "examples/new_tickets.csv")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--target", type=float, default=0.7, help="the accuracy to reach; 0.9 for Banking77")
    parser.add_argument("--epochs", type=float, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--compile", action="store_true", help="compile the peer, which repays only a long run")
    options = parser.parse_args()
    hub.fetch(options.model)
    rows = len(read(options.train))

    print(f"{cpu_name()}, {usable_cores()} cores. All measured.\n")
    print("| | Epochs | To a saved model | Scoring the test rows | Accuracy |\n|---|---|---|---|---|")
    sides, reached = {"tiletune": run_ours, "Trainer": run_peer}, {}
    for epochs in options.epochs:
        for name in [name for name in sides if name not in reached]:
            seconds, scoring, accuracy = sides[name](options, math.ceil(epochs * rows / BATCH_SIZE))
            print(f"| {name} | {epochs:g} | {seconds:.0f} s | {scoring:.0f} s | {accuracy:.1%} |", flush=True)
            if accuracy >= options.target:
                reached[name] = seconds
    if len(reached) == len(sides):
        print(f"\ntiletune reaches {options.target:.0%} {reached['Trainer'] / reached['tiletune']:.2f} times as fast.")
    else:
        print(f"\nShort of {options.target:.0%}: {', '.join(name for name in sides if name not in reached)}.")


if __name__ == "__main__":
    main()
