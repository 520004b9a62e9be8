"""The worker: claims jobs and evaluations, runs them here or on a cluster, and takes over from lost workers."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

from tiletune.app.child.lifeline import when_parent_ends
from tiletune.app.child.process import start_ahead
from tiletune.app.child.starting import forking
from tiletune.app.cluster.connection import ray_variables
from tiletune.app.processes.place import Place, ThisMachine
from tiletune.app.processes.watchdog import Watchdog
from tiletune.app.settings import Settings
from tiletune.app.store import claims, housekeeping, presence, queue, remains
from tiletune.app.store.database import Database
from tiletune.app.store.opening import open_database
from tiletune.app.store.records import StopRequest
from tiletune.app.worker.attempt import Attempt
from tiletune.app.worker.evaluation_attempt import EvaluationAttempt
from tiletune.app.worker.job_attempt import JobAttempt
from tiletune.engine import hub
from tiletune.engine.errors import EngineError, TemporaryError
from tiletune.engine.kernels.native import choose_kernel
from tiletune.engine.machine import usable_cores
from tiletune.engine.operating_system import STOP_SIGNALS

_POLL_SECONDS = 0.1  # for a change in the database
_LOOK_SECONDS = 0.3  # between two looks at the claims, while there are any


class Worker:
    def __init__(self, settings: Settings, database: Database, worker_id: str, place: Place) -> None:
        self._settings, self._database, self._id, self._place = settings, database, worker_id, place
        self._watchdog = Watchdog(database, settings.lease_seconds, can_take_over=True)
        self._attempts: list[Attempt] = []
        self._wake = threading.Event()
        self._stopping = False

    def stop(self) -> None:
        """Ends `run`, once the running jobs have saved."""
        self._stopping = True

    def run(self) -> None:
        seen, busy, last_look = None, True, 0.0
        while self._attempts or not self._stopping:
            if self._place.is_lost():
                self._give_up()
                return
            woken = self._wake.is_set()
            self._wake.clear()
            try:
                version = self._database.version()
                due = time.monotonic() - last_look > _LOOK_SECONDS
                if woken or self._stopping or (busy and due) or (version != seen and not self._attempts):
                    seen, last_look = version, time.monotonic()
                    busy = self._look()
            except (TemporaryError, OSError):  # the same is tried again, until the disk or the database allows it
                busy = True
                if self._stopping and all(attempt.outcome for attempt in self._attempts):
                    return
            self._wake.wait(_POLL_SECONDS)

    def _look(self) -> bool:
        """Steers, settles and starts attempts. Returns whether any work is claimed, by any worker."""
        held, in_the_way = self._watchdog.look(), self._jobs_in_the_way()
        for attempt in list(self._attempts):
            if attempt.outcome:
                self._settle(attempt, attempt.outcome)
                self._attempts.remove(attempt)
            elif attempt.claim in held:
                self._steer(attempt, held[attempt.claim], is_in_the_way=attempt.claim.work_id in in_the_way)
            else:
                attempt.kill("The job was taken from its worker.")
        if not self._stopping:
            self._claim_more()
        if not self._attempts:
            self._place.rest()
        return bool(held or self._attempts)

    def _jobs_in_the_way(self) -> list[str]:
        if not self._attempts:
            return []
        with self._database.read() as db:
            return queue.jobs_in_the_way(db, self._place.turns())

    def _claim_more(self) -> None:
        while claim := self._place.claim_next():
            self._start(claim)
        is_validating = any(attempt.claim.purpose == "check" for attempt in self._attempts)
        may_validate = not is_validating and not self._settings.only_evaluations
        if may_validate and (claim := claims.claim_validation(self._database, self._id)):
            self._start(claim)

    def _start(self, claim: claims.Claim) -> None:
        kind = EvaluationAttempt if claim.purpose == "evaluate" else JobAttempt
        self._attempts.append(kind(self._settings, self._database, self._place, claim, self._wake))

    def _give_up(self) -> None:
        """Puts all the work back in the queue, without waiting for attempts that may never end."""
        lost = claims.Outcome("interrupted", cause="The cluster's head was lost.")
        for attempt in self._attempts:
            with suppress(TemporaryError, OSError):  # a watchdog does this too, once the worker has ended
                self._settle(attempt, attempt.outcome or lost)

    def _steer(self, attempt: Attempt, stop_request: StopRequest | None, *, is_in_the_way: bool) -> None:
        if stop_request == "cancelled":
            attempt.stop("for_good", "The job was cancelled.")
        elif stop_request or self._stopping:
            attempt.stop("for_now", "The service stopped." if self._stopping else "The job was paused for a moment.")
        elif is_in_the_way:
            attempt.stop("for_now", claims.MADE_WAY)
        else:
            attempt.go_on()
        attempt.kill_if_frozen()

    def _settle(self, attempt: Attempt, outcome: claims.Outcome) -> None:
        with suppress(TemporaryError, OSError):  # the API does this too
            housekeeping.drop_moments(self._database, attempt.claim.work_id)
            hub.remove_cut_downloads()
        claims.settle(self._database, attempt.claim, outcome)
        with suppress(TemporaryError, OSError):  # a sweep may have stopped jobs as they waited
            housekeeping.drop_all_moments(self._database)
        remains.clear(self._database)


def run_worker(settings: Settings, *, supervised: bool) -> None:
    with forking():
        _work(settings, supervised=supervised)
    if settings.ray:
        os._exit(0)  # Ray's own way out would wait for a head that may be gone


def _work(settings: Settings, *, supervised: bool) -> None:
    if settings.start_ahead and not settings.ray:
        start_ahead(JobAttempt.module, settings)
    kernel, database = choose_kernel(settings.kernel), open_database(settings.data_dir, settings.lease_seconds)
    with presence.present(database.data, kernel, settings.threads or usable_cores()) as worker_id:
        worker = Worker(settings, database, worker_id, _place(settings, database, worker_id))
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: worker.stop())
        if supervised:
            when_parent_ends(worker.stop)
        worker.run()


def _place(settings: Settings, database: Database, worker_id: str) -> Place:
    if not settings.ray:
        return ThisMachine(settings, database, worker_id)
    os.environ.update(ray_variables(settings))
    from tiletune.app.cluster.place import Cluster

    return Cluster(settings, database, worker_id)


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            run_worker(Settings(), supervised=True)
    except EngineError as error:
        sys.exit(f"The worker cannot start. {error.message}")
