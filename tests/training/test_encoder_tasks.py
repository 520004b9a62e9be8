"""Tags, a number, spans and search: their gradients, their answers, and runs on a tiny encoder."""

import json
import random
import warnings
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiletune
from tests import runs, tiny
from tests.training.test_encoders import FILLER, TOPICS
from tiletune.engine.data.tokens.dataset import Labelled
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.models.weights import Weights
from tiletune.engine.objectives import pooled, token_tags
from tiletune.engine.objectives.contrastive import ContrastiveLoss, Pair
from tiletune.engine.tasks.registry import TASKS
from tiletune.engine.text.answers import Span, spans_answer, tags_answer
from tiletune.engine.text.task import EncoderUse, NumberScale, Task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.text.words import words_of
from tiletune.engine.training import run
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.spec import Host
from tiletune.engine.training.stepper import Stepper

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

USE = EncoderUse(pooling="mean", window=16, opening=(0,), closing=(2,))
TEXTS = [np.arange(5, 5 + length, dtype=np.int32) * (at + 1) % 300 + 5 for at, length in enumerate((4, 40, 9))]
LOSSES = {
    "tags": (pooled.TagLoss, 3, [np.array(marks) for marks in ([1, 0, 1], [0, 0, 0], [0, 1, 0])]),
    "number": (pooled.NumberLoss, 1, [0.5, -1.5, 2.0]),
    "spans": (token_tags.TokenLoss, 3, [text % 3 for text in TEXTS]),
    "search": (ContrastiveLoss, 0, [Pair(2, at, frozenset([at])) for at in range(3)]),
}
WORDS = {word: topic for topic, words in TOPICS.items() for word in words.split()}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("encoder") / "bert", "bert")


def stepper_of(bert, loss, outputs):
    backend = choose_backend(Host(), "cpu")
    stepper = Stepper(Weights(bert), backend, runs.hyperparameters(), None, 0, loss(USE), outputs=outputs)
    for parameter in stepper.head_parameters.values():
        parameter.values[...] = np.random.default_rng(0).normal(0, 0.2, parameter.values.shape)
    return stepper


@pytest.mark.parametrize("task", LOSSES)
def test_each_gradient_is_the_slope_of_its_loss_across_windows_and_passes(bert, task, monkeypatch):
    for module in (pooled, token_tags):
        monkeypatch.setattr(module, "PASS_TOKENS", 24)
    loss, outputs, targets = LOSSES[task]
    stepper, examples = stepper_of(bert, loss, outputs), list(map(Labelled, TEXTS, targets))
    stepper.backward(examples)
    names = ["bert.encoder.layer.0.attention.self.value.weight", "bert.encoder.layer.1.output.dense.weight"]
    for parameter in (*map(stepper.parameters.get, names), *stepper.head_parameters.values()):
        gradient, start, ends = parameter.dense_gradient().copy(), parameter.values.copy(), []
        for sign in (1, -1):
            parameter.values[...] = start + sign * 3e-3 * gradient / np.linalg.norm(gradient)
            ends.append(sum(map(stepper.summed_loss, stepper.passes(examples))) / stepper.objective.count(examples))
        parameter.values[...] = start
        assert (ends[0] - ends[1]) / 6e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.01)


def test_no_passage_of_a_querys_own_is_its_negative(bert):
    stepper = stepper_of(bert, ContrastiveLoss, 0)
    same_passage = [Labelled(np.append(query, TEXTS[2]), Pair(1, 0, frozenset([0]))) for query in (7, 8)]
    same_query = [Labelled(np.append(7, TEXTS[at]), Pair(1, at, frozenset([0, 2]))) for at in (0, 2)]
    assert stepper.summed_loss(same_passage) == stepper.summed_loss(same_query) == 0
    assert stepper.summed_loss([same_passage[0], Labelled(np.append(9, TEXTS[0]), Pair(1, 1, frozenset([1])))]) > 0.01


@given(st.integers(1, 200), st.integers(3, 70))
def test_each_token_counts_in_one_window_that_has_its_neighbours(length, window):
    text, use = np.arange(10, 10 + length), USE.model_copy(update={"window": window})
    windows = list(token_tags._windows(text, use))
    assert [token for each in windows for token in each.tokens[each.own]] == text.tolist()
    assert all(len(each.tokens) <= window for each in windows)
    margin = (window - 2) // 8
    assert all(len(a.tokens) - 1 - a.own.stop >= margin <= b.own.start - 1 for a, b in pairwise(windows))


