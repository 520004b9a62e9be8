"""Writes the README.md of a download. Of the training file it holds only the system message and column names."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from tiletune.engine.data.rows.prompting import as_trained, input_columns
from tiletune.engine.evaluation.review import promise_of
from tiletune.engine.export.options import ExportRecord
from tiletune.engine.export.snippets import USAGES, snippet
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import CALIBRATION_FILE
from tiletune.engine.record import Record
from tiletune.engine.text.chat import Message
from tiletune.engine.text.figures import figure, score_title
from tiletune.engine.text.task import TASK_FILE, EncoderUse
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
_ENCODER_ON_A_BASE = (
    "body = peft.PeftModel.from_pretrained(transformers.AutoModel.from_pretrained(base_folder), folder)"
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

    def markdown(self, model: TunedModel, record: ExportRecord, calibration: Calibration | None = None) -> str:
        results, energy, origin = self.results, self.results.energy, self.origin or self.base_model
        use = model.task.encoder
        front = {
            "base_model": origin if self.base_is_on_the_hub else None,  # the hub refuses any other name
            "license": self.licence,
            "pipeline_tag": USAGES[model.task.name].pipeline_tag if use else "text-generation",
        }
        rows = {
            "Task": f"`{model.task.name}`. {model.type.words.card}",
            **self._scores(),
            f"Revision of `{origin}`": self.base_revision or "not recorded",
            "Format": f"{record.format}, in {record.dtype}",
            "Step of these weights": str(self.checkpoint.step),
            "Training loss at that step (measured)": _loss(self.checkpoint.train_loss),
            "Validation loss at that step (measured)": _loss(self.checkpoint.valid_loss),
            **self._at_the_start("Validation loss of {} (measured)", _loss(results.initial_valid_loss)),
            "Tokens trained in the whole job": f"{results.trained_tokens:,}",
            "Time of the whole job (measured)": f"{results.seconds:,.0f} s",
            "Energy of the whole job": f"{energy.joules:,.0f} J. {energy.note}" if energy else "none",
        }
        line = f"`{self.base_model}`" + (f", which was tuned from `{self.origin}`," if self.origin else "")
        if record.format == "onnx":
            loading = _in_onnx_runtime(model, calibration)
        else:
            own = _in_tiletune(model) if record.format == "transformers" else []
            code = snippet(model, record.format, calibration) if use else _LOADING[record.format]
            loading = [*own, *self._loading(code, use), *_note(model), *([_calibration(model)] if calibration else [])]
        paragraphs = [
            "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items() if value), "---"]),
            f"# `{self.name}`",
            f"Fine-tuned from {line} with tiletune. The base model's licence "
            f"({self.licence or 'not stated in its card'}) holds for these weights too. They can reproduce parts of "
            "the training data, so share them only as you would share that. The other files hold no row of it: this "
            f"card and `{TASK_FILE}` have no row's text. They do hold its columns' names, its labels, tools, schema or "
            "numbers' mean and spread, and a system message that all its rows share.",
            "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in rows.items())]),
            *([model.type.words.losses] if model.type.has_pairs else []),
            *self._choice(),
            *self._roundings(record),
            "The training ran on a CPU. The `npu` backend emulates an NPU's arithmetic, and saves no energy.",
            "## Prompts",
            *(_texts(model, use) if use else self._prompts(model)),
            "## Loading",
            *loading,
            "## Settings",
            _code(json.dumps(self.settings, indent=2)),
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _choice(self) -> list[str]:
        """Says so if these weights are the job's model although it trained further."""
        if not self.results.chosen_step == self.checkpoint.step < self.last_step:
            return []
        data = "rows that were scored out of fold" if self.results.out_of_fold else "held-out data"
        return [
            f"The job went on to step {self.last_step}, which did worse on the {data}. That data chose these "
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
        if not model.type.has_prompts:
            return ["Give the start of a text, with no chat template."]
        names, asked = _asked(model)
        prompt = ["The chat template makes this of it, and the model writes the rest:", _code(model.prompt(*asked))]
        if len(names) > 1:
            how = "The model was trained on several columns. Send a user's message with their values in this form:"
            return [how, _code(asked[-1].content), *prompt]
        how = "Send your text as a user's message."
        if names:
            how += " It takes the place of the name in braces below, unless it has the words around that already."
        return [f"{how} {prompt[0]}", prompt[1]]

    def _loading(self, loading: str, use: EncoderUse | None) -> list[str]:
        if not self.base_folder:
            return [_code(loading)]
        source = f"The base is the model `{self.base_model}`, which is not on the hub. Put a copy of its folder there."
        if self.base_download:
            source = f"The base is an earlier job's model, which `{self.base_download}` saves there."
        return [
            f"The adapter names its base as `{self.base_folder}`, in the working directory. {source}",
            _code(loading),
            "If the base lies elsewhere, load it yourself:",
            _code(_ENCODER_ON_A_BASE if use else _LOADING_ON_A_BASE),
        ]

    def _scores(self) -> dict[str, str]:
        results, score = self.results, self.checkpoint.valid_score
        if score is None or results.initial_score is None or not results.score_name:
            return {}
        name, shown = score_title(results.score_name), partial(figure, results.score_name)
        which = "rows, each by a model that was trained without it" if results.out_of_fold else "held-out rows"
        rows = f"measured on {results.score_rows:,} {which}"
        interval = results.chosen_score_interval if results.chosen_step == self.checkpoint.step else None
        spread = f" (95% interval: {shown(interval[0])} to {shown(interval[1])})" if interval else ""
        return {
            f"{name} at that step ({rows})": f"{shown(score)}{spread}",
            **self._at_the_start(f"{name} of {{}} ({rows})", shown(results.initial_score)),
        }

    def _at_the_start(self, title: str, value: str) -> dict[str, str]:
        """Returns a row for a figure of the job's first model, unless these weights are that model."""
        if not self.results.initial_step:
            return {title.format("the base model"): value}
        is_later = self.checkpoint.step > self.results.initial_step
        return {title.format("the frozen encoder"): value} if is_later else {}


def _asked(model: TunedModel) -> tuple[Sequence[str], Sequence[Message]]:
    """Returns the columns that a prompt is made of, and the prompt with their names in braces."""
    names = input_columns(model.task.columns)
    row = json.dumps({name: f"{{{name}}}" for name in names}) if names else "{your text}"
    return names, as_trained(model.task.columns, [Message("user", row)])


def _in_tiletune(model: TunedModel) -> list[str]:
    """Shows how tiletune runs the folder in a user's own program."""
    method = "embed" if model.type.has_passages else "predict"
    call = f'model.{method}(["your text"])' if model.type.has_prompts else 'model.generate("your text")'
    return [_code(f"model = tiletune.load(folder)\n{call}"), "Or without tiletune:"]


def _in_onnx_runtime(model: TunedModel, calibration: Calibration | None) -> list[str]:
    """Shows how to get answers from the graph. If it gives confidences, also shows which answers need review."""
    opening = "With `pip install onnxruntime tokenizers`, a `folder` and a list of `texts`:"
    code, promise = snippet(model, "onnx", calibration), promise_of(model.task, calibration)
    if not (answer := USAGES[model.task.name].answer):
        return [opening, _code(code), *_note(model)]
    if promise and promise.threshold.threshold is not None:
        code += f"\nneeds_review = confidence < {promise.threshold.threshold!r}"
    meaning = f"is the probability of {answer}. It is not calibrated, since these weights were not scored."
    if calibration:
        meaning = f"is tiletune's own: the calibrated chance that {answer} is right."
    return [
        opening,
        _code(code),
        f"`confidence` {meaning}",
        *([promise.warning or promise.threshold.in_words()] if promise else []),
    ]


def _note(model: TunedModel) -> list[str]:
    usage = USAGES.get(model.task.name)
    return [usage.note] if usage and usage.note else []


def _calibration(model: TunedModel) -> str:
    """Says what the calibration's file holds."""
    holds = f"`{CALIBRATION_FILE}` holds {USAGES[model.task.name].calibration}. It holds no text."
    if not model.task.labels:
        return holds
    return (
        f"{holds} tiletune calibrates its confidences with it. The probabilities that another program gives are not "
        "calibrated, and can be high for a text unlike any in training."
    )


def _texts(model: TunedModel, use: EncoderUse) -> list[str]:
    """Says what to give an encoder."""
    window = (
        f"Other programs read only one window, of {use.window:,} tokens. tiletune reads a longer text whole, so its "
        "answer to that can differ."
    )
    names, asked = _asked(model)
    if not names or asked[-1].content == f"{{{names[0]}}}":
        return [f"Give the text as it is. {window}"]
    return ["Give a text in this form, with your values for the names in braces:", _code(asked[-1].content), window]


def _loss(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}"


def _code(text: str) -> str:
    """Returns an indented code block, which no text can end."""
    return "\n".join(f"    {line}" for line in text.splitlines())
