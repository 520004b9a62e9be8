import json
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

from tests.live import JOBS, Service, refusal
from tests.users import OTHER, connection_of, needs_root


@pytest.mark.parametrize("path", ["/", "/health", "/static/index.html", "/openapi.json", JOBS, "/nowhere"])
@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "localhost.evil.example:8000"},
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1", "authorization": "Bearer made-up"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_everywhere(service, path, headers):
    assert refusal(service.http.get(path, headers=headers), 403)["code"].endswith("_not_allowed")


def test_the_own_page_and_scripts_are_let_in(service):
    for headers in (
        {},
        {"origin": service.url},
        {"host": f"localhost:{service.port}"},
        {"authorization": "Bearer any"},
    ):
        assert service.http.get(JOBS, headers=headers).status_code == 200
    assert "default-src 'none'" in service.http.get("/").headers["content-security-policy"]
    assert service.data_dir.stat().st_mode & 0o777 == 0o700


def test_only_the_api_reference_may_show_data_images(service):
    page, reference = (service.http.get(path).headers["content-security-policy"] for path in ("/", "/docs"))
    assert page.endswith("img-src 'self'")
    assert reference == f"{page} data:"


def ask_as(uid, service, path, method="GET", **headers):
    """Sends a request through a connection of another user's."""
    with closing(HTTPConnection("127.0.0.1", service.port)) as connection:
        connection.sock = connection_of(uid, ("127.0.0.1", service.port))
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


@needs_root
def test_another_user_needs_the_key_that_only_the_owner_can_read(service):
    path, key_file = f"/v1/files/{service.upload(b'private')}/content", service.data_dir / "api-key"
    with closing(HTTPConnection("127.0.0.1", service.port)) as owners:
        owners.connect()
        for headers in (
            {},
            {"authorization": "Bearer wrong"},
            {"cookie": "tiletune="},
            {"x_forwarded_for": f"127.0.0.1:{owners.sock.getsockname()[1]}"},
        ):
            assert str(key_file) in refusal(ask_as(OTHER, service, path, **headers), 401)["message"]
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert ask_as(OTHER, service, path, authorization=f"Bearer {key_file.read_text()}").content == b"private"
    assert [ask_as(OTHER, service, path).status_code for path in ("/", "/health")] == [200, 200]


@needs_root
def test_another_user_signs_in_to_the_page_and_the_owner_need_not(service):
    key = (service.data_dir / "api-key").read_text()
    cookie = ask_as(OTHER, service, "/v1/sign_in", "POST", authorization=f"Bearer {key}").headers["set-cookie"]
    cookie = cookie.partition(";")[0]
    assert ask_as(OTHER, service, "/v1/system", cookie=cookie).json()["needs_key"]
    assert not service.http.get("/v1/system", headers={"x-forwarded-for": "10.0.0.1"}).json()["needs_key"]
    ask_as(OTHER, service, "/v1/sign_out", "POST", cookie=cookie)
    refusal(ask_as(OTHER, service, JOBS, cookie=cookie), 401)


def sign_in(service, key):
    """Returns the headers with which a browser that has signed in sends its requests."""
    response = service.http.post("/v1/sign_in", headers={"authorization": f"Bearer {key}"})
    service.http.cookies.clear()
    return {"cookie": f"tiletune={response.cookies['tiletune']}"}


def test_another_address_needs_a_key_and_a_session_lasts_until_it_is_ended(tmp_path):
    with Service(tmp_path, "--host", "0.0.0.0", "--no-worker") as service:
        key = [service.server.stdout.readline() for _ in "12"][-1].split()[-1]
        kept, ended = sign_in(service, key), sign_in(service, key)
        assert "set-cookie" not in service.http.post("/v1/sign_in", headers=ended).headers
        service.http.post("/v1/sign_out", headers=ended).raise_for_status()
        refusal(service.http.get(JOBS, headers=ended), 401)
        stored = (tmp_path / "sessions.json").read_text()
        assert json.loads(stored)["format_version"] == 1
        assert kept["cookie"].removeprefix("tiletune=") not in stored

        service.kill(service.server)
        service.start()
        assert service.http.get("/").status_code == 200
        for headers in ({}, {"authorization": "Bearer wrong"}, {"cookie": f"tiletune={key}"}, ended):
            refusal(service.http.get(JOBS, headers=headers), 401)
        for headers in (kept, {"authorization": f"Bearer {key}"}):
            assert service.http.get(JOBS, headers=headers).status_code == 200
        refusal(service.http.get(JOBS, headers=kept | {"sec-fetch-site": "same-site"}), 403)

        service.kill(service.server)
        (tmp_path / "api-key").unlink()
        service.start()
        refusal(service.http.get(JOBS, headers=kept), 401)
        (tmp_path / "sessions.json").write_text("{")
        assert service.http.get(JOBS, headers=sign_in(service, (tmp_path / "api-key").read_text())).is_success
