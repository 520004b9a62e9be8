"""Checks which columns make a prompt, that no answer is thrown away, and that a model is not asked without them."""

from pathlib import Path

import pytest

from tests.files import table, zipped
from tests.runs import jsonl
from tiletune.engine.data.detection.matching import matched
from tiletune.engine.data.detection.survey import survey
from tiletune.engine.data.items import Findings
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.prompt_template import template_texts
from tiletune.engine.data.reading import Source, read_items
from tiletune.engine.errors import DataError
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import Columns, Task

INPUTS = Path(__file__).parent / "inputs"
ROWS = range(30)
TEAMS = [("repairs", "delivery", "billing")[n % 3] for n in ROWS]
BODIES = [f"Please look at my order number {n}, as something is wrong with it." for n in ROWS]
SUBJECTS = [f"About order {n}" for n in ROWS]
JOINED = [f"{subject}\n\n{body}" for subject, body in zip(SUBJECTS, BODIES, strict=True)]
REPLIES = [f"We will see to order {n} today." for n in ROWS]


def csv(columns):
    return table([tuple(columns), *zip(*columns.values(), strict=True)])


@pytest.fixture
def source(tmp_path):
    def source(content, name="a.csv"):
        content = csv(content) if isinstance(content, dict) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(tmp_path / name, name)

    return source


def prompts(source, task=None, **options):
    found = survey(source, DataOptions(**options), task)
    options = DataOptions.model_validate(found.options.model_dump())  # as they are stored
    return [item.messages[-2].content for item in read_items(source, options, Findings())]


@pytest.mark.parametrize(
    "names", [("subject", "body"), ("Title", "Description"), ("Betreff", "Nachricht"), ("In {short}:", "Tell us! [2]")]
)
def test_the_columns_of_text_are_joined(source, names):
    assert prompts(source(dict(zip((*names, "team"), (SUBJECTS, BODIES, TEAMS), strict=True)))) == JOINED


def test_a_template_is_parted_at_its_names():
    assert template_texts("{{Q}} {Tell us!}, {In short:}") == ["{Q} ", ", ", ""]


def test_a_blank_or_missing_part_leaves_no_blank_line(source):
    records = [{"subject": s, "body": b, "team": t} for s, b, t in zip(SUBJECTS, BODIES, TEAMS, strict=True)]
    del records[0]["subject"], records[1]["subject"]
    records[2]["body"] = " "
    assert prompts(source(jsonl(records), "a.jsonl")) == [*BODIES[:2], SUBJECTS[2], *JOINED[3:]]
    with pytest.raises(DataError, match="names 'subjct', but there is no such column"):
        prompts(source(jsonl(records), "a.jsonl"), prompt_template="{subjct} {body}", completion_column="team")


OTHERS = {
    "ticket": [f"SUP-{n}" for n in ROWS],
    "opened": [f"{n + 1} March 2024 at 10:00" for n in ROWS],
    "wer": [f"Anna Maria Smith {'ABCDEF'[n % 6]}{'abcde'[n // 6]}" for n in ROWS],
    "wo": [f"{n} rue de la Paix, Paris" for n in ROWS],
    "Shipping address": [f"flat {n} on the high street" for n in ROWS],
    "resolution": REPLIES,
    "log": [f"passed on to {team} as case {n}" for n, team in enumerate(TEAMS)],
    "desk": [f"the people on floor {n % 3}" for n in ROWS],
    "title": TEAMS,
    "meaning_text": [("mend", "send", "pay")[n % 3] for n in ROWS],
    "excerpt_text": [body[7:36] for body in BODIES],
    **dict.fromkeys(("Closing comment", "Fix applied", "Root cause", "Parts swapped", "Lösung"), REPLIES),
}


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_no_text_or_gives_the_answer_away_is_not_joined(source, name):
    assert prompts(source({"subject": SUBJECTS, name: OTHERS[name], "body": BODIES, "team": TEAMS})) == JOINED


def test_only_what_is_named_as_input_is_joined_from_beyond_the_label(source):
    assert prompts(source({"team": TEAMS, "subject": SUBJECTS, "body": BODIES, "Nachtrag": REPLIES})) == JOINED
    assert prompts(source({"Anliegen": SUBJECTS, "body": BODIES, "team": TEAMS})) == JOINED


def test_a_named_text_stands_alone(source):
    file = source({"subject": SUBJECTS, "body": BODIES, "team": TEAMS})
    assert (
        prompts(file, text_column="body", label_column="team") == prompts(file, "label", text_column="body") == BODIES
    )
    assert prompts(file, label_column="team") == JOINED


def test_a_zip_joins_only_what_all_its_tables_have(source):
    short = table([("body", "team"), ("Late again", "delivery")])
    members = {"a.csv": csv({"subject": SUBJECTS, "body": BODIES, "team": TEAMS}), "b.csv": short}
    assert prompts(source(zipped(members), "a.zip")) == [*BODIES, "Late again"]


def test_a_file_that_lacks_a_joined_column_is_refused_with_the_cure(source):
    options = survey(source({"subject": SUBJECTS, "body": BODIES, "team": TEAMS}), DataOptions(), None).options
    task = Task(name="label", labels=tuple(TEAMS[:3]))
    with pytest.raises(DataError, match=r"built from 'subject', which this file lacks.* data.text_column"):
        matched(source({"body": BODIES}), options, task, type_of(task), Findings())


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("jira.csv", ["Labels", "Labels (column 7)", "Description"]),
        ("spans.jsonl", ["userInput", "labels"]),
    ],
)
def test_a_file_that_is_not_understood_is_refused_by_its_own_keys(name, keys):
    with pytest.raises(DataError) as caught:
        prompts(Source(INPUTS / name, name))
    assert (caught.value.code, set(keys) - set(caught.value.choices)) == ("unclear_columns", set())
    assert "no column has that name" not in caught.value.message


