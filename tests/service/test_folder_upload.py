"""What `tiletune train FOLDER` sends."""

import io
import os
import zipfile

import pytest

from tiletune.app.cli.client import Api
from tiletune.app.cli.job_body import upload
from tiletune.engine.errors import DataError


def test_hidden_files_and_what_lies_outside_stay_behind_and_are_named(service, tmp_path, capsys):
    folder = tmp_path / ".notes"
    for name in ("a.txt", "more/b.txt", ".env", "more/.netrc", ".git/config", "../outside/c.txt", "../.notes2/d.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    links = {"inside": "more/b.txt", "out": "../outside/c.txt", "away\x1b": "../outside", "twin": "../.notes2/d.txt"}
    links |= {"env": ".env", "git": ".git/config", "more/up": "..", "broken": "none", "loop": "loop"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (tmp_path / "given").symlink_to(folder)

    file_id = upload(Api(service.url, None), tmp_path / "given")
    archive = zipfile.ZipFile(io.BytesIO(service.http.get(f"/v1/files/{file_id}/content").content))
    sent = {name: archive.read(name).decode() for name in archive.namelist()}
    assert sent == {"a.txt": "a.txt", "more/b.txt": "more/b.txt", "inside": "more/b.txt"}
    assert capsys.readouterr().err.splitlines() == [
        "Left out broken links, pipes and devices: broken, loop, pipe.",
        "Left out hidden files and folders: .env, .git, more/.netrc.",
        "Left out links that lead out of the folder: away\ufffd, out, twin.",
        "Left out links to folders that go under their own names: more/up.",
        "Left out links to hidden files and folders: env, git.",
    ]


def test_a_folder_with_nothing_to_send_is_refused(service, tmp_path):
    for number in range(12):
        (tmp_path / f".{number:02}").write_text("x")
    with pytest.raises(DataError, match=r"no file to upload\. Left out hidden .* \.09 and 2 more"):
        upload(Api(service.url, None), tmp_path)
