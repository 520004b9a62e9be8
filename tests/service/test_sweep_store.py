"""Sweeps in a real database, whose jobs report figures that the tests choose."""

import random
import sqlite3
from contextlib import closing
from importlib.resources import files as package_files

import pytest
import typer
from alembic import command
from alembic.config import Config
from sqlalchemy import select

from tiletune.app.cli.jobs import _row
from tiletune.app.cli.sweep import grid_of
from tiletune.app.data_dir import DataDir
from tiletune.app.errors import ApiError, Fault
from tiletune.app.planning import sweep_grid
from tiletune.app.planning.job_plan import resolve_at_once
from tiletune.app.planning.job_request import JobRequest
from tiletune.app.schemas.jobs import Job
from tiletune.app.schemas.sweeps import Sweep
from tiletune.app.store import claims, evaluations, files, job_search, jobs, sweep_halving, sweeps, tables, work
from tiletune.app.store.database import Database, page
from tiletune.app.store.opening import open_database
from tiletune.app.store.presence import LiveWorker
from tiletune.app.store.records import Base, EarlyStopping, SweepSettings
from tiletune.engine.data.summary import DataSummary, SplitSize, Tally
from tiletune.engine.dotted import with_fields
from tiletune.engine.errors import EngineError
from tiletune.engine.evaluation.scores import wilson_interval
from tiletune.engine.models.registry import parse_config
from tiletune.engine.training.events import MetricsRow, Results

STEPS = 8
HALVING = EarlyStopping(reduction_factor=2, rungs=2)


class Race:
    """A sweep whose jobs are stepped by hand."""

    def __init__(self, root, size, early_stopping=HALVING):
        self.database = open_database(root)
        (root / "upload").write_text("text")
        request = JobRequest(model="gpt2", training_file=files.add(self.database, root / "upload", "a.txt", "").id)
        settings = resolve_at_once(request, parse_config({"model_type": "gpt2"}))
        planned = [sweeps.PlannedJob({"seed": seed}, settings, Base(origin="gpt2")) for seed in range(size)]
        asked = SweepSettings(job={}, grid={"seed": list(range(size))}, early_stopping=early_stopping)
        self.id = sweeps.create(self.database, asked, planned, None, "").id
        self.jobs = self.shown().jobs

    def shown(self):
        with self.database.read() as db:
            return Sweep.of(sweeps.get(db, self.id), sweeps.jobs_of(db, self.id))

    def validate(self, *numbers, task="reply", rows="rows", tokens="tokens", held_out=10):
        size = SplitSize(sequences=held_out, tokens=100, trained_tokens=100)
        unknown = dict.fromkeys(name for name, field in DataSummary.model_fields.items() if field.is_required())
        found = {"format": "csv", "kind": "conversations", "task": task, "notes": (), "fingerprint": ""}
        found |= {"examples": 1, "tokens": 1, "sequence_length": 1, "train": size, "validation": size}
        found |= {"validation_rows_fingerprint": rows, "validation_tokens_fingerprint": tokens}
        summary = DataSummary(**unknown | found | {"skipped": Tally(), "trimmed": Tally()})
        with self.database.write() as db:
            for number in numbers or range(len(self.jobs)):
                job = jobs.get(db, self.jobs[number])
                job.status, job.dataset, job.data_summary, job.total_steps = "queued", "folder", summary, STEPS
                work.save(db, job)

    def advance(self, number, loss, right=None, steps=2):
        """Takes a job to its next evaluation, and there stops it if it is asked to, as its worker would."""
        with self.database.write() as db:
            job = jobs.get(db, self.jobs[number])
            job.status, job.step, job.results = "running", job.step + steps, Results(valid_loss=loss)
            if right is not None:
                score = {"score": right / 100, "score_interval": wilson_interval(right, 100), "score_rows": 100}
                job.results = Results(valid_loss=loss, score_name="accuracy", **score)
            row = MetricsRow(step=job.step, valid_loss=loss, valid_score=job.results.score)
            sweep_halving.after_step(db, self.database.data, job, row)
            work.save(db, job)
            if status := "succeeded" if job.step == STEPS else job.stop_request:
                jobs.release(db, self.database.data, job, status, "")

    def ready(self):
        """Returns the numbers of the jobs that a worker could take or go on with."""
        with self.database.read() as db:
            members = sweeps.jobs_of(db, self.id)
        ready = [job for job in members if job.status in ("queued", "running") and not job.waits_at_rung]
        return [self.jobs.index(job.id) for job in ready]

    def run(self, losses, choose=min):
        while ready := self.ready():
            number = choose(ready)
            self.advance(number, losses[number])
        rows = {row.job: row for row in self.shown().ranking}
        return [rows[job_id].step for job_id in self.jobs]


@pytest.mark.parametrize("choose", [min, max, random.Random(0).choice], ids=["one by one", "backwards", "all at once"])
def test_the_same_jobs_survive_in_any_order(tmp_path, choose):
    race = Race(tmp_path, 8)
    race.validate()
    assert race.run([8, 7, 2, 5, 1, 3, 3, 3], choose) == [2, 2, 8, 2, 8, 4, 4, 2]
    sweep = race.shown()
    assert [race.jobs.index(row.job) for row in sweep.ranking] == [4, 2, 5, 6, 7, 3, 1, 0]
    assert [row.stopped_early for row in sweep.ranking] == [False] * 2 + [True] * 6
    assert (sweep.status, sweep.best_job) == ("succeeded", race.jobs[4])


