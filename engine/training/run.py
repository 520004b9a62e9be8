"""The training loop. `train` goes on from the directory's latest checkpoint, to the same bits as if never stopped."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from tiletune.engine import durable, machine
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.energy.meter import Meter
from tiletune.engine.energy.report import joint_source, summarise
from tiletune.engine.errors import DivergedError, NoMemoryError, StoppedError
from tiletune.engine.evaluation.review import promise_of
from tiletune.engine.models.weights import Weights
from tiletune.engine.npu.ledger import Ledger
from tiletune.engine.operating_system import clock_while_awake
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training import choice, fitting, schedule
from tiletune.engine.training.backend_choice import backend_for
from tiletune.engine.training.checkpoints import NotFiniteError, RunState
from tiletune.engine.training.config_folder import CONFIG_FOLDER, write_config_folder
from tiletune.engine.training.encoder_validation import FOLDS, Folds, HeldOutRows
from tiletune.engine.training.events import (
    EndReason,
    Event,
    Finished,
    Fitted,
    MetricsRow,
    Notice,
    Offloaded,
    Started,
    Stepped,
    Stop,
    Stopped,
    merit,
)
from tiletune.engine.training.head_first import HeadFirst
from tiletune.engine.training.pair_validation import PairValidation
from tiletune.engine.training.reference import Reference
from tiletune.engine.training.samples import sample, sample_steps
from tiletune.engine.training.saver import Saver, weights_seconds
from tiletune.engine.training.spec import Host, RunSpec
from tiletune.engine.training.stepper import stepper_for
from tiletune.engine.training.validation import Measured, Validation

_REPORT_SECONDS = 5.0


def train(
    spec: RunSpec,
    directory: Path,
    host: Host,
    should_stop: Callable[[], Stop | None] = lambda: None,
    workspace: durable.Workspace | None = None,
) -> Iterator[Event]:
    """Trains in a directory, from its latest checkpoint if it has one, and yields events as it goes.

    `should_stop` is asked between passes through the model. A step is reported before it is saved, so a listener
    that stores each event before it asks for the next never lacks a step that a checkpoint holds.

    A caller that may hand the directory to another process gives a `workspace` in it. Once that folder is taken
    away, this run can change nothing.
    """
    with durable.storage_errors(directory), ExitStack() as stack:
        durable.remove_partials(directory)
        workspace = workspace or stack.enter_context(durable.workspace_in(directory))
        saver = Saver(spec, directory, workspace)
        start = yield from saver.find_start()
        if start and start.ends_the_run:
            yield from saver.tidy(start.step)
            yield Finished(step=start.step, results=start.state.results.ended_at(start.step))
            return
        meter = stack.enter_context(Meter(host.energy))
        try:
            run = _Run(spec, host, start.state if start else RunState(), meter, saver, should_stop)
            if not (directory / CONFIG_FOLDER).exists():
                with workspace.new_folder(directory / CONFIG_FOLDER) as folder:
                    write_config_folder(spec.model_folder, run.tokenizer, run.task, folder)
            yield from run.events()
        except MemoryError as error:
            raise NoMemoryError(
                "The machine ran out of memory. Close other programs, or use LoRA, recompute or lora.quantization."
            ) from error


class _Run:
    """One stretch of a run, from its start or a checkpoint until it ends or is stopped."""

    def __init__(
        self,
        spec: RunSpec,
        host: Host,
        state: RunState,
        meter: Meter,
        saver: Saver,
        should_stop: Callable[[], Stop | None],
    ) -> None:
        self._spec, self._host, self._state, self._meter, self._saver = spec, host, state, meter, saver
        self._should_stop = should_stop
        self._earlier = state.results  # of the stretches before this one
        self._dataset = Dataset(spec.dataset_folder)
        self.tokenizer = load_tokenizer(spec.model_folder, self._dataset.chat_template, self._dataset.rules)
        self.task = self._dataset.task.model_copy(update={"min_precision": spec.min_precision})
        self._type = type_of(self.task)
        self._base = Weights(spec.model_folder)
        self._backend = backend_for(spec, host)
        self._stepper = stepper_for(spec, self.task, self._base, self._backend)
        examples, self._reference = self._type.training_examples(self._dataset, self.tokenizer), None
        if self._type.has_pairs:
            examples = self._reference = Reference(spec, self._dataset, saver.directory, saver.workspace)
        if state.row.step and (self._reference is None or self._reference.is_whole):  # which needs the base's weights
            saver.restore(self._stepper, state.row.step)
        self._batches = schedule.batches_for(spec, self._dataset, self.tokenizer, examples)
        self._total = state.fitted_steps or schedule.total_steps(spec.hyperparameters, len(examples))
        self._head_first, self._validation = None, Validation(spec, self._dataset, self.tokenizer)
        if self.task.encoder:
            self._head_first = HeadFirst(self._dataset, self.tokenizer, examples, self._base)
            parts = spec, self._dataset, self.tokenizer, self._head_first
            self._validation = Folds(*parts, state) if self._dataset.summary.out_of_fold_rows else HeldOutRows(*parts)
        elif self._reference is not None:
            self._validation = PairValidation(spec, self._dataset, self.tokenizer, self._reference)
        self._initial_step = self._validation.initial_step
        self._ledger = Ledger(spec.npu, state.ledger) if spec.backend == "npu" else None
        self._ledger_reported = -math.inf

    def events(self) -> Iterator[Event]:
        state, kernel = self._state, self._backend.ops.kernel
        yield Started(
            step=state.row.step,
            total_steps=self._total,
            kernel=kernel,
            threads=self._backend.threads,
            results=state.results,
        )
        yield from self._saver.tidy(state.row.step)
        if state.kernel not in ("", kernel):
            yield Notice(
                level="warn",
                message=f"The kernel was {state.kernel} and is now {kernel}: the last bits may differ.",
            )
        state.kernel = kernel
        if not (yield from self._complete_reference()):
            yield Stopped(step=state.row.step, results=state.results)
            return
        try:
            self._find_leader()
            while not (stop := self._should_stop()):
                if state.reported or state.row.step < self._initial_step:
                    if not self._step():
                        continue
                    yield from self._fit()
                yield from self._report()
                if state.results.end_reason:
                    yield Finished(step=state.row.step, results=state.results)
                    return
            if state.row.step:
                yield from self._save(resumable=stop == "for_now")
        except NotFiniteError:
            raise self._diverged(f"the weights after step {state.row.step} are") from None
        yield from self._report_ledger()
        yield Stopped(step=state.row.step, results=state.results)

    def _complete_reference(self) -> Generator[Event, None, bool]:
        """Measures the starting model on the pairs that lack that, before any checkpoint is read. False if stopped."""
        if self._reference is None or self._reference.is_whole:
            return True
        if not (yield from self._reference.measure(self._stepper, self._should_stop)):
            return False
        if self._state.row.step:
            self._saver.restore(self._stepper, self._state.row.step)
        return True

    def _find_leader(self) -> None:
        """Measures the best step again, if the checkpoint is from a release that kept no details of it."""
        state, saver, best = self._state, self._saver, self._state.best_trained_step
        if state.leader or not best or not saver.has_weights(best):
            return
        saver.read_weights(self._stepper, best)
        with suppress(StoppedError):
            state.leader = choice.leader_after(None, self._measure(best))
        saver.read_weights(self._stepper, state.row.step)
        self._stepper.model.calibration = None

    def _step(self) -> bool:
        """Trains the next step. Returns False, with the weights as they were, if the run was stopped meanwhile."""
        state, step = self._state, self._state.row.step + 1
        rate = schedule.learning_rate(self._spec.hyperparameters, step, self._total)
        before = self._meter.read()
        with self._backend.recording() as calls:
            try:
                if self._head_first:
                    loss, examples = self._head_first.step(self._stepper, self._batches, step, rate, self._should_stop)
                else:
                    examples = self._batches.at(step)
                    loss = self._stepper.step(examples, step, rate, self._should_stop)
            except StoppedError:
                return False
        if not math.isfinite(loss):
            raise self._diverged(f"the loss at step {step} is")
        after = self._meter.read()
        seconds, joules = max(after.seconds - before.seconds, 1e-9), after.joules - before.joules
        projected = self._ledger and self._ledger.add_step(calls, seconds, joules, self._host.energy.base_watts)
        state.reported, self._stepper.model.calibration = False, None
        state.row = MetricsRow(
            step=step,
            train_loss=loss,
            learning_rate=None if step == self._initial_step else rate,
            tokens=sum(len(example.inputs) for example in examples),
            seconds=seconds,
            flops=sum(call.flops for call in calls),
            joules=joules,
            projected_seconds=projected.seconds if projected else None,
            projected_joules=projected.joules if projected else None,
        )
        state.step_seconds += seconds
        state.head_seconds += seconds * (step == self._initial_step)
        state.computed_tokens += state.row.tokens
        self._update_results(
            initial_step=self._initial_step,
            train_loss=loss,
            trained_tokens=state.results.trained_tokens + sum(example.trained_tokens for example in examples),
            tokens_per_second=state.computed_tokens / state.step_seconds,
        )
        return True

    def _fit(self) -> Iterator[Event]:
        """Chooses the run's length, if `budget.fit` asks for that and the step just taken has ended the warm-up."""
        spec, state = self._spec, self._state
        if not spec.budget.fit or state.fitted_steps:
            return
        state.step_ends.append(state.results.seconds)
        is_due = state.row.step >= spec.hyperparameters.warmup_steps and len(state.step_ends) > fitting.TIMED_STEPS
        if is_due or state.row.step == self._total:
            paces = [end - before for before, end in pairwise(state.step_ends)]
            save_seconds = weights_seconds(self._stepper)
            closing = self._validation.closing_seconds(state), self._validation.closing_share
            self._total = fitting.steps_that_fit(spec, state, paces or [state.row.seconds], save_seconds, *closing)
            if self._reference is not None and self._reference.most_steps:
                self._total = min(self._total, self._reference.most_steps)
            state.fitted_steps, state.step_ends = self._total, []
            yield Fitted(total_steps=self._total)

    def _report(self) -> Iterator[Event]:
        """Evaluates, reports, samples and saves the latest step, each if it is due.

        A stop cuts an evaluation or the samples short. The step's row is reported all the same, since the step is
        about to be saved, and is reported again when the run resumes and makes up for what was cut.
        """
        spec, state, step = self._spec, self._state, self._state.row.step
        end = self._end_reason()
        due = self._validation.is_due(step, is_last=bool(end)) and state.row.valid_loss is None
        if due and self._validation.closing_share and step > self._initial_step:
            yield Notice(level="info", message=f"Scoring out of fold, for which the steps are repeated {FOLDS} times.")
        cut_short = due and not (yield from self._evaluate())
        if step or state.row.valid_loss is not None:
            yield Stepped(row=state.row, results=state.results, seconds_left=self._seconds_left())
        if cut_short:
            return
        if not end and spec.budget.patience and state.evaluations_since_best >= spec.budget.patience:
            end = "patience"
        if step and (end or clock_while_awake() - self._ledger_reported > _REPORT_SECONDS):
            yield from self._report_ledger()
        if spec.sample_prompts and (end or step == self._initial_step or step in sample_steps(self._total)):
            start = clock_while_awake()
            samples = sample(self._stepper, self.tokenizer, self._dataset, spec.sample_prompts, step, self._should_stop)
            if samples is None:
                return
            if not step:
                state.sample_seconds = clock_while_awake() - start
            yield from samples
        state.reported = True
        self._update_results(end_reason=end)
        if end:
            yield from self._choose()
        resumable = not end and self._saver.is_due(self._stepper, step)
        if step and (end or resumable or state.best_trained_step == step):
            yield from self._save(resumable=resumable)

    def _choose(self) -> Iterator[Event]:
        """Chooses the model of a run that has ended, and says why."""
        state, leader, step = self._state, self._state.leader, self._state.row.step
        if not leader or not (
            choice.is_clearly_ahead(leader, step, self._spec.eval_every) or choice.trails_its_start(state.results)
        ):
            chosen = choice.choose_last(state.results, step, leader)
        elif self._saver.has_weights(leader.standing.step):
            chosen = choice.choose_leader(state.results, step, leader)
        else:
            message = f"Step {leader.standing.step:,} was better than the last, but its checkpoint is lost or damaged."
            yield Notice(level="warn", message=message)
            chosen = choice.choose_last(state.results, step, None)
        state.results = chosen.results
        if chosen.scored:
            yield chosen.scored
        yield from chosen.notices
        yield from self._promise(state.results.chosen_step or step)

    def _promise(self, step: int) -> Iterator[Event]:
        """Says what the chosen step would answer at the run's `min_precision`, if it has one."""
        held = self._stepper.model.calibration if step == self._state.row.step else None
        if self.task.min_precision and (promise := promise_of(self.task, held or self._saver.calibration_of(step))):
            self._update_results(threshold=promise.threshold)
            message = promise.warning or promise.threshold.in_words()
            yield Notice(level="warn" if promise.warning else "info", message=message)

    def _measure(self, step: int) -> choice.Standing:
        """Measures the weights that the stepper holds, which are those of `step`."""
        measured = Measured(math.nan)
        try:
            measured = self._validation.measure(self._stepper, self._base, step, self._should_stop)
        finally:
            self._stepper.model.calibration = measured.calibration
        if not math.isfinite(measured.loss):
            raise self._diverged(f"the validation loss at step {step} is")
        return measured.at(step)

    def _evaluate(self) -> Generator[Event, None, bool]:
        """Measures the latest step on the held-out examples. Returns False if the run was stopped meanwhile."""
        state, before = self._state, self._state.results
        step, start = state.row.step, clock_while_awake()
        try:
            standing = self._measure(step)
        except StoppedError:
            return False
        state.evaluation_seconds = clock_while_awake() - start
        state.evaluations_since_best += 1
        loss, score, scored = standing.loss, standing.figures.score, standing.scored
        changes: dict[str, Any] = {"valid_loss": loss}
        if scored:
            name, report = self._type.score_name, scored.report
            changes |= {"score_name": name, "score": score, "score_interval": report.interval}
            changes |= {"score_rows": report.rows, "majority_score": report.majority_score}
            changes["out_of_fold"] = bool(self._dataset.summary.out_of_fold_rows)
        if step:
            state.leader = choice.leader_after(state.leader, standing)
        if step == self._initial_step:
            changes |= {"initial_valid_loss": loss, "initial_score": score}
        state.row = state.row.model_copy(update={"valid_loss": loss, "valid_score": score})
        self._update_results(**changes)
        if before.best_valid_loss is None or standing.merit > merit(before.best_score, before.best_valid_loss):
            state.evaluations_since_best, state.joules_to_best = 0, self._joules()
            self._update_results(best_valid_loss=loss, best_score=score, best_step=step)
        if scored:
            yield scored
            yield from self._validation.notices(scored, before)
        return True

    def _end_reason(self) -> EndReason | None:
        budget, step = self._spec.budget, self._state.row.step
        if step == self._total:
            return "completed"
        seconds, closing = self._state.results.seconds, self._validation.closing_seconds(self._state)
        if step and budget.seconds and seconds + closing >= budget.seconds:
            return "budget_seconds"
        joules = self._joules() * (1 + closing / max(seconds, 1e-9))
        return "budget_joules" if step and budget.joules and joules >= budget.joules else None

    def _seconds_left(self) -> float | None:
        state, budget = self._state, self._spec.budget.seconds
        if (steps := state.row.step - self._initial_step) <= 0:
            return None
        pace = (state.step_seconds - state.head_seconds) / steps
        left = (pace + state.evaluation_seconds / self._spec.eval_every) * (self._total - state.row.step)
        if state.row.step < self._total:
            left += self._validation.closing_share * pace * self._total
        return min(left, max(0.0, budget - state.results.seconds)) if budget else left

    def _joules(self) -> float:
        return self._state.results.energy.joules if self._state.results.energy else 0.0

    def _update_results(self, **changes: Any) -> None:
        """Changes some results, and brings the time, the energy and the peak memory up to date."""
        state, earlier, reading, source = self._state, self._earlier, self._meter.read(), self._meter.source
        results = state.results.model_copy(update=changes)
        energy = summarise(
            joules=reading.joules + (earlier.energy.joules if earlier.energy else 0),
            source=joint_source(earlier.energy.source, source) if earlier.energy else source,
            shared=self._host.energy.shared or bool(earlier.energy and earlier.energy.shared),
            steps=state.row.step,
            tokens=state.computed_tokens,
            joules_to_best=state.joules_to_best,
        )
        peak = max(earlier.peak_memory_bytes, machine.peak_memory_bytes())
        state.results = results.model_copy(
            update={"seconds": earlier.seconds + reading.seconds, "energy": energy, "peak_memory_bytes": peak}
        )

    def _report_ledger(self) -> Iterator[Event]:
        if self._ledger:
            self._ledger_reported = clock_while_awake()
            yield Offloaded(report=self._ledger.report())

    def _save(self, *, resumable: bool) -> Iterator[Event]:
        yield from self._saver.save(self._stepper, self._base, self._state, resumable=resumable)
        self._update_results()

    def _diverged(self, subject: str) -> DivergedError:
        rate = self._spec.hyperparameters.learning_rate
        return DivergedError(
            f"Training diverged: {subject} not finite. Try a lower learning rate, such as {min(rate / 10, 1e-3):.2g}. "
            "Any checkpoint from before is kept.",
            param="hyperparameters.learning_rate",
        )
