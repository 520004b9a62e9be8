"""Two models are compared on a file, and an alias goes from one to the other."""

import ast
import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.evaluating import as_csv
from tests.page.driving import (
    button,
    drop,
    field,
    forget_compared,
    main,
    partly_vague_rows,
    run_the_code,
    type_in,
    visit,
)


def shown_program(page, title):
    page.get_by_text(title).click()
    program = page.locator(".code pre:visible").inner_text()
    page.get_by_text(title).click()
    return program


def test_a_dropped_file_compares_two_jobs_and_an_alias_moves_and_rolls_back(page, service, encoder_jobs):
    new, rows = encoder_jobs[0], [row for row in partly_vague_rows(90) if row[1] != "sun"]
    file_id = service.upload(as_csv(rows), "few.csv")
    old_id = service.post("/v1/fine_tuning/jobs", {"model": "local:encoder", "training_file": file_id})["id"]
    old = service.until(old_id, "succeeded")
    service.http.put("/v1/aliases/router", json={"model": old_id}).raise_for_status()
    visit(page, service, f"compare?jobs={new['id']},{old_id}")
    field(page, "The old model").select_option(old_id)
    drop(page, "test.csv", as_csv(partly_vague_rows(120, first=190)).decode())
    expect(main(page)).to_contain_text("The new model is better than the old one")
    page.reload()
    expect(main(page)).to_contain_text(re.compile(r"\+\d+\.\d points\s+95% interval: \+"))
    page.get_by_text(re.compile(r"Fixed: \d+ rows")).click()
    expect(page.get_by_role("list", name="Fixed")).to_contain_text(re.compile(r"old model said.*new model said\s*sun"))
    button(page, "Move to this model: router").click()
    expect(main(page)).to_contain_text("“router” now names")
    assert service.get("/v1/aliases/router")["model"] == new["fine_tuned_model"]
    button(page, "Roll back: router").click()
    expect(main(page)).to_contain_text("lacks 1 label of the one before")
    assert service.get("/v1/aliases/router")["model"] == old["fine_tuned_model"]
    field(page, "The old model").select_option(new["id"])
    expect(page.get_by_role("group", name="Labels that got worse")).to_contain_text("sun")
    button(page, "Delete: router").click()
    expect(main(page)).to_contain_text("“router” is deleted")
    forget_compared(page, service)


def test_use_names_the_model_and_its_programs_for_python_curl_and_onnx_agree(page, service, encoder_jobs, tmp_path):
    job = encoder_jobs[0]
    visit(page, service, f"jobs/{job['id']}/use")
    type_in(page, "A new alias", "gpt2")
    button(page, "Give it this name").click()
    expect(page.get_by_role("alert")).to_contain_text("Choose another")
    type_in(page, "A new alias", "winds")
    button(page, "Give it this name").click()
    expect(page.get_by_role("group", name="Aliases")).to_contain_text(re.compile("winds.*This model"))

    command = shown_program(page, "A request with curl")
    assert '"model":"winds"' in command
    reply = json.loads(subprocess.check_output(["sh", "-c", command], env=os.environ | {"no_proxy": "*"}))
    assert reply["model"] == job["fine_tuned_model"]
    field(page, "Format").select_option("onnx")
    service.download(job["id"], format="onnx").extractall(tmp_path / "FOLDER")
    program = shown_program(page, "Run it in ONNX Runtime")
    ((label, sure),) = ast.literal_eval(
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    )
    answer = ast.literal_eval(run_the_code(page, "A request in Python"))
    assert answer == reply["data"][0]
    assert (label, sure) == (answer["prediction"], pytest.approx(answer["confidence"], abs=0.02))
    service.http.delete("/v1/aliases/winds").raise_for_status()
