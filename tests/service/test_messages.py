"""A refusal speaks of the request, in words that need no knowledge of Python."""

import pytest

from tests.commands import run
from tests.live import JOBS, TILETUNE, Service, environment, refusal

NONE_IS_LIKE = "/docs lists the fields."


def message_for(service, **fields):
    body = {"model": "local:gpt2", "training_file": "file-0"} | fields
    return refusal(service.http.post(JOBS, json=body), 400)["message"]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("status", NONE_IS_LIKE),
        ("fine_tuned_model", NONE_IS_LIKE),
        ("trained_token", NONE_IS_LIKE),
        ("colour", NONE_IS_LIKE),
        ("file", NONE_IS_LIKE),
        ("max_length", NONE_IS_LIKE),
        ("lora.dropout", NONE_IS_LIKE),
        ("lora.lora", NONE_IS_LIKE),
        ("modle", "Did you mean `model`?"),
        ("trainingFile", "Did you mean `training_file`?"),
        ("num_epochs", "Did you mean `hyperparameters.n_epochs`?"),
        ("lr", "Did you mean `hyperparameters.learning_rate`?"),
        ("lora.r", "Did you mean `rank`?"),
        ("hyperparameters.batch", "Did you mean `batch_size`?"),
        ("hyperparameters.lora_r", "Did you mean `lora.rank`?"),
        ("hyperparameters.seed", "Did you mean `seed`, at the top level?"),
    ],
)
def test_a_suggestion_is_a_like_field_of_the_request(service, name, ending):
    outer, _, inner = name.partition(".")
    assert message_for(service, **{outer: {inner: 1} if inner else 1}) == f"There is no field `{name}`. {ending}"


def test_a_lists_parameters_are_not_confused_with_its_items_fields(service):
    assert refusal(service.http.get("/v1/files?filename=a"), 400)["message"].endswith(NONE_IS_LIKE)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"training_file": None}, "`training_file` is wrong: it should be a valid string, not null."),
        ({"seed": True}, "`seed` is wrong: it should be a valid integer, not true."),
        ({"seed": -1}, "`seed` is wrong: it should be greater than or equal to 0, not -1."),
        ({"seed": "1"}, "`seed` is wrong: it should be a valid integer, not '1'."),
        ({"lora": True}, "`lora` is wrong: it should be an object, not true."),
        ({"metadata": []}, "`metadata` is wrong: it should be an object."),
        ({"npu": {"tile": 1}}, "`npu.tile` is wrong: it should be a list, not 1."),
        ({"integrations": ["a"]}, "`integrations` is wrong: it should have at most 0 items, not 1."),
        ({"data": {"delimiter": "ab"}}, "`data.delimiter` cannot be 'ab'. One character."),
    ],
)
def test_a_wrong_value_is_described_in_jsons_terms(service, fields, message):
    assert message_for(service, **fields) == message


def test_a_sweeps_job_is_described_in_the_same_terms(service):
    body = {"job": {"model": "local:gpt2", "training_file": "file-0"}, "grid": {"lora": [1]}}
    message = refusal(service.http.post("/v1/fine_tuning/sweeps", json=body), 400)["message"]
    assert message.endswith("`lora` is wrong: it should be an object, not 1.")


def test_a_wrong_key_is_described_without_its_pattern_or_itself(tmp_path):
    errors = run(*TILETUNE, "list", "--data-dir", tmp_path, env=environment(TILETUNE_API_KEY="my key"), status=1)
    cure = "use only ASCII letters, digits and punctuation, with no spaces"
    assert errors == f"Error: TILETUNE_API_KEY is wrong: {cure}.\n"


def test_pythons_words_for_an_unexpected_error_go_to_the_log_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def fail(event, arguments):\n"
        "    if event == 'open' and '/files/file-' in str(arguments[0]) and arguments[1] == 'r':\n"
        "        raise KeyError('planted')\n"
        "sys.addaudithook(fail)\n"
    )
    service = Service(tmp_path / "data", "--no-worker")
    service.environment["PYTHONPATH"] = f"{tmp_path}:{service.environment.get('PYTHONPATH', '')}"
    with (tmp_path / "log").open("w") as service.log, service:
        error = refusal(service.http.post("/v1/fine_tuning/previews", json=service.body()), 500)
    assert error["message"] == "The preview process failed with an error of its own. The service's log has the details."
    assert "KeyError: 'planted'" in (tmp_path / "log").read_text()
