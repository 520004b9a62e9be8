"""Writes the README.md of a download. It holds none of the training text."""

import json
from typing import Any

from tiletune.engine.export.options import ExportRecord
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.record import Record
from tiletune.engine.text.chat import Message
from tiletune.engine.text.task import TASK_FILE, TaskName
from tiletune.engine.training.events import Checkpoint, Results

_TASKS = {
    "text": "It continues a document.",
    "reply": "It replies in a conversation.",
    "label": f"It answers with one of the labels in `{TASK_FILE}`. Decode it greedily.",
    "json": f"It answers with a JSON object, whose schema is in `{TASK_FILE}`. Decode it greedily.",
}
_LOADING = {
    "transformers": 'model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")\n'
    "tokenizer = transformers.AutoTokenizer.from_pretrained(folder)",
    "adapter": "model = peft.AutoPeftModelForCausalLM.from_pretrained(folder)\n"
    "tokenizer = transformers.AutoTokenizer.from_pretrained(folder)",
    "gguf": "llama-server -m model.gguf\nollama create NAME -f Modelfile",
}


class ModelCard(Record):
    """Holds what a download says of its weights."""

    name: str
    job_id: str = ""
    task: TaskName = "reply"
    prompt_template: str | None = None  # how the job built its prompts from columns
    base_model: str  # which the job started from, or which an adapter fits
    base_download: str | None = None  # the command that saves an adapter's base, if that is an earlier job's model
    origin: str | None = None  # the model that an earlier job's model was tuned from
    base_is_on_the_hub: bool = False  # or else its origin
    base_revision: str | None = None
    licence: str | None
    quantization: str | None = None  # of the frozen weights, while the job trained
    checkpoint: Checkpoint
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
            "Task": f"`{self.task}`. {_TASKS[self.task]}",
            **self._scores(),
            f"Revision of `{origin}`": self.base_revision or "not recorded",
            "Format": f"{record.format}, in {record.dtype}",
            "Step of these weights": str(self.checkpoint.step),
            "Training loss at that step (measured)": _loss(self.checkpoint.train_loss),
            "Validation loss at that step (measured)": _loss(self.checkpoint.valid_loss),
            "Validation loss of the base model (measured)": _loss(results.initial_valid_loss),
            "Validation loss at the best step (measured)": _loss(results.best_valid_loss),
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
            "the training data, so share them only as you would share that.",
            "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in rows.items())]),
            *self._roundings(record),
            "The training ran on a CPU. The `npu` backend emulates an NPU's arithmetic, and saves no energy.",
            "## Prompts",
            *self._prompts(model),
            "## Loading",
            _code(_LOADING[record.format]),
            *self._base_folder(record),
            "## Settings",
            _code(json.dumps(self.settings, indent=2)),
        ]
        return "\n\n".join(paragraphs) + "\n"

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
        if self.task == "text":
            return ["Give the start of a text, with no chat template."]
        paragraphs = [
            "Send your text as a user's message. The chat template makes this of it, and the model writes the rest:",
            _code(model.prompt(Message("user", "{your text}"))),
        ]
        if self.prompt_template:
            paragraphs += ["The job built that text from a table's columns, so write it in the same way:"]
            paragraphs += [_code(self.prompt_template)]
        return paragraphs

    def _base_folder(self, record: ExportRecord) -> list[str]:
        """Says what to do about an adapter's base that is not on the hub."""
        if record.format != "adapter" or (self.base_is_on_the_hub and not self.base_download):
            return []
        paragraphs = [
            "`adapter_config.json` names the base by its folder on the machine that trained it. That path may hold a "
            "user's name, so change it before you share the adapter. On another machine, load the base yourself and "
            "use `PeftModel.from_pretrained(base, folder)`."
        ]
        if self.base_download:
            paragraphs += ["The base is an earlier job's model, which this command saves:", _code(self.base_download)]
        return paragraphs

    def _scores(self) -> dict[str, str]:
        results, score = self.results, self.checkpoint.valid_score
        if score is None or not results.score_name:
            return {}
        name, rows = (
            results.score_name.replace("_", " ").capitalize(),
            f"measured on {results.score_rows:,} held-out rows",
        )
        return {
            f"{name} at that step ({rows})": f"{score:.1%}",
            f"{name} of the base model ({rows})": f"{results.initial_score:.1%}",
        }


def _loss(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}"


def _code(text: str) -> str:
    """Returns an indented code block, which no text can end."""
    return "\n".join(f"    {line}" for line in text.splitlines())
