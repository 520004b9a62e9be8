"""Checks a file's labels, and writes its rows with the likeliest wrong one first."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tiletune.app.answering.rows import AnsweredRow
from tiletune.app.answering.texts import about_rare_labels
from tiletune.app.library.text_files import Loader, TextFile, about_model, embedded
from tiletune.app.prediction_files.formats import check_output
from tiletune.app.prediction_files.gained import Gained, own_columns
from tiletune.app.prediction_files.table import Answer, Table
from tiletune.app.prediction_files.writing import save_table
from tiletune.engine.data.tokens.likeness import Likeness
from tiletune.engine.evaluation.scores import Prediction
from tiletune.engine.labelling import suspects
from tiletune.engine.labelling.learner import name_text
from tiletune.engine.text.answers import tags_answer

_LISTED = 100  # suspects, and near-duplicates


class _SuspectsFirst(Table):
    """A row's confidence is its suspicion. Each also gains its place in the file, and that of any near-duplicate."""

    def __init__(self, file: TextFile, rows: list[AnsweredRow], twins: Mapping[int, str | None]) -> None:
        suggested, suspicion = own_columns(file.texts.task)
        places = (Gained(name, "text", lambda _: None) for name in ("location", "near_duplicate"))
        own = suggested._replace(name="suggested"), suspicion._replace(name="suspicion"), *places
        super().__init__(file.source, file.survey, file.texts.task, None, rows.__iter__, own=own)
        self._twins = twins

    def records(self, *, only_numbers: bool = False) -> Iterator[tuple[dict[str, object], Answer]]:
        records = super().records(only_numbers=only_numbers)
        return iter(sorted(records, key=lambda record: 1 if record[1][1] is None else -record[1][1]))

    def fits_its_file(self) -> bool:
        return False

    def _answer(self, row: AnsweredRow) -> Answer:
        return *super()._answer(row)[:2], row.location, self._twins.get(row.number)


def check(load: Loader, file: Path, output: Path | None, data: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what was found, with the first suspects. Those are the rows whose suggestion is not their own label."""
    file_format, own = output and check_output(output, file), TextFile(file, data)
    labels, are_tags = own.texts.labels, own.texts.task == "tags"
    rows = [row for row in own.texts.rows if row.labels is not None]
    model, numbers = load(own.texts.encoder.model), {label: number for number, label in enumerate(labels)}
    answers = [tuple(sorted(numbers[label] for label in row.labels or ())) for row in rows]
    texts, names = [Likeness([row.text]).value for row in rows], model.embed(list(map(name_text, labels)))
    found = suspects.check(embedded(model, rows), answers, names, texts, model.asker().backend, are_tags=are_tags)

    def spelled(answer: suspects.Answer) -> str | list[str]:
        return sorted(labels[number] for number in answer) if are_tags else labels[answer[0]]

    predictions = {
        row.number: Prediction(
            predicted=tags_answer(spelled(answer)) if are_tags else labels[answer[0]], confidence=doubt
        )
        for row, answer, doubt in zip(rows, found.suggested, found.suspicion.tolist(), strict=True)
    }
    answered = own.answered(predictions)

    def shown(at: int) -> dict[str, Any]:
        row = rows[at]
        return {
            "row": row.number,
            "location": answered[row.number - 1].location,
            "text": row.text,
            "label": spelled(answers[at]),
        }

    twins = {rows[pair.row].number: shown(pair.other)["location"] for pair in found.twins}
    guarded = save_table(_SuspectsFirst(own, answered, twins), file_format, output) if output and file_format else 0
    return {
        "model": model.name,
        "task": own.texts.task,
        "output": output and str(output),
        "checked_rows": len(rows),
        "skipped_rows": len(answered) - len(rows),
        "guarded_cells": guarded,
        "suspect_rows": len(found.disputed),
        "suspects": [
            shown(at) | {"suggested": spelled(found.suggested[at]), "suspicion": float(found.suspicion[at])}
            for at in found.disputed[:_LISTED]
        ],
        "near_duplicate_pairs": len(found.twins),
        "near_duplicates": [
            {"rows": [shown(at), shown(other)], "similarity": cosine} for at, other, cosine in found.twins[:_LISTED]
        ],
        "confused_labels": [
            {"labels": [labels[pair.label], labels[pair.other]], "rows": pair.rows, "share": pair.share}
            for pair in found.confused
        ],
        "notes": own.survey.notes,
        "warnings": [*own.survey.warnings, *about_rare_labels(own.texts), *about_model(model)],
    }
