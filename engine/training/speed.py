"""Measures how fast this machine trains an encoder, before one is chosen."""

import time

import numpy as np

from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.models.registry import parse_config
from tiletune.engine.objectives.pooled import PooledLabelLoss
from tiletune.engine.text.task import EncoderUse
from tiletune.engine.training.backend_choice import choose_backend, fastest_arithmetic
from tiletune.engine.training.spec import BackendName, Host, Hyperparameters
from tiletune.engine.training.stepper import Stepper
from tiletune.engine.training.trial import UniformWeights

_WIDTH, _BLOCKS, _TEXTS, _TOKENS, _STEPS = 384, 2, 16, 24, 4


def weight_tokens_a_second(host: Host, backend: BackendName) -> float:
    """Times a few steps of a small encoder. Returns the tokens that it trains a second, times its blocks' weights."""
    sizes = {"hidden_size": _WIDTH, "intermediate_size": 4 * _WIDTH, "num_hidden_layers": _BLOCKS, "vocab_size": 64}
    config = parse_config({"model_type": "bert", "num_attention_heads": 12, **sizes})
    h = Hyperparameters(
        n_epochs=1,
        max_steps=None,
        batch_size=_TEXTS,
        sequence_length=2 * _TOKENS,
        gradient_accumulation_steps=1,
        learning_rate=1e-9,
        lr_schedule="constant",
        warmup_steps=0,
        weight_decay=0,
        max_grad_norm=1,
    )
    loss = PooledLabelLoss(EncoderUse(pooling="mean", window=2 * _TOKENS, opening=(), closing=()))
    chosen = choose_backend(host, backend, arithmetic=fastest_arithmetic(host, config))
    stepper = Stepper(UniformWeights(config), chosen, h, None, 0, loss, outputs=2)
    texts, times = [Labelled(np.arange(_TOKENS, dtype=np.int32), 0)] * _TEXTS, [time.perf_counter()]
    for step in range(1, _STEPS + 1):
        stepper.step(texts, step, h.learning_rate)
        times.append(time.perf_counter())
    return float(_TEXTS * _TOKENS * _BLOCKS * 12 * _WIDTH**2 / np.diff(times).min())
