"""Estimates a run's memory from its sizes, and finds the settings with which it would fit the machine."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.engine import machine
from tiletune.engine.backends.blocks import block_kind
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.dotted import with_fields
from tiletune.engine.errors import NoMemoryError
from tiletune.engine.evaluation.causal import cached_tokens
from tiletune.engine.evaluation.predictor import QUESTIONS_AT_ONCE
from tiletune.engine.generation.cache import token_bytes
from tiletune.engine.kernels.quantized import BLOCK_BYTES, BLOCK_VALUES, Quantization
from tiletune.engine.models.config import Config
from tiletune.engine.models.gradients import gram_is_cheaper
from tiletune.engine.models.heads import PooledHead
from tiletune.engine.models.layers import Embedding, Layer, Linear, Norm
from tiletune.engine.models.model import CausalModel, Model
from tiletune.engine.models.registry import read_config
from tiletune.engine.models.word_sample import sample_size
from tiletune.engine.objectives.next_token import LOGITS_AT_ONCE
from tiletune.engine.objectives.pooled import PASS_TOKENS
from tiletune.engine.tasks.registry import on_encoder, type_of
from tiletune.engine.training import samples
from tiletune.engine.training.backend_choice import packed_bytes
from tiletune.engine.training.optimizer import has_narrow_moments
from tiletune.engine.training.schedule import total_steps
from tiletune.engine.training.spec import Hyperparameters, MemoryShare, RunSpec
from tiletune.engine.training.stepper import pass_tokens

_PROCESS_BYTES = 150e6  # measured: Python, the libraries and a small tokenizer
_SMALL_TOKENIZER_BYTES = 3e6  # of its file
_TOKENIZER_HELD, _TOKENIZER_LOADING = 4, 13  # for each further byte of the file; measured on Gemma 3's and Qwen3's
_BACKWARD_SHARE = 0.7  # of a block's activations, which its backward pass adds to them while it runs
_FACTOR_OUTPUT_BYTES = 3  # on average, since the gradients of some outputs are bfloat16 and those of others float32
_BFLOAT16_BYTES = 2
_CHARS_PER_TOKEN = 4
_POOLING_BYTES, _ROW_BYTES = 40e6, 300  # an encoder's pass without gradients, with its head's fit; and each of its rows

_COMFORTABLE_SHARE = 0.75  # of the machine's memory; the rest is for other programs, and for the estimate's error
_WORTHWHILE_SAVING = 0.1  # of a run's memory
_SHORTEST_SUGGESTED = 64  # tokens

Changes = dict[str, Any]  # of a job's fields, by their dotted names


class _Pass(NamedTuple):
    """Holds the sizes of a run's largest pass."""

    tokens: float
    trained_tokens: float
    is_whole_step: bool


def _trained_sizes(spec: RunSpec, config: Config) -> list[int]:
    if not spec.lora:
        return list(map(math.prod, config.shapes().values()))
    layers = spec.lora.adapted_layers(config.body())
    return [spec.lora.rank * side for layer in layers for side in (layer.inputs, layer.outputs)]


def trained_values(spec: RunSpec, config: Config) -> int:
    return sum(_trained_sizes(spec, config))


def moment_bytes(spec: RunSpec, config: Config) -> int:
    """Returns the size of both moments of all trained tensors."""
    return _moment_bytes(spec, _trained_sizes(spec, config))


def _moment_bytes(spec: RunSpec, sizes: Iterable[int]) -> int:
    return sum(size * (4 if has_narrow_moments(spec.arithmetic, size) else 8) for size in sizes)


def _trained_bytes(spec: RunSpec, config: Config) -> float:
    """Returns the size of the trained tensors with their moments, and of the frozen ones that are also packed."""
    return 4 * trained_values(spec, config) + moment_bytes(spec, config) + packed_bytes(spec, config)


def peak_memory_bytes(spec: RunSpec, config: Config, dataset: Dataset) -> int:
    """Estimates the most memory that the job's process will hold."""
    if dataset.task.encoder:
        return _process_bytes(spec.model_folder, _encoder_bytes(spec, config, dataset))
    model = config.build()
    weights = _trained_bytes(spec, config)
    loading = 0.0
    if spec.lora:
        weights += _frozen_bytes(model.layers(), spec.lora.quantization, _factor_bytes(spec))
        loading = _loading_bytes(model, spec.lora.quantization, _factor_bytes(spec))
    training = weights + _step_bytes(spec, config, _largest_pass(spec, dataset)) + _asking_bytes(spec, config, dataset)
    return _process_bytes(spec.model_folder, max(loading, training))


