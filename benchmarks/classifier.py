"""A file of labels to a classifier with no setting, against a sentence encoder that is fine-tuned in PyTorch.

python -m benchmarks.classifier [TRAIN.csv TEST.csv] [--rounds 3] [--peer-epochs 3] [--off-topic FILE.csv]

The sides take turns, and the times are medians. Ours runs from the upload to the finished job, and so includes reading
the file, loading the model and scoring it. The peer's runs from its loaded model to its trained one. Each file has a
header, a column of texts and then a column of labels. The texts of `--off-topic` should all be sent to review.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.few_rows import evaluate, read, train_on
from benchmarks.training import KEEP_PAGES, MINI_LM
from tests.live import Service, environment
from tests.tiny import ROOT
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name, usable_cores


def run_ours(service: Service, options: argparse.Namespace) -> tuple[float, dict]:
    rows, start = read(options.train), time.perf_counter()
    fields = {"budget": {"seconds": 60 * options.minutes, "fit": True}} if options.minutes else {}
    job = train_on(service, rows, **fields)
    return time.perf_counter() - start, job


def run_peer(options: argparse.Namespace) -> tuple[float, float]:
    arguments = map(str, [options.train, options.test, MINI_LM, options.peer_epochs])
    command = [sys.executable, "-m", "benchmarks.torch_encoder", *arguments]
    seconds, accuracy = subprocess.check_output(command, env=environment(**KEEP_PAGES), text=True).split()
    return float(seconds), float(accuracy)


def report_scores(service: Service, job: dict, options: argparse.Namespace) -> None:
    asked, results = {"model": job["fine_tuned_model"], "min_precision": options.min_precision}, job["results"]
    evaluation = evaluate(service, job["fine_tuned_model"], read(options.test), min_precision=options.min_precision)
    scores, (low, high) = evaluation["scores"], evaluation["interval"]
    print(f"{job['model']}, step {results['chosen_step']} of {job['progress']['total_steps']}", end=", ")
    print(f"{results['peak_memory_bytes'] / 1e6:.0f} MB at most.")
    print(f"Its own score: {results['initial_score']:.1%} frozen, and {results['chosen_score']:.1%} as chosen.")
    print(f"Test rows: {scores['accuracy']:.1%} ({low:.1%} to {high:.1%})", end=", ")
    print(f"with a calibration error of {scores['calibration_error']:.3f}.")
    answered = f"{evaluation['coverage']:.1%} are answered, of which {evaluation['precision'] or 0:.1%} are right"
    print(f"At a min_precision of {options.min_precision}, {answered}.")
    if options.off_topic:
        texts = [text for text, *_ in read(options.off_topic)]
        parts = (texts[first : first + 200] for first in range(0, len(texts), 200))
        rows = [row for part in parts for row in service.post("/v1/predictions", asked | {"input": part})["data"]]
        print(f"{statistics.fmean(row['needs_review'] for row in rows):.1%} of the off-topic texts go to review.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path, nargs="?", default=ROOT / "examples/tickets.csv")
    parser.add_argument("test", type=Path, nargs="?", default=ROOT / "examples/new_tickets.csv")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-epochs", type=int, default=3, help="0 leaves its encoder frozen")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--minutes", type=float, help="the time that our job is to take")
    parser.add_argument("--min-precision", type=float, default=0.98)
    parser.add_argument("--off-topic", type=Path)
    options = parser.parse_args()
    hub.fetch(MINI_LM)

    print(f"{cpu_name()}, {usable_cores()} cores. All measured.", flush=True)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder), HF_HUB_OFFLINE="0") as service:
        for _ in range(options.rounds):
            ours.append(run_ours(service, options))
            theirs += [] if options.no_peer else [run_peer(options)]
        report_scores(service, ours[-1][1], options)
    own = statistics.median(seconds for seconds, _ in ours)
    print(f"tiletune: {own:.1f} s.")
    if theirs:
        peer = statistics.median(seconds for seconds, _ in theirs)
        print(
            f"PyTorch: {peer:.1f} s, and {theirs[-1][1]:.1%} of the test rows. It takes {peer / own:.2f} times as long."
        )


if __name__ == "__main__":
    main()
