"""GPT-2 and SmolLM2 from the hub, through the service, against transformers and llama.cpp."""

import json
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import int16, tiny
from tests.live import JOBS, Service
from tiletune.engine import hub
from tiletune.engine.kernels.native import kernel_names
from tiletune.engine.text.chat import Message
from tiletune.engine.text.tokenizer import load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "Grüße aus Köln – 你好, мир! 😀",
    "Order 1234567 cost $89.05 on 2024-02-29.",
    "  two spaces,\n\n\ttab's\u00a0end ",
]
CURVE = {"max_steps": 6, "sequence_length": 64, "learning_rate": 1e-4, "lr_schedule": "constant", "max_grad_norm": None}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("real"), HF_HUB_OFFLINE="0") as running:
        yield running


@pytest.fixture(scope="module", params=["gpt2", SMOL])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def folder(name):
    return hub.fetch(hub.repository_of(name))


@pytest.fixture(scope="module")
def job(real, name):
    held_out = real.upload(tiny.SAMPLE.read_text()[-200:].encode())
    return real.train(CURVE, model=name, data={"shuffle": False}, validation_file=held_out)


def token_loss(model, ids):
    return torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten())


@pytest.fixture(scope="module")
def torchs_curve(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = torch.tensor(AutoTokenizer.from_pretrained(folder)(tiny.SAMPLE.read_text()).input_ids)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True)
    losses = []
    for blocks in ids.unfold(0, 65, 64).split(4)[: CURVE["max_steps"]]:
        loss = token_loss(model, blocks)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def test_token_ids_equal_transformers(folder):
    ours, theirs = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    assert [ours.encode(text) for text in TEXTS] == theirs(TEXTS).input_ids
    messages = [{"role": role, "content": text} for text in TEXTS[:2] for role in ("user", "assistant")]
    expected = theirs.apply_chat_template(messages[:-1], chat_template=ours.chat_template, add_generation_prompt=True)
    assert ours.encode_prompt([Message(**message) for message in messages[:-1]]) == expected.input_ids


def losses_of(service, job):
    return [row["train_loss"] for row in service.metrics(job["id"]) if row["step"]]


def test_the_loss_follows_torchs_curve(real, job, torchs_curve):
    assert losses_of(real, job) == pytest.approx(torchs_curve, abs=0.02)


@pytest.mark.parametrize("kernel", kernel_names()[1:])
def test_the_slower_kernels_follow_it_too(name, torchs_curve, kernel, tmp_path):
    """The fastest kernel of each rounding shows that errors do not add up. Another needs only to make one update."""
    fastest = next(each for each in kernel_names() if (each in int16.KERNELS) == (kernel in int16.KERNELS))
    steps = CURVE["max_steps"] if kernel == fastest else 2
    with Service(tmp_path, HF_HUB_OFFLINE="0", TILETUNE_KERNEL=kernel) as service:
        job = service.train(CURVE | {"max_steps": steps}, model=name, data={"shuffle": False, "validation_fraction": 0})
        losses = losses_of(service, job)
        service.http.delete(f"{JOBS}/{job['id']}").raise_for_status()  # its weights take half a gigabyte
    assert losses == pytest.approx(torchs_curve[:steps], abs=0.02)


def test_the_ledger_counts_a_steps_products(real, job):
    """With a sampled head, two products have an eighth of the words, and one more has a single row."""
    assert job["arithmetic"] in ("sampled", "int8")
    totals = real.get(f"{JOBS}/{job['id']}/offload")["totals"]
    assert (totals["calls_per_step"], round(totals["flops"] / 1e9)) == (
        (634, 181) if job["model"] == SMOL else (148, 155)
    )


def test_the_downloads_load_and_agree(real, job, tmp_path):
    for kind in ("transformers", "gguf"):
        real.download(job["id"], format=kind).extractall(tmp_path)
    model, loading = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert not any(loading.values())
    assert f'license: "{"apache-2.0" if job["model"] == SMOL else "mit"}"' in (tmp_path / "README.md").read_text()
    assert tokenizer.chat_template
    ids = torch.tensor([[*tokenizer(tiny.SAMPLE.read_text()[-200:]).input_ids, tokenizer.eos_token_id]])
    assert ids.shape[1] <= 65
    assert token_loss(model, ids).item() == pytest.approx(job["results"]["valid_loss"], abs=0.02)

    def llama_cpp(program, *arguments):
        return subprocess.run(
            [program, "-m", tmp_path / "model.gguf", *arguments], capture_output=True, check=True
        ).stdout

    for text in [*TEXTS, "Order  12345"]:  # the class that SmolLM2 names for its tokenizer splits this one otherwise
        assert (
            json.loads(llama_cpp("llama-tokenize", "--ids", "--log-disable", "-p", text)) == tokenizer(text).input_ids
        )
    prompt = "Monday, Tuesday, Wednesday, Thursday,"
    greedy = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8, do_sample=False)
    expected = tokenizer.decode(greedy[0], skip_special_tokens=True)
    assert llama_cpp("llama-simple", "-n", "8", prompt).decode().strip() == expected.strip()
    body = {"model": job["fine_tuned_model"], "prompt": prompt, "max_tokens": 4, "temperature": 0}
    assert expected.startswith(prompt + real.post("/v1/completions", body)["choices"][0]["text"])
