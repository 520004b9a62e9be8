"""The Playground: any model, several turns, a Stop that is immediate, and code that gives the same reply."""

import ast
import json
import re

import psutil
import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.evaluating import as_csv, tickets
from tests.live import ENDLESS, JOBS
from tests.page.driving import button, field, held_back, link, main, posted, run_the_code, shown, type_in, until, visit


def send(page, text):
    type_in(page, "Prompt", text)
    with page.expect_request("**/completions"):
        page.keyboard.press("Enter")
    return posted(page, "/completions")[-1]


def latest(page, model):
    return [body for body in posted(page, "/completions") if body["model"] == model][-1]


def contents(body):
    return [message["content"] for message in body["messages"]]


def written(page, count):
    """Waits until the conversation has so many replies, all of them ended."""
    expect(page.locator(".reply[aria-busy=false]")).to_have_count(count)
    return page.locator(".written").all_text_contents()


def test_a_base_model_holds_a_conversation_that_its_code_repeats(page, service):
    visit(page, service, "playground?model=local:llama")
    field(page, "Ask it").select_option(label="As a conversation")
    page.get_by_text("System message, seed").click()
    typed = {"System message": "Be brief.", "Seed": "7", "Temperature": "0,5", "Most tokens": "many", "Prompt": "Wind"}
    for label, text in typed.items():
        type_in(page, label, text)
    expect(field(page, "Most tokens")).to_have_accessible_description(re.compile("^Give a whole number"))
    expect(button(page, "Send")).to_be_disabled()
    page.get_by_text("System message, seed").click()
    button(page, "Correct it").click()
    expect(field(page, "Most tokens")).to_be_focused()
    type_in(page, "Most tokens", "6")
    assert send(page, "Wind")["temperature"] == 0.5
    expect(page.locator(".reply")).to_contain_text("seed 7 · cut at its most tokens")
    expect(button(page, "Stop")).to_be_disabled()
    first = page.locator(".written").text_content()

    body = send(page, "Rain")
    assert contents(body) == ["Be brief.", "Wind", first, "Rain"]
    expect(page.locator(".reply").last).to_contain_text("cut at its most tokens")
    assert run_the_code(page).split() == page.locator(".written").last.text_content().split()


def test_a_checkpoint_answers_beside_its_base(page, service, label_job):
    visit(page, service, f"playground?model={label_job['fine_tuned_model']}&max_tokens=20")
    field(page, "Checkpoint").select_option(f"{label_job['fine_tuned_model']}:ckpt-step-30")
    field(page, "Beside it").select_option("local:gpt2")
    send(page, "3: the sun")
    expect(page.locator(".reply").first).to_contain_text("step 30")
    expect(page.locator(".reply").first.get_by_role("listitem")).to_have_count(3)
    expect(page.locator(".reply").last.locator(".written")).not_to_be_empty()


def test_a_conversation_and_its_choices_outlast_other_models_leaving_and_a_reload(page, service, label_job):
    visit(page, service, "playground?model=local:llama&max_tokens=4&seed=1")
    field(page, "Ask it").select_option(label="As a conversation")
    send(page, "Wind")
    [first] = written(page, 1)
    type_in(page, "Prompt", "Rain")
    field(page, "Model").select_option(label_job["fine_tuned_model"])
    expect(field(page, "Ask it").get_by_role("option")).to_have_text(["As it was trained"])
    field(page, "Model").select_option("local:qwen2")
    field(page, "Beside it").select_option("local:llama")
    link(page, "Machines").click()
    link(page, "Playground").click()
    expect(field(page, "Prompt")).to_have_value("Rain")
    page.reload()
    expect(shown(page, "Ask it")).to_have_text("As a conversation")
    assert written(page, 1) == [first]
    assert not re.search("Wind|Rain", page.url)
    button(page, "Send").click()
    written(page, 3)
    assert contents(latest(page, "local:qwen2")) == contents(latest(page, "local:llama")) == ["Wind", first, "Rain"]

    for count, interrupt in ((5, lambda: page.keyboard.press("Escape")), (7, page.reload)):
        with held_back(page, "**/completions") as routes:
            type_in(page, "Prompt", "Snow")
            button(page, "Send").click()
            until(page, lambda: len(routes) == 2)
            interrupt()
            written(page, count)
        expect(page.locator(".reply").last).to_contain_text("stopped")


