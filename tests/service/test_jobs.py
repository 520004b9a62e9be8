import csv
import json

import pytest

from tests import tiny
from tests.live import ENDLESS, JOBS, is_gone, refusal, wait_for


@pytest.fixture(scope="module")
def job(service):
    return service.train(
        {"max_steps": 12}, eval_every=5, suffix="notes", sample_prompts=["Wind"], metadata={"a.b": "c"}
    )


def test_a_job_reports_what_it_did(service, job):
    rows, results = service.metrics(job["id"]), job["results"]
    assert [row["step"] for row in rows] == list(range(13))
    assert [row["step"] for row in rows if row["valid_loss"]] == [0, 5, 10, 12]
    assert results["best_valid_loss"] == rows[-1]["valid_loss"] < rows[0]["valid_loss"] == results["initial_valid_loss"]
    assert job["trained_tokens"] == sum(row["tokens"] for row in rows)
    assert all(row[name] > 0 for row in rows[1:] for name in ("seconds", "flops", "joules", "projected_seconds"))
    assert sum(row["joules"] for row in rows) < results["energy"]["joules"]
    assert "auto" not in json.dumps(job)
    assert job["fine_tuned_model"].startswith("ft:gpt2:notes:")
    assert service.get(f"{JOBS}/{job['id']}/offload")["totals"]["calls_per_step"] == 27
    assert [sample["step"] for sample in service.get(f"{JOBS}/{job['id']}/samples")["data"]] == [0, 6, 12]


def test_metrics_come_in_pages_thinned_or_as_csv(service, job):
    path = f"{JOBS}/{job['id']}/metrics"
    page = service.get(path, after_step=3, limit=2)
    assert ([row["step"] for row in page["data"]], page["has_more"]) == ([4, 5], True)
    assert [row["step"] for row in service.get(path, points=2)["data"]] == [0, 7, 10, 12]
    table = list(csv.DictReader(service.http.get(path, params={"format": "csv"}).text.splitlines()))
    assert [float(row["train_loss"]) for row in table[1:]] == [
        row["train_loss"] for row in service.metrics(job["id"])[1:]
    ]


@pytest.mark.parametrize("name", ["events", "checkpoints"])
def test_lists_are_paged(service, job, name):
    whole = service.get(f"{JOBS}/{job['id']}/{name}")["data"]
    first = service.get(f"{JOBS}/{job['id']}/{name}", limit=1)
    assert first["has_more"]
    assert first["data"] + service.get(f"{JOBS}/{job['id']}/{name}", after=whole[0]["id"])["data"] == whole


def test_jobs_are_found_by_metadata(service, job):
    assert [found["id"] for found in service.get(JOBS, **{"metadata[a.b]": "c"})["data"]] == [job["id"]]


def stream(service, job_id, **headers):
    blocks = service.http.get(f"{JOBS}/{job_id}/stream", headers=headers).text.strip().split("\n\n")
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks if block[0] != ":"]


def test_jobs_are_found_by_their_words_and_report_their_files(service, job):
    def found(words):
        return [each["id"] for each in service.get(JOBS, search=words, limit=1000)["data"]]

    assert job["id"] in found("NOTES sample.txt gpt2 succeeded")
    assert found(job["id"][6:20]) == [job["id"]]
    assert found(f"{job['id']} llama") == found("%") == []
    accented = service.submit(training_file=service.upload(b"Wind and rain. " * 100, "Übung (2).txt"))
    service.cancel(accented)
    assert found("übung (2)") == [accented]
    ranking = service.get("/v1/fine_tuning/ranking", jobs=f"{accented},ftjob-gone,{job['id']}")["data"]
    assert [row["job"] for row in ranking] == [job["id"], accented]
    files = [path for path in (service.data_dir / "jobs" / job["id"]).rglob("*") if path.is_file()]
    assert job["disk_bytes"] == sum(path.stat().st_size for path in files) > 0
    assert (job["training_filename"], job["validation_filename"]) == ("sample.txt", None)


def test_a_jobs_request_holds_only_what_was_given(service, job):
    request = service.get(f"{JOBS}/{job['id']}/request")
    given = {"eval_every": 5, "suffix": "notes", "sample_prompts": ["Wind"], "metadata": {"a.b": "c"}}
    assert request == service.body({"max_steps": 12}, training_file=job["training_file"], **given)


def test_a_stream_resumes_after_its_last_event(service, job):
    whole = stream(service, job["id"])
    assert [json.loads(e["data"]) for e in whole if e["event"] == "metrics"] == service.metrics(job["id"])
    assert json.loads(whole[-1]["data"]) == job
    for cut in (4, 14):
        assert stream(service, job["id"], **{"last-event-id": whole[cut]["id"]}) == whole[cut + 1 :]
    at_the_end = service.http.get(f"{JOBS}/{job['id']}/stream", headers={"last-event-id": whole[-1]["id"]})
    assert at_the_end.status_code == 204  # which stops an EventSource from connecting again