def test_a_job_at_a_rung_is_not_claimed_until_the_rival_that_it_waits_for_is_gone(tmp_path):
    race = Race(tmp_path, 2)
    race.validate()
    jobs.stop(race.database, race.jobs[1], "paused")
    race.advance(0, 1.0)
    sweep_halving.review_all(race.database)
    assert race.shown().status == "paused"
    assert "waits" in race.shown().ranking[0].note
    assert claims.claim_next(race.database, "worker") is None
    jobs.stop(race.database, race.jobs[1], "cancelled")
    sweep_halving.review_all(race.database)
    assert claims.claim_next(race.database, "worker").work_id == race.jobs[0]


def test_the_failure_of_a_rival_itself_lets_a_waiting_job_go_on(tmp_path):
    race = Race(tmp_path, 2)
    race.validate()
    race.advance(0, 1.0)
    rival = claims.claim_next(race.database, "worker")
    claims.settle(race.database, rival, claims.Outcome("failed", Fault.of(EngineError("It diverged."))))
    assert (rival.work_id, race.ready()) == (race.jobs[1], [0])


def test_a_stopped_job_stops_no_other_once_the_leader_has_failed(tmp_path):
    race = Race(tmp_path, 3, EarlyStopping(reduction_factor=4, rungs=1))
    race.validate()
    race.advance(0, 1.0)
    race.advance(1, 2.0)
    with race.database.write() as db:
        jobs.release(db, race.database.data, jobs.get(db, race.jobs[0]), "failed", "")
    assert race.run([1, 2, 3]) == [2, 2, 8]


def test_a_job_that_ended_before_a_rung_is_compared_by_its_last_figures(tmp_path):
    race = Race(tmp_path, 2)
    race.validate()
    race.advance(0, 2.0)
    race.advance(1, 1.0, steps=STEPS)
    sweep_halving.review_all(race.database)
    assert [(row.status, row.stopped_early) for row in race.shown().ranking] == [
        ("succeeded", False),
        ("cancelled", True),
    ]


def test_tokenizers_are_halved_apart_and_their_losses_give_no_best_job(tmp_path):
    race = Race(tmp_path, 4)
    race.validate(0, 1)
    race.validate(2, 3, tokens="other")
    assert race.run([2, 1, 8, 9]) == [2, 8, 8, 2]
    sweep = race.shown()
    assert (sweep.status, sweep.best_job, sweep.ranked_by) == ("succeeded", None, None)
    assert "different tokenizers" in sweep.summary
    assert [(row.job, row.rank) for row in sweep.ranking] == [(job_id, None) for job_id in race.jobs]


@pytest.mark.parametrize(
    ("other", "figures", "best", "within", "words"),
    [
        ({}, (2.0, 85), 1, True, "may be chance"),
        ({}, (2.0, 95), 1, False, "above the interval"),
        ({}, (0.5, 80), 1, True, "accuracy 80.0%"),
        ({"tokens": "other"}, (0.5, 80), 0, True, "seed=0"),
        ({"rows": "other"}, (0.5, 90), None, None, "different held-out rows"),
        ({"task": "reply"}, (0.5, None), None, None, "different tasks"),
        ({"held_out": 0}, (None, None), None, None, "no held-out rows"),
    ],
)
def test_a_score_decides_and_only_a_comparable_loss_breaks_a_tie(tmp_path, other, figures, best, within, words):
    race = Race(tmp_path, 2, None)
    race.validate(0, task="label")
    race.validate(1, **{"task": "label"} | other)
    race.advance(0, 1.0, 80, steps=STEPS)
    race.advance(1, *figures, steps=STEPS)
    sweep = race.shown()
    assert (sweep.best_job, sweep.best_within_interval) == (None if best is None else race.jobs[best], within)
    assert words in sweep.summary
    with pytest.raises(ApiError, match="has ended already"):
        sweeps.cancel(race.database, race.id)


def listed(race, *conditions, by=None):
    with race.database.read() as db:
        rows, _ = page(db, tables.jobs, select(tables.jobs).where(*conditions), None, None, by=by)
    return [race.jobs.index(row.id) for row in rows]


def change(race, number, **fields):
    with race.database.write() as db:
        work.save(db, jobs.get(db, race.jobs[number]).model_copy(update=fields))


def test_the_base_models_figures_are_no_jobs_own(tmp_path):
    race = Race(tmp_path, 2, None)
    race.validate(task="label")
    race.advance(0, 2.0, right=40)
    base = Results(initial_valid_loss=1.0, valid_loss=1.0, initial_score=0.9, score=0.9, score_interval=(0.8, 1))
    change(race, 1, status="running", step=1, results=base)
    assert [(row.score, row.valid_loss) for row in race.shown().ranking] == [(0.4, 2.0), (None, None)]
    assert listed(race, by=job_search.SCORE) == [0, 1]
    with race.database.read() as db:
        assert _row(Job.of(jobs.get(db, race.jobs[1])).model_dump(mode="json"))[-2:] == ["", ""]

    change(race, 1, status="succeeded")  # its training changed nothing
    assert race.shown().ranking[0].score == 0.9
    assert listed(race, by=job_search.SCORE) == [1, 0]