def test_what_is_too_long_is_named_with_its_cure_and_the_prompt_stays(page, service):
    long, alert = "zq " * 100, page.get_by_role("alert")
    visit(page, service, f"playground?model=local:llama&mode=chat&temperature=0&system={long}")
    send(page, "Wind")
    expect(alert).to_contain_text(re.compile(r"The system message is too long.* given \d+ tokens.* can hold 256\."))
    expect(field(page, "Prompt")).to_have_value("Wind")
    button(page, "Shorten the system message").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("Delete")

    send(page, long)
    expect(alert).to_contain_text("The prompt is too long")
    expect(field(page, "Prompt")).to_have_value(long)
    button(page, "Shorten it").click()
    expect(field(page, "Prompt")).to_be_focused()
    send(page, long[:234])
    expect(page.locator(".reply")).to_contain_text("where the model was full")

    send(page, "Rain")
    expect(alert).to_contain_text("The conversation has grown too long")
    expect(field(page, "Prompt")).to_have_value("Rain")
    button(page, "Start over with this prompt").click()
    expect(page.locator(".turn pre")).to_have_text(["Rain"])
    expect(page.locator(".written")).not_to_be_empty()
    expect(field(page, "Prompt")).to_have_value("")


def test_a_job_is_followed_to_its_model_and_a_pruned_checkpoint_has_a_way_on(page, service):
    def steps():
        return [saved["step_number"] for saved in service.get(f"{JOBS}/{job_id}/checkpoints")["data"]]

    def go_on(step):
        service.post(f"{JOBS}/{job_id}/resume")
        return service.pause_after(job_id, step)

    job_id = service.submit(ENDLESS, suffix="live", checkpoint_every=2)
    early = service.pause_after(job_id, 1)
    visit(page, service, f"playground?model={job_id}&max_tokens=3")
    expect(shown(page, "Model")).to_have_text(re.compile("^live · .*, paused$"))
    field(page, "Checkpoint").select_option(label=f"Step {early}, the latest")
    send(page, "Wind")
    written(page, 1)

    type_in(page, "Prompt", "Rain")
    late = go_on(early + 8)
    assert early not in steps()
    expect(main(page)).to_contain_text(f"no longer keeps its weights of step {early}.")
    expect(shown(page, "Checkpoint")).to_have_text(f"Step {early}, deleted")
    expect(field(page, "Checkpoint")).to_contain_text(f"Step {late}, the latest")
    expect(field(page, "Prompt")).to_be_focused()
    expect(button(page, "Send")).to_be_disabled()
    button(page, "Use its latest weights").click()
    expect(shown(page, "Checkpoint")).to_have_text("Always the latest")
    with held_back(page, "**/completions") as routes:  # the job prunes the weights that this request names
        button(page, "Send").click()
        until(page, lambda: routes)
        last = go_on(late + 8)
    assert late not in steps()
    written(page, 2)
    expect(page.locator(".reply").last).to_contain_text(re.compile(f"step {last} .*cut at"))

    service.post(f"{JOBS}/{job_id}/resume")
    waiting = service.submit()
    visit(page, service, f"playground?model={waiting}&max_tokens=3")
    expect(main(page)).to_contain_text("has not saved any weights yet")
    service.cancel(job_id)
    job = service.until(waiting, "succeeded")
    expect(field(page, "Model")).to_have_value(job["fine_tuned_model"])
    assert send(page, "Snow")["model"] == job["fine_tuned_model"]
    expect(page.locator(".reply").last).to_contain_text(f"step {job['results']['chosen_step']} ")
    written(page, 3)
    for each in (job_id, waiting):
        service.http.delete(f"{JOBS}/{each}").raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("There is no such job")
    written(page, 3)


