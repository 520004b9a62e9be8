"""Fills in a file from its labels' names alone."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiletune.app.library.text_files import Loader, TextFile, about_model, embedded
from tiletune.app.prediction_files.formats import check_output
from tiletune.app.prediction_files.table import Table
from tiletune.app.prediction_files.writing import save_table
from tiletune.engine.evaluation.scores import Prediction, wilson_interval
from tiletune.engine.labelling.learner import learn, name_text


def predict_from_names(
    load: Loader, file: Path, labels: Mapping[str, str], output: Path, data: Mapping[str, Any]
) -> dict[str, Any]:
    """`labels` has each one's description, which may be empty. Any labels in the file only score the guesses."""
    file_format, names = check_output(output, file), list(labels)
    own = TextFile(file, data, names)
    model, rows = load(own.texts.encoder.model), [row for row in own.texts.rows if row.text]
    vectors, named = embedded(model, rows), model.embed([name_text(*label) for label in labels.items()])
    probabilities = learn(vectors, named, {}, model.asker().backend).probabilities(vectors)
    guesses = {
        row.number: Prediction(predicted=names[best], confidence=confidence)
        for row, best, confidence in zip(
            rows, probabilities.argmax(1).tolist(), probabilities.max(1).tolist(), strict=True
        )
    }
    answered, survey = own.answered(guesses), own.survey
    guarded = save_table(Table(own.source, survey, "label", None, answered.__iter__), file_format, output)
    right = [row.labels == (guesses[row.number].predicted,) for row in rows if row.labels]
    counts = Counter(guess.predicted for guess in guesses.values())
    return {
        "model": model.name,
        "output": str(output),
        "rows": len(answered),
        "skipped_rows": len(answered) - len(rows),
        "guarded_cells": guarded,
        "labels": [{"label": name, "description": labels[name], "given": counts[name]} for name in names],
        "scored_rows": len(right),
        "scores": {"accuracy": sum(right) / len(right)} if right else None,
        "interval": wilson_interval(sum(right), len(right)) if right else None,
        "notes": survey.notes,
        "warnings": [*survey.warnings, *about_model(model)],
    }
