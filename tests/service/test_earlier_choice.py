"""The model that a preview chose is found again without reading the file, but only for the same settings."""

from types import SimpleNamespace

from tests import tiny
from tiletune.app.models import earlier_choice
from tiletune.app.planning.job_plan import resolve_at_once
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.store import files
from tiletune.app.store.opening import open_database
from tiletune.app.store.records import Base
from tiletune.engine.training.spec import Host


def test_a_kept_choice_serves_only_the_same_settings(tmp_path):
    database, host = open_database(tmp_path / "data"), Host()
    (tmp_path / "upload").write_bytes((tiny.ROOT / "examples/tickets.csv").read_bytes())
    file_id = files.add(database, tmp_path / "upload", "a.csv", "").id

    def settings(**fields):
        return resolve_at_once(JobRequest(training_file=file_id, **fields), None)

    def chosen(**fields):
        return earlier_choice.choose_model(database, settings(**fields), Base(origin="auto"), host)

    choice, survey = chosen()
    assert survey.task == "label"
    (folder := database.data.datasets_of(file_id, None) / "dataset").mkdir(parents=True)
    earlier_choice.keep(choice, settings(), host, SimpleNamespace(folder=folder))
    assert chosen(suffix="router") == (choice, None)
    assert chosen(task="text")[0].model == "gpt2"
    (folder / "choice.json").write_text('["cut')
    assert chosen()[1].task == "label"
