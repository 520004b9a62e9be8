"""The official openai package, and schemathesis on the OpenAPI document."""

import enum
import subprocess
import sys
from typing import Literal

import openai
import pydantic
import pytest

from tests import evaluating, tiny
from tests.live import Service


@pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's own fine-tuning service
def test_the_openai_package_drives_a_job(own_service):
    service = own_service
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused")
    file = client.files.create(file=tiny.SUPPORT, purpose="fine-tune")
    assert client.files.content(file.id).content == tiny.SUPPORT.read_bytes()
    assert [each.id for each in client.files.list(purpose="fine-tune")] == [file.id]

    def create(epochs):
        method = {"type": "supervised", "supervised": {"hyperparameters": {"n_epochs": epochs, "batch_size": "auto"}}}
        return client.fine_tuning.jobs.create(
            model="local:llama", training_file=file.id, method=method, suffix="x", metadata={"n": str(epochs)}
        )

    long, short = create(1000), create(1)
    service.until(long.id, step=2)
    client.fine_tuning.jobs.pause(long.id)
    service.until(long.id, "paused")
    service.until(short.id, "succeeded")
    assert client.fine_tuning.jobs.resume(long.id).status == "queued"
    client.fine_tuning.jobs.cancel(long.id)
    service.until(long.id, "cancelled")
    assert [job.id for job in client.fine_tuning.jobs.list(limit=1)] == [short.id, long.id]
    assert [job.id for job in client.fine_tuning.jobs.list(metadata={"n": "1"})] == [short.id]

    job = client.fine_tuning.jobs.retrieve(short.id)
    assert job.method.supervised.hyperparameters.batch_size == job.hyperparameters.batch_size == 4
    assert [event.message for event in client.fine_tuning.jobs.list_events(job.id, limit=2)] == service.messages(job.id)
    assert [c.step_number for c in client.fine_tuning.jobs.checkpoints.list(job.id, limit=1)] == [36, 20]
    assert job.fine_tuned_model in [model.id for model in client.models.list()]
    assert client.models.retrieve("HuggingFaceTB/SmolLM2-135M-Instruct").owned_by == "HuggingFaceTB"

    chat = {"model": job.fine_tuned_model, "messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 12}
    streamed = "".join(chunk.choices[0].delta.content for chunk in client.chat.completions.create(**chat, stream=True))
    assert streamed == client.chat.completions.create(**chat).choices[0].message.content != ""
    with pytest.raises(openai.BadRequestError, match="not supported"):
        client.chat.completions.create(**chat, store=True)
    with pytest.raises(openai.ConflictError):
        client.fine_tuning.jobs.resume(long.id)
    assert client.files.delete(file.id).deleted


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Item(pydantic.BaseModel):
    size: Size
    count: int = pydantic.Field(ge=1, le=9)
    note: str | None = pydantic.Field(default=None, max_length=5)


class Order(pydantic.BaseModel):
    kind: Literal["order"]
    items: list[Item] = pydantic.Field(min_length=1, max_length=2)
    gift: Item | None


@pytest.mark.filterwarnings("ignore:deprecated", "ignore:Pydantic serializer")  # both from the package itself
def test_the_openai_package_parses_replies_and_reads_logprobs(tmp_path):
    tiny.write_model(tmp_path / "models/roomy", "llama", max_position_embeddings=2048)
    with Service(tmp_path, "--no-worker") as service:
        client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused")
        messages = [{"role": "user", "content": "Hi", "name": "ann"}]
        chat = {"model": "local:roomy", "messages": messages, "seed": 1, "n": 4, "max_tokens": 1000}
        parsed = client.chat.completions.parse(**chat, response_format=Order).choices
        assert [type(choice.message.parsed) for choice in parsed] == [Order] * 4
        with client.chat.completions.stream(**chat, response_format=Order, logprobs=True, top_logprobs=2) as stream:
            streamed = stream.get_final_completion().choices
        assert [choice.message.parsed for choice in streamed] == [choice.message.parsed for choice in parsed]
        for choice in streamed:
            assert bytes(b for token in choice.logprobs.content for b in token.bytes).decode() == choice.message.content

        messages += [parsed[0].message, parsed[1].message.model_dump(mode="json"), {"role": "user", "content": "More"}]
        chat |= {"max_tokens": 2, "store": False, "extra_body": {"top_k": 5, "min_p": 0.05}}
        assert len(client.chat.completions.create(**chat, tools=[], tool_choice="auto").choices) == 4

        reply = client.completions.create(model="local:roomy", prompt=["a", "b"], n=2, logprobs=1, max_tokens=3, seed=1)
        assert [(c.index, len(c.logprobs.token_logprobs)) for c in reply.choices] == [(i, 3) for i in range(4)]


def test_schemathesis_finds_no_server_error(tmp_path):
    """The models' contexts are short, so that a valid request for 2,048 texts ends before its client gives up."""
    for family in tiny.CONFIGS:
        tiny.write_model(tmp_path / "models" / family, family, n_positions=12, max_position_embeddings=12)
    with Service(tmp_path, HF_HUB_CACHE=str(tmp_path / "no-models")) as service:
        job = service.train({"sequence_length": 12})
        asked = {"model": job["fine_tuned_model"], "file": job["training_file"]}
        evaluation = evaluating.until(service, service.post(evaluating.EVALUATIONS, asked))
        known = {"job_id": job["id"], "file_id": job["training_file"], "evaluation_id": evaluation["id"]}
        (tmp_path / "schemathesis.toml").write_text(
            "[parameters]\n" + "".join(f'{k} = "{v}"\n' for k, v in known.items())
        )
        checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--checks", checks]
        command += ["--request-timeout", "120"]  # a download starts a process, which takes long on a loaded machine
        options = [
            "--seed",
            "0",
            "--max-examples",
            "25",
            "--exclude-method",
            "DELETE",
            "--exclude-path-regex",
            "download$",
            "--phases",
            "examples,coverage,fuzzing",
        ]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        (tmp_path / "schemathesis.toml").unlink()  # now with ids that it makes up, and every route
        done = subprocess.run(
            [*command, "--seed", "0", "--max-examples", "10", "--phases", "fuzzing"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
