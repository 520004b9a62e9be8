"""How far each kernel's products are from the emulated array's, and its model's predictions from float32's."""

import numpy as np

from tests.tiny import SAMPLE
from tiletune.engine import hub
from tiletune.engine.backends.weight import Weight
from tiletune.engine.kernels.bfloat16 import rounded
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.models.batch import Batch
from tiletune.engine.models.weights import Weights, load_model
from tiletune.engine.npu.array import TileArray
from tiletune.engine.npu.ledger import fixed_design
from tiletune.engine.npu.options import NpuOptions
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import BackendName, Host

MODELS = "gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE, TOKENS = (64, 768, 128), 128


def relative_error(ours: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(ours - exact) / np.linalg.norm(exact))


def log_probabilities(name: str, backend_name: BackendName, kernel: str | None = None) -> np.ndarray:
    folder, backend = hub.fetch(hub.repository_of(name)), choose_backend(Host(kernel=kernel), backend_name)
    model, _ = load_model(Weights(folder), backend)
    tokens = np.int32(load_tokenizer(folder).encode(SAMPLE.read_text())[:TOKENS])
    logits = model.head.logits(model.body.forward(Batch(backend, [tokens])), backend).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> None:
    random = np.random.default_rng(0)
    a, b = random.standard_normal(SHAPE[:2], np.float32), random.standard_normal(SHAPE[1:], np.float32)
    array = TileArray(fixed_design(NpuOptions(exact=True))).matmul(rounded(a), rounded(b))
    print(f"Measured. The array's own product is {relative_error(array, a @ b):.1e} from float32's.\n")
    print(f"| Kernel | From the array | {' | '.join(f'KL, {name}' for name in MODELS)} |\n|---|---|---|---|")
    wide = [log_probabilities(name, "cpu") for name in MODELS]
    for kernel in kernel_names()[:-1]:  # the portable one is slow, and sums as the other float kernels do
        product = choose_backend(Host(kernel=kernel)).matmul(a, Weight.plain(b), "forward")
        cells = [f"{relative_error(product, array):.1e}"]
        for name, expected in zip(MODELS, wide, strict=True):
            divergence = np.exp(expected) * (expected - log_probabilities(name, "npu", kernel))
            cells.append(f"{divergence.sum(axis=1).mean():.5f}")
        print(f"| `{kernel}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
