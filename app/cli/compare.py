"""`tiletune compare` scores two models on one file, and says whether the new one is better."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tiletune.app.cli import evaluation_run, in_process
from tiletune.app.cli.client import Api, AsJson, Json, Url
from tiletune.app.cli.comparison_report import print_comparison
from tiletune.app.cli.display import tell
from tiletune.app.cli.evaluation_options import Column, DataSettings, File, fields_of
from tiletune.app.cli.evaluations import no_answers
from tiletune.app.cli.model_names import model_name, service_for
from tiletune.app.cli.service import DataDir
from tiletune.engine.errors import EngineError

_NAMES = "A model's name, an alias, a job's id or a saved folder."


def compare(
    old: Annotated[str, Argument(metavar="OLD", help=_NAMES)],
    new: Annotated[str, Argument(metavar="NEW", help=_NAMES)],
    file: File,
    text_column: Column = None,
    label_column: Column = None,
    prompt_column: Column = None,
    completion_column: Column = None,
    settings: DataSettings = None,
    rows: Annotated[int, Option(min=1, max=1000, help="How many fixed rows, and how many broken ones, to show.")] = 5,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Score two models on a file that holds the right answers, and say whether the new one is better."""
    fields = fields_of(
        settings,
        None,
        text_column=text_column,
        label_column=label_column,
        prompt_column=prompt_column,
        completion_column=completion_column,
    )
    with service_for([old, new], url, data_dir, to_evaluate=True) as api:
        if api:
            comparison = _fetch(api, [model_name(api, model) for model in (old, new)], file, fields, rows)
        else:
            comparison = in_process.compare(old, new, file, fields, rows)
    if as_json:
        print(json.dumps(comparison))
    else:
        print_comparison(comparison)
    if api:
        print(end="" if as_json else "\n", flush=True)
        kept = f"{comparison['old_evaluation']} and {comparison['new_evaluation']}"
        tell(f"The service keeps the upload, and the answered rows as {kept}.")


def _fetch(api: Api, models: list[str], file: Path, fields: Json, rows: int) -> Json:
    """Returns two models' comparison, with its first `fixed_rows` and `broken_rows`. A refusal discards both."""
    if models[0] == models[1]:
        raise EngineError(f"OLD and NEW are both {models[0]}. Give two models.", code="same_model")
    evaluations: list[Json] = []
    try:
        for model in models:
            evaluations.append(evaluation := evaluation_run.evaluate(api, model, file, fields, to_predict=False))
            if not evaluation["scores"]:
                raise no_answers(file, evaluation)
        path, older = evaluation_run.path_of(evaluations[1]), {"with": evaluations[0]["id"]}
        comparison = api.get(f"{path}/comparison", **older)
    except EngineError:
        for evaluation in evaluations:
            evaluation_run.discard(api, evaluation)
        raise
    for change in ("fixed", "broken"):
        comparison[f"{change}_rows"] = api.get(f"{path}/rows", change=change, limit=rows, **older)["data"]
    return comparison
