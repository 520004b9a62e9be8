"""Writes the README.md of a download. Of the training file it holds only the system message and column names."""

import json
from typing import Any

from tiletune.engine.data.rows.prompting import as_trained, input_columns
from tiletune.engine.export.options import ExportRecord
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.record import Record
from tiletune.engine.text.chat import Message
from tiletune.engine.training.events import Checkpoint, Results

_LOADING = {
    "transformers": 'model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")\n'
    "tokenizer = transformers.AutoTokenizer.from_pretrained(folder)",
    "adapter": "model = peft.AutoPeftModelForCausalLM.from_pretrained(folder)\n"
    "tokenizer = transformers.AutoTokenizer.from_pretrained(folder)",
    "gguf": "llama-server -m model.gguf\nollama create NAME -f Modelfile",
}
_LOADING_ON_A_BASE = (
    "base = transformers.AutoModelForCausalLM.from_pretrained(base_folder)\n"
    "model = peft.PeftModel.from_pretrained(base, folder)"
)


class ModelCard(Record):
    """Holds what a download says of its weights."""

    name: str
    job_id: str = ""
    base_model: str  # which the job started from, or which an adapter fits
    base_folder: str | None = None  # where an adapter looks for a base that is not on the hub
    base_download: str | None = None  # the command that saves an adapter's base, if that is an earlier job's model
    origin: str | None = None  # the model that an earlier job's model was tuned from
    base_is_on_the_hub: bool = False  # or else its origin
    base_revision: str | None = None
    licence: str | None
    quantization: str | None = None  # of the frozen weights, while the job trained
    checkpoint: Checkpoint
    last_step: int = 0  # of the job
    settings: dict[str, Any]
    results: Results

    def markdown(self, model: TunedModel, record: ExportRecord) -> str:
        results, energy, origin = self.results, self.results.energy, self.origin or self.base_model
        front = {
            "base_model": origin if self.base_is_on_the_hub else None,  # the hub refuses any other name
            "license": self.licence,
            "pipeline_tag": "text-generation",
        }
        rows = {
            "Task": f"`{model.task.name}`. {model.type.words.card}",
            **self._scores(),
            f"Revision of `{origin}`": self.base_revision or "not recorded",
            "Format": f"{record.format}, in {record.dtype}",
            "Step of these weights": str(self.checkpoint.step),
            "Training loss at that step (measured)": _loss(self.checkpoint.train_loss),
            "Validation loss at that step (measured)": _loss(self.checkpoint.valid_loss),
            "Validation loss of the base model (measured)": _loss(results.initial_valid_loss),
            "Tokens trained in the whole job": f"{results.trained_tokens:,}",
            "Time of the whole job (measured)": f"{results.seconds:,.0f} s",
            "Energy of the whole job": f"{energy.joules:,.0f} J. {energy.note}" if energy else "none",
        }
        line = f"`{self.base_model}`" + (f", which was tuned from `{self.origin}`," if self.origin else "")
        paragraphs = [
            "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items() if value), "---"]),
            f"# `{self.name}`",
            f"Fine-tuned from {line} with tiletune. The base model's licence "
            f"({self.licence or 'not stated in its card'}) holds for these weights too. They can reproduce parts of "
            "the training data, so share them only as you would share that. The other files hold no row of it, but do "
            "hold its columns' names, its labels or schema, and a system message that all its rows share.",
            "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in rows.items())]),
            *self._choice(),
            *self._roundings(record),
            "The training ran on a CPU. The `npu` backend emulates an NPU's arithmetic, and saves no energy.",
            "## Prompts",
            *self._prompts(model),
            "## Loading",
            *self._loading(record),
            "## Settings",
            _code(json.dumps(self.settings, indent=2)),
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _choice(self) -> list[str]:
        """Says so if these weights are the job's model although it trained further."""
        if not self.results.chosen_step == self.checkpoint.step < self.last_step:
            return []
        return [
            f"The job went on to step {self.last_step}, which did worse on the held-out data. That data chose these "
            "weights, so their figures may flatter them a little."
        ]

    def _roundings(self, record: ExportRecord) -> list[str]:
        """Says where the exported weights are not those that the figures were measured with."""
        paragraphs = []
        if self.quantization:
            use = "This adapter goes on" if record.format == "adapter" else "This export merges the adapter into"
            paragraphs.append(
                f"The job held the base's weights in {self.quantization}, and the figures were measured so. "
                f"{use} the base's original weights."
            )
        if record.dtype != "float32":
            paragraphs.append(f"The figures were measured before rounding to {record.dtype}.")
        return paragraphs

    def _prompts(self, model: TunedModel) -> list[str]:
        columns = model.task.columns
        if not model.type.has_prompts:
            return ["Give the start of a text, with no chat template."]
        names = input_columns(columns)
        row = json.dumps({name: f"{{{name}}}" for name in names}) if names else "{your text}"
        asked = as_trained(columns, [Message("user", row)])
        prompt = ["The chat template makes this of it, and the model writes the rest:", _code(model.prompt(*asked))]
        if len(names) > 1:
            how = "The model was trained on several columns. Send a user's message with their values in this form:"
            return [how, _code(asked[-1].content), *prompt]
        how = "Send your text as a user's message."
        if names:
            how += " It takes the place of the name in braces below, unless it has the words around that already."
        return [f"{how} {prompt[0]}", prompt[1]]

    def _loading(self, record: ExportRecord) -> list[str]:
        if not self.base_folder:
            return [_code(_LOADING[record.format])]
        source = f"The base is the model `{self.base_model}`, which is not on the hub. Put a copy of its folder there."
        if self.base_download:
            source = f"The base is an earlier job's model, which `{self.base_download}` saves there."
        return [
            f"The adapter names its base as `{self.base_folder}`, in the working directory. {source}",
            _code(_LOADING[record.format]),
            "If the base lies elsewhere, load it yourself:",
            _code(_LOADING_ON_A_BASE),
        ]

    def _scores(self) -> dict[str, str]:
        results, score = self.results, self.checkpoint.valid_score
        if score is None or not results.score_name:
            return {}
        name, rows = (
            results.score_name.replace("_", " ").capitalize(),
            f"measured on {results.score_rows:,} held-out rows",
        )
        interval = results.chosen_score_interval if results.chosen_step == self.checkpoint.step else None
        spread = f" (95% interval: {interval[0]:.1%} to {interval[1]:.1%})" if interval else ""
        return {
            f"{name} at that step ({rows})": f"{score:.1%}{spread}",
            f"{name} of the base model ({rows})": f"{results.initial_score:.1%}",
        }


def _loss(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}"


def _code(text: str) -> str:
    """Returns an indented code block, which no text can end."""
    return "\n".join(f"    {line}" for line in text.splitlines())
