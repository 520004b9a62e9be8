"""An encoder's run: its first step, its folds, its windows, and what it ends with."""

import random
from string import ascii_lowercase

import numpy as np
import pytest

from tests import runs, tiny
from tests.files import table
from tiletune.engine.data.options import DataOptions
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.prepare import dataset_of
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.parent import Parent
from tiletune.engine.data.tokens.question import Question
from tiletune.engine.errors import DataError, SettingError
from tiletune.engine.export.folder import write_model
from tiletune.engine.models.registry import parse_config, read_config
from tiletune.engine.models.weights import CALIBRATION_FILE, Weights, load_model
from tiletune.engine.tasks.registry import type_of
from tiletune.engine.text.task import read_task
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training import defaults, events
from tiletune.engine.training.backend_choice import choose_backend
from tiletune.engine.training.checkpoints import Checkpoints
from tiletune.engine.training.run import train
from tiletune.engine.training.spec import Host, Lora, RunSpec

TOPICS = {"money": "refund card charged", "goods": "sofa lamp table", "post": "parcel delivery address"}
FILLER = "the a my is and to of it was for".split()  # noqa: SIM905


def rows(count, seed=0):
    draw, labels = random.Random(seed), list(TOPICS)

    def text(label):
        words = [*draw.choices(TOPICS[label].split(), k=3), *draw.choices(FILLER, k=4)]
        return " ".join(draw.sample(words, len(words))).capitalize() + "."

    return [(text(labels[row % 3]), labels[row % 3]) for row in range(count)]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("encoder") / "bert", "bert")


@pytest.fixture
def spec_for(bert, tmp_path):
    def make(data, steps=1, h=None, options=None, model=bert, **fields):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text(table([("text", "label"), *data]))
        folder = runs.dataset(path, model, tmp_path / "cache", context_length=64, **options or {}).folder
        h = runs.hyperparameters(**{"max_steps": steps, "sequence_length": 64, "learning_rate": 1e-3} | (h or {}))
        return RunSpec(model_folder=model, dataset_folder=folder, hyperparameters=h, **{"eval_every": 4} | fields)

    return make


def ask(spec, directory, step, texts):
    task, backend, tokenizer = (
        Dataset(spec.dataset_folder).task,
        choose_backend(Host()),
        load_tokenizer(spec.model_folder),
    )
    model, _ = load_model(Weights(spec.model_folder, Checkpoints(directory).folder(step)), backend)
    return (
        type_of(task).predictor(task, model, backend, tokenizer).predict([Question(tokenizer.encode(t)) for t in texts])
    )


@pytest.mark.parametrize("family", tiny.ENCODERS)
def test_the_first_step_is_a_model_that_is_scored_on_every_row_of_a_small_file(spec_for, tmp_path, family):
    spec = spec_for(rows(90), model=tiny.write_model(tmp_path / family, family))
    seen = runs.run(spec, tmp_path / "run")
    results, (row,) = seen[-1].results, runs.rows(seen)
    assert (row.step, results.initial_step, results.chosen_step, row.learning_rate) == (1, 1, 1, None)
    assert (results.score_rows, results.out_of_fold, len(Dataset(spec.dataset_folder).train)) == (90, True, 90)
    assert results.initial_score == results.chosen_score > 0.7
    assert row.flops > 2 * 90 * 9 * 2 * 4 * 48 * 48  # the ledger has the frozen pass
    assert not [each for each in runs.of(events.Notice, seen) if each.level == "warn"]
    texts, labels = zip(*rows(60, seed=1), strict=True)
    assert np.mean([a.predicted == b for a, b in zip(ask(spec, tmp_path / "run", 1, texts), labels, strict=True)]) > 0.7