@pytest.mark.parametrize(
    ("text", "offsets", "expected"),
    [
        ("Johnson, 7pm", [(0, 4), (4, 7), (7, 8), (8, 10), (10, 12)], ["Johnson", ",", "7", "pm"]),
        ("Zoe\u0308 Jose\u0301s", [(0, 3), (5, 9), (10, 11)], ["Zoe\u0308", "Jose\u0301s"]),
        ("a  😕😕 b", [(0, 1), (1, 2), (2, 4), (3, 4), (4, 5), (5, 7)], ["a", "😕", "😕", "b"]),
        ("👩🏽\u200d💻!", [(0, 1), (1, 2), (3, 4), (4, 5)], ["👩🏽\u200d💻", "!"]),
        ("東京へ", [(0, 2), (2, 3)], ["東京", "へ"]),
    ],
)
def test_tokens_make_words_in_any_script(text, offsets, expected):
    words = words_of(text, list(range(len(offsets))), offsets)
    assert [text[start:end] for start, end in zip(words.starts, words.ends, strict=True)] == expected


def report_of(task, rows):
    scorer = TASKS[task.name].scorer(task)
    for expected, predicted, *fields in rows:
        scorer.add(expected, Prediction(predicted=predicted, right=expected == predicted, **dict(fields)))
    return scorer.report()


def test_the_scores_are_those_worked_out_by_hand():
    rows = [(tags_answer(have), tags_answer(given)) for have, given in (("ab", "a"), ("", ""), ("b", "bc"), ("a", "a"))]
    scores = report_of(Task(name="tags", labels=("a", "b", "c")), rows).scores
    assert [scores[name] for name in ("micro_f1", "macro_f1", "exact_match")] == pytest.approx([0.75, 5 / 9, 0.5])

    text, ann, bo = "Ann and Bo Li", Span(0, 3, "name"), Span(8, 13, "name")
    row = spans_answer([ann, bo], text), spans_answer([ann, Span(4, 7, "name"), Span(8, 10, "name")], text)
    report = report_of(Task(name="spans", labels=("name",)), [(*row, ("hidden", (ann, Span(4, 10, "name"))))])
    assert [report.scores[name] for name in ("span_f1", "precision", "recall")] == pytest.approx([0.4, 1 / 3, 0.5])
    assert report.redaction_missed == 0.5

    far = 1e9  # where squares would swallow the differences
    pairs = [(far + x, far + y) for x, y in ((1, 2), (2, 2), (3, 5), (6, 5))]
    task = Task(name="number", scale=NumberScale(mean=far + 2, spread=1, mean_error=1))
    report = report_of(task, [(repr(x), repr(y), ("interval", (y - 1, y + 1))) for x, y in pairs])
    expected = [np.corrcoef([1, 2, 3, 6], [2, 2, 5, 5])[0, 1], 1, 1.5**0.5]
    assert [report.scores[name] for name in ("pearson", "mae", "rmse")] == pytest.approx(expected)
    assert (report.mean_mae, report.within_interval, report.points) == (1.5, 0.75, tuple(pairs))

    report = report_of(
        Task(name="search"), [("p", "p", ("rank", 1)), ("p", "q", ("rank", 5)), ("p", "q", ("rank", 10)), ("p", "q")]
    )
    assert [report.scores[name] for name in ("recall_at_1", "recall_at_5", "mrr")] == pytest.approx([0.25, 0.5, 0.325])


def test_an_f1s_interval_covers_the_truth_about_as_often_as_it_says():
    draw, task, covered = random.Random(0), Task(name="tags", labels=tuple("abcd")), 0
    for _ in range(300):
        # A row is all right or half right, so its tags are not independent. The true F1 is 0.8.
        rows = [(tags_answer("ab"), tags_answer("ab" if draw.random() < 0.6 else "ac")) for _ in range(40)]
        low, high = report_of(task, rows).interval
        covered += low <= 0.8 <= high
    assert covered >= 0.93 * 300


