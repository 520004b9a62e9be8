"""Times the real code on a run's own batches, with a part of its model, to estimate how long the run takes."""

import math
import statistics
import time
from itertools import islice

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset, Example, Examples, Labelled
from tiletune.engine.evaluation.calibrating import LEAST_ROWS_EACH
from tiletune.engine.generation.cache import CachedModel
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.models.config import Config
from tiletune.engine.models.weights import Weights
from tiletune.engine.npu.array import TileArray
from tiletune.engine.npu.ledger import fixed_design
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.npu.plan import plan_for
from tiletune.engine.npu.recorder import Recorder
from tiletune.engine.objectives.pooled import PooledLabelLoss
from tiletune.engine.tasks.registry import on_encoder, type_of
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training import defaults, head_first, samples, schedule
from tiletune.engine.training.backend_choice import backend_for
from tiletune.engine.training.encoder_validation import FOLDS, PASSAGES
from tiletune.engine.training.spec import Host, RunSpec
from tiletune.engine.training.stepper import Stepper
from tiletune.engine.training.validation import ROWS_FOR_CENTRES

_TRIAL_BLOCKS, _TRIAL_SECONDS = 2, 0.6
_LARGE_TRIAL_WEIGHTS, _LARGE_TRIAL_TOKENS = 60_000_000, 256  # a trial past that size takes only so many tokens
_TOKENS_COUNTED = 20_000
_TRIAL_VOCABULARY = 1024  # of an encoder, whose table costs no time
_HEAD_FLOPS, _HEAD_FLOPS_A_SECOND = 160, 40e9  # for each row and weight, in some 40 iterations; and on one core


def working_seconds(spec: RunSpec, host: Host, config: Config, dataset: Dataset, evaluations: int) -> tuple[float, int]:
    """Estimates the seconds of a run's steps, evaluations and samples, and returns them with its threads."""
    if dataset.task.encoder:
        return _encoder_seconds(spec, host, config, dataset, evaluations)
    h, validation = spec.hyperparameters, dataset.validation
    steps = schedule.total_steps(h, len(dataset.train))
    per_epoch = schedule.steps_per_epoch(len(dataset.train), h.batch_size, h.gradient_accumulation_steps)
    trial = _CausalTrial(spec, host, config, dataset)

    chosen = validation.spread(spec.eval_tokens)
    if type_of(dataset.task).score_name and chosen:
        evaluation = (
            defaults.scoring_tokens(dataset.summary) * len(chosen) / len(validation) * trial.computed_token_seconds
        )
    else:
        evaluation = validation.lengths[chosen].sum() * trial.forward_seconds_per_token
    sampled = samples.FIRST_TOKENS + samples.LATER_TOKENS * (len(samples.sample_steps(steps)) - 1)
    decodes_samples = bool(spec.sample_prompts) and not type_of(dataset.task).has_labels
    seconds = trial.loading_seconds + steps / per_epoch * trial.epoch_tokens * trial.seconds_per_token
    seconds += evaluations * evaluation + decodes_samples * sampled * trial.decode_seconds

    if type_of(dataset.task).has_pairs:  # the starting model reads each pair that is trained once
        seconds += min(1, steps / per_epoch) * trial.epoch_tokens * trial.forward_seconds_per_token
    if type_of(dataset.task).has_labels:  # each later score also reads the rows for its centres
        rows = min(len(dataset.train), max(ROWS_FOR_CENTRES, LEAST_ROWS_EACH * len(dataset.task.labels)))
        seconds += max(0, evaluations - 1) * rows * dataset.train.lengths.mean() * trial.forward_seconds_per_token
    return seconds, trial.threads


