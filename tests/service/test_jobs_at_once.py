"""Several jobs at once on one machine, and what `--ray` refuses before it connects."""

import pytest

from tests.live import ENDLESS, Service
from tiletune.app.cli.service import read_settings
from tiletune.engine import machine
from tiletune.engine.errors import SettingError


def test_jobs_share_the_threads_and_the_memory(tmp_path):
    with Service(tmp_path / "data", "--jobs-at-once", "2", "--threads", "4") as service:
        first, second = service.submit(ENDLESS), service.submit(ENDLESS)
        third = service.submit()
        for job_id in (first, second):
            assert service.until(job_id, "running", step=1)["node"] is None
            assert any(message.endswith("on 2 threads.") for message in service.messages(job_id))
        assert service.until(third, "queued")["progress"]["starts"] == 0
        service.cancel(first)
        energy = service.until(third, "succeeded")["results"]["energy"]
        assert energy["shared"]
        assert "do not add" in energy["note"]
        assert service.job(second)["status"] == "running"


def test_a_job_that_is_larger_than_its_share_says_how_to_get_more(tmp_path):
    if machine.total_memory_bytes() / 256 > 150e6:
        pytest.skip("this machine's smallest share holds the job")
    with Service(tmp_path / "data", "--jobs-at-once", "256") as service:
        error = service.until(service.submit(), "paused")["error"]
        assert error["code"] == "insufficient_memory"
        assert "each of the 256 jobs that may run at once" in error["message"]
        assert "--jobs-at-once" in error["message"]


@pytest.mark.parametrize("address", ["local", "ray://head:10001", "head", "head:80", "head:99999", "a b:6379"])
def test_an_address_that_is_not_a_head_is_refused(address):
    with pytest.raises(SettingError, match=r"--ray is wrong: give the Ray head's HOST:PORT"):
        read_settings(ray=address)
