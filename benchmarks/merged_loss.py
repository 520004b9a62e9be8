"""What merging costs a quantised LoRA job: its validation loss as it was held, and merged in each possible way."""

import argparse
import tempfile
from pathlib import Path

from safetensors.numpy import save_file

from tests import runs
from tests.tiny import SUPPORT
from tiletune.engine import hub
from tiletune.engine.backends.blocks import block_kind
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.kernels.quantized import Quantization, quantize
from tiletune.engine.models.weights import MODEL_FILE, Weights
from tiletune.engine.training import events
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.spec import Host, Lora, RunSpec
from tiletune.engine.training.stepper import Stepper


def write_merged(tuned: Weights, folder: Path, rounded_to: Quantization | None) -> None:
    """Writes the weights with the adapter fused, either into the original ones or into their rounded values."""
    base, tensors = tuned.without_adapter(), {}
    for name in tuned.shapes:
        values = tensors[name] = base.read(name)
        if layer := tuned.linear_layers.get(name):
            if kind := block_kind(rounded_to, "linear", layer.inputs):
                by_output = values if layer.transposed else values.T
                by_output[:] = quantize(by_output, kind)[:]
            tuned.adapter.fuse(values, layer)
    save_file(tensors, folder / MODEL_FILE, tuned.metadata)


def validation_loss(spec: RunSpec, weights: Weights, quantization: Quantization | None) -> float:
    """Measures frozen weights, beside an adapter that is still zero."""
    stepper = Stepper(weights, choose_backend(Host()), spec.hyperparameters, Lora(quantization=quantization), 0)
    split = Dataset(spec.dataset_folder).validation
    examples = [split[index] for index in range(len(split))]
    return sum(map(stepper.summed_loss, stepper.passes(examples))) / stepper.objective.count(examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantization", choices=["q8_0", "q4_0"], default="q4_0")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--data", type=Path, default=SUPPORT)
    options = parser.parse_args()
    model, kind = hub.fetch(hub.repository_of(options.model)), options.quantization
    h = {"max_steps": options.steps, "sequence_length": 256, "lr_schedule": "cosine", "max_grad_norm": 1.0}
    with tempfile.TemporaryDirectory() as scratch:
        run, merged = Path(scratch, "run"), Path(scratch, "merged")
        lora = Lora(quantization=kind)
        spec = runs.spec(model, Path(scratch, "cache"), options.data, h, lora=lora, eval_every=options.steps)
        (finished,) = runs.of(events.Finished, runs.run(spec, run))
        print(f"The base in bfloat16: {validation_loss(spec, Weights(model), None):.4f}")
        print(f"The base in {kind}: {finished.results.initial_valid_loss:.4f}")
        print(f"Tuned, as the job held it: {finished.results.valid_loss:.4f}", flush=True)
        tuned = Weights(model, Checkpoints(run).folder(finished.step))
        merged.mkdir()
        for name, rounded_to, holdings in (("original", None, (None, kind)), ("rounded", kind, (kind,))):
            write_merged(tuned, merged, rounded_to)
            for holding in holdings:
                loss = validation_loss(spec, Weights(model, merged), holding)
                print(f"Merged into the {name} weights, in {holding or 'bfloat16'}: {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
