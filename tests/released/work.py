"""The work that each release is given to store. Each function returns it as a `Stored`."""

import json
from dataclasses import dataclass, field

from tests import tiny
from tests.evaluating import EVALUATIONS, as_csv, catch, submit, tickets, until
from tests.live import ENDLESS, JOBS
from tests.released.records import command
from tests.sweeping import RATE, SWEEPS, ended

LORA = {"rank": 2, "alpha": 6}
STEPS, PAUSE_STEP = 30, 20
BRIEF = {"max_steps": 20, "learning_rate": 0.02}
# Large batches make a step slow enough to be paused at.
SLOW = {"max_steps": STEPS, "batch_size": 32, "gradient_accumulation_steps": 2, "weight_decay": 0.1}
# Without clipping, RoPE or a cosine, no weight of a GPT-2 depends on numpy's BLAS or on a maths library.
EXACT = SLOW | {"sequence_length": 64, "batch_size": 16, "max_grad_norm": None, "lr_schedule": "linear"}
# Models this small repeat one token when greedy, which would hide a change of weights.
SAMPLED = {"temperature": 0.5, "seed": 1, "max_tokens": 8}


@dataclass
class Stored:
    """Names what a service has stored, and says what to ask of it."""

    jobs: dict  # ids by name
    requests: dict  # for a generation route, without the model, by the job's name
    evaluations: dict = field(default_factory=dict)  # ids by name
    sweeps: list = field(default_factory=list)
    folders: list = field(default_factory=list)  # each is named as its job is, and has a NAME.csv beside it


def stop_at(service, job_id, step, verb, status):
    service.until(job_id, step=step)
    service.post(f"{JOBS}/{job_id}/{verb}")
    service.until(job_id, status)
    return job_id


def paused(service, h, **fields):
    return stop_at(service, service.submit(h, **fields), PAUSE_STEP, "pause", "paused")


def texts_and_chats(service, _folders):
    """Run each kind of job that release 94efe4f has."""
    text = service.upload()
    chats = service.upload(b"".join(tiny.SUPPORT.read_bytes().splitlines(keepends=True)[:40]), "support.jsonl")
    jobs = {}

    full = service.train(BRIEF, training_file=text, suffix="notes", metadata={"a": "b"}, sample_prompts="auto")
    jobs["full"] = full["id"]
    on_chats = {"model": "local:llama", "training_file": chats, "lora": LORA, "sample_prompts": "auto"}
    jobs["lora"] = service.train(BRIEF | {"sequence_length": 128}, **on_chats)["id"]
    jobs["continued"] = service.train(BRIEF, model=full["fine_tuned_model"], training_file=text, lora=LORA)["id"]
    requests = {name: SAMPLED | {"prompt": "Wind west"} for name in jobs}

    jobs["paused_full"] = paused(service, EXACT, training_file=text, seed=7, sample_prompts=["Wind"])
    jobs["paused_lora"] = paused(service, SLOW | {"sequence_length": 128, "batch_size": 8}, **on_chats, seed=8)

    job_id = service.submit(SLOW | ENDLESS, training_file=text, lora=LORA, checkpoint_every=2)
    jobs["cancelled"] = stop_at(service, job_id, 5, "cancel", "cancelled")
    jobs["failed"] = service.submit(training_file=service.upload(b"left,right\n1,2\n", "table.csv"))
    service.until(jobs["failed"], "failed")
    return Stored(jobs, requests)


