"""Runs the paper's job on both backends: batch 4 × 64, learning rate 1e-4, no decay, no clipping."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiletune.engine import machine
from tiletune.engine.backends.weight import Weight
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prepare import prepare
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.energy.meter import Meter
from tiletune.engine.energy.report import EnergySource
from tiletune.engine.models.weights import Weights
from tiletune.engine.npu.recorder import Call
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.defaults import EVAL_TOKENS
from tiletune.engine.training.schedule import Batches
from tiletune.engine.training.spec import BackendName, Host, Hyperparameters
from tiletune.engine.training.stepper import Stepper


@dataclass(frozen=True)
class Trained:
    losses: list[float]
    valid_loss: float | None
    step_seconds: float  # the median
    step_joules: float
    source: EnergySource
    calls: list[Call]  # of the step that took the median time


class Divergence(NamedTuple):
    """Measures how far a product C is from its float32 twin C₃₂, on standard normal factors."""

    of_terms: float  # Σ|C − C₃₂| / Σ(|A|·|B|)
    of_result: float  # ‖C − C₃₂‖ / ‖C₃₂‖


@dataclass(frozen=True)
class Experiment:
    machine: str
    npu: Trained
    cpu: Trained
    divergences: list[Divergence]  # for each shape


def run_experiment(model: Path, text: Path, steps: int, host: Host, tell: Callable[[str], object]) -> Experiment:
    weights = Weights(model)
    length = min(64, weights.config.context_length)
    h = Hyperparameters(
        n_epochs=1,
        max_steps=steps,
        batch_size=4,
        sequence_length=length,
        gradient_accumulation_steps=1,
        learning_rate=1e-4,
        lr_schedule="constant",
        warmup_steps=0,
        weight_decay=0,
        max_grad_norm=None,
    )
    with tempfile.TemporaryDirectory() as cache:
        dataset = prepare(Source(text, text.name), None, model, DataOptions(), length, length, Path(cache))
        tell(f"Training {steps} steps on the npu backend…")
        npu = _train(weights, dataset, h, host, "npu")
        tell(f"Training {steps} steps on the cpu backend, which is slower…")
        cpu = _train(weights, dataset, h, host, "cpu")
    backend = choose_backend(host)
    description = f"{machine.cpu_name()}, kernel {backend.ops.kernel}, {backend.threads} threads"
    return Experiment(description, npu, cpu, [_divergence(shape, host) for shape in {call[:3] for call in npu.calls}])


def _train(weights: Weights, dataset: Dataset, h: Hyperparameters, host: Host, name: BackendName) -> Trained:
    backend = choose_backend(host, name)
    stepper, batches = Stepper(weights, backend, h, None, 0), Batches(dataset.train, h, shuffle=False, seed=0)
    losses, timed = [], []
    with Meter(host.energy) as meter:
        for step in range(1, (h.max_steps or 1) + 1):
            examples, start, before = batches.at(step), time.perf_counter(), meter.read()
            with backend.recording() as calls:
                losses.append(stepper.step(examples, step, h.learning_rate))
            tokens = sum(len(example.inputs) for example in examples)
            timed.append((tokens, time.perf_counter() - start, meter.read().joules - before.joules, calls))
    full = sorted((step for step in timed if step[0] == max(t[0] for t in timed)), key=lambda step: step[1])
    _, seconds, _, calls = full[len(full) // 2]
    held_out = [dataset.validation[index] for index in dataset.validation.spread(EVAL_TOKENS)]
    total = sum(map(stepper.summed_loss, stepper.passes(held_out)))
    valid_loss = total / sum(example.trained_tokens for example in held_out) if held_out else None
    return Trained(losses, valid_loss, seconds, statistics.median(step[2] for step in full), meter.source, calls)


def _divergence(shape: tuple[int, int, int], host: Host) -> Divergence:
    (M, K, N), random = shape, np.random.default_rng(0)
    a = random.standard_normal((min(M, 256), K), np.float32)
    b = random.standard_normal((K, min(N, 256)), np.float32)
    error = choose_backend(host).matmul(a, Weight.plain(b), "forward") - a @ b
    of_terms = np.abs(error).sum() / (np.abs(a) @ np.abs(b)).sum()
    return Divergence(float(of_terms), float(np.linalg.norm(error) / np.linalg.norm(a @ b)))
