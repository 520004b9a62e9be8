"""How several files and folders become one zip."""

import io
import os
import zipfile

from tiletune.app.planning.packing import pack


def packed(root, *names):
    notes = pack([root / name for name in names], target := io.BytesIO())
    return target.getvalue(), zipfile.ZipFile(target).namelist(), notes


def test_each_file_goes_once_under_a_name_of_its_own_and_gives_the_same_bytes(tmp_path):
    for name in ("jan/export.csv", "feb/export.csv", "more/a.csv", ".b.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    given = ["jan/export.csv", "feb/export.csv", "more", ".b.csv", "more/../jan/export.csv"]
    content, names, notes = packed(tmp_path, *given)
    assert names == ["_.b.csv", "feb/export.csv", "jan/export.csv", "more/a.csv"]
    assert notes == ["Left out files that are given twice: jan/export.csv."]
    os.utime(tmp_path / "more/a.csv", (10**9, 10**9))
    assert packed(tmp_path, *reversed(given))[0] == content
