"""A file to a model of tags, a number, spans or search with no setting, against a peer on the same encoder.

python -m benchmarks.tasks [TASK TRAIN TEST] [--peer SCRIPT --peer-epochs 3] [--rounds 1]

Our time is that of `tiletune.train`, from the file to the saved and loaded model, with its held-out scores. A peer's
runs from its loaded model to its trained one. The sides take turns, and the times are medians. For search, the peer is
sentence-transformers' own trainer, with its in-batch loss and our epochs. For the others it is a script that takes
TASK TRAIN TEST --epochs N, and prints JSON with its `score` and `seconds`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import tiletune
from benchmarks.prediction import MODEL, ROOT, read
from benchmarks.training import KEEP_PAGES
from tests.live import environment
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name, usable_cores


def search_peer(options: argparse.Namespace) -> None:
    import numpy as np
    import torch
    from datasets import Dataset
    from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, losses
    from sentence_transformers import SentenceTransformerTrainingArguments as Arguments
    from sklearn.feature_extraction.text import TfidfVectorizer

    model, (queries, right) = SentenceTransformer(MODEL, device="cpu"), zip(*read(options.test), strict=True)
    passages = list(dict.fromkeys(right))

    def recall(similarities: np.ndarray) -> float:
        return statistics.fmean(passages[at] == own for at, own in zip(similarities.argmax(1), right, strict=True))

    words = TfidfVectorizer(sublinear_tf=True).fit(passages)
    tf_idf = recall((words.transform(queries) @ words.transform(passages).T).toarray())
    pairs = Dataset.from_list([{"anchor": query, "positive": passage} for query, passage in read(options.train)])
    settings = {"num_train_epochs": options.peer_epochs, "per_device_train_batch_size": 32, "learning_rate": 2e-4}
    settings |= {"bf16": torch.cpu._is_avx512_bf16_supported(), "use_cpu": True, "batch_sampler": "no_duplicates"}
    settings |= {"warmup_steps": 5, "save_strategy": "no", "disable_tqdm": True, "report_to": []}
    with tempfile.TemporaryDirectory() as folder:
        start, loss = time.perf_counter(), losses.MultipleNegativesRankingLoss(model)
        SentenceTransformerTrainer(model, Arguments(folder, **settings), pairs, loss=loss).train()
        seconds = time.perf_counter() - start
    score = recall(model.encode(list(queries)) @ model.encode(passages).T)
    print(json.dumps({"score": score, "seconds": seconds, "tf_idf": tf_idf}))


def run_peer(options: argparse.Namespace, epochs: int) -> dict[str, float]:
    arguments = [options.task, options.train, options.test]
    if options.task == "search":
        command = ["-m", "benchmarks.tasks", *arguments, "--as-peer", "--peer-epochs", epochs]
    else:
        command = [options.peer, *arguments, "--epochs", options.peer_epochs]
    printed = subprocess.check_output([sys.executable, *map(str, command)], env=environment(**KEEP_PAGES), text=True)
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", nargs="?", default="search", choices=["tags", "number", "spans", "search"])
    parser.add_argument("train", type=Path, nargs="?", default=ROOT / "examples/help_search.csv")
    parser.add_argument("test", type=Path, nargs="?", help="by default the training file, which times but flatters")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--peer-epochs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.test = options.test or options.train
    if options.as_peer:
        return search_peer(options)
    hub.fetch(MODEL)
    warnings.simplefilter("ignore")
    print(f"{cpu_name()}, {usable_cores()} cores. All measured.", flush=True)
    times, peers = [], []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            start, output = time.perf_counter(), Path(folder, "model")
            model = tiletune.train(options.train, output=output, task=options.task, progress=False)
            times.append(time.perf_counter() - start)
            epochs = json.loads((output / "tiletune_export.json").read_bytes())["card"]["settings"]["hyperparameters"][
                "n_epochs"
            ]
            results, test = model.results, model.evaluate(options.test)
        if options.peer or options.task == "search":
            peers.append(run_peer(options, epochs))
    own = statistics.median(times)
    print(f"Its own score: {results.initial_score:.3f} frozen, and {results.chosen_score:.3f} after {epochs} epochs.")
    figures = test.scores | test.model_dump(include={"mean_mae", "within_interval", "redaction_missed"})
    print(f"Test rows: {', '.join(f'{name} {value:.3f}' for name, value in figures.items())}.")
    print(f"The first has the interval {test.interval[0]:.3f} to {test.interval[1]:.3f}.")
    print(f"tiletune: {own:.1f} s, and {results.peak_memory_bytes / 1e6:.0f} MB at most.")
    if peers:
        seconds = statistics.median(each["seconds"] for each in peers)
        print(f"The peer: {peers[-1]}. Its median of {seconds:.1f} s is {seconds / own:.2f} times as long.")
    return None


if __name__ == "__main__":
    main()
