"""What a user deletes is gone from the data directory."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sqlalchemy import insert

from tests import tiny
from tests.live import JOBS, refusal, wait_for
from tests.runs import jsonl
from tiletune.app.data_dir import DataDir
from tiletune.app.store import history, jobs, tables
from tiletune.app.store.database import Database

PREVIEWS = "/v1/fine_tuning/previews"


def holders(service, text):
    while True:
        with suppress(FileNotFoundError):  # a process has moved what it was writing
            return [path.name for path in service.data_dir.rglob("*") if path.is_file() and text in path.read_bytes()]


def test_a_deleted_job_and_file_leave_no_text(own_service):
    service = own_service
    rows = [{"prompt": f"Zanzibar {n}?", "completion": "Yes"} for n in range(40)]
    file_id = service.upload(jsonl(rows).encode(), "Zanzibar.jsonl")
    job, other = service.train(training_file=file_id, sample_prompts="auto"), service.train()
    with Database(DataDir(service.data_dir)).write() as db:  # rows that make SQLite move others between its pages
        chance, numbers = random.Random(0), [jobs.get(db, each["id"]).number for each in (other, job)]
        for _ in range(8000):
            private, step = chance.random() < 0.25, chance.randrange(3)
            text = ("Zanzibar" if private else "ordinary") * chance.randrange(1, 180)
            db.execute(insert(tables.samples), {"job": numbers[private], "step": step, "prompt": "", "text": text})
        for step in (1, 0):
            history.forget_after(db, numbers[0], step)
    assert holders(service, b"Zanzibar")
    for path in (f"{JOBS}/{job['id']}", f"/v1/files/{file_id}"):
        assert service.http.delete(path).json()["deleted"]
    assert holders(service, b"Zanzibar") == []


def test_previews_leave_one_copy_of_the_data(service):
    file_id = service.upload()
    for length in (16, 24):
        service.post(PREVIEWS, service.body({"sequence_length": length}, training_file=file_id))
    assert len(list(service.data_dir.glob(f"datasets/{file_id}/*"))) == 1


def test_a_file_that_is_deleted_during_its_preview_is_named_and_leaves_nothing(service):
    file_id = service.upload(tiny.SAMPLE.read_bytes() * 300)
    with ThreadPoolExecutor() as beside:
        reply = beside.submit(service.http.post, PREVIEWS, json=service.body(training_file=file_id))
        wait_for(lambda: list(service.data_dir.glob(f"datasets/{file_id}/*.partial")))
        assert service.http.delete(f"/v1/files/{file_id}").json()["deleted"]
        assert refusal(reply.result(), 400)["code"] == "file_not_found"
    assert not list(service.data_dir.rglob(f"*{file_id}*"))
