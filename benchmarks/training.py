"""Jobs through the service against PyTorch, interleaved and both clipping; then threads, start-up and a profile.

With --avx2, both sides are held to AVX2, as on a CPU that has no more.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks import step_profile
from tests.live import JOBS, Service
from tests.tiny import SAMPLE
from tiletune.engine import hub
from tiletune.engine.kernels.native import NativeOps, kernel_names
from tiletune.engine.machine import cpu_name, usable_cores

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
WARM_UP_STEPS = 2


class Case(NamedTuple):
    model: str = "gpt2"
    batch: int = 4
    length: int = 64
    lora: bool = False
    kernel: str = ""
    arithmetic: str = "auto"
    threads: int = 0
    steps: int = 8  # timed in each round


SHAPES = {(4, 64): 8, (4, 128): 4, (1, 1024): 3}  # each with its steps. A default job on text has the second
AGAINST_TORCH = {
    f"{name}, {'LoRA' if lora else 'full'}, {batch} × {length}": Case(model, batch, length, lora, steps=steps)
    for name, model, shapes in (
        ("GPT-2", "gpt2", SHAPES),
        ("SmolLM2", SMOL, SHAPES),
        ("MiniLM", MINI_LM, {(32, 32): 12}),
    )
    for lora in (False, True)
    for (batch, length), steps in shapes.items()
}
FIRST_STEPS = {
    "at 4 × 64 with no validation": {"hyperparameters": {"sequence_length": 64}, "data": {"validation_fraction": 0}},
    "with every default": {},
}


class Timed(NamedTuple):
    step_seconds: float
    peak_memory_bytes: int


def labelled_rows(length: int) -> bytes:
    """Returns a table whose texts all have so many tokens, with the two that an encoder adds."""
    draws, words = random.Random(0), ["the", "a", "of", "in", "and", "to", "is", "it"]
    rows = (f"{' '.join(draws.choices(words, k=length - 2))},{draws.choice('xy')}\n" for _ in range(512))
    return "".join(["text,label\n", *rows]).encode()


def run_ours(case: Case, text: Path, folder: Path) -> Timed:
    variables = {"TILETUNE_KERNEL": case.kernel, "TILETUNE_THREADS": str(case.threads or ""), "HF_HUB_OFFLINE": "0"}
    h = {"max_steps": WARM_UP_STEPS + case.steps, "batch_size": case.batch, "sequence_length": case.length}
    h |= {"learning_rate": 1e-4, "max_grad_norm": 1.0}
    with Service(folder, **variables) as service:
        fields = {"model": case.model, "lora": {} if case.lora else None, "data": {"validation_fraction": 0}}
        content, name, tokens = text.read_bytes(), "text.txt", case.batch * case.length
        if case.model == MINI_LM:
            content, name, tokens = labelled_rows(case.length), "rows.csv", tokens - 2 * case.batch
            h["word_dropout"] = 0
        job_id = service.submit(h, training_file=service.upload(content, name), arithmetic=case.arithmetic, **fields)
        service.http.get(f"{JOBS}/{job_id}/stream", timeout=None)  # waits without polling
        rows = [row for row in service.metrics(job_id)[WARM_UP_STEPS:] if row["tokens"] == tokens]
        peak = service.job(job_id)["results"]["peak_memory_bytes"]
        service.http.delete(f"{JOBS}/{job_id}")
    return Timed(median(row["seconds"] for row in rows), peak)


def against_torch(case: Case, text: Path, folder: Path, rounds: int) -> list[str]:
    arguments = [str(text), hub.repository_of(case.model), str(case.batch), str(case.length), *["--lora"] * case.lora]
    arguments += ["--float32"] * (case.kernel != "avx512_bf16")  # without that hardware, autocast only slows torch
    variables = os.environ | KEEP_PAGES | (ONLY_AVX2 if case.kernel.startswith("avx2") else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-m", "benchmarks.torch_steps", *arguments], env=variables, **pipes) as peer:

        def peer_steps(count: int) -> Any:
            print(count, file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        peer_steps(3)
        ours, theirs = [], []
        for _ in range(rounds):
            ours.append(run_ours(case, text, folder))
            theirs.append(median((reply := peer_steps(case.steps))["seconds"]))
    seconds = median(run.step_seconds for run in ours)
    return [
        f"{seconds:.3f} s",
        f"{median(theirs):.3f} s",
        f"{median(theirs) / seconds:.2f}",
        f"{max(run.peak_memory_bytes for run in ours) / 1e9:.2f} GB",
        f"{reply['peak_memory_bytes'] / 1e9:.2f} GB",
    ]


def seconds_to_first_step(text: Path, folder: Path, kernel: str, fields: dict[str, Any]) -> float:
    with Service(folder, TILETUNE_KERNEL=kernel, HF_HUB_OFFLINE="0") as service:
        body = {"model": "gpt2", "training_file": service.upload(text.read_bytes()), **fields}
        start = time.perf_counter()
        job_id = service.post(JOBS, body)["id"]
        with service.http.stream("GET", f"{JOBS}/{job_id}/stream") as stream:
            next(line for line in stream.iter_lines() if line.startswith("id: 1:"))
        seconds = time.perf_counter() - start
        service.post(f"{JOBS}/{job_id}/cancel")
        service.until(job_id, "cancelled")
    return seconds


@contextmanager
def one_core_loaded() -> Iterator[None]:
    """Keeps another program busy on one core, which is then as good as a slow one. This needs Linux."""
    with psutil.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            load.cpu_affinity(load.cpu_affinity()[-1:])
            yield
        finally:
            load.kill()


def thread_lines(case: Case, text: Path, folder: Path, rounds: int) -> list[str]:
    times = []
    for _ in range(rounds):
        on_all, on_one = (run_ours(each, text, folder).step_seconds for each in (case, case._replace(threads=1)))
        with one_core_loaded():
            times.append((on_all, on_one, run_ours(case, text, folder).step_seconds))
    on_all, on_one, loaded = map(median, zip(*times, strict=True))
    cores = usable_cores()
    return [
        f"- {cores} threads are {on_one / on_all:.2f} times as fast as one.",
        f"- With one core half taken, a step takes {loaded / on_all:.2f} times as long. Perfect sharing would give "
        f"{cores / (cores - 0.5):.2f}, and the slow core's pace 2.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=SAMPLE)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, help="timed in each round, if not the row's own number")
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--arithmetic", default="auto")
    parser.add_argument("--only", default="", help="run the rows whose name holds this, or: threads, start, profile")
    options = parser.parse_args()
    kernel = next(name for name in kernel_names() if name.startswith("avx2") or not options.avx2)

    def as_asked(case: Case) -> Case:
        return case._replace(kernel=kernel, arithmetic=options.arithmetic, steps=options.steps or case.steps)

    peak = max(NativeOps(kernel, usable_cores()).measure_peak() for _ in range(10)) / 1e9
    print(f"{cpu_name()}, {usable_cores()} cores, kernel {kernel}, {peak:.0f} GFLOP/s at its peak. All measured.\n")
    print("| Job | Step | PyTorch | Speed-up | Peak memory | PyTorch |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        text, folder = options.text, Path(scratch)
        for name, case in AGAINST_TORCH.items():
            if options.only in name:
                cells = against_torch(as_asked(case), text, folder, options.rounds)
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if options.only in ("", "threads"):
            print("", *thread_lines(as_asked(Case(steps=4)), text, folder, options.rounds), sep="\n", flush=True)
        for name, fields in FIRST_STEPS.items() if options.only in ("", "start") else ():
            waited = median(seconds_to_first_step(text, folder, kernel, fields) for _ in range(options.rounds))
            print(f"- From submit to the end of step 1, {name}: {waited:.1f} s.", flush=True)
    if options.only in ("", "profile"):
        step_profile.main(["--kernel", kernel, "--threads", "1"])


if __name__ == "__main__":
    main()