def rows_for(task, count, seed=0):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        own = draw.sample(list(WORDS), 1 if task == "search" else draw.randint(0, 3))
        words = draw.sample([*own, *draw.choices(FILLER, k=4)], len(own) + 4)
        text = " ".join(words)
        if task == "tags":
            rows.append({"text": text, "tags": [WORDS[word] for word in own]})
        elif task == "number":
            rows.append({"text": text, "price": 1000.5 + 10 * sum(WORDS[word] == "money" for word in own)})
        elif task == "spans":
            text = f"{' '.join(draw.choices(FILLER, k=draw.randrange(56)))} 😕\r\n{text}"  # at any place in a window
            spans = [{"start": (at := text.index(word)), "end": at + len(word), "label": WORDS[word]} for word in own]
            rows.append({"text": text, "spans": spans})
        else:
            rows.append({"query": text, "passage": f"all about the {list(WORDS)[list(WORDS).index(own[0]) - 1]}"})
    return rows


@pytest.fixture(scope="module")
def trained(bert, tmp_path_factory):
    models = {}

    def model_for(task):
        if task not in models:
            fields = {"task": task, "model": bert, "learning_rate": 2e-3, "n_epochs": 20 if task == "search" else 5}
            models[task] = tiletune.train(rows_for(task, 400), output=tmp_path_factory.mktemp(task) / "out", **fields)
        return models[task]

    return model_for


@pytest.mark.parametrize("task", LOSSES)
def test_fine_tuning_learns_each_task_and_new_rows_bear_its_score_out(trained, task):
    model = trained(task)
    evaluation = model.evaluate(rows_for(task, 200, seed=1))
    name, score = next(iter(evaluation.scores.items()))
    assert (model.task, name) == (task, model.results.score_name)
    assert min(score, model.results.chosen_score) > 0.9
    assert evaluation.interval[0] <= score <= evaluation.interval[1]
    assert model.results.chosen_score >= model.results.initial_score
    assert model.predict("", passages=["a"] if task == "search" else None)[0].error.code == "blank_input"
    with pytest.raises(tiletune.EngineError, match="writes no text"):
        model.generate("the lamp")


def test_tags_may_be_none_and_have_a_confidence_that_can_be_held_to(trained):
    both, none = trained("tags").predict(["the lamp and my refund is", "it was for the"], min_precision=0.8)
    assert (both.prediction, none.prediction) == (["goods", "money"], [])
    assert [tag for tag, each in sorted(both.probabilities.items()) if each > 0.5] == both.prediction
    evaluation = trained("tags").evaluate(rows_for("tags", 200, seed=1), min_precision=0.8)
    assert evaluation.precision >= 0.8 and evaluation.coverage > 0.5


def test_a_number_comes_in_its_own_units_with_an_interval_that_holds(trained):
    (own,) = trained("number").predict("my refund is for the card of")
    assert own.interval[0] < own.prediction < own.interval[1] and own.prediction == pytest.approx(1020.5, abs=5)
    evaluation = trained("number").evaluate(rows_for("number", 400, seed=1))
    assert 0.88 < evaluation.within_interval < 1 and evaluation.scores["mae"] < evaluation.mean_mae / 2
    with pytest.raises(tiletune.EngineError, match="min_precision needs"):
        trained("number").predict("the card", min_precision=0.9)


def test_spans_count_code_points_through_a_text_of_many_windows_and_are_redacted(trained):
    text = " 😕\r\nthe lamp is for my refund of it " * 40
    (own,) = trained("spans").predict(text)
    assert all(text[span["start"] : span["end"]] == span["text"] for span in own.prediction)
    assert [span["text"] for span in own.prediction if span["text"] in WORDS] == ["lamp", "refund"] * 40
    with pytest.warns(UserWarning, match=r"On held-out rows, the redaction missed \d+ of \d+ spans"):
        (hidden,) = trained("spans").predict(text[:36], redact=True)
    assert hidden.redacted == " 😕\r\nthe [goods] is for my [money] of it "
    assert "lamp" not in repr(hidden)
    with pytest.raises(tiletune.EngineError, match="can redact"):
        trained("tags").predict(text, redact=True)


