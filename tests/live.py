"""A real server with its worker, in processes of their own."""

import io
import os
import subprocess
import sys
import time
import zipfile
from contextlib import suppress

import httpx
import psutil

from tests import tiny

JOBS = "/v1/fine_tuning/jobs"
TILETUNE = [sys.executable, "-m", "tiletune.app.cli"]
POLL_SECONDS = 0.03
ENDLESS = {"max_steps": 1_000_000}


def wait_for(condition, seconds=400, *, lasting=False):
    """Asks until the condition holds. One that is `lasting` cannot be missed, so it is asked for ever less often.

    Asking the service at the full rate takes a sixth of a core from the work that is waited for.
    """
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "waited in vain"
        time.sleep(max(POLL_SECONDS, min(waited / 10, 0.3) if lasting else 0))
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def environment(**variables):
    """No test reaches the hub unless it says so."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TILETUNE_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the same modules
    return inherited | {"HF_HUB_OFFLINE": "1"} | variables


class Service:
    def __init__(self, data_dir, *flags, command=TILETUNE, **variables):
        self.data_dir, self.flags, self.command, self.port = data_dir, flags, command, 0
        self.environment = environment(**{"TILETUNE_DATA_DIR": str(data_dir)} | variables)
        self.started = []
        self.log = None  # a file for standard error
        for family in tiny.CONFIGS:
            if not (data_dir / "models" / family).exists():
                tiny.write_model(data_dir / "models" / family, family)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill(*self.started)

    def start(self):
        self.server = self.launch("serve", "--port", str(self.port), *self.flags)
        self.url = self.server.stdout.readline().split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        key = self.environment.get("TILETUNE_API_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)
        self.http.get("/health").raise_for_status()

    def launch(self, *arguments):
        options = {"env": self.environment, "cwd": self.data_dir, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        options["stderr"] = self.log
        self.started.append(psutil.Popen([*self.command, *arguments], **options))
        return self.started[-1]

    def kill(self, *processes):
        """Each with all that it has started."""
        family = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                family += [process, *process.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: all(map(is_gone, family)))

    def process(self, module, parent=None):
        """The descendant that runs this module, if one does now."""
        with suppress(psutil.Error):
            for child in (parent or self.server).children(recursive=True):
                with suppress(psutil.Error):  # it has ended
                    if f"tiletune.app.{module}" in child.cmdline():
                        return child
        return None

    def slow_down_starts(self):
        """Kills an idle worker's fork server, so that its children can be caught before they have done anything."""
        self.kill(wait_for(lambda: self.process("child.fork_server", wait_for(lambda: self.process("worker.loop")))))

    def get(self, path, **query):
        return self._json(self.http.get(path, params=query))

    def post(self, path, body=None):
        return self._json(self.http.post(path, json=body))

    def upload(self, content=None, name="sample.txt"):
        content = tiny.SAMPLE.read_bytes() if content is None else content
        return self._json(self.http.post("/v1/files", files={"file": (name, content)}))["id"]

    def body(self, h=None, **fields):
        body = {"model": "local:gpt2", "sample_prompts": [], **fields}
        body["hyperparameters"] = {"max_steps": 4, "sequence_length": 32, "learning_rate": 3e-3, **(h or {})}
        return body | {"training_file": fields.get("training_file") or self.upload()}

    def submit(self, h=None, **fields):
        return self.post(JOBS, self.body(h, **fields))["id"]

    def job(self, job_id):
        return self.get(f"{JOBS}/{job_id}")

    def until(self, job_id, *statuses, step=0, seconds=400):
        def reached():
            job = self.job(job_id)
            if job["progress"]["step"] >= step and (not statuses or job["status"] in statuses):
                return job
            assert job["status"] not in ("succeeded", "failed", "cancelled"), (job["status"], job["error"])
            return None

        return wait_for(reached, seconds, lasting=statuses in (("succeeded",), ("failed",)))

    def train(self, h=None, **fields):
        return self.until(self.submit(h, **fields), "succeeded", seconds=600)

    def pause_after(self, job_id, step):
        """Pauses a job once it has reached a step, and returns the step at which it paused."""
        self.until(job_id, step=step)
        self.post(f"{JOBS}/{job_id}/pause")
        return self.until(job_id, "paused")["progress"]["step"]

    def cancel(self, job_id):
        self.post(f"{JOBS}/{job_id}/cancel")
        return self.until(job_id, "cancelled")

    def outcome(self, job_id):
        """Returns all that two runs of one job must have in common."""
        rows = [(row["step"], row["train_loss"], row["valid_loss"]) for row in self.metrics(job_id)]
        return rows, self.get(f"{JOBS}/{job_id}/samples"), self.download(job_id).read("model.safetensors")

    def metrics(self, job_id):
        return self.get(f"{JOBS}/{job_id}/metrics", limit=10_000)["data"]

    def messages(self, job_id):
        return [event["message"] for event in self.get(f"{JOBS}/{job_id}/events", limit=1000)["data"]]

    def download(self, job_id, **query):
        response = self.http.get(f"{JOBS}/{job_id}/download", params=query)
        assert response.status_code == 200, response.text
        return zipfile.ZipFile(io.BytesIO(response.content))

    def _json(self, response):
        assert response.status_code == 200, response.text
        return response.json()


def refusal(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() >= {"message", "type", "param", "code"}
    return error
