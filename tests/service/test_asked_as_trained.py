"""Both generation routes give a model the prompt that an evaluation gives it for the same row."""

import json
import math

import pytest

from tests import evaluating
from tests.live import refusal
from tests.runs import jsonl

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
TICKETS = [
    {
        "subject": f"Loaf {at}",
        "body": f"It came\r\n{'burnt' if at % 2 else 'late'}.",
        "team": "oven" if at % 2 else "van",
    }
    for at in range(12)
]
TOO_LONG = {"subject": "Rye", "body": "Where is my loaf? " * 200, "team": "van"}
QUESTIONS = [{"question": f"Loaf {at}?", "context": f"Shelf {at}", "answer": f"On shelf {at}."} for at in range(12)]
CASES = {
    "two columns": (TICKETS, {"prompt_template": "About: {subject}\n{body}", "label_column": "team"}),
    "one column": (TICKETS, {"prompt_template": "Who mends this? {body}", "label_column": "team"}),
    "context": (QUESTIONS, {}),
}
COLUMNS = {"two columns": ["subject", "body"], "one column": ["body"], "context": ["question", "context"]}


@pytest.fixture(scope="module", params=CASES)
def trained(request, service):
    """Returns a case's name, and the names of its model and of a saved copy of that."""
    rows, data = CASES[request.param]
    file = service.upload(jsonl(rows).encode(), "rows.jsonl")
    job = service.train(
        {"sequence_length": 96, "max_steps": 40, "learning_rate": 0.01},
        model="local:llama",
        training_file=file,
        data=data | {"system": "Bake"},
    )
    service.download(job["id"]).extractall(service.data_dir / "models" / job["id"])
    return request.param, [job["fine_tuned_model"], f"local:{job['id']}"]


def answers(service, model, text):
    """Returns each route's answer with its probability, which any other token in the prompt would change."""
    body = {"model": model, "temperature": 0, "logprobs": True}
    (plain,) = service.post(COMPLETIONS, body | {"prompt": text})["choices"]
    (chat,) = service.post(CHAT, body | {"messages": [{"role": "user", "content": text}]})["choices"]
    return [
        (plain["text"], math.exp(sum(plain["logprobs"]["token_logprobs"]))),
        (chat["message"]["content"], math.exp(sum(token["logprob"] for token in chat["logprobs"]["content"]))),
    ]


def test_a_row_gets_the_answer_of_its_evaluation(service, trained):
    case, names = trained
    rows = QUESTIONS[:1] if case == "context" else [TICKETS[1], TOO_LONG]
    asked = {"model": names[0], "file": service.upload(jsonl(rows).encode(), "new.jsonl")}
    evaluation = evaluating.until(service, service.post(evaluating.EVALUATIONS, asked))
    scored = service.get(f"{evaluating.EVALUATIONS}/{evaluation['id']}/rows")["data"]
    for row, result in zip(rows, scored, strict=True):
        texts = [json.dumps({name: row[name] for name in COLUMNS[case]})]
        texts.append(CASES[case][1].get("prompt_template", "{question}\n\n{context}").format(**row))
        texts += [row["body"]] if case == "one column" else []
        # A reply's confidence also has its end token, which the routes do not list.
        ((answer, probability),) = {each for name in names for text in texts for each in answers(service, name, text)}
        assert answer == result["predicted"]
        assert 0 < result["confidence"] < 1
        assert case == "context" or probability == pytest.approx(result["confidence"], rel=1e-12, abs=0)


def test_the_list_says_how_a_model_is_asked(service, trained):
    case, names = trained
    expected = {
        "task": "reply" if case == "context" else "label",
        "prompt_template": CASES[case][1].get("prompt_template"),
        "input_columns": COLUMNS[case],
        "system": "Bake",
    }
    listed = {model["id"]: model for model in service.get("/v1/models")["data"]}
    for name in names:
        assert listed[name] == service.get(f"/v1/models/{name}") == listed[name] | expected
    assert (listed["local:llama"]["task"], listed["local:llama"]["input_columns"]) == (None, [])


@pytest.mark.parametrize("trained", ["two columns"], indirect=True)
def test_a_text_without_the_columns_is_refused_by_its_place(service, trained):
    body = {"model": trained[1][1], "prompt": ["About: a\nb", "My loaf"]}
    error = refusal(service.http.post(COMPLETIONS, json=body), 400)
    assert (error["code"], error["param"], error["choices"]) == ("missing_columns", "prompt.1", ["subject", "body"])
    service.post(COMPLETIONS, body | {"template": "raw"})