def evaluation_bytes(model_folder: Path, quantization: Quantization | None) -> int:
    """Estimates the most memory that an evaluation's process will hold: the weights, the cache and the logits."""
    model = read_config(model_folder).build()
    if isinstance(model.head, PooledHead):
        return _process_bytes(
            model_folder, _frozen_encoder_bytes(model, quantization, _BFLOAT16_BYTES) + _POOLING_BYTES
        )
    tokens = cached_tokens(model)
    answering = _frozen_bytes(model.layers(), quantization, _BFLOAT16_BYTES) + tokens * token_bytes(model)
    answering += 4 * min(tokens * model.head.words.rows, LOGITS_AT_ONCE)
    return _process_bytes(model_folder, max(_loading_bytes(model, quantization, _BFLOAT16_BYTES), answering))


def _encoder_bytes(spec: RunSpec, config: Config, dataset: Dataset) -> float:
    """Estimates an encoder's weights, activations and vectors. Fine-tuning out of fold holds a second model."""
    model, h, rows = config.build(), spec.hyperparameters, len(dataset.train)
    fixed = [math.prod(shape) for layer in model.body.embedding_layers() for shape in layer.shapes().values()]
    weights = _trained_bytes(spec, config)
    if spec.lora:
        weights += _frozen_encoder_bytes(model, spec.lora.quantization, _factor_bytes(spec))
    else:
        weights -= _moment_bytes(spec, fixed)
    vectors = (
        3 * 4 * min(rows, on_encoder(dataset.task.name).head_rows(dataset.summary)) * model.body.tokens.width
        + _ROW_BYTES * rows
        + _POOLING_BYTES
    )
    if total_steps(h, rows) == 1:
        return weights + vectors
    lengths = np.minimum(dataset.train.lengths + 2, h.sequence_length)
    _, step_tokens = _largest_batch(lengths, h)
    blocks = model.body.blocks[spec.lora.frozen_blocks(model.body) if spec.lora else 0 :]
    one_block = sum(4 * layer.outputs + _factor_bytes(spec) * layer.inputs for layer in blocks[0].linear_layers())
    kept = 4 * model.body.tokens.width * len(blocks) + one_block if spec.recompute else one_block * len(blocks)
    tokens = max(lengths.max(), min(step_tokens, PASS_TOKENS))
    gradients = 4 * (trained_values(spec, config) - (0 if spec.lora else sum(fixed)))
    models = 2 if dataset.summary.out_of_fold_rows else 1
    return float(models * weights + vectors + gradients + tokens * (kept + _BACKWARD_SHARE * one_block))


def _frozen_encoder_bytes(model: Model[Any], quantization: Quantization | None, wide_bytes: int) -> float:
    """Returns the size of an encoder that is not trained. Its tables are only looked up, and stay in float32."""
    tables = model.body.embedding_layers()
    others = (layer for layer in model.layers() if layer not in tables)
    return _frozen_bytes(tables, quantization, 4) + _frozen_bytes(others, quantization, wide_bytes)


def _process_bytes(model_folder: Path, model_bytes: float) -> int:
    """Adds the process itself, with the model's tokenizer, to what the model takes."""
    file = model_folder / "tokenizer.json"
    tokenizer = max(0, file.stat().st_size - _SMALL_TOKENIZER_BYTES) if file.is_file() else 0
    return int(_PROCESS_BYTES + max(_TOKENIZER_HELD * tokenizer + model_bytes, _TOKENIZER_LOADING * tokenizer))


def _factor_bytes(spec: RunSpec) -> int:
    """Returns the size of a value that feeds only matmuls."""
    return _BFLOAT16_BYTES if spec.backend == "npu" else 4


def _frozen_bytes(layers: Iterable[Layer], quantization: Quantization | None, wide_bytes: int) -> float:
    """Returns the size of some frozen layers. `wide_bytes` is that of a value which is in no block."""
    total = 0.0
    for layer in layers:
        values, kind = sum(map(math.prod, layer.shapes().values())), _blocks_of(layer, quantization)
        total += values * (BLOCK_BYTES[kind] / BLOCK_VALUES if kind else wide_bytes)
    return total


def _loading_bytes(model: CausalModel, quantization: Quantization | None, wide_bytes: int) -> float:
    """Returns what reading the tables takes. They come first, and a wide one is in float32 until it is rounded."""
    if _blocks_of(model.head.words, quantization):
        return 0
    return (
        _frozen_bytes({model.body.tokens, model.head.words}, quantization, wide_bytes)
        + 4 * model.head.words.rows * model.head.words.width
    )


def _blocks_of(layer: Layer, quantization: Quantization | None) -> Quantization | None:
    if isinstance(layer, Linear):
        return block_kind(quantization, "linear", layer.inputs)
    if isinstance(layer, Embedding) and layer.quantizable:
        return block_kind(quantization, "table", layer.width)
    return None


