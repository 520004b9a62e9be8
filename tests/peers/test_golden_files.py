"""The committed golden values against what transformers and peft give now."""

import numpy as np
from safetensors.numpy import load_file

from tests.golden import cases, encoder_cases, make


def test_the_committed_values_are_what_the_script_makes(tmp_path):
    """transformers takes RMSNorm, RoPE and softmax in float32 even in a float64 model, so last bits vary by CPU."""
    make.write_all(tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == sorted(path.name for path in cases.FOLDER.glob("*.safetensors"))
    for name in names:
        made = load_file(tmp_path / name)
        committed = load_file(cases.FOLDER / name)
        assert made.keys() == committed.keys()
        for key, expected in made.items():
            tolerance = 3e-6 * np.abs(made[encoder_cases.gauge_of(key)]).max()
            np.testing.assert_allclose(committed[key], expected, rtol=0, atol=tolerance, err_msg=f"{name}: {key}")