def test_jobs_run_in_order_and_pause_lets_the_next_one_run(service):
    first, second, third = service.submit(ENDLESS), service.submit(), service.submit(ENDLESS)
    service.until(first, step=3)
    service.until(third, "queued")
    assert service.job(second)["status"] == "queued"
    assert refusal(response := service.http.delete(f"{JOBS}/{first}"), 409)["code"] == "job_running"
    assert response.headers["x-should-retry"] == "false"
    assert [service.post(f"{JOBS}/{third}/cancel")["status"] for _ in "12"] == ["cancelled"] * 2

    process = wait_for(lambda: service.process("worker.job_process"))
    service.post(f"{JOBS}/{first}/pause")
    paused = service.until(first, "paused")
    assert is_gone(process)
    service.until(second, "succeeded")
    with service.http.stream("GET", f"{JOBS}/{first}/stream") as events:
        assert ": keep-alive" in events.iter_lines()
    service.post(f"{JOBS}/{first}/resume")
    service.until(first, step=paused["progress"]["step"] + 2)
    assert any(m.startswith(f"Going on from step {paused['progress']['step']:,}") for m in service.messages(first))

    service.post(f"{JOBS}/{first}/cancel")
    last = service.until(first, "cancelled")["progress"]["step"]
    assert f"| Step of these weights | {last} |" in service.download(first).read("README.md").decode()
    assert not list(service.data_dir.glob(f"jobs/{first}/**/optimizer*"))
    assert not any(checkpoint["resumable"] for checkpoint in service.get(f"{JOBS}/{first}/checkpoints")["data"])
    assert refusal(service.http.post(f"{JOBS}/{first}/resume"), 409)["code"] == "job_ended"
    assert refusal(service.http.get(f"{JOBS}/{third}/download"), 409)["code"] == "no_weights"


def test_openais_spellings_are_resolved(service):
    h = {"n_epochs": 1, "batch_size": "auto", "learning_rate_multiplier": 2}
    body = {"model": "local:llama", "training_file": service.upload(tiny.SUPPORT.read_bytes(), "a.jsonl"), "seed": None}
    preview = service.post(
        "/v1/fine_tuning/previews", body | {"method": {"type": "supervised", "supervised": {"hyperparameters": h}}}
    )
    default = service.post("/v1/fine_tuning/previews", body)["settings"]["hyperparameters"]
    assert preview["settings"]["hyperparameters"]["learning_rate"] == 2 * default["learning_rate"]
    job = service.until(service.post(JOBS, preview["settings"])["id"], "succeeded")
    assert preview["estimate"]["steps"] == job["progress"]["step"] == 36
    assert preview["data"] == job["data_summary"]


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"model": "local:none"}, "model", "local:gpt2"),
        ({"model": "local:../models/gpt2"}, "model", "There is no model"),
        ({"model": "local:" + "x" * 400}, "model", "There is no model"),
        ({"model": "local:" + "語" * 100}, "model", "There is no model"),
        ({"model": "not a name"}, "model", "There is no model"),
        ({"model": "ft:gpt2::" + "0" * 24}, "model", "no fine-tuned model"),
        ({"training_file": "file-0"}, "training_file", "There is no file"),
        ({"sed": 1}, "sed", "Did you mean `seed`"),
        ({"learning_rate": 1}, "learning_rate", "Did you mean `hyperparameters.learning_rate`"),
        ({"h": {"batchsize": 1}}, "hyperparameters.batchsize", "Did you mean `batch_size`"),
        ({"h": {"batch_size": 0}}, "hyperparameters.batch_size", "greater than or equal to 1"),
        ({"h": {"max_steps": True}}, "hyperparameters.max_steps", "valid integer"),
        ({"h": {"sequence_length": 257}}, "hyperparameters.sequence_length", "context is 256"),
        ({"h": {"learning_rate_multiplier": 1}}, "hyperparameters.learning_rate_multiplier", "only one"),
        ({"npu": {"tile": [64, 64, 64]}}, "npu.tile", "68,864"),
        ({"data": {"prompt_column": "a"}}, "data", "completion_column"),
        ({"budget": {"patience": 1}, "data": {"validation_fraction": 0}}, "budget.patience", "validation"),
    ],
)
def test_a_wrong_body_is_refused_with_its_cause(service, change, param, words):
    error = refusal(service.http.post(JOBS, json=service.body(**change)), 400)
    assert error["param"] == param
    assert words in error["message"]


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"{", 400, "not valid JSON"),
        (b'{"seed": NaN}', 400, "not valid JSON"),
        (b'{"model": "\\ud800"}', 400, "not valid JSON"),
        (b"[" * 33 + b"]" * 33, 400, "nested"),
        (b"[]", 400, "JSON object"),
        (b" " * (2**20 + 1), 413, "1 MiB"),
    ],
    ids=range(6),
)
def test_a_body_that_is_not_plain_json_is_refused(service, content, status, words):
    response = service.http.post(JOBS, content=content, headers={"content-type": "application/json"})
    assert words in refusal(response, status)["message"]


