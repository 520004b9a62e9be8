"""What the service does with a model's tokens: in the preview, the job's events, generation and on resuming."""

import json
import shutil
import subprocess

from tests import templates
from tests.live import JOBS
from tiletune.engine.text.rules import RULES_KEY
from tiletune.engine.training.config_folder import CONFIG_FOLDER


def test_a_base_with_bos_starts_raw_prompts_with_it(service):
    model = templates.write_chat_model(service.data_dir / "models/raw-base", bos=True)
    file_id = service.upload(b'{"prompt": "Any rye?", "completion": "Yes."}', "a.jsonl")
    fields = {"model": "local:raw-base", "training_file": file_id}
    job = service.train({"max_steps": 1, "sequence_length": 64}, **fields)

    for name in ("local:raw-base", job["fine_tuned_model"]):
        body = {"model": name, "prompt": "a", "template": "raw", "max_tokens": 1}
        assert service.post("/v1/completions", body)["usage"]["prompt_tokens"] == 2
    shutil.rmtree(model)


def test_a_released_job_keeps_its_tokens_and_its_prompts(own_service):
    """The job begins with no BOS token, and is then made to look as the release left it on a base that has one."""
    service = own_service
    templates.write_chat_model(service.data_dir / "models/mine")
    first = service.train({"max_steps": 1}, model="local:mine")
    job_id = service.submit({"max_steps": 1_000_000}, model=first["fine_tuned_model"])
    step = service.pause_after(job_id, 1)
    for path in service.data_dir.glob("jobs/*/*/tokenizer_config.json"):
        templates.add_bos(path.parent)
    path = service.data_dir / "jobs" / job_id / CONFIG_FOLDER / "tokenizer_config.json"
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != RULES_KEY}))
    for tokens in service.data_dir.glob("datasets/*/*/train.tokens"):
        tokens.unlink()

    service.post(f"{JOBS}/{job_id}/resume")
    step = service.pause_after(job_id, step + 1)
    name = first["fine_tuned_model"].replace(first["id"].removeprefix("ftjob-"), job_id.removeprefix("ftjob-"))
    body = {"model": f"{name}:ckpt-step-{step}", "prompt": "a", "max_tokens": 1}
    assert service.post("/v1/completions", body)["usage"]["prompt_tokens"] == 1


def test_the_command_line_passes_even_an_empty_system_message_on(service, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": "Any rye?", "completion": "Yes."}')
    options = "--model", "local:llama", "--max-steps", "1", "--system", "", "--output", tmp_path / "out", "--json"
    command = [*service.command, "train", tmp_path / "a.jsonl", "--url", service.url, *options]
    done = subprocess.run(command, env=service.environment, capture_output=True, check=True)
    assert json.loads(done.stdout)["data"]["system"] == ""
