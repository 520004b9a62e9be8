"""One attempt at an evaluation, which stores the rows as they are answered and then scores them."""

import time

from tiletune.app.answering.rows import Answered, Review, Scored, score
from tiletune.app.processes.place import Placed, Waiting
from tiletune.app.store import claims, evaluation_rows
from tiletune.app.store.claims import Outcome
from tiletune.app.store.records import Activity, EvaluationRecord
from tiletune.app.worker.attempt import Attempt, patiently
from tiletune.app.worker.messages import Surveyed
from tiletune.engine.errors import DataError
from tiletune.engine.text.task import Task


class EvaluationAttempt(Attempt):
    module, noun = "tiletune.app.worker.evaluation_process", "evaluation"

    def _converse(self) -> Outcome:
        evaluation, task = patiently(self._record, Activity(kind="preparing")), None
        message = self._process.ask(evaluation)
        while message is not None:
            evaluation = patiently(self._record, message)
            if isinstance(message, Surveyed):
                task = message.task
            message = self._process.next()
        if not task or evaluation.rows != evaluation.total_rows:
            return self._interrupted()
        self._process.end()  # which frees the model's memory
        patiently(self._record, self._score(evaluation, task))
        return Outcome("finished")

    def _record(self, message: Activity | Surveyed | Waiting | Placed | Answered | Scored) -> EvaluationRecord:
        with claims.holding(self._database, self.claim, EvaluationRecord) as (_, evaluation):
            match message:
                case Activity():
                    evaluation.activity = message
                case Surveyed():
                    _record_survey(evaluation, message)
                case Placed():
                    evaluation.status, evaluation.activity = "running", Activity(kind="loading")
                    evaluation.node, evaluation.starts = message.node, evaluation.starts + 1
                case Answered():
                    evaluation_rows.append(self._database.data, evaluation, message.rows)
                    _record_progress(evaluation, message.seconds)
                case Scored():
                    evaluation.report, evaluation.review = message
        return evaluation

    def _score(self, evaluation: EvaluationRecord, task: Task) -> Scored:
        """Scores the stored rows, so that the scores cannot depend on how many attempts it took to answer them."""
        threshold = evaluation.review.promised if evaluation.review else None
        return score(evaluation_rows.read(self._database.data, evaluation), task, threshold)


def _record_survey(evaluation: EvaluationRecord, message: Surveyed) -> None:
    if evaluation.rows and (evaluation.total_rows, evaluation.task) != (message.survey.rows, message.task.name):
        cause = "The file now reads as other rows than when the evaluation began. Create a new evaluation."
        raise DataError(cause, code="data_changed")
    guarded = evaluation.survey.guarded_predictions if evaluation.survey else 0  # by the earlier attempts
    evaluation.base, evaluation.task = message.base, message.task.name
    evaluation.survey = message.survey.model_copy(update={"guarded_predictions": guarded})
    evaluation.review = Review(promised=message.threshold) if message.threshold else None
    evaluation.activity = None


def _record_progress(evaluation: EvaluationRecord, seconds: float) -> None:
    evaluation.seconds += seconds
    evaluation.activity, evaluation.crashes = None, 0
    rows_left = (evaluation.total_rows or 0) - evaluation.rows
    evaluation.estimated_finish = round(time.time() + rows_left * evaluation.seconds / evaluation.rows)
