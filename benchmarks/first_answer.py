"""The time and the memory to a loaded model's first answer, and the time of each later one, against two peers.

python -m benchmarks.first_answer [--rounds 5]

Each side runs in a new process, and the sides take turns. The cold time runs from the process's start to its first
answer, with the files in the system's cache and no network. The warm time is the median of 300 single rows. The peers
stop at the vector, so they are spared the head. Each figure is the median of the rounds.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tiletune
from benchmarks.prediction import MODEL, ONNX_COPY, ROOT, read
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name

_TIMING = """
print(flush=True)
import json, statistics, time
times = []
for text in json.loads(input()):
    start = time.perf_counter()
    answer(text)
    times.append(time.perf_counter() - start)
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps([1000 * statistics.median(times), int(peak.split()[1]) / 1000]))
"""


def programs(saved: Path) -> dict[str, str]:
    from huggingface_hub import hf_hub_download

    base, onnx = hub.fetch(MODEL), hf_hub_download(ONNX_COPY, "onnx/model.onnx")
    return {
        "tiletune": f"import tiletune; answer = tiletune.load({str(saved)!r}).predict",
        "sentence-transformers": f"""
from sentence_transformers import SentenceTransformer
answer = SentenceTransformer({str(base)!r}, device="cpu").encode""",
        "ONNX Runtime": f"""
import os, numpy, onnxruntime, tokenizers
tokenizer = tokenizers.Tokenizer.from_file({str(base / "tokenizer.json")!r})
tokenizer.no_padding()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = len(os.sched_getaffinity(0))
session = onnxruntime.InferenceSession({onnx!r}, options)
def answer(text):
    ids = numpy.array([tokenizer.encode(text).ids])
    inputs = {{"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": 0 * ids}}
    return session.run(None, inputs)[0].mean(1)""",
    }


def measure(program: str, texts: list[str]) -> list[float]:
    start, command = time.perf_counter(), [sys.executable, "-c", f"{program}\nanswer('My lamp came broken.'){_TIMING}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as side:
        side.stdout.readline()
        cold = time.perf_counter() - start
        return [cold, *json.loads(side.communicate(json.dumps(texts).encode())[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, file = parser.parse_args().rounds, ROOT / "examples/tickets.csv"
    with tempfile.TemporaryDirectory() as folder:
        tiletune.train(file, output=Path(folder, "router"), model=MODEL)
        sides, texts = programs(Path(folder, "router")), [row[0] for row in read(file)[:300]]
        measured = [{name: measure(program, texts) for name, program in sides.items()} for _ in range(rounds)]
    print(cpu_name())
    for name in sides:
        cold, warm, memory = map(statistics.median, zip(*(each[name] for each in measured), strict=True))
        print(f"{name:22} cold {cold:5.2f} s   warm {warm:5.2f} ms   peak {memory:4.0f} MB")


if __name__ == "__main__":
    main()
