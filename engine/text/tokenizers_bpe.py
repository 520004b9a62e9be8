"""Runs a model's own tokenizer.json, as it stands, with the `tokenizers` library."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from tiletune.engine.errors import ModelError
from tiletune.engine.operating_system import return_freed_memory
from tiletune.engine.text.bpe import spelled_bytes, unsupported
from tiletune.engine.text.by_words import WordEncoder
from tiletune.engine.text.settings import TokenizerSettings, read_object

_SPACE = "▁"  # as SentencePiece spells it
_MARKS_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")


class TokenizersBpe:
    """Implements `Bpe` with the `tokenizers` library.

    A vocabulary is either byte-level, or of the SentencePiece kind. That has pieces of text, and falls back on tokens
    such as <0xE2> for the bytes of a character that it lacks.
    """

    def __init__(self, folder: Path, settings: TokenizerSettings) -> None:
        self.files: tuple[Path, ...] = (folder / "tokenizer.json",)
        # Gemma's file takes hundreds of MB as Python objects, so those are let go before the library reads it.
        outline = _outline(read_object(self.files[0]))
        self._tokenizer = tokenizer = load_file(self.files[0])
        self._is_sentencepiece = _is_sentencepiece(outline)
        self._encoder = WordEncoder(tokenizer)

        added = tokenizer.get_added_tokens_decoder()
        # Gemma 3 lists a special token for images, for which its text models have no embedding.
        rows = settings.embedding_rows or math.inf
        unusable = {at for at, token in added.items() if token.special and at >= rows}
        added = {at: token for at, token in added.items() if at not in unusable}
        self._added_spellings: dict[int, str] = {at: token.content for at, token in added.items()}
        self.special_tokens: dict[str, int] = {t.content: at for at, t in added.items() if t.special}
        for spelling in settings.named_tokens.values():
            if (token := tokenizer.token_to_id(spelling)) is not None:
                self.special_tokens[spelling] = token
                unusable.discard(token)
        self.added_tokens = {t.content: at for at, t in added.items() if t.content not in self.special_tokens}
        # The file's post-processor says which special tokens surround a text.
        probe = tokenizer.encode("a")
        self.bos: int | None = probe.ids[0] if probe.special_tokens_mask[:1] == [1] else None
        self.size: int = max(set(tokenizer.get_vocab().values()) - unusable, default=-1) + 1
        return_freed_memory()  # reading the file took more than the tokenizer itself holds

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encoder.encode(texts)

    def token_bytes(self, token: int) -> bytes:
        spelling = self._added_spellings.get(token) or self._tokenizer.id_to_token(token) or ""
        if not self._is_sentencepiece:
            return spelling.encode() if token in self._added_spellings else spelled_bytes(spelling)
        if byte := _BYTE_PIECE.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace(_SPACE, " ").encode()


def load_file(path: Path) -> tokenizers.Tokenizer:
    """Loads a tokenizer.json, to encode whole texts in which a special token's spelling is text."""
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower, whoever is at fault
        raise ModelError(
            f"The tokenizers package {tokenizers.__version__} cannot load the model's tokenizer.json: {error}. "
            "A newer version of that package may have written it.",
            param="model",
            code="unsupported_model",
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _outline(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a tokenizer.json with its vocabulary and its merges emptied."""
    if isinstance(model := fields.get("model"), dict):
        model.update(dict.fromkeys(model.keys() & {"vocab", "merges"}))
    return fields


def _is_sentencepiece(fields: dict[str, Any]) -> bool:
    """Tells the two kinds of BPE apart, and refuses any other. It goes by the file, which outlasts the library's API.

    A tokenizer that puts a space before each text is refused, since the parts of a conversation are encoded apart.
    """
    model, splitter, normalizer = fields["model"], fields.get("pre_tokenizer") or {}, fields.get("normalizer") or {}
    splitters = {step["type"]: step for step in splitter.get("pretokenizers", [splitter]) if step}
    normalizers = normalizer.get("normalizers", [normalizer])
    if "merges" not in model:
        raise unsupported("is of the Unigram or WordPiece kind")
    if model.get("dropout"):
        raise unsupported("sets dropout")
    if "ByteLevel" in splitters:
        if splitters["ByteLevel"]["add_prefix_space"]:
            raise unsupported("sets add_prefix_space")
        return False
    prepends = "Metaspace" in splitters and splitters["Metaspace"].get("prepend_scheme") != "never"
    if prepends or any(step.get("type") == "Prepend" for step in normalizers):
        raise unsupported("puts a space before each text")
    if "Metaspace" not in splitters and _MARKS_SPACES not in normalizers:
        raise unsupported("is neither byte-level nor of the SentencePiece kind")
    if not model.get("byte_fallback"):
        raise unsupported("has no byte fallback")
    return True
