"""All that stands for a job's model follows the step that it chose."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from tests import commands, tiny
from tests.evaluating import EVALUATIONS, until
from tests.files import table
from tests.live import JOBS, TILETUNE, environment, refusal

SWEEPS = "/v1/fine_tuning/sweeps"
H = {"max_steps": 80, "batch_size": 16, "learning_rate": 6e-4, "lr_schedule": "constant", "word_dropout": 0}


def tiletune(service, *arguments):
    return commands.run(*TILETUNE, *arguments, "--url", service.url, env=environment())


def rows(word, label, count):
    return [(f"{word} {number} {word}", label) for number in range(count)]


# A model soon learns the common words. It then learns the rare one, whose label the held-out rows contradict.
TRAINING = table([("text", "label"), *rows("oven", "a", 100), *rows("wind", "b", 100), *rows("oven Q", "b", 3)])
HELD_OUT = table([("text", "label"), *rows("wind ", "b", 130)[100:], *rows("oven Q", "a", 130)[100:]])


@pytest.fixture(scope="module")
def trained(service, tmp_path_factory):
    """Returns a job that `tiletune train` ran, the folder that it saved, and what it printed."""
    folder = tmp_path_factory.mktemp("chosen")
    (folder / "train.csv").write_text(TRAINING)
    (folder / "held.csv").write_text(HELD_OUT)
    flags = ["--model", "local:llama", "--validation-file", folder / "held.csv", "--set", "eval_every=10"]
    flags += ["--set", f"hyperparameters={json.dumps(H)}", "--set", "validation_data.delimiter=,", "--header"]
    printed = tiletune(service, "train", folder / "train.csv", *flags, "--output", folder / "model")
    return service.get(JOBS, limit=1)["data"][0], folder / "model", printed


@pytest.fixture
def job(trained):
    return trained[0]


def test_the_job_shows_the_figures_of_an_earlier_step(service, job):
    results = job["results"]
    (row,) = (row for row in service.metrics(job["id"]) if row["step"] == results["chosen_step"])
    assert results["chosen_step"] == results["best_step"] < job["progress"]["step"] == 80
    assert (results["chosen_score"], results["chosen_valid_loss"]) == (row["valid_score"], row["valid_loss"])
    assert results["score_interval"][1] < results["chosen_score_interval"][0] < results["chosen_score"]
    scores = service.get(f"{JOBS}/{job['id']}/scores")
    assert (scores["step"], scores["scores"]["accuracy"]) == (row["step"], row["valid_score"])
    assert len(scores["mistakes"]) == round(60 * (1 - row["valid_score"]))
    checkpoints = service.get(f"{JOBS}/{job['id']}/checkpoints")["data"]
    assert [each["step_number"] for each in checkpoints if each["chosen"]] == [row["step"]]
    assert any(text.startswith(f"Chose step {row['step']} as the model.") for text in service.messages(job["id"]))


def test_train_passes_on_the_header_and_the_validation_files_options(job):
    assert (job["data"]["header"], job["validation_data"]["delimiter"]) == (True, ",")


def test_the_command_line_reports_and_saves_the_chosen_step(service, trained):
    job, folder, printed = trained
    step, score = job["results"]["chosen_step"], f"{job['results']['chosen_score']:.1%}"
    assert f"The model is step {step}, since step 80 did worse" in printed
    assert f"The trained model: accuracy {score}" in printed
    assert f"| Step of these weights | {step} |" in (folder / "README.md").read_text()
    (line,) = (line for line in tiletune(service, "list").splitlines() if job["id"] in line)
    assert line.split()[-1] == score
    reply = json.loads(tiletune(service, "generate", folder, "oven Q 100 oven Q", "--json"))
    assert reply["model"] == job["fine_tuned_model"]


def test_a_download_is_the_chosen_step_unless_it_names_the_last(service, trained):
    job, folder, _ = trained
    chosen, final = (
        service.download(job["id"], **query).read("model.safetensors") for query in ({}, {"checkpoint": "final"})
    )
    assert chosen == (folder / "model.safetensors").read_bytes() != final


def test_evaluations_generation_and_further_training_take_the_chosen_step(service, job):
    model, results, held_out = job["fine_tuned_model"], job["results"], job["validation_file"]
    evaluation = until(service, service.post(EVALUATIONS, {"model": model, "file": held_out}))
    assert evaluation["scores"]["accuracy"] == results["chosen_score"]

    def answer(name):
        body = {"model": name, "messages": [{"role": "user", "content": "oven Q 100 oven Q"}]}
        return service.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]

    assert (answer(model), answer(f"{model}:ckpt-step-80")) == ("a", "b")
    child = service.train({"max_steps": 1}, model=model, training_file=job["training_file"], validation_file=held_out)
    assert child["results"]["initial_score"] == results["chosen_score"]


def test_sweeps_and_the_list_rank_jobs_by_their_models(service, job):
    """The slow job ends above the other one's last step, and below its chosen one."""
    fields = {name: job[name] for name in ("model", "training_file", "validation_file", "eval_every")}
    grid = {"hyperparameters.learning_rate": [1e-5, H["learning_rate"]]}
    sweep = service.post(SWEEPS, {"job": fields | {"hyperparameters": H, "sample_prompts": []}, "grid": grid})
    slow, fast = (service.until(job_id, "succeeded") for job_id in sweep["jobs"])
    assert fast["results"]["score"] < slow["results"]["score"] <= slow["results"]["chosen_score"]
    assert slow["results"]["chosen_score"] < fast["results"]["chosen_score"]
    sweep = service.get(f"{SWEEPS}/{sweep['id']}")
    first, results = sweep["ranking"][0], fast["results"]
    assert (sweep["best_job"], first["chosen_step"]) == (fast["id"], results["chosen_step"])
    assert (first["score"], first["valid_loss"]) == (results["chosen_score"], results["chosen_valid_loss"])
    assert f"accuracy {results['chosen_score']:.1%}" in sweep["summary"]
    assert [each["id"] for each in service.get(JOBS, sweep=sweep["id"], sort="score")["data"]] == [
        fast["id"],
        slow["id"],
    ]


def test_lora_with_an_untrained_end_token_is_refused_in_the_preview_and_in_validation(service):
    model = tiny.write_model(service.data_dir / "models/no-end", "llama")
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][2] = 0
    save_file(tensors, model / "model.safetensors")
    body = {"model": "local:no-end", "training_file": service.upload(tiny.SUPPORT.read_bytes(), "a.jsonl"), "lora": {}}
    error = refusal(service.http.post("/v1/fine_tuning/previews", json=body), 400)
    failed = service.until(service.post(JOBS, body)["id"], "failed")
    shutil.rmtree(model)
    assert (error["param"], error["code"]) == ("lora", "untrained_end_token")
    assert (failed["error"]["message"], failed["progress"]["starts"]) == (error["message"], 0)
