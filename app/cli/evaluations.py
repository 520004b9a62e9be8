"""`tiletune eval` scores a model on a file, and `tiletune predict` writes the file again with the model's answers."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from tiletune.app.cli import evaluation_run, in_process, labelling
from tiletune.app.cli.client import AsJson, Json, Url
from tiletune.app.cli.display import duration, printable
from tiletune.app.cli.evaluation_options import Column, DataSettings, File, fields_of
from tiletune.app.cli.evaluation_output import save_output
from tiletune.app.cli.evaluation_report import print_guarded, print_report, print_review, print_scores, print_warnings
from tiletune.app.cli.job_body import MinPrecision
from tiletune.app.cli.model_names import Model, model_name, service_for
from tiletune.app.cli.service import DataDir
from tiletune.app.prediction_files.formats import check_output
from tiletune.engine.errors import EngineError
from tiletune.engine.text.counts import counted

Passages = Annotated[
    Path | None, Option(metavar="FILE", exists=True, help="Search these passages for each row. Any encoder can.")
]
PassageColumn = Annotated[str | None, Option(help="The column of --passages. By default, it is found in that file.")]


def evaluate(
    model: Model,
    file: File,
    text_column: Column = None,
    label_column: Column = None,
    prompt_column: Column = None,
    completion_column: Column = None,
    settings: DataSettings = None,
    min_precision: MinPrecision = None,
    mistakes: Annotated[int, Option(min=1, max=1000, help="How many mistakes to show.")] = 5,
    passages: Passages = None,
    passage_column: PassageColumn = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a file that holds the right answers, and show its first mistakes."""
    fields = fields_of(
        settings,
        min_precision,
        text_column=text_column,
        label_column=label_column,
        prompt_column=prompt_column,
        completion_column=completion_column,
    )
    is_local = bool(passages or passage_column)
    with nullcontext() if is_local else service_for([model], url, data_dir, to_evaluate=True) as api:
        if api:
            evaluation = evaluation_run.evaluate(api, model_name(api, model), file, fields, to_predict=False)
            if not evaluation["scores"]:
                evaluation_run.discard(api, evaluation)
                raise no_answers(file, evaluation)
            wrong = api.get(f"{evaluation_run.path_of(evaluation)}/rows", right=False, limit=mistakes)["data"]
        else:
            with in_process.loaded(model, url, data_dir, is_folder=not is_local) as own:
                evaluation = in_process.evaluate(own, file, fields, passages, passage_column)
            if not evaluation["scores"]:
                raise no_answers(file, evaluation)
            wrong = evaluation["mistakes"][:mistakes]
    if as_json:
        print(json.dumps(evaluation | {"mistakes": wrong}))
    else:
        print_report(evaluation, wrong)
    if api:
        print(end="" if as_json else "\n", flush=True)
        evaluation_run.tell_what_is_kept(evaluation, f"DELETE /v1/files/{evaluation['file']} removes the text of both.")


def predict(
    model: Model,
    file: File,
    output: Annotated[Path, Option("--output", "-o", help="A .csv, .tsv, .jsonl, .xlsx or .parquet file.")],
    text_column: Column = None,
    prompt_column: Column = None,
    settings: DataSettings = None,
    min_precision: MinPrecision = None,
    redact: Annotated[bool, Option("--redact", help="Write a new file, with each span's kind in its place.")] = False,
    labels: Annotated[
        list[str] | None,
        Option(
            metavar="A,B,C",
            help="Guess from these names, with the model auto. To describe them, give the flag once for each: "
            "--labels 'billing: charges, refunds' --labels delivery",
        ),
    ] = None,
    passages: Passages = None,
    passage_column: PassageColumn = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Write a file again, with the model's prediction on each row."""
    fields = fields_of(settings, min_precision, text_column=text_column, prompt_column=prompt_column)
    if labels:
        if min_precision is not None or redact or passages or passage_column:
            raise BadParameter("--labels only guesses, so leave out --min-precision, --redact and --passages.")
        found = labelling.predict_from_names(model, file, labels, output, fields["data"], url, data_dir)
        if as_json:
            print(json.dumps(found))
        else:
            labelling.print_guesses(found)
        return
    if model == "auto":
        raise BadParameter("The model auto has not been trained, so it needs the labels' names: --labels A,B,C")
    file_format = check_output(output, file, redact=redact)
    # The service has no place for a file of passages, and a text that is to be redacted is best not uploaded.
    local = {"redact": redact, "passages": passages, "passage_column": passage_column}
    is_local = any(local.values())
    with nullcontext() if is_local else service_for([model], url, data_dir, to_evaluate=True) as api:
        if api:
            evaluation = evaluation_run.evaluate(api, model_name(api, model), file, fields, to_predict=True)
            try:
                save_output(api, evaluation, output, file_format)
            except (EngineError, KeyboardInterrupt):
                evaluation_run.tell_what_is_kept(evaluation, "Run the command again to write them, with any --output.")
                raise
            evaluation_run.discard(api, evaluation)
        else:
            with in_process.loaded(model, url, data_dir, is_folder=not is_local) as own:
                evaluation = in_process.predict(own, file, output, fields | local)
    guarded = evaluation["guarded_cells"] if file_format in ("csv", "tsv") else 0
    if as_json:
        print(json.dumps(evaluation | {"output": str(output), "guarded_cells": guarded}))
        return
    rows, seconds = evaluation["progress"]["rows"], duration(evaluation["seconds"])
    blank = f", {skipped:,} of them without a prediction" if (skipped := evaluation.get("skipped_rows")) else ""
    print(printable(f"Wrote {counted(rows, 'row')} to {output}{blank}. Predicting took {seconds}, measured."))
    print_guarded(guarded)
    if evaluation["scores"]:
        print_scores(evaluation)
    print_review(evaluation)
    print_warnings(evaluation)


def no_answers(file: Path, evaluation: Json) -> EngineError:
    from tiletune.app.planning import evaluation_plan

    return evaluation_plan.no_answers(file.name, evaluation, as_flag=True)