def test_a_search_finds_the_pages_word_for_each_state(tmp_path):
    race = Race(tmp_path, 6, None)
    awake, frozen = LiveWorker("a", 1, "", 1, 2**63), LiveWorker("b", 2, "", 1, 0)
    change(race, 1, claim="a.1")
    change(race, 2, claim="a.2", status="running")
    change(race, 3, claim="a.3", status="running", stop_request="paused")
    change(race, 4, claim="b.1", status="running")
    change(race, 5, status="paused")
    for word, found in {"waiting": [0], "starting": [1], "saving": [3], "stalled": [4], "worker": []}.items():
        assert listed(race, *job_search.mentioning([word], [awake, frozen])) == found, word
    assert listed(race, *job_search.mentioning(["no", "worker"], [])) == [4, 3, 2, 1, 0]


def test_a_sweep_validates_one_job_at_a_time(tmp_path):
    race = Race(tmp_path, 2)
    assert claims.claim_next(race.database, "worker").work_id == race.jobs[0]
    assert claims.claim_validation(race.database, "worker") is None
    race.validate(0)
    assert claims.claim_validation(race.database, "worker").work_id == race.jobs[1]


def test_a_sweep_whose_model_is_in_use_is_not_deleted_in_part(tmp_path):
    race = Race(tmp_path, 2, None)
    race.validate()
    race.run([1, 2])
    (folder := tmp_path / "jobs" / race.jobs[0]).mkdir()
    with race.database.write() as db:
        jobs.add(db, jobs.get(db, race.jobs[1]).settings, Base(origin="gpt2", job_id=race.jobs[1]), request_hash="")
    with pytest.raises(ApiError, match="still needs"):
        sweeps.remove(race.database, race.id)
    assert race.shown().jobs == race.jobs
    assert folder.exists()


@pytest.mark.parametrize(
    ("shared", "grid", "split_by"),
    [
        ({}, {"seed": [0, 1], "lora.rank": [2, 4]}, "tokens"),
        ({"data": {"max_examples": 9}}, {"seed": [0, 1]}, "rows"),
        ({}, {"model": ["a", "b"]}, "rows"),
        ({}, {"data.system": ["a", "b"]}, "rows"),
        ({}, {"hyperparameters.sequence_length": [8, 16]}, "rows"),
        ({"data": {"split_by": "tokens"}}, {"model": ["a", "b"]}, "tokens"),
    ],
)
def test_jobs_whose_tokens_differ_are_split_by_rows(shared, grid, split_by):
    shared = {"model": "gpt2", "training_file": "file", "lora": None} | shared
    requests = [JobRequest(**with_fields(shared, each)) for each in sweep_grid.combinations_of(grid)]
    assert {request.data.split_by for request in sweep_grid.with_same_held_out(requests)} == {split_by}


def test_the_command_reads_a_grid_as_json_or_as_text():
    flags = ["rate=1e-4, .5,", 'lora=null,{"rank":4,"alpha":8}', "model=gpt2,local:a", 'system="Hi, you.",""', "rate=2"]
    assert grid_of(flags) == {
        "rate": [1e-4, 0.5, 2],
        "lora": [None, {"rank": 4, "alpha": 8}],
        "model": ["gpt2", "local:a"],
        "system": ["Hi, you.", ""],
    }
    with pytest.raises(typer.BadParameter, match="FIELD=A,B,C"):
        grid_of(["seed"])


def test_a_database_of_the_second_format_keeps_its_jobs_and_evaluations(tmp_path):
    config = Config()
    config.set_main_option("script_location", str(package_files("tiletune.migrations")))
    with Database(DataDir(tmp_path)).write() as config.attributes["connection"]:
        command.upgrade(config, "v2")
    settings = resolve_at_once(JobRequest(model="gpt2", training_file="file"), parse_config({"model_type": "gpt2"}))
    with closing(sqlite3.connect(tmp_path / "tiletune.db")) as db, db:
        db.execute(
            "INSERT INTO jobs (id, status, created_at, request_hash, settings, base, model_name) "
            "VALUES ('job', 'validating_files', 1, '', ?, ?, 'ft')",
            (settings.model_dump_json(), Base(origin="gpt2").model_dump_json()),
        )
        db.execute(
            "INSERT INTO evaluations (id, status, created_at, request_hash, model, file_id) "
            "VALUES ('eval', 'cancelled', 1, '', 'gpt2', 'file')"
        )
    database = open_database(tmp_path)
    with database.read() as db:
        job, evaluation = jobs.get(db, "job"), evaluations.get(db, "eval")
    assert (job.settings, job.sweep_id, job.node, evaluation.node) == (settings, None, None, None)
    assert claims.claim_next(database, "worker").work_id == "job"