def test_bad_data_fails_a_job_with_the_previews_message(service):
    body = service.body(training_file=service.upload(b"left,right\n1,2\n", "a.csv"))
    error = refusal(service.http.post("/v1/fine_tuning/previews", json=body), 400)
    assert error["choices"] == ["left", "right"]
    assert service.until(service.post(JOBS, body)["id"], "failed")["error"] == error


def test_a_tuned_model_is_a_base_and_is_kept_while_needed(service):
    file_id = service.upload()
    parent = service.train(training_file=file_id, lora={})
    child = service.train(training_file=file_id, lora={}, model=parent["fine_tuned_model"])
    assert child["results"]["initial_valid_loss"] == pytest.approx(parent["results"]["valid_loss"], abs=2e-3)
    assert "model.safetensors" in service.download(child["id"]).namelist()
    adapter = json.loads(service.download(child["id"], format="adapter").read("adapter_config.json"))
    assert (adapter["r"], adapter["base_model_name_or_path"]) == (16, "./gpt2")
    assert refusal(service.http.delete(f"{JOBS}/{parent['id']}"), 409)["code"] == "job_in_use"
    for path in (f"{JOBS}/{child['id']}", f"{JOBS}/{parent['id']}", f"/v1/files/{file_id}"):
        assert service.http.delete(path).json()["deleted"]
        refusal(service.http.get(path), 404)
        assert not list(service.data_dir.rglob(f"*{path.rpartition('/')[2]}*"))


def test_downloads_hold_a_card_and_what_their_format_needs(service, job):
    files = service.download(job["id"], checkpoint="best")
    assert {"config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"} < set(files.namelist())
    assert f"{job['results']['best_valid_loss']:.4f}" in files.read("README.md").decode()
    files = service.download(job["id"], format="gguf", dtype="q8_0")
    assert 'TEMPLATE {{ .Prompt }}\nPARAMETER stop "<|endoftext|>"' in files.read("Modelfile").decode()
    record = {"format_version": 1, "job_id": job["id"], "step": 12, "format": "gguf", "dtype": "q8_0"}
    assert record.items() < json.loads(files.read("tiletune_export.json")).items()
    card = files.read("README.md").decode()
    assert all(words in card for words in ("| Task | `text`", job["base_revision"], "before rounding to q8_0"))
    path = f"{JOBS}/{job['id']}/download"
    assert refusal(service.http.get(path, params={"dtype": "q4_0"}), 400)["param"] == "dtype"
    assert "no adapter" in refusal(service.http.get(path, params={"format": "adapter"}), 400)["message"]
    assert "10, 12" in refusal(service.http.get(path, params={"checkpoint": 3}), 404)["message"]


def test_a_rate_that_rounds_to_zero_is_refused(service):
    body = service.body({"learning_rate": "auto", "learning_rate_multiplier": 5e-324})
    assert refusal(service.http.post(JOBS, json=body), 400)["param"] == "hyperparameters.learning_rate_multiplier"


def test_a_long_prompt_in_the_data_breaks_no_reply(service):
    """The model has tokens of up to 256 letters, so that the prompt is short enough to become a sample's."""
    prompt, folder = "a" * 4001, tiny.write_model(service.data_dir / "models/long-words", "llama", vocab_size=430)
    bpe = json.loads((folder / "tokenizer.json").read_text())
    for doubling in range(8):
        half = "a" * 2**doubling
        bpe["model"]["vocab"][half * 2] = 419 + doubling
        bpe["model"]["merges"].append([half, half])
    (folder / "tokenizer.json").write_text(json.dumps(bpe))
    file_id = service.upload(json.dumps({"prompt": prompt, "completion": "a"}).encode(), "a.jsonl")
    body = service.body(model="local:long-words", training_file=file_id, sample_prompts="auto")
    job = service.until(service.post(JOBS, body)["id"], "succeeded")
    assert job in service.get(JOBS)["data"]
    service.cancel(service.post(JOBS, service.post("/v1/fine_tuning/previews", body)["settings"])["id"])
