"""Labelling a file, checking a job's labels and reviewing predictions, through a live service."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import evaluating, tiny
from tests.evaluating import WORDS, as_csv, from_csv
from tests.labeling import LABELINGS, answer, inbox, next_rows, settled, truth, with_flips, with_tags
from tests.live import JOBS, Service, is_gone, refusal, wait_for
from tests.runs import jsonl
from tests.service.test_cli import tiletune
from tests.service.test_privacy import holders
from tiletune.app.answering.texts import TUNED

MODEL = "local:encoder"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelings")
    tiny.write_model(folder / "models/encoder", "bert")
    with Service(folder, TILETUNE_IDLE_SECONDS="3", TILETUNE_THREADS="1") as service:
        yield service


def create(service, content, name="inbox.csv", **fields):
    body = {"file": service.upload(content, name), "labels": list(WORDS), "model": MODEL, **fields}
    return f"{LABELINGS}/{service.post(LABELINGS, body)['id']}"


def download(service, path):
    return from_csv(service.http.get(f"{path}/file").content.removeprefix(b"\xef\xbb\xbf"))


def trained(service, path):
    """Returns the rows of a labeling's upload, and the job that has read them."""
    file_id = service.post(f"{path}/file")["id"]
    job = service.post(JOBS, service.get(path)["job"] | {"training_file": file_id})
    return from_csv(service.http.get(f"/v1/files/{file_id}/content").content), service.until(job["id"], "succeeded")


def test_answers_are_learnt_measured_and_trained_and_suggestions_are_not(served):
    content = inbox(200)
    path, apart = create(served, content), []
    given = {}
    for count in range(1, 41):
        if count % 10 == 1:
            settled(served, path)
        row = next_rows(served, path)[0]
        assert row["kept_apart"] == (count % 5 == 0) == (not row["suggestions"])
        apart += [row["row"]] * row["kept_apart"]
        answer(served, path, row["row"], given.setdefault(row["text"], truth(row["text"])))
    labeling = settled(served, path)
    assert (labeling["answered"], labeling["left"], labeling["accuracy"]["rows"]) == (40, 160, 8)
    before = next_rows(served, path, limit=100)
    assert sum(row["suggestions"][0]["answer"] == truth(row["text"]) for row in before if row["suggestions"]) > 60

    for row in apart:  # wrong answers to these change the accuracy, and nothing that is learnt
        answer(served, path, row, "sun")
    assert settled(served, path)["accuracy"]["accuracy"] != labeling["accuracy"]["accuracy"]
    assert next_rows(served, path, limit=100) == before
    given |= {text: "sun" for at, (_, text) in enumerate(from_csv(content)) if at in apart}

    header, *rows = download(served, path)
    assert (header, len(rows)) == (["id", "message", "label"], 200)
    assert {text: label for _, text, label in rows if label} == given
    uploaded, job = trained(served, path)
    assert uploaded[1:] == [row for row in rows if row[2]]
    assert {label["label"] for label in job["data_summary"]["labels"]} == set(WORDS)
    assert served.http.get(f"/v1/files/{labeling['file']}/content").content == content


def test_equal_texts_are_asked_once_and_the_files_labels_are_not_asked(served):
    rows = [["the rain", ""], ["The  Rain", ""], ["the sun", ""], ["the sun", "Sun"], ["=cmd|x!y", ""], ["", "x"]]
    path = create(served, as_csv(rows))
    assert sorted(row["row"] for row in next_rows(served, path)) == [1, 5]
    answer(served, path, 2, "rain")
    answer(served, path, 5, None)
    assert (next_rows(served, path), served.get(path)["skipped"]) == ([], 1)
    assert [(row["row"], row["answer"]) for row in served.get(f"{path}/rows")["data"]] == [(5, None), (1, "rain")]
    assert [row["row"] for row in served.get(f"{path}/rows", after="5")["data"]] == [1]
    assert served.http.delete(f"{path}/rows/5").status_code == 200
    assert [row["row"] for row in next_rows(served, path)] == [5]
    answer(served, path, 5, "sun")
    assert [row[1] for row in download(served, path)[1:]] == ["rain", "rain", "sun", "sun", "sun", "x"]
    assert download(served, path)[5][0] == "'=cmd|x!y"
    assert b"\n=cmd" in served.http.get(f"/v1/files/{served.post(f'{path}/file')['id']}/content").content

    def change(**body):
        return served.http.put(f"{path}/labels", json=body)

    change(name="hail", description="ice")
    change(name="sun", rename_to="shine")
    change(name="rain", merge_into="hail")
    assert refusal(change(name="hail", rename_to="Shine"), 409)["code"] == "label_exists"
    labels = change(name="hail", merge_into="shine").json()["labels"]
    assert [(label["name"], label["answers"]) for label in labels] == [("Zanzibar wind", 0), ("shine", 2)]
    assert {row[1] for row in download(served, path)[1:6]} == {"shine"}
    assert settled(served, path)["error"] is None
    for row, given, status in ((1, "rain", 400), (1, ["shine"], 400), (6, "shine", 409), (7, "shine", 404)):
        refusal(served.http.put(f"{path}/rows/{row}", json={"answer": given}), status)


