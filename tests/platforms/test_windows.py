"""The Windows wheel, under Wine."""

import json
import shutil
import subprocess

import pytest

from tests import tiny
from tests.evaluating import as_csv, from_csv, tickets
from tests.live import JOBS, Service
from tests.platforms.systems import set_up_windows, windows_path
from tiletune.engine.kernels.native import kernel_names


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    try:
        yield set_up_windows(folder)
    finally:
        subprocess.run([shutil.which("wineserver"), "--kill"], env={"WINEPREFIX": str(folder / "prefix")})


def test_the_version_names_the_platform_and_the_kernel(windows):
    assert windows.tiletune("--version").strip().endswith(f" on win-amd64, kernel {kernel_names()[0]}")


def test_the_kernels(windows):
    windows.pytest("tests/kernels")


def test_the_readers_of_files(windows):
    windows.pytest("tests/data/test_files.py")


def test_arguments_stay_as_they_are_typed(windows):
    assert "'%OS% $$ *'" in windows.tiletune("%OS% $$ *", status=2)


def test_the_service(windows):
    windows.pytest("tests/platforms/inside_windows")


def test_a_data_directory_goes_to_windows_and_back_under_a_long_path(windows, tmp_path):
    data = tmp_path / ("Zoë's déjà vu " * 8).strip() / ("数据" * 40)
    on_data = "--data-dir", windows_path(data)
    with Service(tmp_path / "first") as linux:
        job_id = linux.submit({"max_steps": 400})
        paused_at = linux.pause_after(job_id, 3)
        before = linux.metrics(job_id)
    assert paused_at < 400
    data.parent.mkdir()
    (tmp_path / "first").rename(data)

    windows.tiletune("resume", job_id, *on_data)
    assert json.loads(windows.tiletune("watch", job_id, "--json", *on_data))["status"] == "succeeded"
    (tmp_path / "票.csv").write_bytes(as_csv(tickets(60)))
    options = "--model", "local:llama", "--set", "hyperparameters.max_steps=3", "--output", "模型"
    assert "Saved the model in 模型" in windows.tiletune("train", "票.csv", *options, *on_data, cwd=tmp_path)
    windows.tiletune("predict", "模型", "票.csv", "--output", "out.csv", *on_data, cwd=tmp_path)

    with Service(data.rename(tmp_path / "last")) as linux:
        rows = linux.metrics(job_id)
        assert rows[: len(before) - 1] == before[:-1]
        assert rows[-1]["step"] == 400
        label_job = linux.get(JOBS)["data"][0]
        saved = (tmp_path / "模型/model.safetensors").read_bytes()
        assert linux.download(label_job["id"]).read("model.safetensors") == saved
        text, _, prediction, _ = from_csv((tmp_path / "out.csv").read_bytes())[1]
        request = {"model": label_job["fine_tuned_model"], "prompt": text}
        assert linux.post("/v1/completions", request)["choices"][0]["text"] == prediction


def test_an_output_that_windows_cannot_name_is_refused_before_any_work(windows, tmp_path):
    assert "allows no folder" in windows.tiletune("train", windows_path(tiny.SAMPLE), "-o", "aux", status=1)
    command = "predict", "gpt2", windows_path(tiny.SUPPORT), "--output", "run:2.csv"
    assert "allows no file" in windows.tiletune(*command, cwd=tmp_path, status=1)
