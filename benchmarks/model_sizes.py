"""What a larger model buys and costs: LoRA jobs of three sizes on the same few labelled rows.

python -m benchmarks.model_sizes TRAIN.csv TEST.csv [--labels 10] [--rows 12] [--test-rows 20] [--epochs 3]

Each job runs on one thread, and its time is its process's CPU time. This needs the extra `bench`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.few_rows import Rows, draw, evaluate, read, tf_idf_accuracy, train_on
from tests.live import Service, wait_for
from tiletune.engine import hub
from tiletune.engine.machine import cpu_name

HOLDINGS = {"135M": {}, "360M": {}, "1.7B": {"quantization": "q8_0"}}


def measure(service: Service, size: str, train: Rows, test: Rows, epochs: int) -> list[str]:
    model = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    hub.fetch(model)
    worker = wait_for(lambda: service.process("worker.loop"))
    parent = service.process("child.fork_server", worker) or worker  # of the job's process
    before = parent.cpu_times()
    fields = {"hyperparameters": {"n_epochs": epochs}, "data": {"validation_fraction": 0}, "sample_prompts": []}
    job = train_on(service, train, model=model, lora=HOLDINGS[size], **fields)
    after = parent.cpu_times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    evaluation = evaluate(service, job["fine_tuned_model"], test)
    low, high = evaluation["interval"]
    return [
        f"{job['results']['peak_memory_bytes'] / 1e9:.2f} GB",
        f"{seconds / 60:.1f} min",
        f"{evaluation['scores']['accuracy']:.1%} ({low:.0%} to {high:.0%})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    for name, default in (("--labels", 10), ("--rows", 12), ("--test-rows", 20), ("--epochs", 3), ("--draw", 0)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--sizes", nargs="+", choices=HOLDINGS, default=list(HOLDINGS))
    parser.add_argument("--data-dir", type=Path, help="keeps the jobs there")
    options = parser.parse_args()
    train, test = draw(read(options.train), read(options.test), options.labels, options.rows, options.draw)
    labels = sorted({label for _, label in train})
    test = [row for label in labels for row in [row for row in test if row[1] == label][: options.test_rows]]
    print(f"{cpu_name()}; {len(train)} rows to train on and {len(test)} to test. All measured.\n")
    print("| Model | Peak memory | Training, on one core | Accuracy (95% interval) |\n|---|---|---|---|")
    print(f"| TF-IDF with a linear SVM | | | {tf_idf_accuracy(train, test):.1%} |", flush=True)
    with tempfile.TemporaryDirectory() as data, Service(options.data_dir or Path(data), "--threads", "1") as service:
        for size in options.sizes:
            print(f"| SmolLM2-{size} | {' | '.join(measure(service, size, train, test, options.epochs))} |", flush=True)


if __name__ == "__main__":
    main()
