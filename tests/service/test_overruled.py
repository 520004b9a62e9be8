"""A setting that another leaves without effect is refused, in a job and in a sweep."""

import pytest

from tests.live import JOBS, refusal

SWEEPS, PREVIEWS = "/v1/fine_tuning/sweeps", "/v1/fine_tuning/previews"
FIT = {"budget": {"seconds": 60, "fit": True}}


@pytest.fixture(scope="module")
def body(service):
    return {"model": "local:gpt2", "training_file": service.upload(), "sample_prompts": []}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (FIT | {"hyperparameters": {"n_epochs": 2}}, "hyperparameters.n_epochs"),
        (FIT | {"hyperparameters": {"max_steps": 9}}, "hyperparameters.max_steps"),
        (
            {"hyperparameters": {"max_steps": 9}, "method": {"supervised": {"hyperparameters": {"n_epochs": 2}}}},
            "hyperparameters.n_epochs",
        ),
        ({"validation_data": {"sheet": "May"}}, "validation_data"),
    ],
)
def test_a_job_is_refused(service, body, fields, param):
    assert refusal(service.http.post(JOBS, json=body | fields), 400)["param"] == param


@pytest.mark.parametrize(
    ("fields", "grid"),
    [
        (FIT, {"hyperparameters.n_epochs": [1, 2]}),
        ({"hyperparameters": {"max_steps": 9}}, {"hyperparameters.n_epochs": [1, 2]}),
        ({"validation_file": "file-any"}, {"data.validation_fraction": [0.1, 0.2]}),
    ],
)
def test_a_sweep_is_refused(service, body, fields, grid):
    error = refusal(service.http.post(SWEEPS, json={"job": body | fields, "grid": grid}), 400)
    assert [error["param"]] == [f"grid.{field}" for field in grid]
    assert "has no effect" in error["message"]


def test_resolved_settings_can_be_sent_again_unless_their_epochs_and_steps_disagree(service, body):
    settings = service.post(PREVIEWS, body | {"hyperparameters": {"max_steps": 9}})["settings"]
    assert service.post(PREVIEWS, settings)["settings"] == settings
    grid = {"hyperparameters.n_epochs": [1, 2]}
    assert "has no effect" in refusal(service.http.post(SWEEPS, json={"job": settings, "grid": grid}), 400)["message"]
    settings["hyperparameters"]["n_epochs"] += 3
    assert refusal(service.http.post(PREVIEWS, json=settings), 400)["param"] == "hyperparameters.n_epochs"


def test_the_disk_estimate_has_room_for_a_parents_merged_weights(service, body):
    parent = service.train(lora={})["fine_tuned_model"]
    fresh, continued, merged = (
        service.post(PREVIEWS, body | {"lora": {}} | fields)["estimate"]["disk_bytes"]
        for fields in ({}, {"model": parent, "continue_adapter": True}, {"model": parent})
    )
    weights = (service.data_dir / "models/gpt2/model.safetensors").stat().st_size
    assert continued == fresh
    assert merged - fresh == pytest.approx(weights, rel=0.02)
