"""Labelled rows, and evaluations of them in a live service."""

import csv
import io
import random

from tests.live import wait_for

EVALUATIONS = "/v1/evaluations"
WORDS = {"Zanzibar wind": ["wind", "gale"], "rain": ["rain", "storm"], "sun": ["sun", "heat"]}


def tickets(count, seed=0, first=0):
    """Rows of a text and its label. One in five has a label that the text does not show."""
    chance, rows = random.Random(seed), []
    for number in range(first, first + count):
        label = chance.choice(list(WORDS))
        shown = label if chance.random() < 0.8 else chance.choice(list(WORDS))
        rows.append([f"{number}: the {chance.choice(WORDS[shown])}", label])
    return rows


def as_csv(rows, header=("text", "category"), delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
    return text.getvalue().encode()


def from_csv(content, delimiter=","):
    return list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=delimiter))


def train_on_tickets(service, **fields):
    file_id = service.upload(as_csv(tickets(120)), "train.csv")
    return service.train({"max_steps": 40, "batch_size": 8}, training_file=file_id, **fields)


def submit(service, model, content, name="test.csv", **fields):
    return service.post(EVALUATIONS, {"model": model, "file": service.upload(content, name), **fields})


def until(service, evaluation, status="succeeded", rows=0):
    def reached():
        now = service.get(f"{EVALUATIONS}/{evaluation['id']}")
        if now["status"] == status and now["progress"]["rows"] >= rows:
            return now
        assert not now["finished_at"], (now["status"], now["error"])
        return None

    return wait_for(reached, lasting=status in ("succeeded", "failed"))


def catch(service, evaluation, worker=None):
    """Suspends an evaluation's process as soon as it has stored more rows, so that it cannot end, and returns it."""
    rows = service.get(f"{EVALUATIONS}/{evaluation['id']}")["progress"]["rows"]
    process = wait_for(lambda: service.process("worker.evaluation_process", worker))
    until(service, evaluation, "running", rows=rows + 1)
    process.suspend()
    return process


def rows_of(service, evaluation, limit=1000, **query):
    rows, has_more = [], True
    while has_more:
        cursor = {"after": rows[-1]["id"]} if rows else {}
        page = service.get(f"{EVALUATIONS}/{evaluation['id']}/rows", limit=limit, **cursor, **query)
        rows, has_more = rows + page["data"], page["has_more"]
    return rows
