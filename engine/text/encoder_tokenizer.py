"""Tokenizes for an encoder, which reads the bare text: it has no template, no instruction and no reply."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tiletune.engine.errors import ModelError, SettingError
from tiletune.engine.operating_system import return_freed_memory
from tiletune.engine.text.by_words import WordEncoder
from tiletune.engine.text.chat import RAW_TEMPLATE, Message
from tiletune.engine.text.rules import TokenRules
from tiletune.engine.text.settings import SENTENCE_FILES, TokenizerSettings, damaged, read_object
from tiletune.engine.text.task import TASK_FILE, EncoderUse, read_task, text_of
from tiletune.engine.text.tokenizer import Tokenizer
from tiletune.engine.text.tokenizers_bpe import load_file
from tiletune.engine.text.words import Words, words_of

_USUAL_WINDOW_TOKENS = 1024  # at most: a longer window costs more for each token, and far more memory
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class Pieces:
    """Implements `Bpe` for any tokenizer.json, whether WordPiece, Unigram or BPE."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        settings = [folder / name for name in (*SENTENCE_FILES, TASK_FILE)]
        self.files: tuple[Path, ...] = (folder / "tokenizer.json", *filter(Path.is_file, settings))
        if not self.files[0].is_file():
            message = "The model has no tokenizer.json. Save its tokenizer with transformers, which writes one."
            raise ModelError(message, param="model")
        self.tokenizer = tokenizer = load_file(self.files[0])
        self._encoder = WordEncoder(tokenizer)
        added = tokenizer.get_added_tokens_decoder()
        self.special_tokens = {token.content: at for at, token in added.items() if token.special}
        self.added_tokens = {token.content: at for at, token in added.items() if not token.special}
        self.bos: int | None = None
        self.size: int = max([tokenizer.get_vocab_size(with_added_tokens=False) - 1, *added]) + 1
        return_freed_memory()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encoder.encode(texts)

    def token_bytes(self, token: int) -> bytes:
        """Returns a token's text as it reads after another, which starts with a space if the token starts a word."""
        before = self.encode(["a"])[0]
        text: str = self.tokenizer.decode([*before, token], skip_special_tokens=False)
        return text.removeprefix("a").encode()


class EncoderTokenizer(Tokenizer):
    def __init__(self, bpe: Pieces, settings: TokenizerSettings, rules: TokenRules) -> None:
        probe = bpe.tokenizer.encode("a")
        text = [at for at, is_special in enumerate(probe.special_tokens_mask) if not is_special]
        if not text or not text[0] or probe.tokens[-1] not in bpe.special_tokens:
            raise damaged("tokenizer.json", "it puts no special tokens around a text")
        self._pieces, self._opening, self._closing = bpe, probe.ids[: text[0]], probe.ids[text[-1] + 1 :]
        named = settings.named_tokens | {"eos_token": probe.tokens[-1]}
        super().__init__(bpe, replace(settings, named_tokens=named, chat_template=RAW_TEMPLATE), rules)
        self.token_bytes = cache(self.token_bytes)  # type: ignore[method-assign]

    def with_template(self, chat_template: str) -> "EncoderTokenizer":
        return self

    def encode_prompt(self, messages: Sequence[Message]) -> list[int]:
        """Returns the tokens of all but the system messages. A text of which none is left gets one all the same."""
        return self.encode(text_of(messages)) or [self.end_of_text]

    def words(self, text: str) -> Words:
        """Returns a text's tokens with their places. A text of which no token is left gets one all the same."""
        mended = text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
        encoding = self._pieces.tokenizer.encode(mended, add_special_tokens=False)
        return words_of(text, encoding.ids or [self.end_of_text], encoding.offsets)

    def decode(self, ids: Iterable[int]) -> str:
        text: str = self._pieces.tokenizer.decode([int(token) for token in ids], skip_special_tokens=False)
        return text

    def encoder_use(self, context_length: int, window: int | None = None, *, embeds: bool = False) -> EncoderUse:
        """Returns how the model is to read a text: as it was tuned to, or else as its folder says, or by its mean.

        A model that `embeds` leaves out the prompt that its folder has for classification.
        """
        task = read_task(self._pieces.folder)
        use = task.encoder if task and task.encoder else self._use_in_folder(context_length, embeds=embeds)
        use = use.model_copy(update={"window": window or use.window})
        if use.window <= (around := len(use.opening) + len(use.closing)):
            message = f"The model puts {around} tokens around a text, so sequence_length must be more than that."
            raise SettingError(message, param="hyperparameters.sequence_length")
        return use

    def _use_in_folder(self, context_length: int, *, embeds: bool) -> EncoderUse:
        limits, prompts, pooling = (read_object(self._pieces.folder / name) for name in SENTENCE_FILES)
        modes = [_POOLINGS.get(key, key) for key, value in pooling.items() if "pooling_mode_" in key and value]
        mode = pooling.get("pooling_mode") or " and ".join(modes) or "mean"
        if mode not in _POOLINGS.values():
            message = f"The model pools by {mode}, which tiletune does not implement. Choose one with mean or cls."
            raise ModelError(message, param="model", code="unsupported_model")
        try:
            named = {name.lower(): prompt for name, prompt in (prompts.get("prompts") or {}).items()}
            default = named.get(str(prompts.get("default_prompt_name")).lower(), "")
            prompt = default if embeds else named.get("classification", default)
            window = min(limits.get("max_seq_length") or context_length, context_length, _USUAL_WINDOW_TOKENS)
            opening = (*self._opening, *self.encode(prompt.rstrip()))
            return EncoderUse.model_validate(
                {"pooling": mode, "window": window, "opening": opening, "closing": self._closing}
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise damaged("sentence-transformers settings", error) from error