def _messages(*contents, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def _chat(*contents, system=None):
    return SAMPLED | {"messages": _messages(*contents, system=system)}


def _jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _replies(count, first=0):
    return [(text, f"Expect {label} by {text[:2]} o'clock.") for text, label in tickets(count, first, first)]


def _files():
    """Return the training files by name. Several hold what a later reader could well take in another way."""
    rows, replies = tickets(60), _replies(40)
    desk = [(f"Day {at % 7}", text, label, at % 3 // 2) for at, (text, label) in enumerate(tickets(90))]
    objects = [{"prompt": text, "completion": {"sky": label, "price": len(text), "note": None}} for text, label in rows]
    system = "You forecast."
    return {
        "tickets.csv": as_csv(rows),
        "desk.csv": as_csv(desk, ("subject", "body", "team", "loss")),
        "objects.jsonl": _jsonl(objects),
        "replies.csv": as_csv(replies, ("question", "answer")),
        "context.csv": as_csv([("Forecast.", *row) for row in replies], ("instruction", "input", "output")),
        "system.jsonl": _jsonl({"messages": _messages(*row, system=system)} for row in replies),
        "turns.jsonl": _jsonl({"messages": _messages(*row, "Sure?", "Yes.", system=system)} for row in replies),
        "few.csv": as_csv(replies[:6], ("question", "answer")),
        "others.csv": as_csv(_replies(40, first=50), ("question", "answer")),
    }


def _finished_jobs(service, files):
    """Return the ids of jobs that succeed, and a request for each."""
    h, jobs, requests = BRIEF | {"sequence_length": 96, "batch_size": 8}, {}, {}

    def train(name, file, request, model="local:llama", more=None, **fields):
        job = service.train(h | (more or {}), model=model, training_file=files[file], **fields)
        jobs[name], requests[name] = job["id"], request
        return job

    asked = _chat("3: the gale")
    train("label", "tickets.csv", asked, sample_prompts="auto")
    train("json", "objects.jsonl", asked | {"max_tokens": 40})
    template = {"prompt_template": "Subject: {subject}\n{body}", "label_column": "team"}
    train("template", "desk.csv", _chat("Subject: Day 1\n3: the gale"), data=template)
    train("context", "context.csv", _chat("Forecast.\n\n3: the gale"), lora=LORA)
    train("shared_system", "system.jsonl", _chat("3: the gale", system="You forecast."), lora=LORA)
    later_turn = _chat("3: the gale", "Expect rain.", "Sure?", system="You forecast.")
    train("turns", "turns.jsonl", later_turn, "local:qwen3", lora=LORA)
    lora = train("lora", "replies.csv", asked, lora=LORA, data={"system": "Be brief."})
    train("continued", "others.csv", asked, lora["fine_tuned_model"], continue_adapter=True)

    long = {"max_steps": 60, "learning_rate": 0.05, "lr_schedule": "constant"}
    results = train("overfit", "few.csv", asked, more=long, validation_file=files["others.csv"], eval_every=10)
    results = results["results"]
    assert results["best_step"] <= 30
    assert results["valid_loss"] > 1.1 * results["best_valid_loss"]
    return jobs, requests


def _saved_folders(service, contents, folders):
    """Have `tiletune train` save folders, and return their jobs' ids."""
    template = "--set", "data.prompt_template=Weather: {question}?", "--set", "data.completion_column=answer"
    plans = {
        "router": ("tickets.csv", ()),
        "writer": ("replies.csv", ("--lora", "--set", "lora.rank=2", "--system", "Be brief.", *template)),
        "gguf": ("tickets.csv", ("--format", "gguf", "--seed", 1)),
    }
    jobs = {}
    for name, (file, options) in plans.items():
        (path := folders / f"{name}.csv").write_bytes(contents[file])
        options += "--model", "local:llama", "--max-steps", 20, "--learning-rate", 0.02, "--output", folders / name
        jobs[name] = json.loads(command(service, "train", path, *options, "--json"))["id"]
    return jobs


def _evaluations(service, jobs):
    def started(name, content, file="test.csv"):
        return submit(service, service.job(jobs[name])["fine_tuned_model"], content, file)

    labels = until(service, started("label", as_csv([*tickets(20, 1), ["=1+1", ""], ["hail", "ice"]])))
    objects = until(service, started("json", b"".join(_files()["objects.jsonl"].splitlines(True)[:6]), "test.jsonl"))
    base = until(service, submit(service, "local:llama", as_csv(tickets(10, 2))))
    half = started("lora", as_csv(_replies(200), ("question", "answer")))
    catch(service, half)
    service.post(f"{EVALUATIONS}/{half['id']}/cancel")
    assert until(service, half, "cancelled")["progress"]["rows"] < 200, "cancelled too late: run it again"
    return {"label": labels["id"], "json": objects["id"], "base": base["id"], "cancelled": half["id"]}


def tasks_and_evaluations(service, folders):
    """Run each kind of work that release c7ba2f2 added."""
    contents = _files()
    files = {name: service.upload(content, name) for name, content in contents.items()}
    jobs, requests = _finished_jobs(service, files)
    saved = _saved_folders(service, contents, folders)
    requests |= {"router": _chat("3: the gale"), "writer": _chat("Weather: 3: the gale?")}

    job = service.body({"batch_size": 8}, training_file=files["tickets.csv"], lora=LORA)
    del job["hyperparameters"]["learning_rate"]
    sweep = service.post(SWEEPS, {"job": job, "grid": {RATE: [1e-3, 0.05]}, "early_stopping": {"rungs": 1}})
    jobs |= {f"swept_{at}": row["job"] for at, row in enumerate(ended(service, sweep)["ranking"])}
    evaluations = _evaluations(service, jobs)

    jobs["paused_label"] = paused(service, EXACT | {"batch_size": 32}, training_file=files["desk.csv"], seed=7)
    jobs["paused_reply"] = paused(service, EXACT | {"sequence_length": 96}, training_file=files["system.jsonl"])
    on_turns = {"model": "local:qwen3", "training_file": files["turns.jsonl"], "lora": LORA}
    jobs["paused_turns"] = paused(service, SLOW | {"sequence_length": 128, "batch_size": 16}, **on_turns)
    return Stored(jobs | saved, requests, evaluations, [sweep["id"]], list(saved))