def test_bad_requests_name_their_field_and_leave_nothing(served):
    file_id, before = served.upload(inbox(20), "inbox.csv"), set(served.data_dir.glob("labelings/labeling-*"))
    for fields, param in (({"labels": ["a"]}, "labels"), ({"model": "local:gpt2"}, "model"), ({"file": "x"}, "file")):
        body = {"file": file_id, "labels": ["a", "b"], **fields}
        assert refusal(served.http.post(LABELINGS, json=body), 400)["param"] == param
    for body in ({}, {"job": "x"}, {"evaluation": "x"}, {"file": file_id, "labels": ["a", "A"]}):
        refusal(served.http.post(LABELINGS, json=body), 400)
    assert "give their names" in refusal(served.http.post(LABELINGS, json={"file": file_id}), 400)["message"]
    with ThreadPoolExecutor() as both:
        request = {"json": {"file": file_id, "labels": ["a", "b"]}, "headers": {"idempotency-key": "once"}}
        (only,) = set(both.map(lambda _: served.http.post(LABELINGS, **request).json()["id"], range(2)))
    assert {path.name for path in set(served.data_dir.glob("labelings/labeling-*")) - before} == {only}
    assert [each["id"] for each in served.get(LABELINGS, file=file_id)["data"]] == [only]
    assert refusal(served.http.post(f"{LABELINGS}/{only}/file"), 409)["code"] == "no_answers"


def test_rows_can_be_answered_while_the_model_cannot_be_loaded(served):
    folder = tiny.write_model(served.data_dir / "models/broken", "bert")
    path = create(served, inbox(20), model="local:broken")
    shutil.rmtree(folder)
    wait_for(lambda: served.get(path)["status"] == "failed")
    assert "local:broken" in served.get(path)["error"]["message"]
    answer(served, path, next_rows(served, path)[0]["row"], "rain")
    assert served.get(path)["answered"] == 1


def test_nothing_waits_for_the_process_and_a_kill_or_a_lost_folder_loses_nothing(served):
    path = create(served, inbox(300))
    settled(served, path)
    answer(served, path, 1, "rain")
    (process := wait_for(lambda: served.process("child.labeling"))).suspend()
    for _ in range(110):  # more than are on offer
        row = next_rows(served, path, limit=1)[0]
        answer(served, path, row["row"], truth(row["text"]))
    assert served.get(path)["is_learning"]
    process.kill()
    labeling, rows, file = settled(served, path), next_rows(served, path), download(served, path)
    assert (labeling["answered"], labeling["error"]) == (111, None)

    served.kill(served.server)
    shutil.rmtree(served.data_dir / "labelings" / labeling["id"])
    served.start()
    assert (settled(served, path), next_rows(served, path), download(served, path)) == (labeling, rows, file)
    process = served.process("child.labeling")
    wait_for(lambda: not process or (served.get(f"{path}/next") and is_gone(process)))  # asking keeps nothing awake


def test_a_check_offers_flipped_rows_first_and_a_review_keeps_predictions_out(served):
    rows, flipped = with_flips(150)
    file_id = served.upload(as_csv(rows, header=()).lstrip(), "flipped.csv")
    job = served.until(served.post(JOBS, {"model": MODEL, "training_file": file_id})["id"], "succeeded")
    path = f"{LABELINGS}/{served.post(LABELINGS, {'job': job['id']})['id']}"
    assert (settled(served, path)["near_duplicates"], served.get(path)["warnings"]) == (len(flipped), [])
    tuned = {"file": file_id, "check": True, "model": job["fine_tuned_model"]}
    assert served.post(LABELINGS, tuned)["warnings"] == [TUNED]
    first = next_rows(served, path)  # a sound row is not asked for being like a wrong one
    assert {row["text"] for row in first} == flipped
    assert all(row["suggestions"][0]["answer"] == truth(row["text"]) != row["in_file"] for row in first)
    answer(served, path, first[0]["row"], truth(first[0]["text"]))
    rows[first[0]["row"] - 1][1] = truth(first[0]["text"])
    uploaded, again = trained(served, path)
    assert (uploaded[1:], again["data_summary"]["task"]) == (rows, "label")

    asked = evaluating.until(served, evaluating.submit(served, job["id"], inbox(30), min_precision=0.999))
    doubtful = [row for row in evaluating.rows_of(served, asked) if row["needs_review"]]
    path = f"{LABELINGS}/{served.post(LABELINGS, {'evaluation': asked['id']})['id']}"
    offered = next_rows(served, path, limit=100)
    assert [(row["row"], row["suggestions"][0]["answer"]) for row in offered] == [
        (row["row"], row["predicted"]) for row in sorted(doubtful, key=lambda row: row["confidence"])
    ]
    answer(served, path, offered[0]["row"], "rain")
    assert [row[2] for row in download(served, path)[1:] if row[2]] == ["rain"]
    assert len(trained(served, path)[0]) == 2
    file = download(served, path)
    served.http.delete(f"/v1/evaluations/{asked['id']}").raise_for_status()
    shutil.rmtree(served.data_dir / "labelings" / path.rpartition("/")[2])
    assert (settled(served, path)["left"], download(served, path)) == (0, file)


