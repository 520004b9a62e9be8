"""The current code on the data directories and folders that releases wrote. tests/released/make.py made them."""

import json
import platform
import shutil
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.evaluating import EVALUATIONS, rows_of, until
from tests.live import JOBS, Service
from tests.released import records
from tests.released.records import FIRST, RELEASES, SECOND, VARIABLES, generated, sha256_of

ON_X86 = platform.machine() == "x86_64"

# numpy's BLAS, cosine and sine give other last bits on other CPUs, and so does a compiler that fuses multiply-adds.
# Now and then such a bit decides a rounding to bfloat16. The weights' tolerance is a share of what resuming changes.
# With fused multiply-adds, the measured differences were 3e-6 in a loss and 0.0007 of that change.
LOSS_TOLERANCE = 5e-5
UPDATE_TOLERANCE = 0.005

# Every download starts a process, and no job changes once it is read.
download_tensors = cache(records.download_tensors)


def cases(*pairs):
    return pytest.mark.parametrize(("release", "name"), pairs, ids=[f"{each.name}-{name}" for each, name in pairs])


def each_of(part):
    """Run a test for each name in one part of each release's record."""
    return cases(*((release, name) for release in RELEASES for name in release.record.get(part, ())))


each_release = pytest.mark.parametrize("release", RELEASES, ids=[release.name for release in RELEASES])


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Give a function that serves a new copy of a release's data directory, until the module's tests end."""
    with ExitStack() as stack:

        def start(release, *, without=None):
            folder = release.unpack("data", tmp_path_factory.mktemp(release.name))
            if without:
                shutil.rmtree(folder / without)
            return stack.enter_context(Service(folder, **VARIABLES))

        yield start


@pytest.fixture(scope="module")
def released(serve):
    """Give each release's directory as it was stored. No test changes any work in it."""
    return cache(serve)


@pytest.fixture(scope="module")
def resumed(serve):
    """Give another copy of each, in which the paused jobs have been resumed and have ended."""

    @cache
    def start(release, without=None):
        service = serve(release, without=without)
        for name in release.record["resumed"]:
            service.post(f"{JOBS}/{release.record['jobs'][name]}/resume")
        for name in release.record["resumed"]:
            service.until(release.record["jobs"][name], "succeeded", "failed")
        return service

    return start


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return SECOND.unpack("folders", tmp_path_factory.mktemp("folders"))


