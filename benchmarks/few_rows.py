"""A default `label` job on a few rows of some labels, against TF-IDF with a linear SVM on the same rows.

python -m benchmarks.few_rows TRAIN.csv TEST.csv [--labels 8] [--rows 50] [--draws 0 1 2]

Each file has a header, a column of texts and then a column of labels. This needs the extra `bench`.
"""

import argparse
import csv
import io
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from tests.live import JOBS, Service
from tiletune.engine import hub

Rows = list[list[str]]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


def draw(train: Rows, test: Rows, labels: int, rows: int, seed: int) -> tuple[Rows, Rows]:
    """Returns so many training rows for each of some labels, and all the test rows of those labels."""
    chance = random.Random(seed)
    by_label = {label: [row for row in train if row[1] == label] for label in sorted({row[1] for row in train})}
    chosen = chance.sample([label for label, own in by_label.items() if len(own) >= rows], labels)
    drawn = [row for label in chosen for row in chance.sample(by_label[label], rows)]
    return drawn, [row for row in test if row[1] in chosen]


def tf_idf_accuracy(train: Rows, test: Rows) -> float:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    peer = make_pipeline(make_union(words, characters), LinearSVC())
    return peer.fit(*zip(*train, strict=True)).score(*zip(*test, strict=True))


def upload(service: Service, rows: Rows) -> str:
    csv.writer(text := io.StringIO()).writerows([["text", "label"], *rows])
    return service.upload(text.getvalue().encode(), "rows.csv")


def train_on(service: Service, rows: Rows, **fields: Any) -> dict[str, Any]:
    job_id = service.post(JOBS, {"training_file": upload(service, rows), **fields})["id"]
    service.http.get(f"{JOBS}/{job_id}/stream", timeout=None)  # waits without polling
    return service.until(job_id, "succeeded")


def evaluate(service: Service, model: str, rows: Rows, **fields: Any) -> dict[str, Any]:
    evaluation = service.post("/v1/evaluations", {"model": model, "file": upload(service, rows), **fields})
    while evaluation["status"] not in ("succeeded", "failed", "cancelled"):
        time.sleep(0.5)
        evaluation = service.get(f"/v1/evaluations/{evaluation['id']}")
    assert evaluation["status"] == "succeeded", evaluation
    return evaluation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--labels", type=int, default=8)
    parser.add_argument("--rows", type=int, default=50, help="for each label")
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2], help="their seeds")
    parser.add_argument("--threads", help="for tiletune")
    arguments = parser.parse_args()
    hub.fetch(MODEL)
    variables = {"TILETUNE_THREADS": arguments.threads} if arguments.threads else {}
    print("| Draw | Test rows | tiletune | TF-IDF |\n|---|---|---|---|")
    for seed in arguments.draws:
        train, test = draw(read(arguments.train), read(arguments.test), arguments.labels, arguments.rows, seed)
        with tempfile.TemporaryDirectory() as data, Service(Path(data), **variables) as service:
            model = train_on(service, train, model=MODEL)["fine_tuned_model"]
            ours = evaluate(service, model, test)["scores"]["accuracy"]
        print(f"| {seed} | {len(test)} | {ours:.1%} | {tf_idf_accuracy(train, test):.1%} |", flush=True)


if __name__ == "__main__":
    main()
