"""Warns when LoRA is asked to teach a model an end-of-turn token that its base was never trained on."""

import numpy as np

from tiletune.engine.data.dataset import Dataset
from tiletune.engine.kernels.quantized import row_pieces
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.spec import RunSpec

# A share of the median distance between rows. The second nearest row to <|im_end|> lies at 0.02 in SmolLM2-135M, and
# at 0.16 in its Instruct model. Tokens that GPT-2 never saw lie at 0.06.
_NEAR = 0.08


def end_token_warnings(spec: RunSpec) -> list[str]:
    """Returns a warning if the run's replies end with a token that it cannot learn, and otherwise an empty list.

    Raises ModelError if the check needs the base's weights, and they are not in its folder.
    """
    dataset = Dataset(spec.dataset_folder)
    if not spec.lora or dataset.summary.kind == "text":
        return []
    weights = Weights(spec.model_folder)
    tokenizer = load_tokenizer(spec.model_folder, dataset.chat_template, dataset.rules)
    token = tokenizer.chat.end_of_turn
    if not _is_untrained(weights, token):
        return []
    return [
        f"The base model seems never to have been trained on {tokenizer.decode([token])}, which ends each reply. LoRA "
        "cannot learn a token, so the tuned model may not stop. Train without lora, or choose an "
        "instruction-tuned model."
    ]


def _is_untrained(weights: Weights, token: int) -> bool:
    """Tells whether a token's row in the head looks untrained.

    Tokens that never occur all get the same gradients, so their rows end up almost equal. A row that was added after
    training is usually zero, or the mean of the others.
    """
    head = f"{weights.config.build().head.name}.weight"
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
