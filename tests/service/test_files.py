import socket

import pytest

from tests.live import ENDLESS, JOBS, refusal, wait_for

FILE = b'name="file"; filename="a"'


def test_a_files_name_is_only_ever_text(service):
    file_id = service.upload(b"hello", '../../<b>"né".txt')
    assert service.get(f"/v1/files/{file_id}")["filename"] == '<b>"né".txt'
    response = service.http.get(f"/v1/files/{file_id}/content")
    assert (response.content, response.headers["content-type"]) == (b"hello", "application/octet-stream")
    assert response.headers["content-disposition"] == "attachment; filename*=utf-8''%3Cb%3E%22n%C3%A9%22.txt"


def test_files_are_listed_newest_first(service):
    ids = [service.upload(b"x") for _ in range(3)]
    page = service.get("/v1/files", after=ids[2], limit=1)
    assert ([file["id"] for file in page["data"]], page["has_more"]) == ([ids[1]], True)
    assert "Did you mean `limit`" in refusal(service.http.get("/v1/files?limt=1"), 400)["message"]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"files": {"file": ("a.txt", b"")}}, "a.txt is empty"),
        ({"files": {"data": b"x"}}, "'data'"),
        ({"json": {}}, "multipart"),
    ],
)
def test_a_wrong_upload_is_refused(service, request_, words):
    assert words in refusal(service.http.post("/v1/files", **request_), 400)["message"]


def form(*parts, end=b"--b--"):
    """Returns a request's arguments for a form, whose parts are pairs of a disposition and a content."""
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return {"content": body + end, "headers": {"content-type": "multipart/form-data; boundary=b"}}


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (form((FILE, b"x"), end=b""), "cut off"),
        (form((FILE, b"x"), (FILE, b"y")), "several files"),
        (form((b'name="purpose"', b"x")), "no part named `file`"),
        (form((FILE, b"x"), (b'name="purpose"', b"x" * (2 << 20))), "cannot be read"),
        (form((FILE, b"x"), *[(b'name="purpose"', b"x")] * 4), "too many parts"),
        (form((b'filename="a"', b"x")), "a part with no name"),
        (form((FILE, b"x")) | {"headers": {"content-type": "multipart/form-data"}}, "no boundary"),
        (form(end=b"no form"), "cannot be read"),
        (form((FILE + b" " * (2 << 20), b"x")), "cannot be read"),
    ],
)
def test_a_malformed_form_is_refused(service, request_, words):
    error = refusal(service.http.post("/v1/files", **request_), 400)
    assert (error["code"], words in error["message"]) == ("invalid_upload", True)


def test_a_part_is_known_by_its_name_and_not_by_having_a_file_name(service):
    content = bytes(range(256)) * 8192
    parts = (b'name="file"', content), (b'name="purpose"; filename="purpose"', b"evals")
    file = service.http.post("/v1/files", **form(*parts)).json()
    assert (file["filename"], file["purpose"]) == ("upload", "evals")
    assert service.http.get(f"/v1/files/{file['id']}/content").content == content


def test_a_form_reads_the_same_in_any_chunks(service):
    content = b"\r\n--\r\n-b\r\n--c\r" * 3
    request = form((b'name="purpose"', "évals".encode()), (b'name="file"; filename="n\xe9.txt"', content))
    request["content"] = (bytes([byte]) for byte in request["content"])
    file = service.http.post("/v1/files", **request).json()
    assert (file["filename"], file["purpose"]) == ("né.txt", "évals")
    assert service.http.get(f"/v1/files/{file['id']}/content").content == content


def test_an_upload_is_written_to_the_data_directory_as_it_arrives(service):
    with start_upload(service, 8 << 20) as connection:
        connection.sendall(b"x" * (4 << 20))
        wait_for(lambda: sum(path.stat().st_size for path in service.data_dir.glob("files/*.partial/*")) > 3 << 20)


def test_a_json_body_over_the_limit_is_refused_with_or_without_a_declared_size(service):
    body = b" " * ((1 << 20) + 1)
    for content in (body, iter([body])):
        assert refusal(service.http.post(JOBS, content=content), 413)["code"] == "body_too_large"


def start_upload(service, length):
    connection = socket.create_connection(("127.0.0.1", service.port))
    head = f"POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    part = '--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nsome'
    connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n{part}".encode())
    return connection


def test_an_upload_over_the_limit_is_refused_before_it_is_sent(service):
    with start_upload(service, 513 << 20) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_upload_that_is_cut_off_leaves_nothing(own_service):
    folder = own_service.data_dir / "files"
    with start_upload(own_service, 1000):
        wait_for(lambda: list(folder.glob("*.partial")))
    wait_for(lambda: not list(folder.iterdir()))
    with start_upload(own_service, 1000):
        wait_for(lambda: list(folder.glob("*.partial")))
        own_service.kill(own_service.server)
        own_service.server.wait()
    own_service.start()
    assert (list(folder.iterdir()), own_service.get("/v1/files")["data"]) == ([], [])


def test_a_file_that_a_job_needs_is_kept(service):
    file_id = service.upload()
    job_id = service.submit(ENDLESS, training_file=file_id)
    assert job_id in refusal(service.http.delete(f"/v1/files/{file_id}"), 409)["message"]
    service.cancel(job_id)


def test_the_list_of_files_has_openais_limit(service):
    for _ in range(21):
        service.upload(b"x")
    assert service.get("/v1/files") == service.get("/v1/files", limit=10_000)
