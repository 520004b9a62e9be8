import pytest

import tiletune
from tests import tiny
from tests.evaluating import as_csv, tickets


@pytest.fixture(autouse=True)
def no_data_directory(tmp_path, monkeypatch):
    """Nothing that a test does here may make one."""
    monkeypatch.setenv("TILETUNE_DATA_DIR", str(tmp_path / "no data"))
    yield
    assert not (tmp_path / "no data").exists()


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("bases") / "bert", "bert")


@pytest.fixture(scope="session")
def router(bert, tmp_path_factory):
    """A saved label model. Not to be changed."""
    root = tmp_path_factory.mktemp("router")
    (root / "train.csv").write_bytes(as_csv(tickets(120)))
    tiletune.train(root / "train.csv", output=root / "router", model=bert)
    return root / "router"
