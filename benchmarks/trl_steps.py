"""The peer for preferences: TRL's DPOTrainer, on pairs that are tokenized already.

Its reference's log-probabilities are computed beforehand, so that it holds one model too. It has fused AdamW, no
gradient checkpointing, and no padding beyond the longest sequence.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from tiletune.engine.data.tokens.dataset import Example
from tiletune.engine.data.tokens.pairs import halves


class _InOrder(DPOTrainer):
    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset

    def _get_train_sampler(self, *_: Any) -> torch.utils.data.Sampler:
        return torch.utils.data.SequentialSampler(self.train_dataset)


def trainer_for(folder: Path, pairs: Sequence[Example], scratch: Path, peft_config: Any = None, **settings: Any) -> Any:
    """Returns a trainer that takes the pairs in order, at a constant rate."""
    rows = []
    for chosen, rejected in map(halves, pairs):
        start = chosen.untrained_opening
        ids = chosen.inputs[: start + 1], chosen.targets[start:], rejected.targets[start:]
        rows.append(dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), (x.tolist() for x in ids), strict=True)))
    usual = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "precompute_ref_log_probs": True}
    usual |= {"optim": "adamw_torch_fused", "lr_scheduler_type": "constant", "pad_to_multiple_of": None}
    usual |= {"logging_steps": 1, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    return _InOrder(
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        args=DPOConfig(str(scratch), **usual | settings),
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(folder),
        peft_config=peft_config,
    )
