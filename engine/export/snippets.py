"""Writes the part of an encoder's card that runs it in another program, for each task and format."""

from typing import NamedTuple

from tiletune.engine.export.options import ONNX_FILE, ExportFormat
from tiletune.engine.export.outputs import OUTPUTS
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.weights import HEAD_FILE
from tiletune.engine.tasks.encoder import use_of
from tiletune.engine.text.settings import read_object
from tiletune.engine.text.task import TASK_FILE, TaskName


class Usage(NamedTuple):
    """Holds a task's words and code. The code is a template, whose fields `snippet` fills in."""

    pipeline_tag: str
    transformers: str
    adapter: str  # goes on from the `states` of one text
    onnx: str  # goes on from a `session` and its `inputs`
    calibration: str  # what that file holds
    answer: str = ""  # what a confidence is in, if the ONNX model gives one
    note: str = ""  # how another program's answers differ


_ADAPTER = """\
body = peft.AutoPeftModelForFeatureExtraction.from_pretrained(folder)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
states = body(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state[0].float()
"""
_HEAD = """\
head = safetensors.torch.load_file(folder + "/{head_file}")
logits = torch.nn.functional.layer_norm({read}, states.shape[1:], eps=1e-12) @ head["weight"].T + head["bias"]
"""
_TASK_LABELS = 'labels = json.loads(pathlib.Path(folder, "{task_file}").read_bytes())["labels"]\n'
_ONNX = """\
import json, pathlib, onnxruntime, tokenizers

tokenizer = tokenizers.Tokenizer.from_file(f"{{folder}}/tokenizer.json")
tokenizer.encode_special_tokens = {splits_markers}  # whether a special token's name in a text is mere text
session = onnxruntime.InferenceSession(f"{{folder}}/{onnx_file}")

rows = tokenizer.encode_batch(texts)
fields = {{"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}}
inputs = {{each.name: [getattr(row, fields[each.name]) for row in rows] for each in session.get_inputs()}}
"""
_CONFIG_LABELS = 'labels = list(json.loads(pathlib.Path(folder, "config.json").read_bytes())["id2label"].values())\n'
_SPANS_OF = """
def spans_of(text, offsets, classes):
    spans, kind = [], ""
    for (start, end), best in zip(offsets, classes):
        if piece := text[start:end].strip():
            start = text.index(piece, start)
            pair = text[start - 1 : start + 1] if start else ""
            if not (pair.isdigit() or pair.isalpha() and pair.lower() != pair.upper()):  # a word starts here
                before, (mark, _, kind) = kind, labels[best].partition("-")
                if kind and (mark == "B" or kind != before):
                    spans.append({{"start": start, "end": end, "label": kind}})
            if kind:
                spans[-1]["end"] = start + len(piece)
    return spans

"""
_CLASSIFY = 'classify = transformers.pipeline("text-classification", folder)\n'
_CONFIDENCES = "each scored row's confidence and whether it was right"
_DIRECTIONS = "the directions in which the rows vary most"

