"""What a JSON schema lets a model write, with each kind of tokenizer."""

import json
import select
import socket

import pytest

from tests import tiny
from tiletune.engine.errors import SettingError
from tiletune.engine.generation.grammar import JsonGuide, check_schema
from tiletune.engine.text.tokenizer import load_tokenizer

SCHEMA = {
    "type": "object",
    "properties": {"the keeper": {"type": "string"}, "items": {"type": "array"}},
    "required": ["the keeper"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_pattern": r"\s+"},  # a schema cannot lift the bound
}
VALUE = {"the keeper": "Café 😀 <|endoftext|>\n", "items": [{"x": [1, 2.5, None]}, {}]}


@pytest.fixture(scope="module", params=["gpt2", "llama", "gemma3"])
def tokenizer(request, tmp_path_factory):
    """Llama's has two stop tokens here, as Gemma's has."""
    overrides = {"eos_token_id": [2, 0]} if request.param == "llama" else {}
    return load_tokenizer(tiny.write_model(tmp_path_factory.mktemp("grammar") / "model", request.param, **overrides))


def special_tokens_allowed(tokenizer, tokens):
    """Returns those that may come after each token, as far as the tokens themselves are allowed."""
    guide, found = JsonGuide(tokenizer, SCHEMA), []
    for token in tokens:
        if not guide.allowed()[token]:
            break
        guide.accept(token)
        found.append({special for special in tokenizer.special_tokens.values() if guide.allowed()[special]})
    return found


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 4, "ensure_ascii": False}])
def test_a_training_reply_can_be_written_and_any_stop_token_ends_it_only_when_it_is_whole(tokenizer, layout):
    text = json.dumps(VALUE, **layout)
    for tokens in (tokenizer.encode(text), [token for character in text for token in tokenizer.encode(character)]):
        assert special_tokens_allowed(tokenizer, tokens) == [set()] * (len(tokens) - 1) + [tokenizer.stop_tokens]


@pytest.mark.parametrize("text", ["  ", "{\n\n", '{"the keeper":  ', "{\n" + " " * 33, '{"the keeper":""}\n\n', '{"x'])
def test_white_space_is_bounded_and_the_schema_kept(tokenizer, text):
    tokens = [token for character in text for token in tokenizer.encode(character)]
    assert len(special_tokens_allowed(tokenizer, tokens)) == len(tokens) - 1


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, r'used: Unimplemented keys: \["uniqueItems"\]\. Simplify'),
        ({"type": "string", "pattern": "(?=a)b"}, "look-around"),
        ({"$ref": "#/$defs/Gone"}, "Gone"),
        ({"description": "x" * 100_000}, "limit is 100,000"),
        ({"anyOf": [{"properties": {str(key): {} for key in range(501)}}] * 2}, "1,002 properties"),
    ],
)
def test_a_schema_that_cannot_be_kept_to_is_refused_by_its_cause(schema, cause):
    with pytest.raises(SettingError, match=cause):
        check_schema(schema)


def chain(length, link, end):
    """Returns a schema of definitions that each refer to the next."""
    links = {f"d{at}": link({"$ref": f"#/$defs/d{at + 1}"}) for at in range(length)}
    return {"$defs": links | {f"d{length}": end}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"anyOf": [{"required": [f"a{at}"]}, {"required": [f"b{at}"]}]} for at in range(20)]},
        {"allOf": [{"anyOf": [{"properties": {f"{side}{at}": {}}} for at in range(100)]} for side in "ab"]},
        {"type": "string", "allOf": [{"pattern": f"a{at}"} for at in range(8)]},
        {"type": "string", "allOf": [{"pattern": f"a{at}"} for at in range(100)]},
        chain(2500, lambda reference: reference, {"type": "string"}),
    ],
    ids=["many choices", "a panic", "a bound of the library's", "endless work", "a stack overflow"],
)
def test_a_schema_that_overwhelms_the_library_is_refused_in_plain_words(schema):
    with pytest.raises(SettingError, match=r"^The JSON schema cannot be used: it is too complex, .*`allOf`"):
        check_schema(schema)


def test_a_remote_schema_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        with pytest.raises(SettingError, match=address):
            check_schema({"$ref": address})
        assert not select.select([server], [], [], 0)[0]


def test_a_schema_with_no_value_at_all_is_an_error_and_not_an_empty_reply(tokenizer):
    guide = JsonGuide(tokenizer, {"$ref": "#"})
    with pytest.raises(SettingError, match="no way"):
        for _ in range(3):
            assert not guide.allowed()[tokenizer.end_of_text]
            guide.accept(int(guide.allowed().argmax()))
