"""Writes a model as a transformers folder, and the files of that kind that go beside an ONNX model."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tiletune.engine import durable
from tiletune.engine.export.classifier import encoder_config, with_outputs
from tiletune.engine.export.content import Content, copy_of, rows_of, safetensors
from tiletune.engine.export.options import ExportDtype
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.models.registry import parse_config, read_config
from tiletune.engine.models.weights import MODEL_FILE, Weights
from tiletune.engine.text.rules import RULES_KEY
from tiletune.engine.text.settings import SENTENCE_FILES, read_object
from tiletune.engine.text.task import TASK_FILE, EncoderUse
from tiletune.engine.training.config_folder import json_bytes, read_config_folder

_SAMPLING = ("do_sample", "temperature", "top_k", "top_p")
_PATH_KEYS = ("_dir", "_file", "_path")  # how the keys end under which transformers has saved where a model lay


def merged_tensors(weights: Weights, dtype: ExportDtype = "float32") -> Content:
    """Returns a model.safetensors, with any adapter fused."""
    rows = partial(rows_of, weights)
    return safetensors(weights.shapes, rows, dtype, weights.metadata, dither=weights.from_bfloat16)


def settings_files(model: TunedModel, dtype: ExportDtype) -> dict[str, bytes]:
    """Returns the config and tokenizer files, changed where transformers would not do with them what is done here."""
    files, config = read_config_folder(model.folder), _without_paths(model.folder / "config.json")

    # The class of a family builds its own pre-tokenizer, whereas the generic one runs tokenizer.json as it stands.
    is_gpt2s = config["model_type"] == "gpt2" and {"vocab.json", "merges.txt"} <= files.keys()
    tokenizer = _without_paths(model.folder / "tokenizer_config.json") | model.tokenizer.named_tokens
    tokenizer.pop("auto_map", None)
    tokenizer |= {
        "tokenizer_class": "GPT2Tokenizer" if is_gpt2s else "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        RULES_KEY: model.tokenizer.rules.model_dump(),
    }
    if use := model.task.encoder:
        config, tokenizer = encoder_config(config, parse_config(config), model.task), _reading(tokenizer, model, use)
        files["tokenizer.json"] = _framing_tokenizer(model, use)
    else:
        generation = _without_paths(model.folder / "generation_config.json")
        for key in ("repetition_penalty", *(_SAMPLING if model.is_greedy else ())):
            generation.pop(key, None)
        tokenizer["chat_template"] = model.chat_template
        files |= {"generation_config.json": json_bytes(generation), "chat_template.jinja": model.chat_template.encode()}
    return files | {
        "config.json": json_bytes(config | {"dtype": dtype}),
        "tokenizer_config.json": json_bytes(tokenizer),
        TASK_FILE: json_bytes(model.task.model_dump()),
    }


def onnx_settings_files(model: TunedModel) -> dict[str, bytes]:
    """Returns the files beside model.onnx. Its tokenizer.json pads a batch and cuts a text to one window by itself."""
    use, tokenizer = model.task.encoder, model.tokenizer
    assert use
    pad = _pad_token(tokenizer.named_tokens, model)
    padding: dict[str, object] = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_type_id": 0,
    }
    padding |= {"pad_token": pad, "pad_id": tokenizer.special_tokens.get(pad, 0)}
    truncation = {"strategy": "LongestFirst", "direction": "Right", "max_length": use.window, "stride": 0}
    fields = _without_paths(model.folder / "config.json")
    return {
        "config.json": json_bytes(with_outputs(fields, parse_config(fields), model.task) | {"dtype": "float32"}),
        "tokenizer.json": _framing_tokenizer(model, use, padding, truncation),
        TASK_FILE: json_bytes(model.task.model_dump()),
    }


def sentence_files(model: TunedModel) -> dict[str, bytes]:
    """Returns the files by which sentence-transformers gives our vectors. Any prompt is added by the tokenizer."""
    use = model.task.encoder
    assert use
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(paths.items())
    ]
    pooling = {
        "word_embedding_dimension": read_config(model.folder).body().tokens.width,
        "pooling_mode_cls_token": use.pooling == "cls",
        "pooling_mode_mean_tokens": use.pooling == "mean",
    }
    settings = {"max_seq_length": use.window, "do_lower_case": False}, {"similarity_fn_name": "cosine"}, pooling
    return {"modules.json": json_bytes(modules), **dict(zip(SENTENCE_FILES, map(json_bytes, settings), strict=True))}


def _pad_token(settings: Mapping[str, Any], model: TunedModel) -> str:
    usual_pads = (name for name in ("[PAD]", "<pad>") if name in model.tokenizer.special_tokens)
    return str(settings.get("pad_token") or next(usual_pads, settings["eos_token"]))


def _reading(settings: dict[str, Any], model: TunedModel, use: EncoderUse) -> dict[str, Any]:
    """Returns an encoder's tokenizer_config.json, by which transformers pads a batch and cuts a text to one window."""
    # With either of these two, transformers would choose the tokens around a text itself.
    kept = {key: value for key, value in settings.items() if key not in ("add_bos_token", "add_eos_token")}
    return kept | {
        "model_max_length": use.window,
        "pad_token": _pad_token(settings, model),
        "padding_side": "right",
        "split_special_tokens": not model.tokenizer.rules.special_tokens,
    }


