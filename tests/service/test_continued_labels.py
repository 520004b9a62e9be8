"""A label model that is trained further keeps its labels."""

import pytest

from tests.evaluating import as_csv, submit, tickets, until

PREVIEWS = "/v1/fine_tuning/previews"
H = {"max_steps": 120, "batch_size": 16}
NEW = [[f"{n}: the {word}", label] for n in range(200, 220) for word, label in (("snow", "snow"), ("fog", "fog"))]
OLD = [[f"{n}: the {word}", label] for n in range(20) for word, label in (("gale", "wind"), ("storm", "rain"))]


@pytest.fixture(scope="module")
def parent(service):
    return service.train(H, training_file=service.upload(as_csv(OLD), "january.csv"))


def preview(service, parent, rows, **fields):
    file = service.upload(as_csv(rows), "february.csv")
    return service.post(PREVIEWS, service.body(model=parent["fine_tuned_model"], training_file=file, **fields))


def counts(data):
    return {entry["label"]: entry["count"] for entry in data["labels"]}


def test_it_learns_the_new_labels_and_still_gives_the_old(service, parent):
    file = service.upload(as_csv(NEW), "february.csv")
    job = service.train(H, model=parent["fine_tuned_model"], training_file=file, data={"prompt_template": "Re: {text}"})
    assert any("'january.csv' are trained too" in note for note in job["data_summary"]["notes"])
    assert until(service, submit(service, job["fine_tuned_model"], as_csv(OLD + NEW)))["scores"]["accuracy"] == 1
    held_out = service.get(f"/v1/fine_tuning/jobs/{job['id']}/scores")["labels"]
    assert {entry["label"] for entry in held_out if entry["rows"]} == {"snow", "fog"}  # the model has seen the others
    later = preview(service, job, [[f"{n}: the heat", "sun"] for n in range(300, 310)])
    assert counts(later["data"]) == {"fog": 20, "rain": 20, "snow": 20, "wind": 20, "sun": 10}


def test_a_text_that_is_labelled_anew_has_only_its_new_label(service, parent):
    relabelled = [[text.upper(), "snow"] for text, _ in OLD[:4]]
    assert counts(preview(service, parent, NEW + relabelled)["data"]) == {"snow": 24, "fog": 20, "rain": 18, "wind": 18}


def test_a_file_with_the_same_labels_is_trained_alone(service, parent):
    assert counts(preview(service, parent, OLD[:10])["data"]) == {"rain": 5, "wind": 5}


def test_without_the_earlier_upload_the_labels_stay_and_a_warning_has_the_cure(service):
    file = service.upload(as_csv(tickets(30)), "january.csv")
    parent = service.train(training_file=file)
    service.http.delete(f"/v1/files/{file}").raise_for_status()
    job = service.train(model=parent["fine_tuned_model"], training_file=service.upload(as_csv(NEW), "february.csv"))
    assert counts(job["data_summary"]) == {"fog": 20, "snow": 20, "Zanzibar wind": 0, "rain": 0, "sun": 0}
    assert any("Add the earlier rows" in warning for warning in job["data_summary"]["warnings"])


def test_no_cached_dataset_outlives_a_preview_with_the_earlier_rows(service, parent):
    file = preview(service, parent, NEW)["settings"]["training_file"]
    assert not list(service.data_dir.glob(f"datasets/{file}/*/train.tokens"))
