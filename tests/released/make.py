"""Has a release's real service write a data directory, and records what that release gives for it.

Run it from the repository's root, with the release installed: `python -m tests.released.make RELEASE`. What it has
written for a release stays as it is. To record a later release, name it in records.py and give it work in `WORK`.

| File | Holds |
|---|---|
| data.tar.* | A data directory with the release's work (see work.py), and its models |
| folders.tar.* | The folders that `tiletune train` saved, and the files that they were trained on |
| long-prompt.tar.* | A data directory with a job whose automatic sample prompts are longer than a request's may be |
| record.json | The ids, the replies, the hashes of downloads, and the metrics that the paused jobs reach |
| *.safetensors | The weights whose last bits may differ by CPU, so that a hash cannot check them |
"""

import json
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from safetensors.numpy import load_file, save_file
from tokenizers.pre_tokenizers import ByteLevel

from tests import tiny
from tests.evaluating import EVALUATIONS, rows_of, until
from tests.live import JOBS, Service, wait_for
from tests.released import records, work
from tests.released.records import FIRST, SECOND, VARIABLES, Release, download_tensors, generated, sha256_of
from tests.sweeping import SWEEPS

SMALL_GPT2 = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
SMALL_LLAMA = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
# Each release's work, and the sizes of the models that it needs.
WORK = {
    FIRST.name: (work.texts_and_chats, {"gpt2": SMALL_GPT2, "llama": SMALL_LLAMA}),
    SECOND.name: (
        work.tasks_and_evaluations,
        {"gpt2": SMALL_GPT2 | {"n_positions": 96}, "llama": SMALL_LLAMA, "qwen3": SMALL_LLAMA | {"head_dim": 8}},
    ),
}


@contextmanager
def serving(data_dir):
    """Run the service, and then shut it down as a user would."""
    with Service(data_dir, **VARIABLES) as service:
        yield service
        service.server.terminate()
        assert service.server.wait() == 0


def trained_format(service, job_id):
    return "adapter" if service.job(job_id)["lora"] else "transformers"


def record_replies(service, stored):
    """Return the reply to each GET that describes what is stored, and that the release answers."""
    paths = [JOBS, "/v1/files", EVALUATIONS, SWEEPS, *(f"{SWEEPS}/{sweep_id}" for sweep_id in stored.sweeps)]
    for job_id in stored.jobs.values():
        parts = "", "/metrics", "/events", "/checkpoints", "/samples", "/scores", "/offload"
        paths += [f"{JOBS}/{job_id}{part}" for part in parts]
        if model := service.job(job_id)["fine_tuned_model"]:
            paths.append(f"/v1/models/{model}")
    paths += [f"{EVALUATIONS}/{each}{part}" for each in stored.evaluations.values() for part in ("", "/rows")]
    return {path: reply.json() for path in paths if (reply := service.http.get(path)).is_success}


def record_downloads(service, jobs, target):
    """Return the hash of each job's trained tensors, and save the merged LoRA models."""
    hashes = {}
    for name, job_id in jobs.items():
        if name != "failed":
            kind = trained_format(service, job_id)
            hashes[name] = {"format": kind, "sha256": sha256_of(download_tensors(service, job_id, kind))}
    for name in ("lora", "continued"):
        save_file(download_tensors(service, jobs[name], "transformers"), target / f"{name}.merged.safetensors")
    return hashes


def record_completions(service, stored):
    completions = {}
    for name, request in stored.requests.items():
        body = {"model": service.job(stored.jobs[name])["fine_tuned_model"], **request}
        completions[name] = {"body": body, **generated(service, body)}
    return completions


def record_resumed(service, jobs, target):
    resumed = {}
    for name, job_id in jobs.items():
        if (job := service.job(job_id))["status"] == "paused":
            assert job["progress"]["step"] <= work.STEPS - 4, "paused too late: run it again"
            service.post(f"{JOBS}/{job_id}/resume")
            resumed[name] = {"job": service.until(job_id, "succeeded"), "metrics": service.metrics(job_id)}
            tensors = download_tensors(service, job_id, trained_format(service, job_id))
            save_file(tensors, target / f"{name}.resumed.safetensors")
    return resumed