def _largest_batch(lengths: NDArray[np.int64], h: Hyperparameters) -> tuple[int, float]:
    """Returns a step's examples and its most tokens. The largest of many is some two deviations over the mean."""
    count = min(len(lengths), h.batch_size * h.gradient_accumulation_steps)
    return count, min(count * lengths.max(), count * lengths.mean() + 2 * math.sqrt(count) * lengths.std())


def _largest_pass(spec: RunSpec, dataset: Dataset) -> _Pass:
    h, all_lengths = spec.hyperparameters, dataset.train.lengths
    longest = h.sequence_length * (2 if type_of(dataset.task).has_pairs else 1)  # a pair's replies share a pass
    lengths = np.minimum(all_lengths, longest)  # a suggested length is shorter than the dataset's
    count, step_tokens = _largest_batch(lengths, h)
    shared = 0 if dataset.train.blocks else dataset.summary.shared_prefix_tokens  # blocks of text do not have it
    step_tokens = max(1, min(lengths.max(), step_tokens), step_tokens - (count - 1) * shared)
    tokens = min(step_tokens, max(pass_tokens(h), lengths.max()))
    tokens = min(step_tokens, tokens + shared) if dataset.task.tools else tokens  # which are beside a pass's room
    trained_share = dataset.summary.train.trained_tokens / max(1, all_lengths.sum() - len(lengths) * shared)
    return _Pass(tokens, tokens * min(1, trained_share), is_whole_step=step_tokens <= tokens)


def _step_bytes(spec: RunSpec, config: Config, largest: _Pass) -> float:
    """Estimates what a step holds beside the weights and their moments: activations, logits and gradients."""
    model, tokens, factor_bytes = config.build(), largest.tokens, _factor_bytes(spec)
    V, C = model.head.words.rows, model.head.words.width
    blocks = model.body.blocks[spec.lora.frozen_blocks(model.body) if spec.lora else 0 :]
    layers = [layer for block in blocks for layer in block.linear_layers()]
    activations = tokens * sum(4 * layer.outputs + factor_bytes * layer.inputs for layer in layers)
    # A norm that feeds no matmul, as in Qwen3 and Gemma, keeps an input that no linear layer accounts for.
    norms = [layer for block in blocks for layer in block.layers().values() if isinstance(layer, Norm)]
    activations += tokens * sum(4 * norm.heads * norm.width for norm in norms if not norm.for_matmul)
    one_block = activations / len(blocks)

    logits = min(largest.trained_tokens * V, LOGITS_AT_ONCE)
    dlogits = factor_bytes * (logits if spec.lora else largest.trained_tokens * V)
    head = 4 * logits + 2 * dlogits  # the gradient is there twice: as it is, and packed
    if words := sample_size(spec.arithmetic, V):  # one chunk's gradient is there whole, and then only the samples are
        head, dlogits = (4 + factor_bytes) * logits, 4 * C * min(V, words * largest.trained_tokens * V / logits)
    temporaries = 0 if spec.backend == "npu" or spec.lora else 16 * V * C

    kept = 4 * tokens * C * (len(blocks) - 1) + one_block if spec.recompute else activations
    at_the_head = kept + max(head, _BACKWARD_SHARE * one_block) + temporaries
    gradients = 4 * trained_values(spec, config)
    if not largest.is_whole_step:  # they are stored between the passes
        return at_the_head + gradients
    if spec.lora:
        return at_the_head + (gradients if spec.recompute else 0)

    # On the way back, each layer's gradient takes the place of its activations: as two factors, or multiplied out.
    clips = bool(spec.hyperparameters.max_grad_norm)
    at_the_update = 2 * dlogits + (1 + _BACKWARD_SHARE) * one_block + temporaries
    for layer in layers:
        if (clips or spec.recompute) and not gram_is_cheaper(int(tokens), layer.inputs, layer.outputs):
            at_the_update += 4 * layer.inputs * layer.outputs
        else:
            at_the_update += tokens * (_FACTOR_OUTPUT_BYTES * layer.outputs + factor_bytes * layer.inputs)
    if clips and not words and not gram_is_cheaper(int(largest.trained_tokens), V, C):
        at_the_update += 4 * V * C
    return max(at_the_head, at_the_update)


