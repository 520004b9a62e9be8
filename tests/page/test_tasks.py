"""Tags, a number, spans and search, on each screen. The page must show what the service says."""

import ast
import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.evaluating import as_csv
from tests.live import JOBS
from tests.page.driving import MARKUP, button, choose, field, main, posted, saved, shown, type_in, visit
from tests.page.test_looks import AXE, look_at

NAMES, WINDS = ("Zoë", "Bo", "Al"), ("gale", "breeze", MARKUP)
EMOJI_TEXT = "😀😀 ask Zoë now"


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def span_row(number):
    name = NAMES[number % 3]
    text = f"{'😀' * (number % 3 + 1)} ask {name} now {number}"
    start = text.index(name)
    return {"text": text, "spans": [{"start": start, "end": start + len(name), "label": MARKUP}] if number % 7 else []}


def content_of(task, first=0):
    """Returns a file in which the text does not quite give the answer, so that a model makes mistakes."""
    numbers = range(first, first + 60)
    if task == "spans":
        return as_lines(map(span_row, numbers))
    if task == "tags":
        return as_lines({"text": f"{n}: {WINDS[n % 2]}", "tags": WINDS[n % 2 : 2 + (n % 7 == 0)]} for n in numbers)
    if task == "number":
        return as_lines({"text": f"{n}: {WINDS[n % 2]}", "speed": 40 * (n % 2) + n % 53 + n / 100} for n in numbers)
    return as_lines({"question": f"wind {n}?", "answer": f"It blew {n} times."} for n in numbers)


@pytest.fixture(scope="module")
def jobs(service):
    tiny.write_model(service.data_dir / "models/small", "bert")
    made = {}
    for task in ("tags", "number", "spans", "search"):
        body = {"model": "local:small", "training_file": service.upload(content_of(task), f"{task}.jsonl")}
        steps = 3 if task == "search" else 1
        made[task] = service.post(JOBS, body | {"task": task, "hyperparameters": {"max_steps": steps}})["id"]
    return {task: service.until(job_id, "succeeded") for task, job_id in made.items()}


@pytest.fixture
def page(page):
    page.add_init_script(path=AXE)
    return page


def results_of(page, service, job):
    visit(page, service, f"jobs/{job['id']}")
    expect(page.get_by_role("list", name="Mistakes").locator("> li").first).to_be_visible()
    return service.get(f"{JOBS}/{job['id']}/scores")


def send(page, text):
    field(page, "Prompt").fill(text)
    button(page, "Send").click()


def predicted(service, job, text, **fields):
    return service.post("/v1/predictions", {"model": job["id"], "input": [text], **fields})["data"][0]


def test_tags_are_chips_with_those_that_differ_named(page, service, jobs):
    scores = results_of(page, service, jobs["tags"])
    expect(page.locator(".lead")).to_contain_text(f"micro F1 of {scores['scores']['micro_f1']:.1%}")
    wrong = round(scores["rows"] * (1 - scores["scores"]["exact_match"]))
    expect(main(page)).to_contain_text(f"Mistakes {wrong} of 60 rows")
    expect(page.get_by_role("group", name="By tag").locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("slider")).to_be_visible()
    right, given = (json.loads(scores["mistakes"][0][side]) for side in ("expected", "predicted"))
    chips = [tag + " missed" * (tag not in given) for tag in right]
    chips += [tag + " wrong" * (tag not in right) for tag in given]
    expect(page.locator(".answers > li").first.locator(".chip")).to_have_text(chips)
    look_at(page, "tags-results")

    visit(page, service, f"playground?model={jobs['tags']['id']}")
    send(page, "4: gale")
    answer = predicted(service, jobs["tags"], "4: gale")
    expect(page.locator(".reply .chip")).to_have_text(answer["prediction"])
    chances = [f"{tag} {share:.1%}" for tag, share in answer["probabilities"].items()]
    expect(page.get_by_role("list", name="probabilities").get_by_role("listitem")).to_have_text(chances)
    look_at(page, "tags-playground")


def test_a_number_is_never_scored_in_percent(page, service, jobs):
    job = jobs["number"]
    scores = results_of(page, service, job)
    correlation = f"{scores['scores']['pearson']:.3f}"
    expect(page.locator(".lead")).to_contain_text(f"correlation of {correlation}")
    expect(page.locator("aside [aria-current] b")).to_have_text(f"correlation {correlation}")
    figures = page.locator(".card", has_text="How far off").locator("strong")
    expect(figures).to_have_count(3)
    expected = scores["scores"]["mae"], scores["mean_mae"], 100 * scores["within_interval"]
    assert [float(text.rstrip("%")) for text in figures.all_inner_texts()] == pytest.approx(expected, rel=0.005)
    expect(page.locator(".scatter circle")).to_have_count(60)
    look_at(page, "number-results")

    visit(page, service, f"compare?jobs={job['id']}")
    expect(page.get_by_role("group", name="Results")).to_contain_text(f"correlation {correlation}")
    expect(page.get_by_role("group", name="Results")).not_to_contain_text("%")

    visit(page, service, f"playground?model={job['id']}")
    send(page, "4: gale")
    answer = predicted(service, job, "4: gale")
    expect(page.locator(".reply .lead")).to_have_text(f"{answer['prediction']:g}")
    expect(page.locator(".reply")).to_contain_text("95% interval: {:g} to {:g}".format(*answer["interval"]))


