"""A listener hears how far the reading of a job's files has come."""

import pytest

from tests import runs
from tiletune.engine.data.formats import plain_text, progress

ROWS = "text,label\n" + "".join(f"{'the light ' * 8}{row},{'ab'[row % 2]}\n" for row in range(600))


@pytest.mark.parametrize(("name", "passes"), [("a.csv", 2), ("a.txt", 1)])
def test_the_bytes_rise_to_their_total(models, tmp_path, monkeypatch, name, passes):
    monkeypatch.setattr(progress, "_EVERY_SECONDS", 0)
    monkeypatch.setattr(plain_text, "_CHUNK_CHARS", 4096)
    (tmp_path / name).write_text(ROWS if name == "a.csv" else "the light " * 4000)
    reports, size = [], (tmp_path / name).stat().st_size
    with progress.reported_to(lambda *report: reports.append(report)):
        runs.dataset(tmp_path / name, models["gpt2"], tmp_path / "cache")
    done = [done for done, _ in reports]
    assert done == sorted(done)
    assert len(set(done)) > 4 * passes
    assert all(done <= total for done, total in reports)
    assert reports[-1][0] == reports[-1][1] >= passes * size
