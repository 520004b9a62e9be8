"""Chooses the step whose weights are a run's model.

That is the last step, unless it is worse than the best trained step by more than chance. The best of many steps owes
some of its lead to being picked, so the test's level is divided by their number (Bonferroni's correction).
"""

from typing import NamedTuple

from tiletune.engine.evaluation.paired import p_value_of_answers, p_value_of_losses
from tiletune.engine.record import Record
from tiletune.engine.text.figures import figure, score_words
from tiletune.engine.training.events import Figures, Notice, Results, Scored, merit

LEVEL = 0.05  # the most probability of leaving the last step, if it is as good as any before it


class Standing(Record):
    """Holds how one step did on the held-out data, in enough detail to compare another step with it."""

    step: int
    loss: float
    part_losses: tuple[float, ...]
    right: str = ""  # a 1 or a 0 for each row, if the task has a score
    scored: Scored | None = None

    @property
    def figures(self) -> Figures:
        if not self.scored:
            return Figures(self.loss, None, None)
        report = self.scored.report
        return Figures(self.loss, next(iter(report.scores.values())), report.interval)

    @property
    def merit(self) -> tuple[float, float]:
        return merit(self.figures.score, self.loss)


class Leader(Record):
    """Holds the best trained step so far. The base model does not count, since it is no checkpoint."""

    standing: Standing
    p_value: float = 1.0  # of its lead over the latest step that was measured


class Choice(NamedTuple):
    results: Results
    notices: list[Notice]
    scored: Scored | None = None  # of the chosen step, if that is not the last


def leader_after(leader: Leader | None, latest: Standing) -> Leader:
    """Returns the leader once another step has been measured. The loss decides if no row is right, or none scored."""
    if not leader or latest.merit > leader.standing.merit:
        return Leader(standing=latest)
    best = leader.standing
    if best.figures.score:
        p_value = p_value_of_answers(*([mark == "1" for mark in each.right] for each in (best, latest)))
    else:
        p_value = p_value_of_losses(best.part_losses, latest.part_losses)
    return Leader(standing=best, p_value=p_value)


def is_clearly_ahead(leader: Leader, last_step: int, eval_every: int) -> bool:
    """Tells whether the last step trails the leader by more than chance."""
    earlier_steps = max(1, (last_step - 1) // eval_every)
    return leader.p_value * earlier_steps <= LEVEL


def trails_its_start(results: Results) -> bool:
    """Tells whether an encoder's last step is worse than its first. That one is a model too, and the one to beat."""
    loss, score, _ = results.figures
    if not results.initial_step or loss is None or results.initial_valid_loss is None:
        return False
    return merit(score, loss) < merit(results.initial_score, results.initial_valid_loss)


def choose_leader(results: Results, last_step: int, leader: Leader) -> Choice:
    """Makes the leader the model of a run that has ended."""
    best = leader.standing
    how = "than the frozen encoder" if trails_its_start(results) else "on the held-out data by more than chance"
    message = (
        f"Chose step {best.step:,} as the model. The last step, {last_step:,}, is worse {how}: "
        f"it measured {_in_words(results, results.figures)}, against {_in_words(results, best.figures)}."
    )
    return _choice(results.choosing(best.step, best.figures), message, best.scored)


def choose_last(results: Results, last_step: int, leader: Leader | None) -> Choice:
    """Makes the last step the model of a run that has ended."""
    if last_step == results.initial_step:
        reason = "The encoder is still frozen. More epochs (--epochs) or time (--minutes) fine-tune it."
    elif results.valid_loss is None:
        reason = "There is no held-out data to compare steps on."
    elif not leader:
        reason = "No earlier step can be compared with it."
    elif leader.standing.step == last_step:
        reason = "No earlier step of the training measured better on the held-out data."
    else:
        reason = (
            f"Step {leader.standing.step:,} measured {_in_words(results, leader.standing.figures)}, against "
            f"{_in_words(results, results.figures)}, but on this much held-out data that lead may be chance."
        )
    return _choice(results.ended_at(last_step), f"Chose the last step, {last_step:,}, as the model. {reason}")


def _choice(results: Results, message: str, scored: Scored | None = None) -> Choice:
    """Returns a choice with its reason, and with a warning if the chosen step is no better than the base model."""
    notices = [Notice(level="info", message=message)]
    if results.trails_the_base:
        own, base = results.figures, Figures(results.initial_valid_loss, results.initial_score, None)
        warning = (
            f"Training did not help: the model measured {_in_words(results, own)} on the held-out data, and the base "
            f"model {_in_words(results, base)}. Use the base model, or train again with more data or a lower "
            "learning rate."
        )
        notices.append(Notice(level="warn", message=warning))
    return Choice(results, notices, scored)


def _in_words(results: Results, figures: Figures) -> str:
    loss = f"validation loss {figures.valid_loss:.4f}"
    if not results.score_name or figures.score is None:
        return loss
    return f"{score_words(results.score_name)} {figure(results.score_name, figures.score)} ({loss})"
