"""A large model through the service: memory from loading to export, step time and first loss, beside PyTorch.

A case names how the weights are held: `q8_0`, `q4_0`, `bfloat16` or `float32` (the backend `cpu`) with LoRA, or `full`.
It is recomputed, unless it ends in `:kept`. `torch` is the peer, with peft and gradient checkpointing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks.training import KEEP_PAGES
from tests.live import JOBS, Service
from tests.tiny import SAMPLE
from tiletune.engine import hub
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.machine import cpu_name, usable_cores

HOLDINGS: dict[str, dict[str, Any]] = {
    "q8_0": {"lora": {"quantization": "q8_0"}},
    "q4_0": {"lora": {"quantization": "q4_0"}},
    "bfloat16": {"lora": {}},
    "float32": {"lora": {}, "backend": "cpu"},
    "full": {},
}
CASES = [*HOLDINGS, *(f"{holding}:kept" for holding in HOLDINGS), "torch"]
COLUMNS = ("Case", "Step", "Estimated", "First loss", "Training", "Estimated", "Answering", "Export")


class Measured(NamedTuple):
    """Holds a case's figures, in the order of the columns. Each number of bytes is the peak of one process."""

    step_seconds: float
    estimated_step_seconds: float | None = None
    first_loss: float | None = None
    training_bytes: int | None = None
    estimated_bytes: int | None = None
    answering_bytes: int | None = None
    export_bytes: int | None = None

    def cells(self) -> list[str]:
        seconds = [f"{value:.1f} s" if value else "" for value in self[:2]]
        sizes = [f"{value / 1e9:.2f} GB" if value else "" for value in self[3:]]
        return [*seconds, f"{self.first_loss:.4f}" if self.first_loss else "", *sizes]


def peak_bytes_during(action: Callable[[], object], service: Service, module: str) -> int:
    """Returns the largest resident size that one of the service's processes is seen with during an action."""
    peak, process = 0, None
    with ThreadPoolExecutor(1) as beside:
        done = beside.submit(action)
        while not done.done():
            time.sleep(0.02)
            with suppress(psutil.NoSuchProcess):
                if process := process or service.process(module):
                    peak = max(peak, process.memory_info().rss)
    done.result()
    return peak


def run_ours(case: str, text: Path, folder: Path, options: argparse.Namespace) -> Measured:
    holding, _, kept = case.partition(":")
    h = {"max_steps": options.steps, "batch_size": options.batch_size, "sequence_length": options.length}
    fields = HOLDINGS[holding] | {"model": options.model, "recompute": not kept}
    fields |= {"sample_prompts": "auto"} if options.samples else {"data": {"validation_fraction": 0}}
    with Service(folder, HF_HUB_OFFLINE=os.environ.get("HF_HUB_OFFLINE", "0")) as service:
        service.http.timeout = None
        body = service.body(h | {"learning_rate": 1e-4}, training_file=service.upload(text.read_bytes()), **fields)
        estimate = service.post("/v1/fine_tuning/previews", body)["estimate"]
        job_id = service.post(JOBS, body)["id"]
        service.http.get(f"{JOBS}/{job_id}/stream")  # waits without polling
        job = service.until(job_id, "succeeded")
        rows = [row for row in service.metrics(job_id) if row["step"]]
        measured = Measured(
            step_seconds=median(row["seconds"] for row in rows[1:] or rows),
            estimated_step_seconds=estimate["seconds"] / estimate["steps"],
            first_loss=rows[0]["train_loss"],
            training_bytes=job["results"]["peak_memory_bytes"],
            estimated_bytes=estimate["peak_memory_bytes"],
        )

        def answer() -> None:
            service.post("/v1/completions", {"model": job["fine_tuned_model"], "prompt": "The", "max_tokens": 2})

        def export() -> None:
            with service.http.stream("GET", f"{JOBS}/{job_id}/download?{options.export}") as response:
                for _ in response.raise_for_status().iter_raw():
                    pass

        if case in options.shipped:
            measured = measured._replace(
                answering_bytes=peak_bytes_during(answer, service, "child.generation"),
                export_bytes=peak_bytes_during(export, service, "child.download"),
            )
        service.http.delete(f"{JOBS}/{job_id}")
    return measured


def run_torch(text: Path, options: argparse.Namespace) -> Measured:
    arguments = [str(text), hub.repository_of(options.model), str(options.batch_size), str(options.length)]
    arguments += ["--lora", "--checkpointing"]
    arguments += ["--float32"] * (kernel_names()[0] != "avx512_bf16")  # without that hardware, bfloat16 slows torch
    arguments += ["--eager"] * options.eager
    command = [sys.executable, "-m", "benchmarks.torch_steps", *arguments]
    pipes = {"input": f"{options.steps}\n", "stdout": subprocess.PIPE, "text": True}
    peer = json.loads(subprocess.run(command, env=os.environ | KEEP_PAGES, check=True, **pipes).stdout)
    return Measured(median(peer["seconds"][1:] or peer["seconds"]), training_bytes=peer["peak_memory_bytes"])


def comparisons(results: dict[str, Measured]) -> list[str]:
    lines, peer = [], results.get("torch")
    reference = results.get("float32") or results.get("float32:kept")
    for case, ours in results.items():
        if ours is peer:
            continue
        facts = [f"the memory estimate is off by {ours.estimated_bytes / ours.training_bytes - 1:+.0%}"]
        if kept := results.get(f"{case}:kept"):
            facts.append(f"recomputation adds {ours.step_seconds / kept.step_seconds - 1:.0%} to a step")
        if peer:
            facts.append(f"its speed is {peer.step_seconds / ours.step_seconds:.2f} times PyTorch's")
        if reference and ours is not reference:
            facts.append(f"its first loss is {ours.first_loss - reference.first_loss:+.4f} from float32's")
        lines.append(f"- `{case}`: {'; '.join(facts)}.")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3, help="The first is timed only if it is the only one.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["q8_0", "q4_0", "q8_0:kept", "float32", "torch"])
    parser.add_argument("--shipped", nargs="*", default=["q8_0", "q4_0"], help="The cases that answer and export.")
    parser.add_argument("--export", default="format=gguf&dtype=q4_0", help="The download's query.")
    parser.add_argument("--samples", action="store_true", help="Validate and write samples, as a default job does.")
    parser.add_argument("--eager", action="store_true", help="Do not compile the peer.")
    parser.add_argument("--text", type=Path, help="By default, the bundled sample is repeated.")
    options = parser.parse_args()
    print(f"{cpu_name()}, {usable_cores()} cores. {options.model}, {options.batch_size} × {options.length} tokens.")
    print("An estimated step includes its share of the loading. All else is measured.\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        text = options.text or Path(scratch, "text.txt")
        if not options.text:
            text.write_text(SAMPLE.read_text() * 20)
        for case in options.cases:
            is_peer = case == "torch"
            results[case] = (
                run_torch(text, options) if is_peer else run_ours(case, text, Path(scratch, "data"), options)
            )
            print(f"| {' | '.join([f'`{case}`', *results[case].cells()])} |", flush=True)
    print("", *comparisons(results), sep="\n")


if __name__ == "__main__":
    main()
