"""That each reply is trained under the prompt which generation gives, with no row lost on the way."""

import pytest

from tests import runs, templates, tiny
from tiletune.engine.data.tokens.dataset import token_ids
from tiletune.engine.text.chat import Message
from tiletune.engine.text.thinking import chosen_thinking
from tiletune.engine.text.tokenizer import load_tokenizer

# Like Gemma 3's, it refuses roles that do not take turns.
STRICT = (
    "{% for m in (messages[1:] if messages[0].role == 'system' else messages) %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{% endfor %}" + templates.FOLDED_SYSTEM
)


def talk(*turns):
    roles = {"S": "system", "U": "user", "A": "assistant"}
    return [Message(roles[turn[0]], turn[2:]) for turn in turns]


@pytest.fixture
def prepared(tmp_path, models):
    def prepared(conversations, model="llama", **options):
        records = [
            {"messages": [{k: v for k, v in vars(m).items() if k != "trained"} for m in c]} for c in conversations
        ]
        (tmp_path / "a.jsonl").write_text(runs.jsonl(records))
        folder = models.get(model, model)
        data = runs.dataset(tmp_path / "a.jsonl", folder, tmp_path / "cache", **{"validation_fraction": 0} | options)
        return data, load_tokenizer(folder, data.chat_template)

    return prepared


def prompts_and_replies(split, tokenizer):
    """Return the prompt and the text of each stretch that is trained."""
    found = []
    for example in (split[index] for index in range(len(split))):
        for at, target in enumerate(example.targets.tolist()):
            if target >= 0 and (at == 0 or example.targets[at - 1] < 0):
                found.append([token_ids(example.inputs[: at + 1]).tolist(), ""])
            if target >= 0:
                found[-1][1] += tokenizer.decode([target])
    return found


@pytest.mark.parametrize(
    ("model", "thinking", "examples"), [("qwen3", False, 3), ("qwen3", True, 3), ("llama", None, 1)]
)
def test_each_reply_has_the_prompt_that_generation_gives(prepared, model, thinking, examples):
    messages = talk("U One?", "A First", "U Two?", "A Second", "U Three?", "A Third")
    data, tokenizer = prepared([messages], model, thinking=thinking)
    block = "<think>\n\n</think>\n\n" * bool(thinking)
    expected = [
        [tokenizer.encode_prompt(messages[:at]), f"{block}{messages[at].content}<|im_end|>"] for at in (1, 3, 5)
    ]
    assert prompts_and_replies(data.train, tokenizer) == expected
    assert len(data.train) == examples


def test_a_conversations_examples_stay_on_one_side(prepared):
    conversations = [talk(f"U Loaf {n}?", "A Yes", "U Sure?", "A Quite") for n in range(30)]
    data, tokenizer = prepared(conversations, "qwen3", validation_fraction=0.3)
    trained, held_out = (
        {tokenizer.decode(prompt).partition("?")[0] for prompt, _ in prompts_and_replies(split, tokenizer)}
        for split in (data.train, data.validation)
    )
    assert held_out and len(trained) + len(held_out) == 30


@pytest.mark.parametrize(("with_reasoning", "thinks"), [(1, False), (5, False), (6, True)])
def test_most_rows_decide_whether_the_model_thinks(prepared, with_reasoning, thinks):
    rows = [
        [Message("user", f"{n}?"), Message("assistant", "Yes", reasoning="Hm" * (n < with_reasoning))]
        for n in range(10)
    ]
    assert chosen_thinking(prepared(rows, "qwen3")[0].chat_template) is thinks


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (["U Hi", "U Rye?", "A Yes"], ["U Hi\n\nRye?", "A Yes"]),
        (["U Rye?", "A Yes", "A Two"], ["U Rye?", "A Yes\n\nTwo"]),
        (["A Hello", "U Rye?", "A Yes"], ["U ", "A Hello", "U Rye?", "A Yes"]),
        (["U Hi", "A Yo", "S Be kind", "U Rye?", "A Yes"], ["U Hi", "A Yo", "U Be kind\n\nRye?", "A Yes"]),
    ],
)
def test_a_template_that_insists_on_turns_gets_them(prepared, tmp_path, given, read):
    data, tokenizer = prepared([talk(*given)], templates.write_chat_model(tmp_path / "model", STRICT))
    *asked, reply = talk(*read)
    text = tokenizer.chat.text([vars(message) for message in asked], add_generation_prompt=True)
    prompt, trained = prompts_and_replies(data.train, tokenizer)[-1]
    assert (tokenizer.decode(prompt), trained) == (text, f"{reply.content}<|im_end|>")
    if given[-2][0] == "U":
        assert tokenizer.encode_prompt(talk(*given[:-1])) == prompt


@pytest.mark.parametrize("task", ["reply", "label"])
@pytest.mark.parametrize("system", [None, "Another"])
def test_a_system_message_that_all_rows_have_stays_with_the_model(prepared, task, system):
    rows = [talk("S Route it.", f"U The {n} loaves", f"A {'rye' if n % 2 else 'spelt'}") for n in range(12)]
    data, tokenizer = prepared(rows, task=task, system=system)
    assert tokenizer.encode_prompt(rows[0][1:2]) == prompts_and_replies(data.train, tokenizer)[0][0]
    assert data.task.system == "Route it."
    assert any("data.system is not used" in warning for warning in data.summary.warnings) == bool(system)


@pytest.mark.parametrize("other", [["S Be kind."], []])
def test_a_system_message_that_one_row_lacks_does_not(prepared, other):
    data, tokenizer = prepared([talk("S Route it.", "U Rye?", "A Yes"), talk(*other, "U Spelt?", "A No")])
    assert data.task.system is None
    assert "Route" not in tokenizer.decode(tokenizer.encode_prompt(talk("U Rye?")))


def test_a_long_prompt_is_trained_whole_if_the_model_has_room(tmp_path, models):
    rows = [{"prompt": tiny.SAMPLE.read_text()[:3000], "completion": "Yes."}, {"prompt": "Rye?", "completion": "No."}]
    (path := tmp_path / "a.jsonl").write_text(runs.jsonl(rows))
    data = runs.dataset(path, models["llama"], tmp_path, context_length=4096, validation_fraction=0)
    assert 1024 < data.train.lengths.max() <= data.summary.sequence_length < data.train.lengths.max() + 16
    assert (data.summary.examples, data.summary.skipped.count, data.summary.trimmed.count) == (2, 0, 0)


@pytest.mark.parametrize("split_by", ["tokens", "rows"])
@pytest.mark.parametrize(
    "options", [{}, {"task": "text", "text_column": "text"}, {"task": "reply"}], ids=["label", "text", "reply"]
)
def test_texts_that_differ_only_in_case_or_spaces_stay_on_one_side(tmp_path, models, split_by, options):
    path = tiny.ROOT / "tests/data/near_dups.csv"
    data = runs.dataset(path, models["gpt2"], tmp_path, split_by=split_by, validation_fraction=0.3, **options)
    tokenizer = load_tokenizer(models["gpt2"])
    sides = [tokenizer.decode(token_ids(split._tokens[:])).casefold() for split in (data.train, data.validation)]
    texts = {line.partition(",")[0].strip().casefold() for line in path.read_text().splitlines()[1:]}
    assert {(text in sides[0], text in sides[1]) for text in texts} == {(True, False), (False, True)}
