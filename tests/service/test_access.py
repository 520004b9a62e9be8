import httpx
import pytest

from tests.live import JOBS, Service, refusal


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


def test_another_address_needs_a_key_which_is_made_and_kept(tmp_path):
    with Service(tmp_path, "--host", "0.0.0.0", "--no-worker") as service:
        key = [service.server.stdout.readline() for _ in "12"][-1].split()[-1]
        service.kill(service.server)
        service.start()
        assert service.http.get("/").status_code == 200
        for headers in ({}, {"authorization": "Bearer wrong"}, {"cookie": f"tiletune={key}"}):
            refusal(service.http.get(JOBS, headers=headers), 401)
        with httpx.Client(base_url=service.url, trust_env=False) as browser:
            browser.post("/v1/sign_in", headers={"authorization": f"Bearer {key}"}).raise_for_status()
            assert browser.get(JOBS).status_code == 200
            refusal(browser.get(JOBS, headers={"sec-fetch-site": "same-site"}), 403)
            browser.post("/v1/sign_out").raise_for_status()
            refusal(browser.get(JOBS), 401)
