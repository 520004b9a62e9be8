"""What a download keeps of how its model is asked, and what it leaves behind."""

import json

import gguf
import pytest

from tests import templates, tiny
from tests.exporting import CARD, CHECKPOINT, FORMS, asked_in_a_form, export
from tiletune.engine.export.archive import contents
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.jinja import compile_template
from tiletune.engine.text.task import Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.events import Figures, Results

DATED = "{{ date_string | default('26 Jul 2024') }}" + tiny.CHATML
CLOCK = "{{ strftime_now('%Y') if strftime_now is defined }}" + DATED


def exported(model, tmp_path, kind="transformers", **columns):
    return export(Weights(model), model, kind, tmp_path / kind, **columns)


def template_of(folder, **variables):
    return compile_template((folder / "chat_template.jinja").read_text(encoding="utf-8"), variables)


@pytest.mark.parametrize("form", FORMS)
def test_the_chat_template_puts_a_text_into_the_prompt_template_as_tiletune_does(models, tmp_path, form):
    render = template_of(exported(models["llama"], tmp_path, prompt_template=form))
    for messages, prompt in asked_in_a_form(form, load_tokenizer(models["llama"])):
        assert render(messages, True) == prompt


def test_the_chat_template_takes_no_date_from_the_program_that_runs_it(tmp_path):
    model, messages = templates.write_chat_model(tmp_path / "model", CLOCK), [{"role": "user", "content": "Hi"}]
    render = template_of(exported(model, tmp_path), date_string="today", strftime_now=str)
    assert render(messages, True) == load_tokenizer(model).chat.text(messages, add_generation_prompt=True)


@pytest.mark.parametrize("template", [DATED, templates.NO_SYSTEM_OR_END], ids=["dated", "no end"])
@pytest.mark.parametrize("lost", [None, "chat_template.jinja"])
def test_tiletune_reads_from_a_saved_folder_the_template_that_was_trained(tmp_path, template, lost):
    """So neither a `local:` copy nor a job that starts from one gets what is there for other programs."""
    folder = exported(templates.write_chat_model(tmp_path / "model", template), tmp_path, prompt_template=FORMS[0])
    if lost:
        (folder / lost).unlink()
    assert load_tokenizer(folder).chat_template == template


@pytest.mark.parametrize(
    ("columns", "shown"),
    [
        ({"text_column": "text"}, "{your text}"),
        ({"prompt_template": "Sort {{it}}: {text}"}, "Sort {it}: {text}"),
        ({"prompt_template": "Subject: {subject}\n{body}"}, "Subject: {subject}\n    {body}"),
        ({"prompt_column": "question", "context_columns": ["passage"]}, "{question}\n    \n    {passage}"),
    ],
)
def test_the_card_shows_the_whole_prompt(models, tmp_path, columns, shown):
    card = (exported(models["llama"], tmp_path, **columns) / "README.md").read_text()
    assert f"    <|im_start|>user\n    {shown}<|im_end|>\n    <|im_start|>assistant\n" in card


def test_the_card_gives_the_figures_of_the_step_that_it_comes_with(models):
    def card_of(step, loss, score):
        checkpoint = CHECKPOINT.model_copy(update={"step": step, "valid_loss": loss, "valid_score": score})
        card = CARD.model_copy(update={"checkpoint": checkpoint, "results": results, "last_step": 9})
        model = models["llama"]
        return b"".join(contents(Weights(model), model, Task(name="label"), "transformers", card)["README.md"]).decode()

    last = {"valid_loss": 0.9, "score": 0.6, "score_interval": (0.5, 0.7), "best_valid_loss": 0.3, "best_score": 0.8}
    results = Results(score_name="accuracy", score_rows=50, initial_score=0.1, **last)
    results = results.choosing(3, Figures(0.3, 0.8, (0.75, 0.85)))
    chosen, final = card_of(3, 0.3, 0.8), card_of(9, 0.9, 0.6)
    for text in ("80.0% (95% interval: 75.0% to 85.0%)", "0.3000", "went on to step 9"):
        assert text in chosen
    assert not any(text in chosen for text in ("60.0%", "0.9000"))
    assert "60.0%" in final
    assert not any(text in final for text in ("80.0%", "75.0%", "0.3000", "went on"))


def test_no_path_that_a_base_was_saved_with_is_passed_on(tmp_path):
    model, path = tiny.write_model(tmp_path / "model", "llama"), "/home/ada/llama"
    saved = {"name_or_path": path, "tokenizer_file": path, "cache_dir": path, "text_config": {"_name_or_path": path}}
    for file in (model / "config.json", model / "tokenizer_config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | saved))
    assert not [file.name for file in exported(model, tmp_path).iterdir() if path.encode() in file.read_bytes()]


def test_only_a_model_with_sliding_windows_has_a_file_of_its_own_for_ollama(models, tmp_path):
    def window(file):
        return gguf.GGUFReader(folder / file).fields["gemma3.attention.sliding_window"].contents()

    folder = exported(models["gemma3"], tmp_path, "gguf")
    assert (window("model.gguf"), window("ollama.gguf")) == (8, 7)
    assert (folder / "Modelfile").read_text().startswith("FROM ./ollama.gguf\n")
    (tmp_path / "llama").mkdir()
    assert [file.name for file in exported(models["llama"], tmp_path / "llama", "gguf").glob("*.gguf")] == [
        "model.gguf"
    ]
