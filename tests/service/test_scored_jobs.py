"""Jobs whose task has a score, from the file to the model's answers."""

import csv
import io
import json
import random

import pytest

from tests import runs
from tests.live import ENDLESS, JOBS, refusal

WORDS = {"card_lost": "lost stolen gone", "card_late": "late waiting slow", "Café & bar": "coffee tea", "7": "seven"}
FILLER = ["the", "my", "please", "today", "now"]


def tickets(count, seed, noise=0.0):
    """A word of each text gives its label away, except in the share of noise."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        label = list(WORDS)[number % 5 % 4]
        words = [*chance.sample(FILLER, 2), str(chance.randrange(1000)), chance.choice(WORDS[label].split())]
        rows.append((" ".join(words), chance.choice(list(WORDS)) if chance.random() < noise else label))
    return rows


def upload(service, rows):
    csv.writer(text := io.StringIO()).writerows([("text", "category"), *rows])
    return service.upload(text.getvalue().encode(), "tickets.csv")


def ask(service, model, text):
    body = {"model": model, "messages": [{"role": "user", "content": text}]}
    return service.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]


HELD_OUT = tickets(40, 1, noise=0.3)


@pytest.fixture(scope="module", params=[None, {"rank": 16}], ids=["full", "lora"])
def label_job(service, request):
    files = {"training_file": upload(service, tickets(200, 0)), "validation_file": upload(service, HELD_OUT)}
    h = {"max_steps": 80, "batch_size": 16, "learning_rate": 5e-3, "sequence_length": 64}
    h |= {"lr_schedule": "constant", "word_dropout": 0}  # one word tells the label
    return service.train(h, model="local:llama", lora=request.param, eval_every=20, sample_prompts="auto", **files)


def test_the_reported_accuracy_is_what_asking_again_gives(service, label_job):
    results = label_job["results"]
    right = [ask(service, label_job["fine_tuned_model"], text) == label for text, label in HELD_OUT]
    assert (label_job["task"], results["score_name"], results["score_rows"]) == ("label", "accuracy", 40)
    assert results["score"] == sum(right) / 40
    assert results["initial_score"] + 0.2 < results["score"] < 1
    assert results["score_interval"][0] < results["score"] < results["score_interval"][1]
    assert results["majority_score"] == sum(label == "card_lost" for _, label in HELD_OUT) / 40

    scores = service.get(f"{JOBS}/{label_job['id']}/scores")
    wrong = [row for row, is_right in zip(HELD_OUT, right, strict=True) if not is_right]
    assert (scores["step"], scores["scores"]["accuracy"]) == (80, results["score"])
    assert sorted((mistake["prompt"], mistake["expected"]) for mistake in scores["mistakes"]) == sorted(wrong)
    assert sum(pair["rows"] for pair in scores["confusions"]) == len(wrong)


def test_the_score_chooses_the_best_step_and_the_loss_breaks_ties(service, label_job):
    scored = [row for row in service.metrics(label_job["id"]) if row["valid_score"] is not None]
    best = max(scored, key=lambda row: (row["valid_score"], -row["valid_loss"]))
    assert [row["step"] for row in scored] == [0, 20, 40, 60, 80]
    assert (label_job["results"]["best_step"], label_job["results"]["best_score"]) == (
        best["step"],
        best["valid_score"],
    )
    (saved,) = [each for each in service.get(f"{JOBS}/{label_job['id']}/checkpoints")["data"] if each["best"]]
    assert (saved["step_number"], saved["metrics"]["valid_score"]) == (best["step"], best["valid_score"])


def test_jobs_sorted_by_score_come_whole_in_pages(service, label_job):
    service.cancel(service.submit(ENDLESS))
    whole = service.get(JOBS, sort="score", limit=1000)["data"]
    shown = [job["results"]["chosen_score" if job["status"] == "succeeded" else "score"] for job in whole]
    scores = [-1 if score is None else score for score in shown]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] > scores[-1]
    rest = service.get(JOBS, sort="score", after=whole[0]["id"], limit=1000)["data"]
    assert [job["id"] for job in rest] == [job["id"] for job in whole[1:]]


def test_the_log_the_samples_and_the_card_speak_of_labels(service, label_job):
    score = f"{label_job['results']['score']:.1%}"
    assert any(f"Step 80 of 80: accuracy {score} (95% interval" in text for text in service.messages(label_job["id"]))
    samples = service.get(f"{JOBS}/{label_job['id']}/samples")["data"]
    assert len(samples) == 9
    assert {sample["text"] for sample in samples} <= set(WORDS)
    download = service.download(label_job["id"])
    assert f"(measured on 40 held-out rows) | {score} (95% interval" in download.read("README.md").decode()
    assert "    Text: {your text}\n    Label:\n" in download.read("README.md").decode()
    assert set(json.loads(download.read("tiletune_task.json"))["labels"]) == set(WORDS)


def test_a_label_model_that_is_trained_further_keeps_its_system_message(service):
    file = upload(service, tickets(20, 0))
    first = service.train({"sequence_length": 96}, training_file=file, data={"system": "Route it."})
    preview = service.post("/v1/fine_tuning/previews", {"model": first["fine_tuned_model"], "training_file": file})
    assert preview["examples"][0]["segments"][0]["text"].startswith("Route it.\n\nText: ")


def test_a_json_job_is_scored_by_exact_match(service):
    rows = [{"prompt": text, "completion": {"late": label == "card_late"}} for text, label in tickets(120, 0)]
    file = service.upload(runs.jsonl(rows).encode(), "rows.jsonl")
    h = {"max_steps": 60, "learning_rate": 1e-2, "sequence_length": 128}
    job = service.train(h, model="local:llama", training_file=file, eval_every=60)
    assert (job["task"], job["results"]["score_name"]) == ("json", "exact_match")
    assert job["results"]["score"] > max(0.5, job["results"]["initial_score"])


def test_the_defaults_follow_the_task_and_the_resolved_settings_can_be_sent_again(service):
    body = {"model": "local:llama", "training_file": upload(service, tickets(400, 0))}
    settings = service.post("/v1/fine_tuning/previews", body)["settings"]
    h = settings["hyperparameters"]
    assert (settings["task"], settings["eval_tokens"]) == ("label", None)
    assert (h["batch_size"], h["learning_rate"], h["learning_rate_multiplier"]) == (8, 3e-4, 1)
    assert service.post("/v1/fine_tuning/previews", settings)["settings"] == settings


def test_a_fitted_job_chooses_its_length_and_can_be_repeated_to_the_bit(service):
    """The budget is long and the job is cancelled, so that nothing here depends on the machine's speed."""
    file = service.upload()
    budget = {"seconds": 3600, "fit": True}
    fitted = service.submit({"warmup_steps": 6, "max_steps": None}, training_file=file, budget=budget)
    job = service.until(fitted, step=12)
    service.cancel(fitted)
    steps = job["progress"]["total_steps"]
    assert steps == job["hyperparameters"]["max_steps"] > 100
    assert f"At the pace measured so far, {steps:,} steps fit in the time." in service.messages(fitted)
    repeated = service.submit({"warmup_steps": 6, "max_steps": steps}, training_file=file)
    service.until(repeated, step=12)
    service.cancel(repeated)
    first, second = (
        [(r["learning_rate"], r["train_loss"]) for r in service.metrics(j)[:13]] for j in (fitted, repeated)
    )
    assert first == second
    assert "needs seconds" in refusal(service.http.post(JOBS, json=service.body(budget={"fit": True})), 400)["message"]


def test_a_lora_model_is_fused_with_a_warning_unless_its_adapter_is_continued(service):
    first = service.train(lora={"rank": 4, "alpha": 4})
    body = service.body(model=first["fine_tuned_model"], training_file=first["training_file"])
    (warning,) = service.post("/v1/fine_tuning/previews", body)["warnings"]
    assert "set continue_adapter to true" in warning

    second = service.until(service.post(JOBS, body | {"continue_adapter": True})["id"], "succeeded")
    assert second["lora"] == {"rank": 4, "alpha": 4, "layers": None, "quantization": None}
    assert second["results"]["initial_valid_loss"] == first["results"]["valid_loss"]
    adapter = json.loads(service.download(second["id"], format="adapter").read("adapter_config.json"))
    assert adapter["base_model_name_or_path"] == "./gpt2"
    for change, param in (({"lora": {"rank": 8}}, "lora"), ({"model": "local:gpt2"}, "continue_adapter")):
        assert refusal(service.http.post(JOBS, json=body | {"continue_adapter": True} | change), 400)["param"] == param
