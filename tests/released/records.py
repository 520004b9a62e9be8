"""What the script that records a release and the tests that read its record have in common."""

import hashlib
import json
import shutil
import tarfile
from functools import cached_property
from pathlib import Path

from safetensors.numpy import load

from tests.commands import run
from tests.evaluating import from_csv
from tests.live import TILETUNE

# The portable kernel runs on any CPU, and a job gives the same bits only on the same kernel.
VARIABLES = {"TILETUNE_KERNEL": "portable"}
WEIGHTS_FILES = {"transformers": "model.safetensors", "adapter": "adapter_model.safetensors"}


class Release:
    """Opens the folder in which a release is recorded."""

    def __init__(self, name):
        self.name, self.folder = name, Path(__file__).parent / name

    @cached_property
    def record(self):
        return json.loads((self.folder / "record.json").read_text())

    def unpack(self, archive, target):
        with tarfile.open(next(self.folder.glob(f"{archive}.tar.*"))) as members:
            members.extractall(target, filter="data")
        return target


FIRST, SECOND = RELEASES = Release("94efe4f"), Release("c7ba2f2")
FOLDER = FIRST.folder


def download_tensors(service, job_id, kind):
    return load(service.download(job_id, format=kind).read(WEIGHTS_FILES[kind]))


def sha256_of(tensors):
    """Hash the tensors' names, types, shapes and bytes. Their order in a file makes no difference."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype} {tensors[name].shape}".encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def generated(service, body):
    """Return what a model writes for a request to either generation route."""
    reply = service.post("/v1/chat/completions" if "messages" in body else "/v1/completions", body)
    return {"choices": reply["choices"], "usage": reply["usage"]}


def command(service, *arguments):
    return run(*TILETUNE, *arguments, "--url", service.url, env=service.environment)


def scores_by_command(service, model, file):
    evaluation = json.loads(command(service, "eval", model, file, "--json"))
    return {"scored_rows": evaluation["scored_rows"], "scores": evaluation["scores"]}


def predictions_by_command(service, model, file):
    """Return each row of the file that `predict` writes, without the confidence."""
    output = file.with_name("predicted.csv")
    command(service, "predict", model, file, "--output", output)
    return [row[:-1] for row in from_csv(output.read_bytes())]


def local_copy(service, folder):
    """Copy a saved folder into the service's models, and return its name there."""
    shutil.copytree(folder, service.data_dir / "models" / folder.name, dirs_exist_ok=True)
    return f"local:{folder.name}"