@pytest.mark.parametrize("steps", [1, 40])
def test_labels_that_can_only_be_learnt_by_heart_score_as_chance(spec_for, tmp_path, steps):
    """Each text comes twice, so that a fold which parted the two would leak."""
    draw = random.Random(0)
    data = [(" ".join(draw.sample(ascii_lowercase, 3)), draw.choice("ab")) for _ in range(30)]
    spec = spec_for([*data, *((text.upper(), label) for text, label in data)], steps, {"batch_size": 16})
    seen = runs.run(spec, tmp_path / "run")
    assert seen[-1].results.score < 0.7
    texts, labels = zip(*data, strict=True)
    own = ask(spec, tmp_path / "run", steps, texts)
    assert np.mean([a.predicted == b for a, b in zip(own, labels, strict=True)]) > 0.85


def test_a_share_that_is_asked_for_is_held_out_and_scored_as_the_checkpoint_answers(spec_for, tmp_path):
    data = [(text, label if row % 7 else "post") for row, (text, label) in enumerate(rows(120))]
    spec = spec_for(data, 8, options={"validation_fraction": 0.5})
    seen = runs.run(spec, tmp_path / "run")
    assert [row.step for row in runs.rows(seen) if row.valid_score is not None] == [1, 4, 8]
    scored = runs.of(events.Scored, seen)[-1]
    assert (scored.report.rows, seen[-1].results.out_of_fold) == (60, False)
    assert scored.mistakes and {mistake.prompt for mistake in scored.mistakes} <= {text for text, _ in data}
    again = ask(spec, tmp_path / "run", scored.step, [mistake.prompt for mistake in scored.mistakes])
    assert [(p.predicted, p.confidence) for p in again] == [(m.predicted, m.confidence) for m in scored.mistakes]


@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.04}])
def test_fine_tuning_that_does_harm_is_not_the_jobs_model(spec_for, tmp_path, options):
    """With 4 held-out rows, no lead is beyond chance."""
    seen = runs.run(spec_for(rows(90), 6, {"learning_rate": 0.3}, options, eval_every=100), tmp_path / "run")
    results = seen[-1].results
    assert results.score < results.initial_score == results.chosen_score
    assert (results.chosen_step, runs.of(events.Scored, seen)[-1].step) == (1, 1)
    assert (Checkpoints(tmp_path / "run").whole_folder(1) / CALIBRATION_FILE).exists()


def test_fine_tuning_learns_what_the_frozen_vectors_do_not_show(spec_for, tmp_path):
    draw = random.Random(0)
    pairs = [(draw.random() < 0.5, draw.random() < 0.5) for _ in range(400)]
    data = [
        (f"{'sofa' if a else 'lamp'} {'card' if b else 'parcel'} {' '.join(draw.choices(FILLER, k=16))}", str(a == b))
        for a, b in pairs
    ]
    spec = spec_for(data, 200, {"batch_size": 16, "learning_rate": 2e-3}, {"validation_fraction": 0.25}, eval_every=200)
    results = runs.run(spec, tmp_path / "run")[-1].results
    assert results.initial_score < 0.85
    assert (results.chosen_step, results.chosen_score) == (200, pytest.approx(1, abs=0.03))