def _asking_bytes(spec: RunSpec, config: Config, dataset: Dataset) -> float:
    """Estimates what samples or scores hold beside the training's own memory: a cache, and perhaps a rounded copy."""
    model = config.build()
    prompts = (len(dataset.prompts.get(prompt, ())) or len(prompt) / _CHARS_PER_TOKEN for prompt in spec.sample_prompts)
    sampling = token_bytes(model) * sum(length + samples.LATER_TOKENS for length in prompts)
    if not (kind := type_of(dataset.task)).score_name or kind.has_pairs or not len(dataset.validation):
        return sampling
    length, shared = dataset.validation.lengths.mean(), dataset.summary.shared_prefix_tokens
    rows = min(QUESTIONS_AT_ONCE, len(dataset.validation))
    tokens = max(length, min(cached_tokens(model), shared + rows * (length - shared)))
    copy = _BFLOAT16_BYTES * config.parameter_count if spec.backend == "npu" and not spec.lora else 0
    return float(max(sampling, copy + token_bytes(model) * tokens))


def calls_for_recompute(spec: RunSpec, share: MemoryShare | None = None) -> bool:
    """Tells whether a run should recompute: if it would not fit otherwise, or would nearly fill the machine."""
    config, dataset, memory = read_config(spec.model_folder), Dataset(spec.dataset_folder), _usable_bytes(share)
    plain, recomputed = (peak_memory_bytes(_with(spec, {"recompute": on}), config, dataset) for on in (False, True))
    if plain > memory:
        return recomputed < plain
    return plain > _COMFORTABLE_SHARE * memory and recomputed < (1 - _WORTHWHILE_SAVING) * plain


def check_memory(
    spec: RunSpec, config: Config, dataset: Dataset, share: MemoryShare | None = None, *, continues_adapter: bool
) -> None:
    """Refuses a job that needs more memory than the machine has, and names the settings with which it would fit."""
    needed, memory = peak_memory_bytes(spec, config, dataset), _usable_bytes(share)
    if needed <= memory:
        return
    fitting, least = [], needed
    for holding in _holdings(spec):
        held = _with(spec, holding)
        economies = list(_economies(held, len(config.body().blocks), continues_adapter=continues_adapter))
        least = peak_memory_bytes(_with(held, economies[-1]), config, dataset)
        if least > memory:
            continue
        for changes in economies:
            if (size := peak_memory_bytes(_with(held, changes), config, dataset)) <= memory:
                fitting.append(f"{_spelled(holding | changes)} ({size / 1e9:.2f} GB)")
                break
    if fitting:
        cure = f"It would fit with {'; or with '.join(fitting)}."
    else:
        cure = f"Even the most sparing settings need {least / 1e9:.2f} GB, so choose a smaller model."
    holder, cure = (share.holder, f"{cure} {share.cure}") if share else ("the machine", cure)
    error = NoMemoryError(
        f"This job needs about {needed / 1e9:.2f} GB of memory (estimated), and {holder} has "
        f"{memory / 1e9:.2f} GB. {cure}"
    )
    error.can_pass = share is not None
    raise error


def _usable_bytes(share: MemoryShare | None) -> int:
    return share.bytes if share else machine.total_memory_bytes()


def _holdings(spec: RunSpec) -> list[Changes]:
    """Lists the run's own way of holding its weights, and then each smaller one."""
    smaller: list[Changes] = [{"lora": {}}, {"lora.quantization": "q8_0"}, {"lora.quantization": "q4_0"}]
    own = 1 + (None, "q8_0", "q4_0").index(spec.lora.quantization) if spec.lora else 0
    return [{}, *smaller[own:]]


def _economies(spec: RunSpec, depth: int, *, continues_adapter: bool) -> Iterator[Changes]:
    """Yields ever more changes that make a step smaller. Those that cost only time come first."""
    h = spec.hyperparameters
    changes: Changes = {}
    yield changes
    if not spec.recompute:
        yield (changes := {"recompute": True})
    sequences = h.batch_size * h.gradient_accumulation_steps
    if pass_tokens(h) > h.sequence_length and sequences <= 4096:
        one_by_one = {"hyperparameters.batch_size": 1, "hyperparameters.gradient_accumulation_steps": sequences}
        yield (changes := changes | one_by_one)
    length, layers = h.sequence_length, (spec.lora.layers or depth) if spec.lora and not continues_adapter else 1
    while length // 2 >= _SHORTEST_SUGGESTED or layers > 1:
        if layers > 1:
            layers //= 2
            yield (changes := changes | {"lora.layers": layers})
        if length // 2 >= _SHORTEST_SUGGESTED:
            length //= 2
            yield (changes := changes | {"hyperparameters.sequence_length": length})


def _with(spec: RunSpec, changes: Changes) -> RunSpec:
    """Returns a spec with some fields changed. Any field of `lora` implies LoRA, as it does in a request."""
    return RunSpec.model_validate(with_fields(spec.model_dump(), changes))


def _spelled(changes: Changes) -> str:
    """Writes changes as the command line's --set takes them."""
    values = (value if isinstance(value, str) else json.dumps(value) for value in changes.values())
    return ", ".join(f"{name}={value}" for name, value in zip(changes, values, strict=True))