USAGES: dict[TaskName, Usage] = {
    "label": Usage(
        "text-classification",
        _CLASSIFY + "answers = classify(texts, truncation=True)",
        _TASK_LABELS + _HEAD + "label = labels[logits.argmax()]",
        _CONFIG_LABELS + "logits, confidence = session.run(None, inputs)\n"
        "predictions = [labels[best] for best in logits.argmax(axis=1)]",
        f"the mean vector of each label, {_DIRECTIONS}, and {_CONFIDENCES}",
        answer="the best label",
    ),
    "tags": Usage(
        "text-classification",
        _CLASSIFY + "answers = classify(texts, truncation=True, top_k=None)\n"
        'predictions = [[tag["label"] for tag in tags if tag["score"] > 0.5] for tags in answers]',
        _TASK_LABELS + _HEAD + "tags = [tag for tag, logit in zip(labels, logits) if logit + {shift!r} > 0]",
        _CONFIG_LABELS + "logits, confidence = session.run(None, inputs)\n"
        "predictions = [[tag for tag, logit in zip(labels, row) if logit > 0] for row in logits]",
        f"one shift for all logits, the mean vector of the rows that share their rarest tag, {_DIRECTIONS}, and "
        + _CONFIDENCES,
        answer="the whole set of tags",
    ),
    "number": Usage(
        "text-classification",
        _CLASSIFY + 'predictions = [answer["score"] for answer in classify(texts, truncation=True)]',
        _HEAD + "number = {factor!r} * logits.item() + {shift!r}",
        'predictions, *intervals = session.run(None, inputs)  # "number", and "interval" if enough rows were scored',
        "the width of the interval, if enough rows were scored",
        note="The number is in the units of the training file. tiletune also rounds it.",
    ),
    "spans": Usage(
        "token-classification",
        'mark = transformers.pipeline("token-classification", folder, aggregation_strategy="{joining}", '
        "stride={stride})\npredictions = [\n"
        '    [{{"start": span["start"], "end": span["end"], "label": span["entity_group"]}} for span in spans]\n'
        "    for spans in mark(texts)\n]",
        _TASK_LABELS
        + 'labels = ["O", *(f"{{mark}}-{{kind}}" for kind in labels for mark in "BI")]\n'
        + _HEAD
        + _SPANS_OF
        + 'offsets = tokenizer(text, truncation=True, return_offsets_mapping=True)["offset_mapping"]\n'
        "spans = spans_of(text, offsets, logits.argmax(1))",
        _CONFIG_LABELS + _SPANS_OF + "(logits,) = session.run(None, inputs)\n"
        "predictions = list(map(spans_of, texts, [row.offsets for row in rows], logits.argmax(axis=2)))",
        f"{_CONFIDENCES}, and counts of those rows' spans and of the ones that a redaction missed",
        note="tiletune marks whole words, and chooses a text's classes together, so that each span has a beginning. "
        "This code chooses each alone, so its spans can differ where the model is unsure. A pipeline also finds words "
        "in its own way, and with `stride` it reads a long text whole.",
    ),
    "search": Usage(
        "sentence-similarity",
        "model = sentence_transformers.SentenceTransformer(folder)\nvectors = model.encode(texts)",
        "vector = torch.nn.functional.normalize({read}, dim=0)",
        "(vectors,) = session.run(None, inputs)",
        "nothing that was taken from the rows",
        note="Give queries and passages alike. A vector has unit length, so the product of two is their similarity.",
    ),
}
_OPENINGS = {"transformers": "", "adapter": _ADAPTER, "onnx": _ONNX}


def snippet(model: TunedModel, kind: ExportFormat, calibration: Calibration | None) -> str:
    """Returns code that gets an encoder's answers from its `folder`, for `texts` or for an adapter's one `text`."""
    task, use, outputs = model.task, use_of(model.task), OUTPUTS[model.task.name]
    pooled = "states.mean(0)" if use.pooling == "mean" else "states[0]"
    template: str = _OPENINGS[kind] + getattr(USAGES[task.name], kind)
    return template.format(
        head_file=HEAD_FILE,
        task_file=TASK_FILE,
        onnx_file=ONNX_FILE,
        splits_markers=not model.tokenizer.rules.special_tokens,
        read="states" if outputs.is_for_each_token else pooled,
        joining="first" if outputs.is_for_each_token and _marks_pieces(model) else "simple",
        stride=(use.window - len(use.opening) - len(use.closing)) // 4,
        **outputs.units(task, calibration)._asdict(),
    )


def _marks_pieces(model: TunedModel) -> bool:
    """Tells whether a word's later tokens are marked. If not, a pipeline takes a comma after a word for part of it."""
    return bool(read_object(model.folder / "tokenizer.json")["model"].get("continuing_subword_prefix"))
