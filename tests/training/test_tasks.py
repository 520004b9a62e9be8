"""What a run does differently for labels, and how it fits its steps to a time."""

import pytest

from tests import runs
from tests.files import table
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.word_dropout import PromptDropout
from tiletune.engine.evaluation.scores import Report
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training import events, fitting
from tiletune.engine.training.checkpoints import RunState
from tiletune.engine.training.spec import Budget
from tiletune.engine.training.validation import Measured, Validation


@pytest.fixture
def tickets(tmp_path):
    labels = ["1 is common"] * 20 + ["2 is rare, and has a long name"]
    rows = [(f"Ticket {number} is about the oven and the bread", labels[number % 21]) for number in range(420)]
    (tmp_path / "a.csv").write_text(table([("text", "label"), *rows]))
    return tmp_path / "a.csv"


def test_most_rows_of_a_common_label_end_where_it_is_told_from_the_others(models, tickets, tmp_path):
    data = runs.dataset(tickets, models["gpt2"], tmp_path / "cache", validation_fraction=0)
    tokenizer = load_tokenizer(models["gpt2"], data.chat_template)
    examples = type_of(data.task).training_examples(data, tokenizer)
    trained = [tokenizer.decode(e.targets[e.targets >= 0]) for e in map(examples.__getitem__, range(len(examples)))]
    assert set(trained) == {" 1", " 1 is common<|endoftext|>", " 2 is rare, and has a long name<|endoftext|>"}
    assert trained.count(" 1") == pytest.approx(400 * 3 / 5, abs=15)


def test_word_dropout_leaves_out_whole_words_of_the_text_and_others_at_each_step(models, tickets, tmp_path):
    data = runs.dataset(tickets, models["gpt2"], tmp_path / "cache", system="Route it.")
    tokenizer, example = load_tokenizer(models["gpt2"], data.chat_template), data.train[0]
    dropout, texts = PromptDropout(0.25, data, tokenizer, seed=0), []
    opening, closing = "Route it.\n\nText: Ticket", "\nLabel: 1 is common"
    whole = tokenizer.decode(example.inputs).removeprefix(opening).removesuffix(closing).split()
    for step in (*range(200), 0):
        (thinned,) = dropout.apply([example], step)
        text = tokenizer.decode(thinned.inputs)
        assert (text.startswith(opening), text.endswith(closing)) == (True, True)
        assert thinned.targets[-example.trained_tokens :].tolist() == example.targets[example.targets >= 0].tolist()
        texts.append(text.removeprefix(opening).removesuffix(closing).split())
    assert {word for text in texts for word in text} == set(whole)
    assert sum(map(len, texts)) / len(texts) / len(whole) == pytest.approx(0.75, abs=0.03)
    assert texts[0] == texts[-1] != texts[1]


def test_the_length_of_a_trimmed_text_does_not_give_its_label_away(models, tickets, tmp_path):
    data = runs.dataset(tickets, models["gpt2"], tmp_path / "cache", 40)
    assert data.summary.trimmed.count == 420
    openings = {True: set(), False: set()}
    for example in map(data.train.__getitem__, range(len(data.train))):
        openings[example.trained_tokens > 12].add(example.untrained_opening)
    assert max(openings[True]) == max(openings[False])


def test_the_default_length_trims_no_row_when_it_is_given(models, tickets, tmp_path):
    tickets.write_text(tickets.read_text() + "A far longer ticket than any other " * 3 + ",1 is common\n")
    first = runs.dataset(tickets, models["gpt2"], tmp_path / "cache").summary
    again = runs.dataset(tickets, models["gpt2"], tmp_path / "cache", first.sequence_length).summary
    assert (again.trimmed.count, again.fingerprint) == (0, first.fingerprint)


def test_a_label_run_resumes_to_the_same_bits_and_scores(models, tickets, tmp_path):
    spec = runs.spec(models["llama"], tmp_path / "cache", tickets, {"sequence_length": 64, "word_dropout": 0.2})
    assert Dataset(spec.dataset_folder).task.name == "label"
    whole = runs.rows(runs.run(spec, tmp_path / "whole"))
    runs.run(spec, tmp_path / "parts", stop_after=4)
    last = runs.rows(runs.run(spec, tmp_path / "parts"))[-1]
    assert (last.valid_loss, last.valid_score) == (whole[-1].valid_loss, whole[-1].valid_score)
    assert runs.final_weights(tmp_path / "parts") == runs.final_weights(tmp_path / "whole")


