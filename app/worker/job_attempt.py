"""One attempt at a job, which validates it and may then train it."""

from tiletune.app.processes.place import Placed, Waiting
from tiletune.app.store import claims, queue, sweep_halving
from tiletune.app.store.claims import Outcome
from tiletune.app.store.records import Activity, JobRecord
from tiletune.app.worker.attempt import Attempt, patiently
from tiletune.app.worker.messages import Assignment
from tiletune.app.worker.recorder import Report, record
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.training import events


class JobAttempt(Attempt):
    module, noun = "tiletune.app.worker.job_process", "job"
    _first_step_time: float | None = None  # of this attempt

    def _converse(self) -> Outcome:
        train = self.claim.purpose == "train"
        job = patiently(self._record, Activity(kind="preparing"))
        workspace = self.claim.workspace(self._database.data) if train else None
        report = self._process.ask(Assignment(job, workspace))
        while report is not None:
            if isinstance(report, Waiting):
                patiently(claims.keep_waiting, self._database, self.claim, report.warning)
            elif isinstance(report, Placed):
                patiently(claims.start_running, self._database, self.claim, report.node)
            else:
                patiently(self._record, report)
            if isinstance(report, events.Finished):
                return Outcome("finished")
            report = self._process.next()
        return self._interrupted() if train else Outcome("validated")

    def _record(self, report: Report) -> JobRecord:
        self._has_unsaved_work |= isinstance(report, events.Started)
        with claims.holding(self._database, self.claim, JobRecord) as (db, job):
            record(db, job, report)
            if isinstance(report, events.Stepped):
                sweep_halving.after_step(db, self._database.data, job, report.row)
                if report.row.step and self._seconds_since_first_step() >= queue.STRETCH_SECONDS:
                    queue.keep_place(db, job, made_way=False)
        if job.stop_request:  # at once, so that a sweep's job stops at its rung and not some steps later
            self.stop("for_good" if job.stop_request == "cancelled" else "for_now", "The job was paused for a moment.")
        return job

    def _seconds_since_first_step(self) -> float:
        self._first_step_time = self._first_step_time or clock_while_awake()
        return clock_while_awake() - self._first_step_time
