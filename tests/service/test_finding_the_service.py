"""A command uses the service of its data directory, and no other program."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from tests.commands import run
from tests.live import TILETUNE, Service, environment
from tiletune.app.cli.client import connect
from tiletune.app.data_dir import DataDir
from tiletune.app.processes.announcement import CHALLENGE, PROOF, Announcement, announced, running_services


@contextmanager
def other_program(port=0, ask=None):
    """Yields a server that answers every request, with the proof of the service `ask` if there is one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["authorization"]))
            self.send_response(200)
            if ask:
                answer = ask.http.get("/health", headers={CHALLENGE: self.headers[CHALLENGE]})
                self.send_header(PROOF, answer.headers[PROOF])
            self.end_headers()

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_service_of_another_directory_is_left_alone(service, tmp_path):
    file_id = service.upload()
    variables = environment(TILETUNE_PORT=str(service.port), TILETUNE_DATA_DIR=str(tmp_path))
    assert file_id not in run(*TILETUNE, "list", "--files", env=variables)
    assert (tmp_path / "tiletune.db").exists()


def test_the_directorys_service_is_found_on_any_port_and_by_any_path(service, tmp_path):
    (tmp_path / "link").symlink_to(service.data_dir)
    with connect(None, tmp_path / "link", to_train=True) as api:
        assert (api.own, api.http.base_url.port) == (False, service.port)


def test_a_command_follows_a_restart_and_tells_a_successor_on_the_port_nothing(tmp_path):
    with Service(tmp_path, "--no-worker", TILETUNE_API_KEY="secret") as service, connect(None, tmp_path) as api:
        assert not api.own
        service.kill(service.server)
        service.server.wait()  # its last thread holds the port
        with other_program(service.port) as successor, pytest.raises(httpx.ConnectError, match="another program"):
            api.post("/files", files={"file": b"private"})
        assert successor.seen == [("/health", None)]
        service.start()
        assert api.get("/files")["data"] == []
        service.server.terminate()
        service.server.wait()
        assert list(running_services(DataDir(tmp_path))) == []


def test_a_service_whose_address_is_another_programs_is_passed_over(service, tmp_path):
    """So it is for a service in a container, whose directory is shared and whose loopback is not."""
    (real,), data = running_services(DataDir(service.data_dir)), DataDir(tmp_path)
    data.workers.mkdir()
    with other_program(ask=service) as other:
        announcement = Announcement(f"http://127.0.0.1:{other.server_port}", real.key, has_worker=True)
        with announced(data, announcement), connect(None, tmp_path) as api:
            assert api.own
            assert api.get("/files")["data"] == []
            assert list(running_services(data)) == [announcement]  # the command's own ends with it
    assert other.seen == [("/health", None)]