def test_spans_are_marked_in_their_place_after_emoji_and_can_be_redacted(page, service, jobs):
    job = jobs["spans"]
    scores = results_of(page, service, job)
    expect(main(page)).to_contain_text(f"A redaction misses {scores['redaction_missed']:.1%}")
    expect(main(page)).not_to_contain_text(re.compile('"start"|Also:'))
    look_at(page, "spans-results")

    visit(page, service, f"playground?model={job['id']}")
    send(page, EMOJI_TEXT)
    expect(page.locator(".reply .lead")).to_have_text(f"😀😀 ask Zoë {MARKUP} now")
    expect(page.locator(".reply mark")).to_have_text(["Zoë"])
    look_at(page, "spans-playground")
    field(page, "Redact").check()
    expect(page.locator(".reply .lead")).to_have_text(predicted(service, job, EMOJI_TEXT, redact=True)["redacted"])

    visit(page, service, f"jobs/{job['id']}/use")
    choose(page, "new.jsonl", content_of("spans", first=100))
    expect(main(page)).to_contain_text("has a span F1 of")
    expect(page.locator(".answers mark").first).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download it redacted").click()
    content = saved(download).read_text("utf-8")
    assert f"ask [{MARKUP}]" in content
    assert "ask Bo" not in content
    look_at(page, "spans-use")


def test_search_is_set_against_its_base_and_any_encoder_ranks_passages(page, service, jobs):
    job = jobs["search"]
    results_of(page, service, job)
    expect(page.locator(".lead")).to_contain_text("recall at 1 of")
    expect(main(page)).to_contain_text(re.compile("base model", re.IGNORECASE))
    expect(main(page)).not_to_contain_text(re.compile(r"\bhead\b"))
    look_at(page, "search-results")

    passages = ["It blew 3 times.", MARKUP, "Calm."]
    visit(page, service, f"playground?model={job['id']}&beside=local:small")
    field(page, "Prompt").fill("wind 3?")
    expect(button(page, "Send")).to_be_disabled()
    field(page, "Passages").fill("\n\n".join(passages))
    button(page, "Send").click()
    for place, model in enumerate((job, {"id": "local:small"})):
        ranked = [each["text"] for each in predicted(service, model, "wind 3?", passages=passages)["passages"]]
        expect(page.locator(".ranked").nth(place).locator("pre")).to_have_text(ranked)
    look_at(page, "search-playground")

    visit(page, service, f"playground?model={jobs['tags']['id']}")
    field(page, "Ask it").select_option("search")
    send(page, "gale")
    expect(page.locator(".ranked")).to_have_count(3)


@pytest.mark.parametrize("task", ["tags", "number", "spans", "search"])
def test_the_programs_on_use_give_the_services_answer(page, service, jobs, task, tmp_path):
    def printed(title):
        program = page.locator("details", has_text=title).locator("pre").text_content()
        program = program.replace("Your text", EMOJI_TEXT)
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, encoding="utf-8")

    visit(page, service, f"jobs/{jobs[task]['id']}/use")
    answer = ast.literal_eval(printed("A request in Python"))["prediction"]
    service.download(jobs[task]["id"]).extractall(tmp_path / "FOLDER")
    assert f"prediction={answer!r}," in printed("Load it with tiletune")

    field(page, "Format").select_option("onnx")
    service.download(jobs[task]["id"], format="onnx").extractall(tmp_path / "FOLDER")
    text = printed("Run it in ONNX Runtime")
    if task == "tags":
        assert sorted(ast.literal_eval(text)[0][0]) == answer
    elif task == "spans":
        assert ast.literal_eval(text) == [[{key: span[key] for key in ("start", "end", "label")} for span in answer]]
    else:
        numbers = [float(each) for each in text.replace("[", " ").replace("]", " ").split()]
        assert sum(each**2 for each in numbers) ** 0.5 == pytest.approx(
            1 if task == "search" else abs(answer), rel=0.05
        )


def test_new_job_shows_what_it_found_and_takes_an_offered_task_a_separator_and_answer_columns(page, service, jobs):
    def preview(name, content):
        visit(page, service, f"new?model=local:small&training_file={service.upload(content, name)}")

    preview("spans.jsonl", content_of("spans"))
    expect(page.locator(".span:visible mark")).to_have_text(["Bo", "Al"])
    look_at(page, "spans-new")

    preview("stars.csv", as_csv([[f"wind {n}", n % 5 + 1] for n in range(60)], ["text", "stars"]))
    button(page, "Train it as “A number”").click()
    expect(main(page)).to_contain_text("learn to give a number")
    expect(shown(page, "Task")).to_have_text("A number")

    rows = [[f"wind {n}", ["a", "b", "a+b"][n % 3], n % 2, int(n % 3 == 0)] for n in range(60)]
    file_id = service.upload(as_csv(rows, ["text", "kinds", "wet", "cold"]), "kinds.csv")
    visit(page, service, f"new?model=local:small&training_file={file_id}&task=tags&data.input=text&data.answer=kinds")
    type_in(page, "Tag separator", "+")
    labels = page.get_by_role("list", name="Labels").get_by_role("listitem")
    expect(labels).to_have_text(["a 40", "b 40"])
    field(page, "Tag separator").clear()
    page.get_by_text("Several answer columns").click()
    for name in ("wet", "cold"):
        field(page, name).check()
    expect(labels).to_have_text(["wet 30", "cold 20"])
    assert posted(page, "/previews")[-1]["data"] == {"text_column": "text", "answer_columns": ["wet", "cold"]}
    look_at(page, "tags-new")