def test_a_held_out_label_that_training_lacks_is_never_right(models, tmp_path):
    for name, labels in (("train", ["yes", "no"]), ("held", ["yes sir", "not"])):
        rows = [{"text": f"{name} {number}", "label": label} for number in range(6) for label in labels]
        (tmp_path / f"{name}.jsonl").write_text(runs.jsonl(rows))
    data = runs.dataset(tmp_path / "train.jsonl", models["gpt2"], tmp_path / "cache", 32, tmp_path / "held.jsonl")
    assert any("12 of these rows cannot be predicted rightly" in warning for warning in data.summary.warnings)
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h={"max_steps": 1})
    seen = runs.run(spec.model_copy(update={"dataset_folder": data.folder}), tmp_path / "run")
    assert (seen[-1].results.score, seen[-1].results.score_rows) == (0, 12)
    assert seen[-1].results.valid_loss == pytest.approx(13.8155, abs=1e-4)
    assert "lacks the label of 12 of the 12 scored rows" in runs.of(events.Notice, seen)[0].message


def test_the_fitted_length_leaves_time_for_evaluations_and_the_end(models, tmp_path):
    spec = runs.spec(models["gpt2"], tmp_path, budget=Budget(seconds=1000, fit=True), eval_every=10)
    state = RunState(row=events.MetricsRow(step=20), results=events.Results(seconds=50), evaluation_seconds=9)
    assert fitting.steps_that_fit(spec, state, [2, 2, 30], save_seconds=1) == 20 + (960 - 50 - 10) // 3


def test_a_fitted_length_is_chosen_once_and_the_schedule_ends_with_it(models, tmp_path, monkeypatch):
    lengths = iter([9, 30])
    monkeypatch.setattr(fitting, "steps_that_fit", lambda *_: next(lengths))
    h = {"max_steps": 100, "warmup_steps": 5, "lr_schedule": "linear"}
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h=h, budget=Budget(seconds=1e6, fit=True))
    seen = runs.run(spec, tmp_path / "run", stop_after=7) + runs.run(spec, tmp_path / "run")
    assert runs.of(events.Fitted, seen) == [events.Fitted(total_steps=9)]
    assert (runs.rows(seen)[-1].step, runs.rows(seen)[-1].learning_rate) == (9, pytest.approx(3e-3 / 4))
    assert seen[-1].results.end_reason == "completed"


def test_a_pause_in_the_warm_up_does_not_delay_the_choice_of_a_fitted_length(models, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "steps_that_fit", lambda *_: 9)
    h = {"max_steps": 100, "warmup_steps": 5, "lr_schedule": "linear"}
    fitted = runs.spec(models["gpt2"], tmp_path / "cache", h=h, budget=Budget(seconds=1e6, fit=True))
    runs.run(fitted, tmp_path / "fitted", stop_after=4)
    runs.run(fitted, tmp_path / "fitted")
    runs.run(runs.spec(models["gpt2"], tmp_path / "cache", h=h | {"max_steps": 9}), tmp_path / "given")
    assert runs.final_weights(tmp_path / "fitted") == runs.final_weights(tmp_path / "given")


def test_a_long_held_out_row_with_a_short_unknown_label_is_scored_within_the_context(models, tickets, tmp_path):
    tickets.write_text(tickets.read_text().replace("1 is common", "1 is common and has a long name too"))
    (tmp_path / "b.csv").write_text(
        table([("text", "label"), ("oven " * 300, "x"), ("a", "2 is rare, and has a long name")])
    )
    data = runs.dataset(tickets, models["gpt2"], tmp_path / "cache", 256, tmp_path / "b.csv")
    spec = runs.spec(models["gpt2"], tmp_path / "cache", h={"max_steps": 1, "sequence_length": 256})
    seen = runs.run(spec.model_copy(update={"dataset_folder": data.folder}), tmp_path / "run")
    assert seen[-1].results.score_rows == 2


def test_patience_goes_by_the_score_though_the_loss_falls(models, tickets, tmp_path, monkeypatch):
    figures = iter([(0.1, 3.0), (0.8, 2.0), (0.8, 1.9), (0.7, 1.0), (0.6, 0.5)])

    def measure(*_):
        score, loss = next(figures)
        return Measured(loss, Report(rows=9, scores={"accuracy": score}, interval=(0, 1)))

    monkeypatch.setattr(Validation, "measure", measure)
    h = {"sequence_length": 64}
    spec = runs.spec(models["gpt2"], tmp_path / "cache", tickets, h, eval_every=1, budget=Budget(patience=2))
    last = runs.run(spec, tmp_path / "run")[-1]
    assert (last.step, last.results.end_reason, last.results.best_step) == (4, "patience", 2)