def test_spans_that_overlap_or_cut_a_word_are_counted(bert, tmp_path):
    spans = [{"start": start, "end": end, "label": "goods"} for start, end in ((0, 8), (4, 8), (13, 15))]
    rows = [{"text": "the lamp and sofa", "spans": spans}, *rows_for("spans", 20)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tiletune.train(rows, output=tmp_path / "out", model=bert, max_steps=1)
    told = [str(each.message) for each in caught]
    assert [
        sum(word in each and "1 span, the first in" in each for each in told) for word in ("overlap", "misaligned")
    ] == [1, 1]


def test_a_search_ranks_given_passages_by_the_cosines_of_its_embeddings(trained):
    model, passages = trained("search"), [f"all about the {word}" for word in WORDS]
    (own,) = model.predict("is it for my lamp", passages=[*passages, passages[0].upper()])
    cosines = model.embed(passages) @ model.embed("is it for my lamp")[0]
    assert [found.index for found in own.passages] == np.argsort(-cosines)[:5].tolist()
    assert (own.prediction, own.passages[0].similarity) == (
        "all about the sofa",
        pytest.approx(cosines.max(), abs=1e-6),
    )
    assert np.linalg.norm(model.embed(passages, dimensions=7), axis=1) == pytest.approx(1, abs=1e-6)
    with pytest.raises(tiletune.EngineError, match="no passages to search"):
        model.predict("the lamp")


def test_a_query_is_right_if_any_of_its_passages_comes_first(trained):
    model, passages = trained("search"), [f"all about the {word}" for word in WORDS]
    best, second, *_, fifth = (found.text for found in model.predict("my lamp", passages=passages)[0].passages)
    for own, mrr in (([fifth, best], 1), ([fifth, second], 0.5)):
        assert model.evaluate([{"query": "my lamp", "positive": own}], passages=passages).scores["mrr"] == mrr


def test_a_search_that_training_spoils_ends_as_its_base(bert, tmp_path):
    rows = [{"query": row["text"], "passage": f"{row['text']} lamp"} for row in rows_for("tags", 100)]
    model = tiletune.train(rows, output=tmp_path / "out", model=bert, task="search", learning_rate=1.0, max_steps=4)
    assert model.results.chosen_step == 1 and model.results.score < model.results.initial_score
    assert np.array_equal(model.embed("the lamp"), tiletune.load(bert).embed("the lamp"))


@pytest.mark.parametrize("lora", [None, {}], ids=["full", "lora"])
@pytest.mark.parametrize("task", LOSSES)
def test_a_run_that_is_stopped_at_every_step_ends_with_the_same_bits(bert, tmp_path, task, lora, monkeypatch):
    fields, whole = {"model": bert, "task": task, "max_steps": 4, "lora": lora}, run.train
    tiletune.train(rows_for(task, 60), output=tmp_path / "whole", **fields)

    def in_stretches(spec, directory, host, _):
        for step in range(1, 5):
            seen = []
            for event in whole(spec, directory, host, lambda: "for_now" if step in seen and step < 4 else None):  # noqa: B023
                seen += [event.row.step] if hasattr(event, "row") else []
        yield event

    monkeypatch.setattr(run, "train", in_stretches)
    tiletune.train(rows_for(task, 60), output=tmp_path / "parts", **fields)
    checksums = [
        json.loads((tmp_path / name / "tiletune_export.json").read_text())["checksums"] for name in ("whole", "parts")
    ]
    assert checksums[0] == checksums[1]


@pytest.mark.parametrize("task", LOSSES)
def test_a_causal_model_is_refused_with_the_cure(models, tmp_path, task):
    with pytest.raises(tiletune.EngineError, match=r"needs an encoder.*all-MiniLM"):
        tiletune.train(rows_for(task, 40), output=tmp_path / "out", model=models["llama"], task=task)


def test_a_word_is_found_in_what_the_tokenizer_drops_or_lowers(bert):
    text = "Zoë\x00 REFUND\u00ad 😕 x"
    words = load_tokenizer(bert).words(text)
    assert [text[start:end] for start, end in zip(words.starts, words.ends, strict=True)] == [
        "Zoë",
        "REFUND",
        "😕",
        "x",
    ]