def test_each_of_two_columns_of_one_name_can_be_chosen():
    file = Source(INPUTS / "jira.csv", "jira.csv")
    first, second = (len(prompts(file, label_column=name)) for name in ("Labels", "Labels (column 7)"))
    assert first == 60 > second > 0


@pytest.mark.parametrize(
    "others",
    [
        {"summary": SUBJECTS},
        {"ignore": ["yes", "no"] * 15},
        {"url": [f"http://a/{n}" for n in ROWS], "score": [n / 7 for n in ROWS]},
        {"bin": TEAMS, "lid": ["up", "down"] * 15},
    ],
)
def test_a_column_that_may_be_the_answer_is_not_thrown_away_unasked(source, others):
    file = source({"text": BODIES} | others)
    with pytest.raises(DataError, match=r"may hold the answer.* set task to 'text'") as caught:
        survey(file, DataOptions(), None)
    assert caught.value.choices == ["text", *others]
    assert (
        survey(file, DataOptions(), "text").task == survey(file, DataOptions(text_column="text"), None).task == "text"
    )


@pytest.mark.parametrize("line", ["__label__{team} {body}", "{body}\t{team}"])
def test_labelled_lines_are_not_one_document_unasked(source, line):
    file = source("".join(line.format(team=t, body=b) + "\n" for t, b in zip(TEAMS, BODIES, strict=True)), "a.txt")
    assert prompts(file) == BODIES
    assert survey(file, DataOptions(), "text").options.format is None


def test_what_only_describes_a_document_needs_no_question(source):
    others = {name: OTHERS[name] for name in ("ticket", "opened")} | {"title": SUBJECTS, "tags": [""] * 30}
    assert survey(source({"text": BODIES, "site": ["ours"] * 30} | others), DataOptions(), None).task is None


@pytest.mark.parametrize(
    "others",
    [
        {"title": SUBJECTS, "slug": [f"my-post-{n}" for n in ROWS]},
        {"length": ROWS},
        {"likes": ROWS, "retweets": [0, 1] * 15},
        {"dump": ["CC-a", "CC-b"] * 15, "url": OTHERS["ticket"], "language_score": ROWS, "score": ROWS},
    ],
)
def test_a_corpus_with_its_statistics_is_text(source, others):
    assert survey(source({"content": BODIES} | others), DataOptions(), None).task is None


@pytest.mark.parametrize("names", [("text", "label"), ("prompt", "completion")])
def test_prompts_that_say_nothing_are_refused(source, names):
    with pytest.raises(DataError, match="the same prompt, 'choices'") as caught:
        survey(source(dict(zip(names, (["choices"] * 30, TEAMS), strict=True))), DataOptions(), None)
    assert caught.value.choices == list(names)


@pytest.mark.parametrize("texts", [OTHERS["opened"], OTHERS["ticket"]])
def test_dates_and_ids_are_prompts_only_if_their_column_says_so(source, texts):
    for prompt, answer in (("text", "label"), ("prompt", "completion"), ("Input", "Output")):
        assert prompts(source({prompt: texts, answer: TEAMS})) == texts
    file = source({"document": texts, "team": TEAMS})
    with pytest.raises(DataError, match=r"or ids.* set data.text_column to 'document' and data.label_column to 'team'"):
        prompts(file)
    assert prompts(file, text_column="document", label_column="team") == texts


def test_one_prompt_for_many_replies_is_trained_if_it_is_asked_for(source):
    assert prompts(source({"prompt": ["Write a line."] * 30, "completion": REPLIES}), "reply") == ["Write a line."] * 30


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"context": SUBJECTS}, ("context",)),
        ({"input": ["", "", "Rye"] * 10}, None),
        ({"input": ["", "Oat", "Rye"] * 10}, None),
        ({"system": ["Be brief."] * 30}, None),
        ({"system": ["Be brief.", "Be kind."] * 15}, ("system",)),
    ],
)
def test_the_columns_that_add_to_nearly_all_prompts_are_reported(source, others, expected):
    found = survey(source({"question": BODIES, "answer": REPLIES} | others), DataOptions(), None)
    assert found.findings.context_columns == expected


@pytest.mark.parametrize(("column", "other_name"), [("context", "Passage"), ("system", "system_prompt")])
def test_a_file_without_the_context_of_training_is_refused(source, column, other_name):
    options = DataOptions(prompt_column="question", completion_column="answer")
    task = Task(name="reply", columns=Columns(context_columns=(column,)))
    for lacking in ({"question": BODIES}, {"question": BODIES, "answer": REPLIES}, {"input": BODIES}):
        with pytest.raises(DataError, match=f"trained with {column!r} in its prompts, which this file lacks"):
            matched(source(lacking), options, task, type_of(task), Findings())
    chat = {"messages": [{"role": "user", "content": "Rye?"}]}
    for records in ([{"question": "Rye?"}, {"question": "Oats?", other_name: "Hm"}], [chat]):
        matched(source(jsonl(records), "a.jsonl"), options, task, type_of(task), Findings())
