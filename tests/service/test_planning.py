"""A job is planned, and an evaluation's file is read, with no database and no server."""

import json
import subprocess
import sys

from tests import tiny
from tests.live import environment

PROGRAM = """
import json, sys
from pathlib import Path

sys.modules |= dict.fromkeys(["sqlite3", "sqlalchemy", "fastapi", "starlette", "uvicorn"])  # importing one now fails

from tiletune.app.planning import evaluation_file, evaluation_plan, job_plan
from tiletune.app.planning.job_request import JobRequest
from tiletune.engine.data import prepare
from tiletune.engine.data.asking import read_rows
from tiletune.engine.data.items import Findings
from tiletune.engine.data.reading import Source
from tiletune.engine.models.registry import read_config
from tiletune.engine.text.tokenizer import load_tokenizer
from tiletune.engine.training.spec import Host

model, cache, *files = map(Path, sys.argv[1:])
training, asked = (Source(file, file.name) for file in files)

request = JobRequest(model="any", training_file="any", hyperparameters={"max_steps": 7, "batch_size": "auto"})
settings = job_plan.resolve_at_once(request, read_config(model))
dataset = prepare.dataset_of(job_plan.inputs_of(settings, {"training_file": training}, model), model, cache)
settings = job_plan.resolve_with_data(settings, dataset, model, Host())
spec = job_plan.spec_of(settings, dataset, model)

trained = evaluation_plan.with_columns(settings.data, dataset.summary.used_columns)
options, findings = evaluation_plan.options_of(trained, evaluation_plan.given_options(None)), Findings()
tokenizer = evaluation_file.tokenizer_for(options, dataset.task, load_tokenizer(model), model)
rows = read_rows(asked, options, dataset.task, tokenizer, 256, findings)
survey = evaluation_file.survey(asked, rows, findings, (training, trained))
print(json.dumps([settings.task, spec.hyperparameters.model_dump(), survey.model_dump()]))
"""


def test_a_program_plans_a_job_and_reads_an_evaluations_file(models, tmp_path):
    training, asked = tiny.ROOT / "examples/tickets.csv", tmp_path / "asked.csv"
    asked.write_text("id,text,queue\n1,What kind of bulb does the brass floor lamp take?,products\n2,Hello,repairs\n")
    command = [sys.executable, "-c", PROGRAM, models["gpt2"], tmp_path / "cache", training, asked]
    task, hyperparameters, survey = json.loads(subprocess.check_output(command, env=environment()))
    assert (task, hyperparameters["max_steps"], hyperparameters["batch_size"]) == ("label", 7, 8)
    assert (survey["rows"], survey["rows_in_training"], survey["columns"]) == (2, 1, ["id", "text", "queue"])
    assert (survey["read_as"]["text_column"], survey["read_as"]["label_column"]) == ("text", "queue")
