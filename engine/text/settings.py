"""Reads what a model folder's small JSON files say about its tokenizer."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.engine.errors import ModelError
from tiletune.engine.text.rules import RULES_KEY, TokenRules

TOKENIZER_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)
# Where a sentence-transformers folder names its window, its prompts and its pooling.
SENTENCE_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json")
ENCODER_TYPES = ("bert", "roberta", "xlm-roberta", "distilbert", "modernbert")

# In an export's chat template, these enclose what makes other programs do what tiletune does by itself.
_PRELUDE_START, _PRELUDE_END = "{#- tiletune: for other programs -#}\n", "{#- tiletune: as trained -#}\n"
_PRELUDE = re.compile(f"{re.escape(_PRELUDE_START)}.*{re.escape(_PRELUDE_END)}", re.DOTALL)


class AddedToken(NamedTuple):
    """Describes a token that was added to a vocabulary, in the words of transformers."""

    id: int
    special: bool
    lstrip: bool = False  # whether it takes in the white space before it
    rstrip: bool = False
    single_word: bool = False


@dataclass(frozen=True)
class TokenizerSettings:
    """Holds the settings that decide how a model's tokenizer is built and where its replies stop."""

    model_type: str | None
    embedding_rows: int | None  # the model's vocab_size, which may be padded past the tokenizer's
    named_tokens: dict[str, str]  # "eos_token" and the like -> spelling
    added_tokens: dict[str, AddedToken]  # by spelling
    stop_ids: tuple[int, ...]  # the eos_token_id of config.json, then of generation_config.json
    adds_prefix_space: bool
    adds_bos: bool
    chat_template: str | None
    rules: TokenRules | None  # those that tiletune trained the model with


def read_settings(folder: Path) -> TokenizerSettings:
    """Gathers the tokenizer's settings from a model's folder. Any of the files may be missing."""
    model = read_object(folder / "config.json")
    generation = read_object(folder / "generation_config.json")
    tokenizer = read_object(folder / "special_tokens_map.json")
    configured = read_object(folder / "tokenizer_config.json")
    tokenizer |= {key: value for key, value in configured.items() if value is not None}
    try:
        return TokenizerSettings(
            model_type=model.get("model_type"),
            embedding_rows=int(model["vocab_size"]) if "vocab_size" in model else None,
            named_tokens={
                name: str(token["content"] if isinstance(token, dict) else token)
                for name in ("bos_token", "eos_token", "pad_token", "unk_token")
                if (token := tokenizer.get(name))
            },
            added_tokens=_added_tokens(folder, tokenizer),
            stop_ids=(*_eos_ids(model), *_eos_ids(generation)),
            adds_prefix_space=bool(tokenizer.get("add_prefix_space")),
            adds_bos=bool(tokenizer.get("add_bos_token")),
            chat_template=_chat_template(folder, tokenizer.get("chat_template")),
            rules=TokenRules.model_validate(tokenizer[RULES_KEY]) if RULES_KEY in tokenizer else None,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged("tokenizer_config.json or config.json", error) from error


def read_object(path: Path) -> dict[str, Any]:
    """Returns a JSON file's top-level object, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path.name, error) from error
    if not isinstance(content, dict):
        raise damaged(path.name, "it is not a JSON object")
    return content


def with_prelude(template: str, prelude: str) -> str:
    """Returns a chat template that starts with some statements, which `read_settings` leaves out again."""
    return _PRELUDE_START + prelude + _PRELUDE_END + template if prelude else template


def damaged(file_name: str, cause: object) -> ModelError:
    """Builds the error for a model's file that cannot be read."""
    return ModelError(
        f"The model's {file_name} cannot be read: {cause}. Download or copy the model again.", param="model"
    )


def added_token(token: int, fields: dict[str, Any]) -> AddedToken:
    """Reads an added token's entry in tokenizer.json or tokenizer_config.json."""
    flags = {name: bool(fields.get(name)) for name in ("special", "lstrip", "rstrip", "single_word")}
    return AddedToken(token, **flags)


def _added_tokens(folder: Path, tokenizer: dict[str, Any]) -> dict[str, AddedToken]:
    """Returns the tokens of tokenizer_config.json, and those of the older added_tokens.json, which has no flags."""
    listed = [*(tokenizer.get("additional_special_tokens") or ()), *(tokenizer.get("extra_special_tokens") or ())]
    listed += [token for name, token in tokenizer.items() if name.endswith("_token")]
    special = [token["content"] if isinstance(token, dict) else token for token in listed]
    older = read_object(folder / "added_tokens.json")
    added = {spelling: AddedToken(int(at), special=spelling in special) for spelling, at in older.items()}
    for at, fields in tokenizer.get("added_tokens_decoder", {}).items():
        added[fields["content"]] = added_token(int(at), fields)
    return added


def _eos_ids(config: dict[str, Any]) -> list[int]:
    ids = config.get("eos_token_id")
    if ids is None:
        return []
    return [int(token) for token in ids] if isinstance(ids, list) else [int(ids)]


def _chat_template(folder: Path, listed: Any) -> str | None:
    """Returns the model's chat template without an export's prelude, or None if it has none.

    As in transformers, chat_template.jinja comes before tokenizer_config.json, and of a list of templates the one
    named "default" is taken.
    """
    if (path := folder / "chat_template.jinja").is_file():
        listed = path.read_text(encoding="utf-8")
    elif isinstance(listed, list):
        listed = {entry["name"]: entry["template"] for entry in listed}.get("default")
    return _PRELUDE.sub("", str(listed)) if listed else None