def _encoder_seconds(
    spec: RunSpec, host: Host, config: Config, dataset: Dataset, evaluations: int
) -> tuple[float, int]:
    h, train, task, depth = spec.hyperparameters, dataset.train, dataset.task, getattr(config, config.depth_key)
    assert task.encoder
    blocks, V = min(depth, _TRIAL_BLOCKS + 1), min(config.vocab_size, _TRIAL_VOCABULARY)
    small = config.model_copy(update={config.depth_key: blocks, "vocab_size": V})
    use = task.encoder.model_copy(update={"opening": (0,) * len(task.encoder.opening), "closing": (0,)})
    backend, start = _fast_backend(spec, host), time.perf_counter()
    lora = spec.lora.model_copy(update={"layers": None}) if spec.lora else None
    kind = on_encoder(task.name)
    outputs = max(2, kind.outputs(task))  # the body takes the time, whatever the task's own loss
    stepper = Stepper(UniformWeights(small), backend, h, lora, 0, PooledLabelLoss(use), outputs=outputs)
    seconds = (time.perf_counter() - start) * config.parameter_count / small.parameter_count
    batches, rates = schedule.Batches(train, h, shuffle=True, seed=0), list[Floats]()
    deadline = time.perf_counter() + _TRIAL_SECONDS / 2
    while len(rates) < 3 or (time.perf_counter() < deadline and len(rates) < 20):
        texts = (Labelled(each.inputs[: use.window] % V, 0) for each in batches.at(len(rates) + 1))
        group, times = next(stepper.passes(texts)), [time.perf_counter()]
        with backend.recording() as calls:
            stepper.step(group, 1, 1e-9)
        times.append(time.perf_counter())
        stepper.summed_loss(group)
        step, forward = np.diff([*times, time.perf_counter()])
        if spec.npu.exact and spec.backend == "npu":
            forward = (step := _exact_seconds(spec, [call[:3] for call in calls])) / 3
        rates.append(np.array([step, forward]) * depth / blocks / sum(len(each.inputs) for each in group))
    step, forward = np.median(rates[1:], axis=0) * train.lengths.mean()  # for a row
    steps, folds = schedule.total_steps(h, len(train)), bool(dataset.summary.out_of_fold_rows)
    head_rows = min(len(train), kind.head_rows(dataset.summary))
    fit_flops = head_rows * outputs * config.body().tokens.width * _HEAD_FLOPS
    seconds += head_rows * forward + (1 + folds * FOLDS) * fit_flops / _HEAD_FLOPS_A_SECOND
    rows = (steps - 1) * len(train) / schedule.steps_per_epoch(len(train), h.batch_size, h.gradient_accumulation_steps)
    seconds += rows * (step + forward * kind.has_passages) * (FOLDS if folds else 1)  # a search reads its texts twice
    for_centres = min(len(train), PASSAGES if kind.has_passages else head_first.ROWS_FOR_CENTRES) * (steps > 1)
    asked = (FOLDS + 1) * for_centres if folds else evaluations * (len(dataset.validation) + for_centres)
    return float(seconds + asked * forward), backend.threads


def _fast_backend(spec: RunSpec, host: Host) -> Recorder:
    """Returns the run's backend, but never the exact array, whose time is worked out from the products' shapes."""
    return backend_for(spec.model_copy(update={"npu": NpuOptions()}), host)


class UniformWeights(Weights):
    """Weights of the right shapes that need no file."""

    def __init__(self, config: Config) -> None:
        self.config, self.shapes, self.from_bfloat16 = config, config.shapes(), False

    def read(self, name: str, out: Floats | None = None) -> Floats:
        out = np.empty(self.shapes[name], np.float32) if out is None else out
        out.fill(0.01)
        return out

    def read_rows(self, name: str, rows: slice) -> Floats:
        return np.full((rows.stop - rows.start, self.shapes[name][1]), 0.01, np.float32)


