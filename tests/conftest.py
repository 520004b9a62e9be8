import pytest
from hypothesis import settings

from tests import tiny
from tests.live import Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("some", settings.get_profile("seeded"), max_examples=20)  # under sanitizers
settings.register_profile("few", settings.get_profile("seeded"), max_examples=8)  # for an emulated CPU
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A tiny model's folder for each family. Not to be changed."""
    root = tmp_path_factory.mktemp("models")
    return {family: tiny.write_model(root / family, family) for family in tiny.CONFIGS}


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Shared: a test leaves no job running."""
    with Service(tmp_path_factory.mktemp("data"), TILETUNE_IDLE_SECONDS="2") as running:
        yield running


@pytest.fixture
def own_service(tmp_path):
    with Service(tmp_path / "data") as running:
        yield running
