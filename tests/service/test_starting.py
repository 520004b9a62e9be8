"""What a process pays before it does anything, and the fork server that saves a child its imports."""

import sys

import psutil
import pytest

from tests.commands import run
from tests.live import ENDLESS, JOBS, Service, environment, is_gone, wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a fork server")


def test_a_command_that_only_asks_the_service_imports_no_maths_and_no_database(service):
    script = f"""
import sys
from tiletune.app.cli import app
app(["list", "--json", "--url", {service.url!r}], standalone_mode=False)
assert not {{"numpy", "sqlalchemy", "fastapi"}} & sys.modules.keys()
"""
    run(sys.executable, "-c", script, env=environment(TILETUNE_DATA_DIR=str(service.data_dir)))


@on_linux
def test_the_worker_and_the_children_repeat_none_of_the_large_imports(tmp_path):
    service = Service(tmp_path / "data", PYTHONPROFILEIMPORTTIME="1")
    with (tmp_path / "log").open("w") as service.log, service:
        service.post("/v1/fine_tuning/previews", service.body())
        service.download(service.train()["id"])
    imported = [line.rpartition("|")[2].strip() for line in (tmp_path / "log").read_text().splitlines()]
    large = "numpy", "pydantic", "sqlalchemy", "jinja2.environment", "fastapi", "tiletune.engine.training.run"
    assert {name: imported.count(name) for name in large} == dict.fromkeys(large, 1)


@on_linux
def test_a_child_holds_none_of_the_services_files_and_the_job_outlasts_the_fork_servers(own_service):
    service = own_service
    job_id = service.submit(ENDLESS, checkpoint_every=2)
    service.until(job_id, step=3)
    trainer, worker = service.process("worker.job_process"), service.process("worker.loop")
    servers = trainer.parent(), worker.parent()
    for server in servers:
        assert "tiletune.app.child.fork_server" in server.cmdline()
        assert not server.net_connections("inet")
        assert not [file for file in server.open_files() if file.path.startswith(str(service.data_dir))]
        assert server.num_threads() == 1
    assert not trainer.net_connections("all")

    servers[0].suspend()
    service.pause_after(job_id, 3)
    service.post(f"{JOBS}/{job_id}/resume")
    service.until(job_id, "running")
    trainer = wait_for(lambda: service.process("worker.job_process"))
    for server in servers:
        server.kill()
    wait_for(lambda: is_gone(trainer) and is_gone(worker))
    step = service.job(job_id)["progress"]["step"]
    service.until(job_id, "running", step=step + 3)
    assert service.process("worker.loop").parent() == psutil.Process(service.server.pid)
    service.cancel(job_id)
    service.post("/v1/fine_tuning/previews", service.body())


def test_a_service_that_stops_leaves_all_its_records_in_the_database_itself(own_service):
    assert own_service.http.get(f"{JOBS}/{own_service.submit()}/stream").is_success
    own_service.server.terminate()
    assert own_service.server.wait() == 0
    assert not (own_service.data_dir / "tiletune.db-wal").exists()
