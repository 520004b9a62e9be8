"""What neither Linux nor Wine can show, against mocks: Windows' refusal to rename a folder in use, and macOS."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests import runs
from tests.live import wait_for
from tiletune.app.data_dir import DataDir
from tiletune.app.store.database import Database
from tiletune.engine import durable, operating_system
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.spec import Lora


@pytest.fixture
def refusals(monkeypatch):
    """Maps a name to the number of times that renaming it is yet to be refused, in Windows' way."""
    left, rename = {}, Path.rename

    def windows_rename(source, target):
        if left.get(source.name):
            left[source.name] -= 1
            error = PermissionError(errno.EACCES, "Access is denied", str(source))
            error.winerror = 5
            raise error
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", windows_rename)
    return left


def test_a_rename_outwaits_a_short_reader(tmp_path, refusals):
    (tmp_path / "a").mkdir()
    refusals["a"] = 2
    assert durable.rename(tmp_path / "a", tmp_path / "b").is_dir()


def test_a_run_goes_on_while_an_old_checkpoint_is_in_use_and_removes_it_later(models, tmp_path, refusals, monkeypatch):
    monkeypatch.setattr(durable, "_IN_USE_SECONDS", 0)
    refusals["step-1"] = 2
    runs.run(runs.spec(models["gpt2"], tmp_path, checkpoint_every=1), tmp_path / "run")
    assert (refusals["step-1"], Checkpoints(tmp_path / "run").steps()) == (0, [5, 6])


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
def test_a_run_renames_nothing_that_it_has_open(models, tmp_path, monkeypatch, lora):
    renamed, in_use, rename, process = [], [], durable.rename, psutil.Process()

    def watched_rename(source, target, **options):
        held = [Path(file.path) for file in (*process.open_files(), *process.memory_maps())]
        in_use.extend(path for path in held if path.is_relative_to(source) or path == target)
        renamed.append(target.name)
        return rename(source, target, **options)

    monkeypatch.setattr(durable, "rename", watched_rename)
    spec = runs.spec(models["gpt2"], tmp_path, checkpoint_every=1, lora=lora)
    runs.run(spec, tmp_path / "run", stop_after=2)
    runs.run(spec, tmp_path / "run")
    assert {spec.dataset_folder.name, "step-6"} <= set(renamed)
    assert in_use == []


def test_the_database_asks_for_macos_full_flush(tmp_path):
    with Database(DataDir(tmp_path)).read() as db:
        assert db.exec_driver_sql("PRAGMA fullfsync").scalar_one() == 1


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    operating_system._sysctl.cache_clear()
    yield
    operating_system._sysctl.cache_clear()


@pytest.mark.parametrize("mark", [{"st_flags": stat.UF_HIDDEN}, {"st_file_attributes": stat.FILE_ATTRIBUTE_HIDDEN}])
def test_a_file_that_macos_or_windows_marks_as_hidden_is_hidden(monkeypatch, mark):
    monkeypatch.setattr(Path, "lstat", lambda path: SimpleNamespace(**mark if path.name == "marked" else {}))
    assert [operating_system.is_hidden(Path(name)) for name in ("marked", "plain")] == [True, False]


def test_macos_flushes_the_drives_cache(macos, tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    operating_system.sync(tmp_path)
    assert commands == [51]


@pytest.mark.parametrize(("answer", "cores"), [("6\n", 6), ("", 10)])
def test_macos_counts_performance_cores_where_it_has_them(macos, monkeypatch, answer, cores):
    def sysctl(command, **_):
        return subprocess.CompletedProcess(command, 0, answer if command[-1] == "hw.perflevel0.physicalcpu" else "")

    monkeypatch.setattr(subprocess, "run", sysctl)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 10)
    assert operating_system.fast_cores() == cores


def test_macos_is_kept_awake_only_during_work(macos, tmp_path, monkeypatch):
    (tmp_path / "caffeinate").write_text(f"#!{sys.executable}\nimport signal; signal.pause()")
    (tmp_path / "caffeinate").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    earlier = set(psutil.Process().children())
    with operating_system.awake():
        (keeper,) = set(psutil.Process().children()) - earlier
        assert wait_for(keeper.cmdline)[-3:] == ["-i", "-w", str(os.getpid())]
    assert not keeper.is_running()