def test_tags_are_checked_and_written_as_the_file_parts_them(served):
    rows = with_tags(with_flips(90, every=1000)[0])
    rows[7][1] = ""
    path = create(served, as_csv(rows, ("text", "tags")), labels=[], check=True)
    assert settled(served, path)["task"] == "tags"
    assert [row["in_file"] for row in next_rows(served, path, limit=100) if row["row"] == 8] == [[]]
    answer(served, path, 8, ["wet", "sun"])
    assert download(served, path)[8][1] == "sun|wet"
    uploaded, job = trained(served, path)
    assert (uploaded[8][1], job["data_summary"]["task"]) == ('["sun", "wet"]', "tags")


def chat(text, label):
    return {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": label}]}


@pytest.mark.parametrize(
    "record",
    [
        chat,
        lambda text, label: {"prompt": text, "completion": label},
        lambda text, label: {"subject": f"About {text}", "body": f"I write of {text}", "category": label},
        lambda text, label: {"text": text, **{name: int(name == label) for name in WORDS}},
    ],
)
def test_a_job_reads_the_upload_of_any_shape_of_file(served, record):
    rows = with_flips(60)[0]
    path = create(served, jsonl([record(*row) for row in rows]).encode(), "rows.jsonl", labels=[], check=True)
    served.http.put(f"{path}/labels", json={"name": "rain", "rename_to": "drizzle"})
    body = served.get(path)["job"] | {"training_file": served.post(f"{path}/file")["id"]}
    found = served.post("/v1/fine_tuning/previews", body)["data"]
    assert {label["label"] for label in found["labels"]} == {"Zanzibar wind", "drizzle", "sun"}


def test_an_upload_cannot_be_deleted_while_a_labeling_has_answers(served):
    path = create(served, inbox(20))
    answer(served, path, 1, "rain")
    labeling = served.get(path)
    unanswered = served.post(LABELINGS, {"file": labeling["file"], "labels": ["a", "b"], "model": MODEL})
    error = refusal(served.http.delete(upload := f"/v1/files/{labeling['file']}"), 409)
    assert error["code"] == "file_in_use" and labeling["id"] in error["message"]
    assert (download(served, path)[1][2], served.get(f"{LABELINGS}/{unanswered['id']}")["rows"]) == ("rain", 20)
    assert tiletune("delete", labeling["id"], "--url", served.url, "--json")["object"] == "labeling"
    assert served.http.delete(upload).json()["deleted"]
    assert served.get(LABELINGS, file=labeling["file"])["data"] == []


@pytest.mark.parametrize("whole", ["labeling", "file"])
def test_a_deleted_labeling_leaves_no_text(served, whole):
    rows = [{"text": f"Timbuktu {number}"} for number in range(600)]
    path = create(served, jsonl(rows).encode(), "rows.jsonl", labels=[{"name": "a", "description": "Ouagadougou"}, "b"])
    answer(served, path, 1, "a" if whole == "labeling" else None)
    labeling = served.get(path)
    wait_for(lambda: list(served.data_dir.glob(f"labelings/{labeling['id']}/vectors.*")))
    process, upload = served.process("child.labeling"), f"/v1/files/{labeling['file']}"
    assert holders(served, b"Ouagadougou")
    assert served.http.delete(path if whole == "labeling" else upload).json()["deleted"]
    assert is_gone(process)
    assert holders(served, b"Ouagadougou") == list(served.data_dir.glob(f"labelings/{labeling['id']}")) == []
    assert holders(served, b"Timbuktu") == [labeling["file"]] * (whole == "labeling")
    refusal(served.http.get(path), 404)
    served.http.delete(upload)
