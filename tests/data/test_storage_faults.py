"""A damaged dataset is made again, and a disk's fault is not blamed on the file."""

import errno
import io
import zipfile

import openpyxl
import pytest

from tests import runs, tiny
from tiletune.engine.data.tokens.dataset import CHECKSUMS_FILE, open_if_whole
from tiletune.engine.errors import StorageError


def test_a_dataset_with_one_wrong_bit_is_made_again(models, tmp_path):
    tokens = runs.dataset(tiny.SAMPLE, models["gpt2"], tmp_path, 32).folder / "train.tokens"
    whole = tokens.read_bytes()
    tokens.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
    assert open_if_whole(tokens.parent) is None
    runs.dataset(tiny.SAMPLE, models["gpt2"], tmp_path, 32)
    assert tokens.read_bytes() == whole


@pytest.mark.parametrize("name", ["train.tokens", "validation.tokens"])
def test_a_dataset_without_checksums_is_checked_by_its_sizes(models, tmp_path, name):
    folder = runs.dataset(tiny.SAMPLE, models["gpt2"], tmp_path, 32).folder
    (folder / CHECKSUMS_FILE).unlink()
    assert open_if_whole(folder)
    (folder / name).write_bytes((folder / name).read_bytes()[:-4])
    assert open_if_whole(folder) is None


@pytest.mark.parametrize("name", ["notes.zip", "notes.xlsx"])
def test_a_disk_error_inside_an_archive_is_not_the_files_fault(models, tmp_path, monkeypatch, name):
    content = io.BytesIO()
    if name.endswith("zip"):
        with zipfile.ZipFile(content, "w") as zipped:
            zipped.writestr("notes.txt", "Some text.")
    else:
        openpyxl.Workbook().save(content)
    (tmp_path / name).write_bytes(content.getvalue())

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(zipfile.ZipExtFile, "read", fail)
    with pytest.raises(StorageError, match="Input/output error"):
        runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache")
