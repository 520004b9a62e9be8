"""Keeps a text to a JSON schema, with llguidance. The library is imported only once a schema is given."""

import json
import re
import subprocess
import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tiletune.engine.errors import SettingError
from tiletune.engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import llguidance

MAX_SCHEMA_CHARS = 100_000
MAX_SCHEMA_PROPERTIES = 1000  # the time to compile optional ones grows with the square of their number

_TOO_COMPLEX = "it is too complex, as with very many optional properties, or many parts that `allOf` or `$ref` joins"
# The library's words for a bound that it has reached, or for a fault of its own.
_EXHAUSTED = re.compile(r"panic|schema too large|fuel exhausted|Unable to determine|Current row has")

_JSON_OPTIONS = {
    # One space, or one line break and its indentation. With no bound, a model can write white space for ever.
    "whitespace_pattern": r"\x20|\r?\n[\x20\t]{0,32}",
    "json_allow_general_unicode_escapes": True,  # as Python's json module writes every character past ASCII
}

# Without `no_forcing`, the library would choose the tokens of a key itself, and not always those that were trained.
HEADER = '%llguidance {"no_forcing": true}\n'


class Guide:
    """Follows one text, and rules out each token that would take it away from a grammar in the library's Lark.

    `param` is the request's field that an error blames.
    """

    def __init__(self, tokenizer: Tokenizer, grammar: str, param: str) -> None:
        self._matcher, self._param = _compiled(tokenizer, grammar, param).deep_copy(), param

    def allowed(self) -> NDArray[np.bool_]:
        """Tells of each token whether it may come next. A stop token may once the value is whole, and not before."""
        biases = self._matcher.compute_logit_bias()
        if self._matcher.is_error():
            raise _unusable(self._matcher.get_error(), self._param)
        return np.frombuffer(biases, np.uint8) > 0

    def accept(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise _unusable(self._matcher.get_error(), self._param)


class JsonGuide(Guide):
    """Keeps a text to one JSON value of a schema."""

    def __init__(self, tokenizer: Tokenizer, schema: dict[str, Any]) -> None:
        super().__init__(tokenizer, _grammar_of(schema), "response_format")


def check_schema(schema: dict[str, Any]) -> None:
    """Refuses a schema that cannot be kept to, by a trial in another process. This needs no model."""
    check_grammar(_grammar_of(schema), "response_format")


def check_grammar(grammar: str, param: str) -> None:
    command = [sys.executable, "-P", "-m", "tiletune.engine.generation.schema_trial"]
    trial = subprocess.run(command, input=grammar.encode(), capture_output=True, check=False)
    if trial.returncode == 1 and b"PanicException" not in trial.stderr:  # Python's own fault, and not the schema's
        raise RuntimeError(trial.stderr.decode(errors="replace")[-400:])
    if trial.returncode or trial.stdout:
        raise _unusable(trial.stdout.decode() or _TOO_COMPLEX, param)


def value_rules(schema: dict[str, Any]) -> str:
    """Returns the rule `reply`, for JSON. A training reply may start with a space, and end with a line break."""
    return f'reply: " "? value "\\n"?\nvalue: {json_rule(schema, _JSON_OPTIONS, "response_format")}\n'


def json_rule(schema: dict[str, Any], options: dict[str, Any], param: str) -> str:
    if (size := len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")))) > MAX_SCHEMA_CHARS:
        raise _unusable(f"it has {size:,} characters, and the limit is {MAX_SCHEMA_CHARS:,}", param)
    if (count := _count_properties(schema)) > MAX_SCHEMA_PROPERTIES:
        raise _unusable(f"it has {count:,} properties, and the limit is {MAX_SCHEMA_PROPERTIES:,}", param)
    return "%json " + json.dumps(schema | {"x-guidance": options})


def _grammar_of(schema: dict[str, Any]) -> str:
    return f"{HEADER}start: reply\n{value_rules(schema)}"


def _count_properties(part: object) -> int:
    if isinstance(part, list):
        return sum(map(_count_properties, part))
    if not isinstance(part, dict):
        return 0
    own = part.get("properties")
    return (len(own) if isinstance(own, dict) else 0) + sum(map(_count_properties, part.values()))


@lru_cache(maxsize=2)
def _compiled(tokenizer: Tokenizer, grammar: str, param: str) -> "llguidance.LLMatcher":
    """Returns a matcher at the start of a text. It is shared, so it must be copied before use."""
    import llguidance

    limits = llguidance.LLParserLimits(verbose_errors=False)
    matcher = llguidance.LLMatcher(_vocabulary_of(tokenizer), grammar, log_level=0, limits=limits)
    if matcher.is_error():
        raise _unusable(matcher.get_error(), param)
    return matcher


@lru_cache(maxsize=2)
def _vocabulary_of(tokenizer: Tokenizer) -> "llguidance.LLTokenizer":
    import llguidance

    wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokenizer))
    slices = llguidance.LLTokenizer.json_slices()
    return llguidance.LLTokenizer(wrapper, eos_token=sorted(tokenizer.stop_tokens), slices=slices)


class _Vocabulary:
    """Shows a tokenizer under the names that llguidance reads."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.tokens = [tokenizer.token_bytes(token) for token in range(tokenizer.vocab_size)]
        self.special_token_ids = list(tokenizer.special_tokens.values())
        self.eos_token_id, self.bos_token_id = tokenizer.end_of_text, tokenizer.bos

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode(text.decode(errors="replace"))


def _unusable(cause: str, param: str) -> SettingError:
    """Builds the error for a schema. The library's cause loses its quotation of our grammar, and its place there."""
    cause = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?|\n +\d+ \| .*", "", cause, flags=re.DOTALL)
    cause = _TOO_COMPLEX if _EXHAUSTED.search(cause) else cause
    cause = cause.replace("<non-verbose/>", "").replace("NoExtensionBias", "it leaves the reply no way to go on")
    return SettingError(
        f"The JSON schema cannot be used: {' '.join(cause.split())[:500]}. Simplify it, or leave that part out.",
        param=param,
        code="invalid_schema",
    )
