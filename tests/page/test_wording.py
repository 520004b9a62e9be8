"""No name of the API's reaches the user: not in a label, and not in any sentence that the service can say."""

import ast
import re
from pathlib import Path

from tests.page.driving import visit
from tiletune.app.planning.field_names import models_in
from tiletune.app.planning.job_request import JobRequest

ROOT = Path(__file__).parents[2]
# The command line has its own words, and the others write files or answer requests that the page never sends.
NOT_FOR_THE_PAGE = re.compile(r"app/cli/|engine/paper/|engine/export/(card|ollama)|app/schemas/client_fields")
NO_SETTINGS = ("method", "integrations")  # they are there for OpenAI's clients


def settings_of(model, prefix=""):
    for name, field in model.model_fields.items():
        inner = next(models_in(field.annotation), None)
        if name not in NO_SETTINGS:
            yield from settings_of(inner, f"{name}.") if inner else [prefix + name]


def sentences_in(node):
    """Yields the strings of several words in some source, but for docstrings and the API's reference."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.keyword) and node.arg in ("description", "summary"):
        return
    if isinstance(node, ast.JoinedStr | ast.Constant):
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        text = "".join(str(piece.value) if isinstance(piece, ast.Constant) else "X" for piece in pieces)
        if text.count(" ") > 1:
            yield text
        return
    for child in ast.iter_child_nodes(node):
        yield from sentences_in(child)


def through(page, service, module, function, texts):
    visit(page, service, "machines")
    script = f"async (texts) => texts.map((await import('/static/page/lib/{module}.js')).{function})"
    return page.evaluate(script, texts)


def test_every_setting_has_a_label(page, service):
    names = list(settings_of(JobRequest))
    assert not set(names) & set(through(page, service, "settings", "labelOf", names))


def test_no_sentence_of_the_service_keeps_a_fields_name(page, service):
    paths = [path for folder in ("app", "engine") for path in (ROOT / folder).rglob("*.py")]
    paths = [path for path in paths if not NOT_FOR_THE_PAGE.search(path.as_posix())]
    sentences = [text for path in paths for text in sentences_in(ast.parse(path.read_text("utf-8")))]
    settings = [*settings_of(JobRequest), "early_stopping", "fine_tuned_model", "max_tokens"]
    names = {name for setting in settings for name in (setting, setting.rpartition(".")[2]) if re.search("[._]", name)}
    raw = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b|\btask (to )?'|\b[Ss]et task\b")
    assert sum(bool(raw.search(text)) for text in sentences) > 80
    assert not list(filter(raw.search, through(page, service, "wording", "inPageWords", sentences)))


def test_values_get_the_pages_words_too_and_the_users_own_words_stay(page, service):
    expected = {
        'With hyperparameters.n_epochs=2, model="gpt2": `lora.rank` is wrong: it should be a valid integer.': (
            'With “Epochs” 2, “Base model” "gpt2": “LoRA rank” is wrong: it should be a whole number.'
        ),
        'Set data.template to "raw", or set data.header to false.': (
            "Set “Layout of pairs” to “As typed”, or set “First row” to “A row of data”."
        ),
        "data.label_column implies the task 'label', not 'json'.": (
            "“Answer column” implies the task “Labels”, not “JSON objects”."
        ),
        "my-batch_size/max_steps.csv: the file's column 'old max_steps here' isn't in data.prompt_template.": (
            "my-batch_size/max_steps.csv: the file's column 'old max_steps here' isn't in “Prompt template”."
        ),
    }
    assert through(page, service, "wording", "inPageWords", list(expected)) == list(expected.values())