def assert_keeps(now, then, place):
    """Assert that every released value is unchanged. An object may have gained fields."""
    if isinstance(then, dict):
        assert isinstance(now, dict), place
        for key, value in then.items():
            assert key in now, f"{place} has lost {key}"
            assert_keeps(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        assert isinstance(now, list), place
        assert len(now) == len(then), place
        for index, value in enumerate(then):
            assert_keeps(now[index], value, f"{place}[{index}]")
    else:
        assert now == then, place


def without_optimizer_facts(checkpoints):
    """Leave out what changes if the moments are dropped, as they may be for a job that can never resume."""
    kept = [{key: saved[key] for key in saved.keys() - {"resumable", "bytes"}} for saved in checkpoints["data"]]
    return checkpoints | {"data": kept}


def trained_tensors(service, release, name):
    return download_tensors(service, release.record["jobs"][name], release.record["downloads"][name]["format"])


@each_release
def test_everything_is_listed_with_its_released_fields(released, release):
    service, record = released(release), release.record
    for path, reply in record["replies"].items():
        if path == f"{JOBS}/{record['jobs'].get('cancelled')}/checkpoints":
            reply = without_optimizer_facts(reply)
        assert_keeps(service.get(path), reply, path)
    listed = {model["id"] for model in service.get("/v1/models")["data"]}
    assert {completion["body"]["model"] for completion in record["completions"].values()} <= listed


def test_a_job_that_was_stored_without_its_task_shows_what_it_was_trained_for(released):
    jobs = released(FIRST).get(JOBS)["data"]
    shown = {(job["data_summary"]["kind"], job["task"]) for job in jobs if job["data_summary"]}
    assert shown == {("text", "text"), ("conversations", "reply")}


@each_of("downloads")
def test_the_trained_tensors_download_to_the_bit(released, release, name):
    """No checkpoint is named, so a job whose best step was an earlier one must still give its last."""
    assert sha256_of(trained_tensors(released(release), release, name)) == release.record["downloads"][name]["sha256"]


@each_release
@pytest.mark.parametrize("name", ["lora", "continued"])
def test_an_adapter_merges_into_the_same_model(released, release, name):
    """The merge is a float32 product in numpy's BLAS, so it may differ by a few units in the last place."""
    merged = download_tensors(released(release), release.record["jobs"][name], "transformers")
    expected = load_file(release.folder / f"{name}.merged.safetensors")
    assert merged.keys() == expected.keys()
    for tensor, values in expected.items():
        np.testing.assert_allclose(merged[tensor], values, rtol=0, atol=3e-7, err_msg=tensor)


def assert_writes(service, completion, **changes):
    expected = {"choices": completion["choices"], "usage": completion["usage"]}
    assert_keeps(generated(service, completion["body"] | changes), expected, "reply")


@each_of("completions")
def test_a_tuned_model_writes_the_same_text(released, release, name):
    assert_writes(released(release), release.record["completions"][name])


def test_a_tuned_model_is_evaluated_in_the_migrated_directory(resumed):
    service = resumed(FIRST)
    job = service.job(FIRST.record["jobs"]["lora"])
    body = {"model": job["fine_tuned_model"], "file": job["training_file"]}
    evaluation = until(service, service.post(EVALUATIONS, body))
    assert evaluation["rows_in_training"] == evaluation["scored_rows"] == job["data_summary"]["examples"]
    assert evaluation["scores"]["loss"] == pytest.approx(job["results"]["valid_loss"], abs=0.2)


@each_of("resumed")
def test_a_paused_job_goes_on_from_its_checkpoint_to_the_released_losses(resumed, release, name):
    service, job_id = resumed(release), release.record["jobs"][name]
    job, expected = service.job(job_id), release.record["resumed"][name]
    for field in ("error", "progress", "trained_tokens", "fine_tuned_model", "hyperparameters", "data_summary"):
        assert_keeps(job[field], expected["job"][field], field)

    # A job that started again from step 0 would reach the same losses, but would lose the earlier rows' times.
    rows = service.metrics(job_id)
    earlier = release.record["replies"][f"{JOBS}/{job_id}/metrics"]["data"]
    assert_keeps(rows[: len(earlier)], earlier, "metrics")

    for row, then in zip(rows[len(earlier) :], expected["metrics"][len(earlier) :], strict=True):
        assert (row["step"], row["tokens"]) == (then["step"], then["tokens"])
        assert row["learning_rate"] == pytest.approx(then["learning_rate"], rel=1e-12)
        assert row["train_loss"] == pytest.approx(then["train_loss"], abs=LOSS_TOLERANCE)
        if then["valid_loss"] is None:
            assert row["valid_loss"] is None
        else:
            assert row["valid_loss"] == pytest.approx(then["valid_loss"], abs=LOSS_TOLERANCE)


def flattened(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


@each_of("resumed")
def test_a_paused_job_reaches_the_released_weights(released, resumed, release, name):
    at_pause, ours = (trained_tensors(service(release), release, name) for service in (released, resumed))
    expected = load_file(release.folder / f"{name}.resumed.safetensors")
    assert ours.keys() == expected.keys()
    update = np.linalg.norm(flattened(expected) - flattened(at_pause))
    assert np.linalg.norm(flattened(ours) - flattened(expected)) < UPDATE_TOLERANCE * update


@pytest.mark.skipif(not ON_X86, reason="elsewhere the compiler fuses the portable kernel's multiply-adds")
@cases((FIRST, "paused_full"), (SECOND, "paused_label"), (SECOND, "paused_reply"))
def test_a_paused_job_that_needs_only_the_portable_kernel_reaches_the_released_bits(resumed, release, name):
    """Each is a GPT-2 with no clipping and a linear schedule, so no weight depends on BLAS or on a cosine."""
    expected = load_file(release.folder / f"{name}.resumed.safetensors")
    assert sha256_of(trained_tensors(resumed(release), release, name)) == sha256_of(expected)


@each_of("resumed")
def test_a_paused_job_whose_dataset_is_deleted_makes_the_same_tokens_again(resumed, release, name):
    service, job_id = resumed(release, "datasets"), release.record["jobs"][name]
    assert service.job(job_id)["error"] is None
    with_its_dataset = trained_tensors(resumed(release), release, name)
    assert sha256_of(trained_tensors(service, release, name)) == sha256_of(with_its_dataset)


def test_a_cancelled_evaluation_goes_on_to_the_released_rows(resumed):
    service, expected = resumed(SECOND), SECOND.record["resumed_evaluation"]
    evaluation = until(service, service.post(f"{EVALUATIONS}/{SECOND.record['evaluations']['cancelled']}/resume"))
    assert_scores(evaluation["scores"], expected["scores"])
    for row, then in zip(rows_of(service, evaluation), expected["rows"], strict=True):
        assert_keeps(row, then | {"confidence": pytest.approx(then["confidence"], rel=0.01)}, f"row {then['row']}")


def assert_scores(now, then):
    assert {name: now[name] for name in then} == pytest.approx(then, abs=LOSS_TOLERANCE)


@pytest.mark.parametrize("name", SECOND.record["folders"])
def test_a_saved_folder_scores_and_predicts_as_it_did(resumed, folders, name):
    service, file, expected = resumed(SECOND), folders / f"{name}.csv", SECOND.record["folders"][name]
    evaluation = records.scores_by_command(service, folders / name, file)
    assert evaluation["scored_rows"] == expected["eval"]["scored_rows"]
    assert_scores(evaluation["scores"], expected["eval"]["scores"])
    assert records.predictions_by_command(service, folders / name, file) == expected["predict"]


@pytest.mark.parametrize("name", ["router", "writer"])
def test_a_saved_folder_writes_as_its_job_did_when_it_is_a_local_model(resumed, folders, name):
    service = resumed(SECOND)
    assert_writes(service, SECOND.record["completions"][name], model=records.local_copy(service, folders / name))


def test_a_saved_folder_predicts_as_its_job_did_when_it_is_a_local_model(resumed, folders):
    service = resumed(SECOND)
    model = records.local_copy(service, folders / "router")
    expected = SECOND.record["folders"]["router"]["predict"]
    assert records.predictions_by_command(service, model, folders / "router.csv") == expected


@pytest.mark.parametrize("kind", ["transformers", "adapter", "gguf"])
def test_a_new_download_of_a_stored_job_says_how_it_is_asked_and_holds_no_path(released, kind):
    service = released(SECOND)
    archive = service.download(SECOND.record["jobs"]["writer"], format=kind)
    task = json.loads(archive.read("tiletune_task.json"))
    columns = task["columns"]["prompt_template"], task["columns"]["completion_column"]
    assert (*columns, task["system"]) == ("Weather: {question}?", "answer", "Be brief.")
    assert b"Weather: {question}?<|im_end|>" in archive.read("README.md")
    assert not [name for name in archive.namelist() if service.data_dir.name.encode() in archive.read(name)]
    if kind == "adapter":
        assert json.loads(archive.read("adapter_config.json"))["base_model_name_or_path"] == "./llama"
        assert b"PeftModel.from_pretrained(base, folder)" in archive.read("README.md")


def test_a_local_copy_of_a_new_download_uses_its_template_once_and_a_job_on_it_uses_its_own(resumed):
    service, job_id = resumed(SECOND), SECOND.record["jobs"]["writer"]
    service.download(job_id).extractall(service.data_dir / "models/copy")
    for text in ("3: the gale", "Weather: 3: the gale?"):
        messages = [{"role": "user", "content": text}]
        assert_writes(service, SECOND.record["completions"]["writer"], model="local:copy", messages=messages)

    fields = {"model": "local:copy", "training_file": service.job(job_id)["training_file"]}
    data = {"prompt_template": "Sky: {question}", "completion_column": "answer"}
    further = service.download(service.train({"sequence_length": 96}, data=data, **fields)["id"])
    assert b"Sky: " in further.read("chat_template.jinja")
    assert not [name for name in further.namelist() if b"Weather" in further.read(name)]


def test_a_download_of_the_first_release_keeps_its_rules_for_tokens(released):
    archive = released(FIRST).download(FIRST.record["jobs"]["lora"])
    assert json.loads(archive.read("tokenizer_config.json"))["tiletune_token_rules"]["version"] == 1


def test_a_job_with_an_automatic_prompt_of_over_4000_characters_is_shown(tmp_path):
    """The release stored this job, and then answered 500 for it and for the list of jobs."""
    stored = FIRST.record["long_prompt"]
    with Service(FIRST.unpack("long-prompt", tmp_path), **VARIABLES) as service:
        job = service.job(stored["id"])
        assert (job["status"], job["progress"]["step"]) == (stored["status"], stored["step"])
        assert len(job["sample_prompts"]) == len(stored["prompt_lengths"])
        assert service.get(JOBS)["data"] == [job]
        assert sha256_of(download_tensors(service, stored["id"], "transformers")) == stored["sha256"]
