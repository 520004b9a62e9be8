"""Generation through the service, interleaved: one prompt against 16, and against llama.cpp and transformers.

python -m benchmarks.decode [MODEL] [--llama-bench PATH] [--no-peers] [--temperature T]

llama.cpp's `llama-bench` must have been built for this CPU, since a generic build is several times slower. It gets the
same threads, and the same model in bfloat16.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from tests.live import Service
from tests.tiny import SAMPLE
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name, usable_cores
from tiletune.engine.text.tokenizer import load_tokenizer

TOKENS, PROMPT_TOKENS = 100, 512
# Their first words differ, so that none of the reading is shared.
WRITERS = "Keepers Sons Pilots Nuns Bakers Farmers Miners Judges Lords Clerks Guards Owners Wives Twins Earls Uncles"
PROMPTS = [f"{writers} of the lighthouse wrote in their log:" for writers in WRITERS.split()]
ONE = "tiletune, 1 prompt"

Run = Callable[[], float]  # returns tokens a second


def timed(work: Callable[..., int], *arguments: object) -> Run:
    """Makes a run of a function that returns a number of tokens."""

    def run() -> float:
        start = time.perf_counter()
        return work(*arguments) / (time.perf_counter() - start)

    return run


def our_runs(service: Service, model: str, folder: Path, temperature: float) -> dict[str, Run]:
    """Returns the ways to ask the service. Stop tokens are ruled out, so that every text has the same length."""
    body = {"model": model, "template": "raw", "max_tokens": TOKENS, "temperature": temperature}
    tokenizer = load_tokenizer(folder)
    body["logit_bias"] = dict.fromkeys(tokenizer.stop_tokens, -100)

    def ask(prompt: str | list[str]) -> int:
        return service.post("/v1/completions", body | {"prompt": prompt})["usage"]["completion_tokens"]

    def ask_apart() -> int:
        with ThreadPoolExecutor(len(PROMPTS)) as pool:
            return sum(pool.map(ask, PROMPTS))

    def read(prompt: str) -> int:
        return service.post("/v1/completions", body | {"prompt": prompt, "max_tokens": 1})["usage"]["prompt_tokens"]

    return {
        ONE: timed(ask, PROMPTS[0]),
        f"tiletune, a list of {len(PROMPTS)} prompts": timed(ask, PROMPTS),
        f"tiletune, {len(PROMPTS)} requests at once": timed(ask_apart),
        "tiletune, reading a prompt": timed(
            read, tokenizer.decode(tokenizer.encode(SAMPLE.read_text())[:PROMPT_TOKENS])
        ),
    }


def llama_runs(service: Service, model: str, program: Path, scratch: Path) -> dict[str, Run]:
    """Returns llama.cpp's writing and reading, as it times them itself, with the export of a job of one tiny step."""
    job = service.train({"max_steps": 1}, model=model, lora={}, data={"validation_fraction": 0})
    service.download(job["id"], format="gguf", dtype="bfloat16").extractall(scratch)

    def run(prompt_tokens: int, written_tokens: int) -> float:
        command = [program, "-m", next(scratch.glob("*.gguf")), "-t", usable_cores(), "-r", 1, "-o", "json"]
        command += ["-p", prompt_tokens, "-n", written_tokens]
        (result,) = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
        return result["avg_ts"]

    return {
        "llama.cpp, 1 prompt": partial(run, 0, TOKENS),
        "llama.cpp, reading a prompt": partial(run, PROMPT_TOKENS, 0),
    }


def peer_runs(folder: Path) -> dict[str, Run]:
    """Returns transformers' greedy decoding of one prompt, in both precisions."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(folder)(PROMPTS[0], return_tensors="pt")

    def decode(peer: AutoModelForCausalLM) -> int:
        ids = peer.generate(**inputs, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
        return ids.shape[1] - inputs.input_ids.shape[1]

    return {
        f"transformers, {dtype}, 1 prompt": timed(decode, AutoModelForCausalLM.from_pretrained(folder, dtype=dtype))
        for dtype in (torch.float32, torch.bfloat16)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="gpt2")
    parser.add_argument("--no-peers", action="store_true", help="leave transformers out")
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--temperature", type=float, default=0, help="for tiletune")
    arguments = parser.parse_args()
    folder = hub.fetch(hub.repository_of(arguments.model))
    with tempfile.TemporaryDirectory() as data, Service(Path(data)) as service:
        runs = our_runs(service, arguments.model, folder, arguments.temperature)
        runs |= {} if arguments.no_peers else peer_runs(folder)
        if arguments.llama_bench:
            runs |= llama_runs(service, arguments.model, arguments.llama_bench, Path(data, "export"))
        rates: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(1 + arguments.rounds):  # the first round loads the model, and is not counted
            for name, run in runs.items():
                rates[name].append(run())
    print(f"{cpu_name()}; {arguments.model}; measured, in tokens a second, the median of {arguments.rounds} rounds")
    for name, values in rates.items():
        rate = median(values[1:])
        print(f"{name}: {rate:.0f}, which is {rate / median(rates[ONE][1:]):.2f} times the first")


if __name__ == "__main__":
    main()
