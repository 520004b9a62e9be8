"""Refuses to have LoRA teach a model an end-of-turn token that its base was never trained on."""

import math

import numpy as np

from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.pairs import halves
from tiletune.engine.errors import SettingError
from tiletune.engine.kernels.quantized import row_pieces
from tiletune.engine.models.weights import Weights
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, RunSpec
from tiletune.engine.training.stepper import Stepper

# A share of the median distance between rows. The second nearest row to <|im_end|> lies at 0.02 in SmolLM2-135M, and
# at 0.16 in its Instruct model. Tokens that GPT-2 never saw lie at 0.06.
_NEAR = 0.08
_REPLIES_TRIED = 8


def end_token_warnings(spec: RunSpec) -> list[str]:
    """Raises SettingError if the run's replies end with a token that it cannot learn. Otherwise returns any warning.

    A label is chosen from a closed set, which needs no such token, so that task only gets the warning. Raises
    ModelError if the check needs the base's weights, and they are not in its folder.
    """
    dataset = Dataset(spec.dataset_folder)
    if not spec.lora or dataset.summary.kind == "text" or dataset.task.encoder:
        return []
    weights = Weights(spec.model_folder)
    tokenizer = load_tokenizer(spec.model_folder, dataset.chat_template, dataset.rules)
    token = tokenizer.chat.end_of_turn
    if not _is_untrained(weights, token) or _ends_a_reply(spec, weights, dataset, token):
        return []
    cause = (
        f"The base model seems never to have been trained on {tokenizer.decode([token])}, which ends each reply, and "
        "LoRA cannot learn a token."
    )
    cure = "Train without lora, or choose an instruction-tuned model."
    if type_of(dataset.task).has_labels:
        return [f"{cause} Its labels are not affected here, but in other programs the model may write on. {cure}"]
    raise SettingError(f"{cause} The tuned model would not stop. {cure}", param="lora", code="untrained_end_token")


def _ends_a_reply(spec: RunSpec, weights: Weights, dataset: Dataset, token: int) -> bool:
    """Tells whether the base already ends one of a few replies with a token, more likely than not.

    A short run over all weights teaches the token, and yet may leave its row close to the untrained ones.
    """
    stepper = Stepper(weights, choose_backend(Host(), spec.backend), spec.hyperparameters, spec.lora, spec.seed)
    step = math.ceil(len(dataset.train) / _REPLIES_TRIED)
    for stored in map(dataset.train.__getitem__, range(0, len(dataset.train), step)):
        example = halves(stored)[0] if type_of(dataset.task).has_pairs else stored
        (losses,) = stepper.token_losses([example])
        if (losses[example.targets[example.targets >= 0] == token] < math.log(2)).any():
            return True
    return False


def _is_untrained(weights: Weights, token: int) -> bool:
    """Tells whether a token's row in the head looks untrained.

    Tokens that never occur all get the same gradients, so their rows end up almost equal. A row that was added after
    training is usually zero, or the mean of the others.
    """
    head = f"{weights.config.build().head.words.name}.weight"
    (row,) = weights.read_rows(head, slice(token, token + 1))
    pieces, summed = [], np.zeros_like(row)
    for rows in row_pieces(weights.shapes[head]):  # the whole head could outweigh a quantised model
        offsets = weights.read_rows(head, rows) - row
        pieces.append(np.linalg.norm(offsets, axis=1))
        summed += offsets.sum(axis=0)
    distances = np.concatenate(pieces)
    near = _NEAR * np.median(distances)
    twins = np.count_nonzero(distances <= near) - 1
    return bool(twins >= 2 or np.linalg.norm(row) <= near or np.linalg.norm(summed) / len(distances) <= near)