def _framing_tokenizer(model: TunedModel, use: EncoderUse, padding: object = None, truncation: object = None) -> bytes:
    """Returns an encoder's tokenizer.json, which puts around a text what training did, with any prompt."""
    from tiletune.engine.text.tokenizers_bpe import load_file  # only some models need the tokenizers package

    path = model.folder / "tokenizer.json"
    spelling_of = load_file(path).id_to_token
    opening, closing = ({"SpecialToken": {"id": name, "type_id": 0}} for name in ("opening", "closing"))
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    processor: dict[str, object] = {
        "type": "TemplateProcessing",
        "single": [opening, first, closing],
        "pair": [opening, first, second, closing],
        "special_tokens": {
            name: {"id": name, "ids": ids, "tokens": list(map(spelling_of, ids))}
            for name, ids in (("opening", use.opening), ("closing", use.closing))
        },
    }
    fields = read_object(path)
    if (splitter := fields.get("pre_tokenizer") or {}).get("type") == "ByteLevel":  # or a span starts with its space
        processor = {"type": "Sequence", "processors": [splitter | {"trim_offsets": True}, processor]}
    changes = {"post_processor": processor, "padding": padding, "truncation": truncation}
    return json.dumps(fields | changes, ensure_ascii=False).encode()


def _without_paths(file: Path) -> dict[str, Any]:
    """Reads a base's settings, without those that name a place on the machine that saved them."""

    def kept(fields: dict[str, Any]) -> dict[str, Any]:
        named = {key: value for key, value in fields.items() if not key.endswith(_PATH_KEYS)}
        return {key: kept(value) if isinstance(value, dict) else value for key, value in named.items()}

    return kept(read_object(file))


def write_model(weights: Weights, config_folder: Path, target: Path) -> None:
    """Writes a whole model, to be the base of another run. A full checkpoint's bytes are shared, not copied."""
    with durable.new_folder(target) as folder:
        for name, content in read_config_folder(config_folder).items():
            (folder / name).write_bytes(content)
        for name, own in weights.own_files.items():
            (folder / name).write_bytes(b"".join(copy_of(own)))
        with suppress(OSError):  # a file system without hard links
            if weights.trained_file:
                os.link(weights.trained_file, folder / MODEL_FILE)
        if not (folder / MODEL_FILE).exists():
            with (folder / MODEL_FILE).open("wb") as file:
                file.writelines(merged_tensors(weights))
