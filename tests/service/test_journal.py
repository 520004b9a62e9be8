"""A run's directory on a node, copied change by change. No Ray is needed for that."""

import shutil
from functools import partial

import pytest

from tests import runs
from tiletune.app.cluster import journal
from tiletune.app.cluster.shipment import moved_under, pack
from tiletune.app.worker.job_order import JobOrder
from tiletune.engine.durable import Workspace
from tiletune.engine.errors import StorageError
from tiletune.engine.training import events
from tiletune.engine.training.checkpoints import OPTIMIZER_FILE, Checkpoints
from tiletune.engine.training.spec import Host


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def carry_out(order, node, workspace):
    """Does what an attempt does with a node's folder, and checks both copies after each event."""
    move = partial(moved_under, node)
    for path in pack(order).files:
        move(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, move(path))
    noting = journal.JournalWorkspace(node / "workspace")
    noting.path.mkdir()

    def here(path):
        return order.directory / path.relative_to(move(order.directory))

    for event in order.moved(move).run(Host(threads=1), lambda: None, noting):
        for change in noting.take_changes():
            journal.replay(change, workspace, here, shutil.copy)
        assert contents(order.directory) == contents(move(order.directory))
        yield event


@pytest.fixture
def order(models, tmp_path):
    (tmp_path / "job").mkdir()
    return JobOrder(runs.spec(models["llama"], tmp_path / "cache", checkpoint_every=1), tmp_path / "job")


@pytest.fixture
def workspace(order):
    (order.directory / "workspace").mkdir()
    return Workspace(order.directory / "workspace")


def run_to_step(order, node, workspace, step):
    events_so_far = carry_out(order, node, workspace)
    next(event for event in events_so_far if isinstance(event, events.Stepped) and event.row.step == step)
    return events_so_far


def test_a_second_node_goes_on_past_a_damaged_checkpoint_to_the_same_weights(order, workspace, tmp_path):
    run_to_step(order, tmp_path / "first", workspace, 4).close()
    (Checkpoints(order.directory).folder(3) / OPTIMIZER_FILE).write_bytes(b"damaged")
    seen = list(carry_out(order, tmp_path / "second", workspace))
    assert runs.of(events.Started, seen)[0].step == 2
    assert len(list(order.directory.glob("checkpoints/damaged-step-3-*"))) == 1
    assert not list(order.directory.glob(f"checkpoints/step-*/{OPTIMIZER_FILE}"))
    runs.run(order.spec, tmp_path / "local")
    assert runs.final_weights(order.directory) == runs.final_weights(tmp_path / "local")


def test_nothing_is_changed_once_the_claim_is_lost(order, workspace, tmp_path):
    later_events = run_to_step(order, tmp_path / "node", workspace, 3)
    workspace.path.rmdir()
    before = contents(order.directory)
    with pytest.raises(StorageError):
        next(later_events)
    assert contents(order.directory) == before
