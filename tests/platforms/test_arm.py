"""The aarch64 wheel, under qemu. That shows results, and nothing of speed."""

import json

import numpy as np
import pytest

from tests import runs
from tests.models.test_golden import TOLERANCES
from tests.platforms.systems import set_up_arm

KERNELS = {"cortex-a72": ["neon", "portable"], "max,sve=off,sme=off,pauth=off": ["neon_bf16", "neon", "portable"]}
TRAIN = """
import json, pathlib, sys
from tests import runs
from tiletune.engine.training.spec import RunSpec
seen = runs.run(RunSpec.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2]))
print(json.dumps([row.train_loss for row in runs.rows(seen) if row.step]))
"""


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return set_up_arm(tmp_path_factory.mktemp("arm"))


@pytest.mark.parametrize(("cpu", "kernels"), KERNELS.items())
def test_the_kernels(arm, cpu, kernels):
    arm = arm.with_variables(QEMU_CPU=cpu)
    assert arm.run("-c", "from tiletune.engine.kernels import _native; print(*_native.names())").split() == kernels
    arm.pytest("tests/kernels", "-k", "neon_bf16" if "neon_bf16" in kernels else "not portable")


@pytest.mark.parametrize(("cpu", "family"), list(zip(KERNELS, ["gpt2", "llama"], strict=True)))
def test_a_run_follows_the_losses_of_x86(arm, models, tmp_path, cpu, family):
    spec = runs.spec(models[family], tmp_path, h={"max_grad_norm": 1.0}, sample_prompts=())
    expected = [row.train_loss for row in runs.rows(runs.run(spec, tmp_path / "x86", kernel="portable")) if row.step]
    losses = json.loads(arm.with_variables(QEMU_CPU=cpu).run("-c", TRAIN, spec.model_dump_json(), tmp_path / "arm"))
    assert expected[0] - expected[-1] > 0.1
    np.testing.assert_allclose(losses, expected, atol=TOLERANCES["npu"]["step_losses"])
