"""Writes a model's tokenizer into a GGUF header."""

from pathlib import Path
from typing import Any

import gguf

from tiletune.engine.errors import ModelError
from tiletune.engine.export.tuned import TunedModel
from tiletune.engine.text.chat import PLAIN_TEMPLATE
from tiletune.engine.text.settings import read_object

_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows the ways of splitting text into words by name.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_QWEN_WORDS, "ByteLevel"): "qwen2",
    (_QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), "ByteLevel"): "llama-bpe",
}


def add_tokenizer(writer: gguf.GGUFWriter, model: TunedModel, rows: int) -> None:
    """Adds the vocabulary, padded to the embedding's `rows`, with the tokens that have a role and the chat template."""
    _add_vocabulary(writer, model, rows)
    tokenizer = model.tokenizer
    named_bos = tokenizer.special_tokens.get(tokenizer.named_tokens.get("bos_token", ""), tokenizer.end_of_text)
    writer.add_bos_token_id(named_bos if tokenizer.bos is None else tokenizer.bos)
    writer.add_add_bos_token(model.adds_bos)
    writer.add_eos_token_id(tokenizer.end_of_text)  # a template's eos_token stands for this one
    writer.add_array("tokenizer.ggml.eos_token_ids", sorted(tokenizer.stop_tokens))  # Ollama reads this
    if not model.can_chat:
        return
    writer.add_eot_token_id(tokenizer.chat.end_of_turn)
    if others := tokenizer.stop_tokens - {tokenizer.end_of_text, tokenizer.chat.end_of_turn}:
        writer.add_eom_token_id(min(others))  # the last key by which llama.cpp takes a stop token
    # With a template, llama.cpp starts a conversation. A model that has only ever seen documents gets none.
    if model.type.has_prompts or not tokenizer.chat_template.endswith(PLAIN_TEMPLATE):
        writer.add_chat_template(model.chat_template)


def _add_vocabulary(writer: gguf.GGUFWriter, model: TunedModel, rows: int) -> None:
    tokenizer, fields = model.tokenizer, _tokenizer_json(model.folder)
    ids = fields["model"]["vocab"] | tokenizer.added_tokens | tokenizer.special_tokens
    spellings = {token: spelling for spelling, token in ids.items()}
    tokens = [spellings.get(token, f"[PAD{token}]") for token in range(rows)]
    kinds = dict.fromkeys(spellings, gguf.TokenType.NORMAL)
    kinds |= dict.fromkeys(tokenizer.added_tokens.values(), gguf.TokenType.USER_DEFINED)
    kinds |= dict.fromkeys(tokenizer.special_tokens.values(), gguf.TokenType.CONTROL)
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in fields["model"]["merges"]]
    splitter = fields.get("pre_tokenizer") or {}
    steps = [step for step in splitter.get("pretokenizers", [splitter]) if step]
    if any(step["type"] == "ByteLevel" for step in steps):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_name_of_splitter(steps))
        writer.add_token_merges([" ".join(merge) for merge in merges])
    else:
        if not all(map(_splits_nothing, steps)):
            raise _splits_differently()
        # llama.cpp's SentencePiece joins the pair that makes the best-scored token, as BPE takes the earliest merge.
        ranks = {"".join(merge): rank for rank, merge in reversed(list(enumerate(merges)))}
        writer.add_tokenizer_model("llama")
        writer.add_tokenizer_pre("default")
        writer.add_add_space_prefix(False)
        writer.add_token_scores([-float(ranks.get(spelling, len(merges))) for spelling in tokens])
        kinds |= {ids[spelling]: gguf.TokenType.BYTE for byte in range(256) if (spelling := f"<0x{byte:02X}>") in ids}
        # Runs of white space are added tokens. Merging finds the longest, where Ollama would match the shortest.
        runs = [token for spelling, token in tokenizer.added_tokens.items() if spelling.replace("▁", " ").isspace()]
        kinds |= dict.fromkeys(runs, gguf.TokenType.NORMAL)
        if unknown := fields["model"].get("unk_token"):
            writer.add_unk_token_id(ids[unknown])
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.UNUSED) for token in range(rows)])


def _tokenizer_json(folder: Path) -> dict[str, Any]:
    """Returns a model's tokenizer.json, or as much of one as GPT-2's older files make."""
    if fields := read_object(folder / "tokenizer.json"):
        return fields
    lines = (folder / "merges.txt").read_text(encoding="utf-8-sig").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    model = {"vocab": read_object(folder / "vocab.json"), "merges": merges}
    return {"model": model, "pre_tokenizer": {"type": "ByteLevel"}}


def _name_of_splitter(steps: list[dict[str, Any]]) -> str:
    name = _SPLITTERS.get(tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps))
    if name is None:
        raise _splits_differently()
    return name


def _splits_nothing(step: dict[str, Any]) -> bool:
    """Tells whether a pre-tokenizer leaves a text whole. Gemma's splits at spaces, which are all ▁ by then."""
    return step.get("pattern") == {"String": " "} or (step["type"] == "Metaspace" and step.get("split") is False)


def _splits_differently() -> ModelError:
    message = "llama.cpp would split text differently from this model's tokenizer. Use format=transformers."
    return ModelError(message, param="format")
