"""The model that is served is the model that was trained."""

import io
import os
import struct
import zipfile

import pytest

from benchmarks.load import add_copies
from tests import tiny
from tests.live import ENDLESS, JOBS, refusal


def test_a_replaced_base_is_refused_by_name_at_each_use(service, tmp_path):
    weights = tiny.write_model(service.data_dir / "models/swapped") / "model.safetensors"
    job = service.train(model="local:swapped", lora={})
    request = {"model": job["fine_tuned_model"], "prompt": "a", "max_tokens": 1}
    continued = service.train(model=job["fine_tuned_model"], continue_adapter=True)
    of_continued = request | {"model": continued["fine_tuned_model"]}
    service.post("/v1/completions", request)
    service.post("/v1/completions", of_continued)
    original, status = weights.read_bytes(), weights.stat()
    weights.write_bytes((tiny.write_model(tmp_path / "other", seed=1) / "model.safetensors").read_bytes())
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` might leave it
    for response in (
        service.http.post("/v1/completions", json=request),
        service.http.post("/v1/completions", json=of_continued),
        service.http.get(f"{JOBS}/{job['id']}/download"),
        service.http.post(JOBS, json=service.body(model=f"local:swapped@{job.get('base_revision')}")),
    ):
        assert "The files of local:swapped have changed" in refusal(response, 409)["message"]
    assert service.download(job["id"], format="adapter").testzip() is None  # which holds none of the base's weights
    weights.write_bytes(original)
    service.post("/v1/completions", request)
    service.post("/v1/completions", request | {"model": f"local:swapped@{job['base_revision']}"})


def test_the_list_of_models_is_whole_without_a_limit(own_service):
    add_copies(own_service.data_dir, own_service.train()["id"], 150)
    whole, page = own_service.get("/v1/models"), own_service.get("/v1/models", limit=100)
    assert (len([model for model in whole["data"] if model["job_id"]]), whole["has_more"]) == (151, False)
    assert (page["data"], page["has_more"]) == (whole["data"][:100], True)


@pytest.fixture(scope="module")
def wide(service):
    """A model whose download is larger than a socket's and a pipe's buffers."""
    tiny.write_model(service.data_dir / "models/wide", n_embd=576, n_head=9)
    return "local:wide"


def test_a_download_outlasts_the_pruning_of_its_checkpoint(service, wide):
    job_id = service.submit(ENDLESS | {"batch_size": 1}, model=wide, checkpoint_every=1000)
    step = service.pause_after(job_id, 1)
    expected = service.download(job_id).read("model.safetensors")
    with service.http.stream("GET", f"{JOBS}/{job_id}/download", params={"checkpoint": step}) as response:
        service.post(f"{JOBS}/{job_id}/cancel")
        assert service.http.delete(f"{JOBS}/{job_id}").json()["deleted"]
        assert zipfile.ZipFile(io.BytesIO(response.read())).read("model.safetensors") == expected


def test_the_best_checkpoint_downloads_while_it_keeps_changing(service):
    h = ENDLESS | {"learning_rate": 1e-5, "lr_schedule": "constant"}
    job_id = service.submit(h, eval_every=1, checkpoint_every=1)
    service.until(job_id, step=5)
    for _ in range(3):
        assert service.download(job_id, checkpoint="best").testzip() is None
    service.cancel(job_id)


def test_a_download_can_be_unpacked_as_it_arrives(service):
    """A reader that has only the bytes so far needs a member's size up front, or deflate's own end mark."""
    content = service.http.get(f"{JOBS}/{service.train()['id']}/download").content
    for member in zipfile.ZipFile(io.BytesIO(content)).infolist():
        version, flags, method = struct.unpack_from("<3H", content, member.header_offset + 4)
        size_comes_later = flags & 8
        assert method == zipfile.ZIP_DEFLATED or not size_comes_later, member.filename
        assert version == 20, "only a large member may need zip64"