def record_resumed_evaluation(service, evaluation_id):
    evaluation = until(service, service.post(f"{EVALUATIONS}/{evaluation_id}/resume"))
    return {"scores": evaluation["scores"], "rows": rows_of(service, evaluation)}


def record_folder(service, folder):
    file = folder.with_suffix(".csv")
    scores = records.scores_by_command(service, folder, file)
    return {"eval": scores, "predict": records.predictions_by_command(service, folder, file)}


def write_model_of_long_tokens(folder):
    """Write a GPT-2 whose longest token is 512 letters."""
    runs = ["a" * 2**power for power in range(10)]
    tokens = ["<|endoftext|>", *sorted(ByteLevel.alphabet()), *runs[1:]]
    tiny.write_model(folder, **SMALL_GPT2 | {"n_embd": 8, "vocab_size": len(tokens)})
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("".join(f"{run} {run}\n" for run in runs[:-1]))


def record_long_prompt(data_dir, target):
    """Run a job that the release stores and then cannot show. Its facts come from the database and the disk."""
    write_model_of_long_tokens(data_dir / "models/runs")
    line = " ".join(["a" * 512] * 10) + "\n"
    with serving(data_dir) as service, closing(sqlite3.connect(data_dir / "tiletune.db")) as database:
        file_id = service.upload((line * 40).encode(), "runs.txt")
        job_id = service.submit(
            {"sequence_length": 64}, model="local:runs", training_file=file_id, sample_prompts="auto"
        )
        ended = "SELECT status, step, settings FROM jobs WHERE status IN ('succeeded', 'failed')"
        status, step, settings = wait_for(lambda: database.execute(ended).fetchone())
        assert service.http.get(f"{JOBS}/{job_id}").status_code == 500
    prompt_lengths = [len(prompt) for prompt in json.loads(settings)["sample_prompts"]]
    assert max(prompt_lengths) > 4000
    weights = load_file(data_dir / "jobs" / job_id / f"checkpoints/step-{step}/model.safetensors")
    pack(data_dir, target / "long-prompt.tar.xz", models=["runs"])
    return {
        "id": job_id,
        "status": status,
        "step": step,
        "prompt_lengths": prompt_lengths,
        "sha256": sha256_of(weights),
    }


def pack(folder, target, models=()):
    """Archive a folder with no owners or times, and without a data directory's reserve and unused models."""
    left_out = {"reserve"} | {f"models/{family}" for family in tiny.CONFIGS if family not in models}

    def anonymous(member):
        if member.name in left_out:
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def main(release, scratch):
    (target := release.folder).mkdir()
    (folders := scratch / "folders").mkdir()
    data_dir, (store, models) = scratch / "data", WORK[release.name]
    for family, sizes in models.items():
        tiny.write_model(data_dir / "models" / family, family, **sizes)
    with serving(data_dir) as service:
        stored = store(service, folders)
    pack(data_dir, target / "data.tar.xz", models)
    if stored.folders:
        pack(folders, target / "folders.tar.xz")

    with serving(shutil.copytree(data_dir, scratch / "copy")) as service:
        record = {
            "jobs": stored.jobs,
            "evaluations": stored.evaluations,
            "replies": record_replies(service, stored),
            "downloads": record_downloads(service, stored.jobs, target),
            "completions": record_completions(service, stored),
            "resumed": record_resumed(service, stored.jobs, target),
            "folders": {name: record_folder(service, folders / name) for name in stored.folders},
        }
        if evaluation_id := stored.evaluations.get("cancelled"):
            record["resumed_evaluation"] = record_resumed_evaluation(service, evaluation_id)
    if release.name == FIRST.name:
        record["long_prompt"] = record_long_prompt(scratch / "long-prompt", target)
    (target / "record.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Release(sys.argv[1]), Path(temporary))
