"""Steps of DPO against TRL's, interleaved, on the same pairs of examples/brevity.jsonl.

Each side has a process of its own, and has computed the reference beforehand. TRL has bfloat16 autocast where the CPU
has it, and is timed with glibc's allocator both as it is and keeping its pages: the better figure of the two counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.runs import dataset, hyperparameters
from tiletune.engine import hub
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.machine import cpu_name, peak_memory_bytes, usable_cores
from tiletune.engine.text.counts import counted
from tiletune.engine.training import events, run
from tiletune.engine.training.spec import Host, Lora, RunSpec

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = Path(__file__).parents[1] / "examples/brevity.jsonl"
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}
SIDES = {"tiletune": {}, "TRL": {}, "TRL, keeping its pages": KEEP_PAGES}


class Turns:
    """Has a side take one step for each line on standard input, and report it."""

    def wait(self) -> None:
        print("ready", flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self._start = time.perf_counter()

    def report(self) -> None:
        print(json.dumps([time.perf_counter() - self._start, peak_memory_bytes()]), flush=True)


def our_steps(spec: RunSpec, scratch: Path) -> None:
    turns, has_begun = Turns(), False
    for event in run.train(spec, scratch, Host()):
        if isinstance(event, events.Stepped):
            if has_begun:
                turns.report()
            has_begun = True
            turns.wait()


def their_steps(spec: RunSpec, scratch: Path, *, compiled: bool) -> None:
    from peft import LoraConfig
    from transformers import TrainerCallback

    from benchmarks.trl_steps import trainer_for

    turns, train, h = Turns(), Dataset(spec.dataset_folder).train, spec.hyperparameters

    class Timing(TrainerCallback):
        def on_step_end(self, _args: object, state: object, *_: object, **__: object) -> None:
            if state.global_step > 1:
                turns.report()
            turns.wait()

    settings = h.model_dump(include={"max_steps", "learning_rate", "max_grad_norm", "beta"})
    settings |= {"per_device_train_batch_size": h.batch_size, "logging_strategy": "no", "torch_compile": compiled}
    adapter = spec.lora and LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    pairs = [train[index] for index in range(len(train))]
    trainer = trainer_for(spec.model_folder, pairs, scratch, adapter, bf16="avx512_bf16" in kernel_names(), **settings)
    trainer.add_callback(Timing())
    trainer.train()


def compare(spec: RunSpec, steps: int, flags: list[str]) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    figures: dict[str, list[list[float]]] = {side: [] for side in SIDES}
    with ExitStack() as stack:
        processes = {}
        for side, variables in SIDES.items():
            command = [sys.executable, "-m", "benchmarks.preference", "--side", side, spec.model_dump_json(), *flags]
            processes[side] = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, **pipes))
            next(line for line in processes[side].stdout if line == "ready\n")
        for _ in range(steps):
            for side, process in processes.items():
                print(file=process.stdin, flush=True)
                figures[side].append(json.loads(process.stdout.readline()))
                process.stdout.readline()
    for side, rows in figures.items():
        seconds, peaks = zip(*rows, strict=True)
        print(f"| {'LoRA' if spec.lora else 'Full'} | {side} | {median(seconds):.2f} s | {max(peaks) / 1e9:.2f} GB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="that are timed, after one that is not")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--only", choices=("full", "lora"))
    parser.add_argument("--compile", action="store_true", help="have TRL use torch.compile")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.side:
            spec = RunSpec.model_validate_json(options.side[1])
            if options.side[0] == "tiletune":
                our_steps(spec, scratch)
            else:
                their_steps(spec, scratch, compiled=options.compile)
            return
        model = hub.fetch(SMOL)
        count = (options.steps + 1) * options.batch_size
        data = dataset(PAIRS, model, scratch, validation_fraction=0, max_examples=count)
        h = {"max_steps": 1000, "batch_size": options.batch_size, "sequence_length": data.summary.sequence_length}
        h = hyperparameters(**h, learning_rate=1e-5, max_grad_norm=1.0, beta=0.1)
        fields = {"model_folder": model, "dataset_folder": data.folder, "hyperparameters": h, "shuffle": False}
        print(f"{cpu_name()}, {counted(usable_cores(), 'core')}, {options.batch_size} pairs a step. All measured.\n")
        print("| Job | Program | Step | Peak memory |\n|---|---|---|---|", flush=True)
        for kind, lora in (("full", None), ("lora", Lora())):
            if options.only in (None, kind):
                spec = RunSpec(**fields, lora=lora, eval_every=1000, checkpoint_every=1000)
                compare(spec, options.steps, ["--compile"] * options.compile)


if __name__ == "__main__":
    main()
