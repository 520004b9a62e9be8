"""Preference runs against TRL's DPOTrainer."""

import pytest
import torch
from peft import LoraConfig

from benchmarks.trl_steps import trainer_for
from tests import pairs, runs
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.models.weights import Weights
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host, Lora
from tiletune.engine.training.stepper import stepper_for


@pytest.mark.parametrize("lora", [None, Lora(rank=4, alpha=12)])
def test_twenty_steps_have_trls_losses(models, tmp_path, lora):
    h = {"max_steps": 20, "learning_rate": 1e-3, "max_grad_norm": 1.0, "beta": 0.2}
    spec = pairs.spec(tmp_path, models["llama"], h=h, backend="cpu", shuffle=False, lora=lora)
    data = Dataset(spec.dataset_folder)
    stored = [data.train[index] for index in range(len(data.train))]
    adapter = lora and LoraConfig(r=4, lora_alpha=12, target_modules="all-linear")
    trainer = trainer_for(models["llama"], stored, tmp_path / "trl", adapter, per_device_train_batch_size=4, **h)
    start = stepper_for(spec, data.task, Weights(models["llama"]), choose_backend(Host(), "cpu")).parameters
    for name, parameter in trainer.model.named_parameters():  # an adapter's first values are random
        if parameter.requires_grad:
            parameter.data.copy_(torch.from_numpy(start[name.replace(".default", "")].values))
    trainer.train()
    theirs = [row["loss"] for row in trainer.state.log_history if "loss" in row]
    ours = [row.train_loss for row in runs.rows(runs.run(spec, tmp_path / "run"))[1:]]
    assert len(ours) == 20
    assert ours[-1] < 0.5
    assert ours == pytest.approx(theirs, abs=0.01)
