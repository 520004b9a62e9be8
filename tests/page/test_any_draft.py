"""After any series of drops, picks and reloads, New job sends what its form shows, and has lost no choice."""

import random
import re

import pytest
from playwright.sync_api import expect

from tests.evaluating import as_csv, tickets
from tests.files import workbook
from tests.live import JOBS
from tests.page.driving import NEW_JOB, button, choose, drop, field, link, main, posted, type_in, visit

STEPS = 24
COLUMNS = ["ref", "text", "note", "category"]
CELLS = [[f"T-{n}", text, f"We saw {text}", label] for n, (text, label) in enumerate(tickets(40))]
TYPED = {
    "Name": {"tickets (v2)": "tickets (v2)", "a&b=c?d#e%": "a&b=c?d#e%"},
    "System message": {"Be brief.": "Be brief."},
    "Prompt template": {"{note} + {text}": "{note} + {text}"},
    "Learning rate": {"0,001": 0.001, "3e-4": 0.0003},
    "LoRA rank": {"2": 2, "4": 4},
}
PLACES = {
    "Name": "suffix",
    "System message": "data.system",
    "Prompt template": "data.prompt_template",
    "Learning rate": "hyperparameters.learning_rate",
    "LoRA rank": "lora.rank",
}
ROLES = ["Task", "Input column", "Answer column", "Validation input column", "Validation answer column"]
PICKED = [*ROLES, "Sheet", "Validation sheet", "First row", "Train"]
# Gives each control that can be used by its label, and the files by the titles of their drop zones.
READ_THE_FORM = """() => {
    const labels = [...document.querySelectorAll("main label[for]")].filter(({ control }) => !control.disabled);
    const [training, validation] = [...document.querySelectorAll(".drop .lead")].map(
        (title) => title.textContent.match(/\\w+\\.(csv|xlsx)/)?.[0] ?? "");
    const values = Object.fromEntries(labels.map((label) => [label.textContent, label.control.value]));
    return { ...values, training, validation };
}"""


def request_for(form):
    """Returns the request that the manual promises for a form, by dotted names and with its files' names."""
    form = {label: value for label, value in form.items() if value}
    request = {"model": form["Base model"], "hyperparameters.max_steps": int(form["Steps"]), "task": form.get("Task")}
    request |= {"training_file": form["training"], "validation_file": form.get("validation")}
    request |= {PLACES[label]: TYPED[label][form[label]] for label in TYPED if label in form}
    is_pair = form.get("Task") in ("reply", "json")
    for group, word in (("data", ""), ("validation_data", "validation ")):
        sheet, header, question, answer = (
            form.get((word + label).capitalize()) for label in ("sheet", "first row", "input column", "answer column")
        )
        request |= {
            f"{group}.sheet": sheet,
            f"{group}.header": header and header == "true",
            f"{group}.{'prompt' if is_pair else 'text'}_column": question,
            f"{group}.{'completion' if is_pair else 'label'}_column": answer,
        }
    request["lora"] = "Train" in form or None
    return {name: value for name, value in request.items() if value is not None}


def as_sent(service, body):
    request = {"lora": True} if "lora" in body else {}
    for name, value in body.items():
        if isinstance(value, dict):
            request |= {f"{name}.{inner}": each for inner, each in value.items()}
        else:
            request[name] = service.get(f"/v1/files/{value}")["filename"] if name.endswith("_file") else value
    return request


class User:
    """Does things at random, and remembers what it chose."""

    def __init__(self, page, seed):
        self.page, self.random, self.chosen, self.files = page, random.Random(seed), {}, 0

    def settled_form(self):
        """Waits for the service's verdict and the files' names, and reads the form."""
        expect(self.page.locator(".start-bar")).to_contain_text(re.compile("estimated|Show the field|Try again"))
        for role in self.chosen.keys() & {"training", "validation"}:
            expect(main(self.page)).to_contain_text(self.chosen[role])
        return self.page.evaluate(READ_THE_FORM)

    def add_a_file(self, role=None):
        role = role or self.random.choice(["training", "validation"])
        self.files += 1
        order = self.random.sample(range(4), 4)
        header, *rows = ([row[place] for place in order] for row in [COLUMNS, *CELLS])
        if self.random.random() < 0.3:
            self.chosen[role] = f"book{self.files}.xlsx"
            content = workbook(May=[header, *rows], June=[header, *rows[:30]])
            choose(self.page, self.chosen[role], content, f"Choose a {'validation ' * (role == 'validation')}file")
        else:
            self.chosen[role] = f"table{self.files}.csv"
            card = self.page.get_by_role("group", name="Validation file") if role == "validation" else None
            drop(self.page, self.chosen[role], as_csv(rows, header).decode(), card)
        expect(main(self.page)).to_contain_text(self.chosen[role])

    def pick(self, form):
        label = self.random.choice([label for label in PICKED if label in form])
        values = field(self.page, label).evaluate("node => [...(node.options ?? [node])].map(({ value }) => value)")
        # Most series would soon end in a refusal that stays, and send nothing more.
        values = [value for value in values if value not in ("json", "false", "ref")]
        if label.lower().endswith("answer column") and "category" in values:
            values = ["category", "category", "note"]
        if len(values) > 1:
            self.chosen[label] = self.random.choice([value for value in values if value != form[label]])
            field(self.page, label).select_option(self.chosen[label])

    def type(self, form):
        label = self.random.choice([label for label in TYPED if label in form])
        self.chosen[label] = self.random.choice(list(TYPED[label]))
        if not field(self.page, label).is_visible():
            self.page.get_by_text("More settings").click()
        type_in(self.page, label, self.chosen[label])

    def leave_and_return(self):
        link(self.page, "Machines").click()
        expect(field(self.page, "Base model")).to_have_count(0)
        self.page.go_back() if self.random.random() < 0.5 else link(self.page, "New job").click()

    def act(self, form):
        acts = [lambda: self.pick(form), lambda: self.type(form), self.add_a_file, self.page.reload]
        self.random.choices([*acts, self.leave_and_return], weights=[5, 2, 2, 1, 1])[0]()


@pytest.mark.parametrize("seed", [0, 1])
def test_the_request_is_what_the_form_shows(page, service, seed):
    fault = {"message": "The queue is full.", "type": "server_error", "param": None, "code": "full"}
    page.route(f"**{JOBS}", lambda route: route.fulfill(status=507, json={"error": fault}))
    visit(page, service, NEW_JOB)
    expect(button(page, "Choose a file")).to_be_visible()
    user, sent = User(page, seed), set()
    user.add_a_file("training")
    for step in range(STEPS):
        form = user.settled_form()
        user.chosen |= {label: form[label] for label in ROLES if form.get(label) and not user.chosen.get(label)}
        still_shown = user.chosen.keys() & form.keys()
        assert {label: form[label] for label in still_shown} == {label: user.chosen[label] for label in still_shown}
        if button(page, "Start training").is_enabled():
            with page.expect_request(f"**{JOBS}"):
                button(page, "Start training").click()
            request = posted(page, JOBS)[-1]
            assert as_sent(service, request) == request_for(form), f"at step {step}"
            expect(page.get_by_role("alert")).to_have_text(fault["message"])
            sent.add(repr(request))
        user.act(form)
    assert len(sent) >= STEPS // 4
