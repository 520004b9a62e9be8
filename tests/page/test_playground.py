"""The Playground: any model, several turns, a Stop that is immediate, and code that gives the same reply."""

import json

import psutil
from playwright.sync_api import expect

from tests import tiny
from tests.evaluating import as_csv, tickets
from tests.page.driving import button, field, main, run_the_code, type_in, until, visit


def send(page, text):
    type_in(page, "Prompt", text)
    with page.expect_request("**/completions") as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def test_a_base_model_holds_a_conversation_that_its_code_repeats(page, service):
    visit(page, service, "playground?model=local:llama")
    field(page, "Ask it").select_option(label="As a conversation")
    page.get_by_text("System message, seed").click()
    for label, text in (("System message", "Be brief."), ("Seed", "7"), ("Most tokens", "many")):
        type_in(page, label, text)
    send(page, "Wind")
    expect(page.get_by_role("alert")).to_contain_text("“Most tokens” is wrong")
    type_in(page, "Most tokens", "6")
    button(page, "Try again").click()
    expect(page.locator(".reply")).to_contain_text("seed 7 · cut at its most tokens")
    expect(button(page, "Stop")).to_be_disabled()
    first = page.locator(".written").text_content()

    body = send(page, "Rain")
    assert [message["content"] for message in body["messages"]] == ["Be brief.", "Wind", first, "Rain"]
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


def test_a_label_model_beside_another_is_asked_as_it_was_scored(page, service, label_job):
    model, bodies = label_job["fine_tuned_model"], []
    page.route("**/completions", lambda route: bodies.append(route.request.post_data_json))
    visit(page, service, f"playground?model=local:gpt2&beside={model}&seed=1")
    send(page, "3: the sun")
    until(page, lambda: len(bodies) == 2)
    assert {
        "model": model,
        "messages": [{"role": "user", "content": "3: the sun"}],
        "seed": 1,
        "stream": True,
    } in bodies


def test_stop_reaches_a_model_that_reads_a_long_prompt_and_the_reply_stays_in_sight(page, service):
    tiny.write_model(service.data_dir / "models/long", "llama", max_position_embeddings=400_000)
    visit(page, service, "playground?model=local:long&max_tokens=3")
    send(page, "Wind")
    expect(page.locator(".reply")).to_contain_text("cut at")
    model = psutil.Process(service.process("tasks.generation").pid)
    began = model.cpu_times().user

    field(page, "Prompt").click()
    page.keyboard.insert_text("zq " * 30_000)  # it would take many minutes to read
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
    model, bodies = job["fine_tuned_model"], {}

    def labels_for(prompt):
        asked = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        return service.post("/v1/chat/completions", asked)["choices"][0]["label_probabilities"]

    def record(route):
        bodies[route.request.post_data_json["model"]] = route.request.post_data_json["messages"]
        route.continue_()

    page.route("**/completions", record)
    visit(page, service, f"playground?model={model}&beside=local:llama&max_tokens=20&mode=text")
    expect(page.get_by_role("group", name="Its own system message")).to_contain_text("Sort it.")
    type_in(page, "subject", 'A "big" one')
    type_in(page, "body", "the storm")
    page.keyboard.press("Enter")
    shares = [f"{label} {share:.1%}" for label, share in labels_for('On {A "big" one} the storm').items()]
    expect(page.get_by_role("list", name="probabilities").get_by_role("listitem")).to_have_text(shares)
    assert json.loads(bodies[model][0]["content"]) == {"subject": 'A "big" one', "body": "the storm"}
    assert [message["content"] for message in bodies["local:llama"]] == ["Sort it.", 'On {A "big" one} the storm']

    visit(page, service, f"jobs/{job['id']}/use")
    labels = labels_for("On {Your subject} Your body")
    assert run_the_code(page, "A request in Python") == max(labels, key=labels.get)
