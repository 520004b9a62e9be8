"""Rows a second that a tuned encoder labels, against sentence-transformers in float32, and ONNX Runtime.

python -m benchmarks.prediction [--file TRAIN.csv] [--rows 5000] [--rounds 5]

The file has a header, a column of texts and then a column of labels. Its texts are repeated if they are too few. The
sides take turns, and each figure is the median of the rounds. A loaded model is timed from the texts to their answers,
with tokenizing. A command is timed from its start to its end, and reads and writes a CSV file. The peers sort the texts
by length, as they do by default, and stop at the vectors, so they are spared the head.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
MODEL, ONNX_COPY = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
WINDOW_TOKENS, TRAINING_ROWS, REQUEST_ROWS = 256, 500, 2048

Embed = Callable[[list[str]], np.ndarray]

# Each side imports its own libraries, so that a peer's command pays for no others.


def load_sentence_transformers(batch_size: int) -> Embed:
    from sentence_transformers import SentenceTransformer

    return partial(SentenceTransformer(MODEL, device="cpu").encode, batch_size=batch_size)


def load_onnx_runtime(file: str, batch_size: int) -> Embed:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    from tiletune.engine.machine import usable_cores

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(WINDOW_TOKENS)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_COPY, f"onnx/{file}.onnx"), settings)

    def embed(texts: list[str]) -> np.ndarray:
        order, vectors = np.argsort(list(map(len, texts))), []
        for first in range(0, len(texts), batch_size):
            batch = tokenizer.encode_batch_fast([texts[at] for at in order[first : first + batch_size]])
            ids, mask = np.array([each.ids for each in batch]), np.array([each.attention_mask for each in batch])
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            vectors.append((states * mask[..., None].astype(np.float32)).sum(1) / mask.sum(1, keepdims=True))
        return np.concatenate(vectors)[np.argsort(order)]

    return embed


PEERS = {
    "sentence-transformers": load_sentence_transformers,
    "ONNX Runtime, float32": partial(load_onnx_runtime, "model"),
    "ONNX Runtime, int8": partial(load_onnx_runtime, "model_quantized"),
}


def read(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


def write(path: Path, rows: list[list[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def peer_command(options: argparse.Namespace) -> None:
    """Does with a peer what `tiletune predict` does."""
    texts = [row[0] for row in read(options.file)]
    vectors = PEERS[options.peer](options.batch_size)(texts)
    write(options.file.with_suffix(".peer"), list(zip(texts, vectors.argmax(1), vectors.max(1), strict=True)))


def compare(options: argparse.Namespace, folder: Path) -> None:
    from benchmarks.few_rows import train_on
    from tests.live import TILETUNE, Service
    from tiletune.engine import hub
    from tiletune.engine.machine import cpu_name, usable_cores

    hub.fetch(MODEL)
    rows = read(options.file)
    texts = [row[0] for row in islice(cycle(rows), options.rows or max(2000, len(rows)))]
    file = write(folder / "texts.csv", [["text"], *([text] for text in texts)])
    with Service(folder / "data") as service:
        some = rows[:: max(1, len(rows) // TRAINING_ROWS)]
        model = train_on(service, some, model=MODEL, hyperparameters={"max_steps": 1})["fine_tuned_model"]

        def ask(inputs: list[str]) -> None:
            for first in range(0, len(inputs), REQUEST_ROWS):
                reply = service.post("/v1/predictions", {"model": model, "input": inputs[first : first + REQUEST_ROWS]})
                assert all(each["prediction"] for each in reply["data"])

        def run(*command: object) -> None:
            subprocess.run(list(map(str, command)), env=service.environment, check=True, capture_output=True)

        loaded = {"tiletune": ask} | {name: load(options.batch_size) for name, load in PEERS.items()}
        peer = sys.executable, "-m", "benchmarks.prediction", "--file", file, "--batch-size", options.batch_size
        commands = {"tiletune": (*TILETUNE, "predict", model, file, "--output", folder / "out.csv")}
        commands |= {name: (*peer, "--peer", name) for name in PEERS}
        seconds = {(name, way): [] for name in loaded for way in ("loaded", "command")}
        for _ in range(options.rounds):
            for name, way in seconds:
                if way == "loaded":
                    loaded[name](texts[:100])
                start = time.perf_counter()
                loaded[name](texts) if way == "loaded" else run(*commands[name])
                seconds[name, way].append(time.perf_counter() - start)

    print(f"{cpu_name()}, {usable_cores()} cores. {len(texts):,} texts of {options.file.name}. All measured.")
    print("tiletune's service is running, and its loaded model is asked through /v1/predictions.\n")
    print("| Rows a second | With the model loaded | As a command |\n|---|---|---|")
    for name in loaded:
        rates = (len(texts) / statistics.median(seconds[name, way]) for way in ("loaded", "command"))
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--file", type=Path, default=ROOT / "examples/tickets.csv")
    parser.add_argument("--rows", type=int, help="by default the file's, and at least 2,000")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32, help="of the peers")
    parser.add_argument("--peer", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        peer_command(options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