def test_stop_reaches_a_model_that_reads_a_long_prompt_and_the_reply_stays_in_sight(page, service):
    tiny.write_model(service.data_dir / "models/long", "llama", max_position_embeddings=400_000)
    visit(page, service, "playground?model=local:long&max_tokens=3")
    send(page, "Wind")
    expect(page.locator(".reply")).to_contain_text("cut at")
    model = psutil.Process(service.process("child.generation").pid)
    began = model.cpu_times().user

    field(page, "Prompt").click()
    page.evaluate("document.execCommand('insertText', false, 'zq '.repeat(30000))")  # many minutes of reading
    page.keyboard.press("Enter")
    until(page, lambda: model.cpu_times().user > began + 0.5)
    expect(page.get_by_text("Waiting for the model")).to_be_in_viewport()
    button(page, "Stop").click()
    expect(page.locator(".reply").last).to_contain_text("stopped")
    expect(main(page)).not_to_contain_text("Waiting")
    until(page, lambda: model.cpu_percent(0.5) == 0)


def test_a_model_of_several_columns_is_asked_as_it_was_trained_here_and_by_the_code_on_use(page, service):
    rows = [[f"No. {n}", text, label] for n, (text, label) in enumerate(tickets(40))]
    file_id = service.upload(as_csv(rows, ("subject", "body", "team")), "mail.csv")
    data = {"prompt_template": "On {{{subject}}} {body}", "label_column": "team", "system": "Sort it."}
    job = service.train({"max_steps": 2, "sequence_length": 96}, training_file=file_id, data=data)
    model = job["fine_tuned_model"]

    def labels_for(prompt):
        asked = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        return service.post("/v1/chat/completions", asked)["choices"][0]["label_probabilities"]

    visit(page, service, f"playground?model=local:llama&beside={model}&max_tokens=20&mode=text")
    expect(page.get_by_role("group", name="Its own system message")).to_contain_text("Sort it.")
    expect(field(page, "Ask it").get_by_role("option")).to_have_text(["As it was trained"])
    type_in(page, "subject", 'A "big" one')
    type_in(page, "body", "the storm")
    page.keyboard.press("Enter")
    shares = [f"{label} {share:.1%}" for label, share in labels_for('On {A "big" one} the storm').items()]
    expect(page.get_by_role("list", name="probabilities").get_by_role("listitem")).to_have_text(shares)
    assert json.loads(contents(latest(page, model))[0]) == {"subject": 'A "big" one', "body": "the storm"}
    assert contents(latest(page, "local:llama")) == ["Sort it.", 'On {A "big" one} the storm']

    visit(page, service, f"playground?model={model}&beside=local:qwen2&max_tokens=2&system=Be+brief.")
    expect(main(page)).not_to_contain_text("Sort it.")
    type_in(page, "body", "the sun")
    page.keyboard.press("Enter")
    written(page, 4)
    assert contents(latest(page, "local:qwen2")) == ["Be brief.", "On {} the sun"]
    assert contents(latest(page, model))[0] == "Be brief."

    visit(page, service, f"jobs/{job['id']}/use")
    labels = labels_for("On {Your subject} Your body")
    assert ast.literal_eval(run_the_code(page, "A request in Python"))["probabilities"] == pytest.approx(labels)


def test_a_base_gets_the_system_message_of_a_column_and_of_a_raw_template(page, service):
    rows = [["Sort it." + "!" * (n % 2), *row] for n, row in enumerate(tickets(20))]

    def beside_a_base(table, **data):
        file_id = service.upload(table, "mail.csv")
        job = service.train({"max_steps": 1, "sequence_length": 96}, training_file=file_id, data=data)
        visit(page, service, f"playground?model={job['fine_tuned_model']}&beside=local:llama&max_tokens=2")

    beside_a_base(as_csv(rows, ("system", "prompt", "completion")))
    type_in(page, "system", "Be brief.")
    type_in(page, "prompt", "the sun")
    page.keyboard.press("Enter")
    written(page, 2)
    assert contents(latest(page, "local:llama")) == ["Be brief.", "the sun"]

    beside_a_base(as_csv(tickets(20)), template="raw", system="Sort it: ")
    expect(page.get_by_role("group", name="Its own system message")).to_contain_text("Sort it:")
    send(page, "the sun")
    written(page, 4)
    assert latest(page, "local:llama")["prompt"] == "Sort it: the sun"