@pytest.mark.parametrize("lora", [None, Lora(rank=2)])
@pytest.mark.parametrize("options", [{}, {"validation_fraction": 0.2}])
def test_a_run_that_is_stopped_wherever_it_looks_ends_with_the_same_bits(spec_for, tmp_path, lora, options):
    h = {"batch_size": 1, "gradient_accumulation_steps": 12, "word_dropout": 0.2}  # a step has two passes
    spec = spec_for(rows(45), 4, h, options, lora=lora)
    asked = []
    (tmp_path / "whole").mkdir()
    *_, whole = train(spec, tmp_path / "whole", Host(), lambda: asked.append(1))
    first_stage = len(asked) // 2
    for stop in {3, first_stage, *range(len(asked) - 1, 0, -len(asked) // 9)}:
        (directory := tmp_path / f"stopped-{stop}").mkdir()
        left = iter(range(stop, -len(asked), -1))
        list(train(spec, directory, Host(threads=1), lambda: "for_now" if next(left) <= 0 else None))  # noqa: B023
        results = runs.run(spec, directory)[-1].results
        assert runs.final_weights(directory) == runs.final_weights(tmp_path / "whole")
        assert (results.figures, results.initial_score) == (whole.results.figures, whole.results.initial_score)


def test_a_stop_within_the_first_tuning_step_leaves_the_head_as_it_was_fitted(spec_for, tmp_path):
    spec = spec_for(rows(45), 3, {"batch_size": 1, "gradient_accumulation_steps": 12}, {"validation_fraction": 0})
    runs.run(spec, tmp_path / "whole")
    (tmp_path / "run").mkdir()
    seen, asked = [], []

    def should_stop():
        asked.extend(runs.rows(seen))
        return "for_now" if len(asked) > 1 else None  # the first time is before the step

    seen.extend(train(spec, tmp_path / "run", Host(), should_stop))
    assert seen[-1].step == 1
    runs.run(spec, tmp_path / "run")
    assert runs.final_weights(tmp_path / "run") == runs.final_weights(tmp_path / "whole")


def test_a_text_is_read_to_its_end_however_many_windows_it_takes(spec_for, tmp_path):
    def late(text):
        return " ".join(FILLER * 12 + [text] * 8)

    spec = spec_for([(late(text), label) for text, label in rows(60)])
    assert Dataset(spec.dataset_folder).summary.trimmed.count == 0
    assert runs.run(spec, tmp_path / "run")[-1].results.score > 0.7
    texts, labels = zip(*rows(12, seed=1), strict=True)
    found = ask(spec, tmp_path / "run", 1, list(map(late, texts)))
    assert np.mean([a.predicted == b for a, b in zip(found, labels, strict=True)]) > 0.7


def test_confidence_is_low_for_a_text_like_none_in_training(spec_for, tmp_path):
    spec = spec_for(rows(150))
    runs.run(spec, tmp_path / "run")
    usual = ask(spec, tmp_path / "run", 1, [text for text, _ in rows(30, seed=1)])
    strange = ask(spec, tmp_path / "run", 1, ["9 8 7 6 5 4 3", "### ### ###", "zqxj wvk"])
    assert np.median([each.confidence for each in usual]) > 0.85
    assert np.median([each.confidence for each in strange]) < 0.3


def test_a_causal_label_model_is_calibrated_too(models, spec_for, tmp_path):
    spec = spec_for(rows(90), 4, options={"validation_fraction": 0.4}, model=models["llama"])
    report = runs.of(events.Scored, runs.run(spec, tmp_path / "run"))[-1].report
    assert [each.min_precision for each in report.thresholds][-3:] == [0.98, 0.99, 0.995]
    assert load_model(Weights(spec.model_folder, tmp_path / "run/checkpoints/step-4"), choose_backend(Host()))[
        0
    ].calibration


def test_no_file_of_a_run_holds_a_training_text(spec_for, tmp_path):
    runs.run(spec_for([(f"Zanzibar {text}", label) for text, label in rows(30)]), tmp_path / "run")
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file() and path.name != "checkpoint.json"]
    assert len(files) > 5
    assert not [path for path in files if b"anzibar" in path.read_bytes()]


def test_what_an_encoder_cannot_follow_is_refused_with_the_cure(bert, spec_for, tmp_path):
    with pytest.raises(DataError, match=r"cannot write.*leave model out"):
        runs.dataset(tiny.SUPPORT, bert, tmp_path / "cache", context_length=64)
    with pytest.raises(DataError, match=r"data\.system is for a causal model"):
        spec_for(rows(9), options={"system": "Route it."})
    with pytest.raises(SettingError, match="2 tokens around a text"):
        spec_for(rows(9), options={"length": 2})


@pytest.mark.parametrize(
    ("count", "asked", "expected"),
    [
        (120, {}, (1, 1, 16, 1e-4)),
        (120, {"learning_rate": 1e-3}, (None, 4, 16, 1e-3)),
        (900, {}, (None, 3, 16, 1e-4)),
        (2400, {}, (None, 2, 32, 2e-4)),
    ],
)
def test_a_tiny_file_gets_only_the_head_unless_the_job_says_how_to_train(bert, spec_for, count, asked, expected):
    data = Dataset(spec_for([(f"{text} {at}", label) for at, (text, label) in enumerate(rows(count))]).dataset_folder)
    h = defaults.fill_in(asked, read_config(bert), data.summary, lora=False)
    h = defaults.with_length({name: h[name] for name in h if name != "learning_rate_multiplier"}, data.summary)
    assert (h.max_steps, h.n_epochs, h.batch_size, h.learning_rate) == expected
    assert (data.summary.out_of_fold_rows, len(data.validation)) == ((count, 0) if count < 2000 else (0, 240))


def test_a_larger_encoder_gets_a_lower_rate():
    assert parse_config({"model_type": "bert"}).default_rates.full == 5e-5


def test_rows_that_start_alike_for_pages_are_still_dealt_to_all_folds(spec_for, tmp_path):
    opening = "\u200b" * 2100  # which the tokenizer drops
    results = runs.run(spec_for([(f"a{opening} {text}", label) for text, label in rows(90)]), tmp_path / "run")[
        -1
    ].results
    assert results.score > 0.7


def test_a_run_that_is_stopped_again_and_again_while_it_is_scored_out_of_fold_still_ends(spec_for, tmp_path):
    spec = spec_for(rows(45), 30)
    (tmp_path / "run").mkdir()
    runs.run(spec, tmp_path / "whole")

    def attempt():
        """Stops soon after the last step has been reached: within a fold, but later than one fold takes."""
        seen, left = [], iter(range(90, -(10**6), -1))

        def should_stop():
            has_trained = seen and (seen[0].step == 30 or any("out of fold" in getattr(e, "message", "") for e in seen))
            return "for_now" if has_trained and next(left) <= 0 else None

        seen.extend(train(spec, tmp_path / "run", Host(), should_stop))
        return seen[-1]

    attempts = [attempt() for _ in range(6)]
    assert [type(each) for each in attempts].count(events.Stopped) >= 2
    assert isinstance(attempts[-1], events.Finished)
    assert runs.final_weights(tmp_path / "run") == runs.final_weights(tmp_path / "whole")


def test_two_samples_of_one_file_are_not_scored_on_the_same_rows(bert, tmp_path):
    (tmp_path / "a.csv").write_text(table([("text", "label"), *rows(60)]))
    data = [
        runs.dataset(tmp_path / "a.csv", bert, tmp_path / "cache", context_length=64, max_examples=n) for n in (30, 50)
    ]
    assert data[0].summary.validation_rows_fingerprint != data[1].summary.validation_rows_fingerprint


@pytest.mark.parametrize("has_its_file", [True, False])
def test_a_tuned_encoder_keeps_what_it_knows_when_a_few_rows_are_added(spec_for, tmp_path, has_its_file):
    first = spec_for(rows(150))
    runs.run(first, tmp_path / "first")
    config, tuned = tmp_path / "first/description", tmp_path / "tuned"
    write_model(Weights(config, tmp_path / "first/checkpoints/step-1"), config, tuned)
    (tmp_path / "few.csv").write_text(
        table([("text", "label"), *((f"Kiwi {n}", label) for n, label in enumerate(TOPICS))])
    )
    files = (
        (Source(next(tmp_path.glob("?.csv")), "first.csv"), DataOptions(text_column="text", label_column="label")),
    ) * has_its_file
    inputs = Inputs(
        Source(tmp_path / "few.csv", "few.csv"), None, DataOptions(), None, 64, parent=Parent(read_task(tuned), files)
    )
    data = dataset_of(inputs, tuned, tmp_path / "cache")
    assert all(prompt.startswith("Kiwi") for prompt in data.prompts)
    spec = first.model_copy(update={"model_folder": tuned, "dataset_folder": data.folder})
    runs.run(spec, tmp_path / "second")
    texts, labels = zip(*rows(90, seed=1), strict=True)
    assert (
        np.mean([a.predicted == b for a, b in zip(ask(spec, tmp_path / "second", 1, texts), labels, strict=True)])
        > 0.75
    )