class _CausalTrial:
    """Times the real code on real batches, with a model that has a share of the blocks and of the vocabulary."""

    def __init__(self, spec: RunSpec, host: Host, config: Config, dataset: Dataset) -> None:
        depth = getattr(config, config.depth_key)
        blocks = min(depth // 6, depth * _LARGE_TRIAL_WEIGHTS // config.parameter_count)
        scale = depth / min(depth, max(_TRIAL_BLOCKS, blocks))
        V = math.ceil(config.vocab_size / scale)
        small = config.model_copy(update={config.depth_key: round(depth / scale), "vocab_size": V})
        backend, start = _fast_backend(spec, host), time.perf_counter()
        lora = spec.lora.model_copy(update={"layers": None}) if spec.lora else None
        stepper = Stepper(UniformWeights(small), backend, spec.hyperparameters, lora, 0)
        self.threads, self.loading_seconds = backend.threads, scale * (time.perf_counter() - start)

        trained: Examples = dataset.train
        self.epoch_tokens: float = dataset.summary.train.tokens
        if (task := type_of(dataset.task)).has_labels:  # many of its rows are shortened
            trained = task.training_examples(
                dataset, load_tokenizer(spec.model_folder, dataset.chat_template, dataset.rules)
            )
            some = dataset.train.spread(_TOKENS_COUNTED)
            self.epoch_tokens *= sum(len(trained[index].inputs) for index in some) / dataset.train.lengths[some].sum()
        batches = schedule.Batches(trained, spec.hyperparameters, shuffle=True, seed=0)
        rates: list[tuple[float, float, float]] = []
        deadline = time.perf_counter() + _TRIAL_SECONDS
        while len(rates) < 3 or (time.perf_counter() < deadline and len(rates) < 20):
            whole = (Example(e.inputs % V, np.minimum(e.targets, V - 1)) for e in batches.at(len(rates) + 1))
            shrunk = (_cut([example], config.context_length)[0] for example in whole)  # a pair may be longer
            groups = list(islice(stepper.passes(shrunk), 2))
            if small.parameter_count > _LARGE_TRIAL_WEIGHTS:
                groups = [_cut(groups[0], _LARGE_TRIAL_TOKENS)]
            examples, times = [example for group in groups for example in group], [time.perf_counter()]
            with backend.recording() as calls:
                stepper.step(examples, 1, 1e-9)
            times.append(time.perf_counter())
            stepper.summed_loss(groups[0])
            times.append(time.perf_counter())
            cached = CachedModel(stepper.model, backend)
            cached.logits(cached.read([[0]] * 3))
            step, forward, decode = np.diff([*times, time.perf_counter()]) * scale
            tokens, first_tokens = (sum(len(e.inputs) for e in part) for part in (examples, groups[0]))
            if spec.npu.exact and spec.backend == "npu":
                step = scale * _exact_seconds(spec, [call[:3] for call in calls])
                forward = decode = step / 3
            rates.append((step / tokens, forward / first_tokens, decode))
        medians = [statistics.median(column) for column in zip(*rates[1:], strict=True)]
        step, self.forward_seconds_per_token, self.decode_seconds = medians
        self.seconds_per_token = _step_seconds(spec, config, step, self.forward_seconds_per_token)
        unshared = 1 - dataset.summary.shared_prefix_tokens * len(trained) / (self.epoch_tokens + len(trained))
        self.computed_token_seconds = step / unshared


def _cut(examples: list[Example], tokens: int) -> list[Example]:
    """Returns the first examples that have about so many tokens. Of a longer one it takes the end, which is trained."""
    count = 1 + int(np.searchsorted(np.cumsum([len(example.inputs) for example in examples]), tokens))
    return [Example(example.inputs[-tokens:], example.targets[-tokens:]) for example in examples[:count]]


def _step_seconds(spec: RunSpec, config: Config, plain: float, forward: float) -> float:
    """Adjusts a plain step's time for the blocks that the backward pass leaves out, and those that it makes again."""
    model = config.build()
    sizes = [layer.inputs * layer.outputs for layer in model.body.blocks[0].linear_layers()]
    frozen = spec.lora.frozen_blocks(model.body) if spec.lora else 0
    recomputed = len(model.body.blocks) - frozen - 1 if spec.recompute else 0
    left_out, made_again = frozen * sum(sizes), recomputed * sum(sizes[:-1])
    multiplied = len(model.body.blocks) * sum(sizes) + model.head.words.rows * model.head.words.width
    return float(plain + (forward * made_again - (plain - forward) * left_out) / multiplied)


def _exact_seconds(spec: RunSpec, shapes: list[tuple[int, int, int]]) -> float:
    """Estimates how long the exact array takes for products of these shapes, from the time of its smallest."""
    design, start = fixed_design(spec.npu), time.perf_counter()
    array, one = TileArray(design), np.ones((1, 1), np.float32)
    array.matmul(one, one)
    each = (time.perf_counter() - start) / array.counted["tile_products"]
    return each * sum(plan_for(design, shape).traffic.tile_products for shape in shapes)
