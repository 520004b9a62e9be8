"""Runs jobs under a stream of faults, and checks that each ends on the bits of an undisturbed run.

The seed decides which faults come, in what order and for how long. Where each one lands depends on the machine.
"""

import argparse
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests import evaluating, tiny
from tests.faults.machine import TRAINER, WORKER, FailingReads, SmallDisk, wake
from tests.live import JOBS, is_gone, wait_for
from tests.mock_hub import MockHub
from tests.sweeping import SWEEPS

LEASE_SECONDS = 3
UNREADABLE = [r"checkpoint\.json$", r"step-\d+/.*safetensors$", r"/datasets/.*/", r"/data/models/", r"/hub-cache/"]
STRAYS = ["checkpoints/step-50 copy/checkpoint.json", "checkpoints/step-/x", "checkpoints/step-9999/notes", ".DS_Store"]
STRAYS += ["description/old/x", "../../workers/x.lock/x", "../../datasets/file-x/x", "../../models/notes/x"]


class Soak(ExitStack):
    def __init__(self, folder, seed, steps):
        super().__init__()
        self.chance, self.faults, self.finished = random.Random(seed), Counter(), 0
        self.disk, self.hub = self.enter_context(SmallDisk(folder / "disk", 64)), self.enter_context(MockHub(folder))
        self.reads = FailingReads(folder)
        variables = {"TILETUNE_LEASE_SECONDS": str(LEASE_SECONDS), "TILETUNE_THREADS": "1"}
        self.service = self.enter_context(self.disk.service(**variables, **self.hub.variables, **self.reads.variables))
        self.spare_worker = self.service.launch("worker")
        tiny.write_model(self.hub.root / "llama", "llama")
        h = {"max_steps": steps, "max_grad_norm": 1}
        common = {"checkpoint_every": 3, "eval_every": 10, "eval_tokens": 256, "sample_prompts": ["Wind"]}
        chats = self.service.upload(tiny.SUPPORT.read_bytes(), "support.jsonl")
        self.bodies = [
            self.service.body(h | {"batch_size": 2, "gradient_accumulation_steps": 2}, **common),
            self.service.body(h, model="us/llama", lora={"rank": 4}, training_file=chats, **common),
            self.service.body(h, model="local:qwen2", lora={"rank": 4}, **common),
            self.service.body(h, model="us/llama", **common),
        ]
        self.expected, self.job_id = {}, None

    def strike(self, count):
        """Makes faults until there have been this many in all."""
        faults = [self.kill, self.freeze, self.fail_reads, self.fill_disk, self.fail_hub, self.leave_strays]
        faults += [self.kill_a_deletion, self.evaluate]
        while self.faults.total() < count:
            for fault in self.chance.sample(faults, len(faults))[: count - self.faults.total()]:
                self.go_on(until_training=self.chance.random() < 0.5)
                time.sleep(self.chance.uniform(0, 0.1))
                fault()
                self.faults[fault.__name__] += 1

    def finish(self):
        while self.job_id:
            self.tend()
            time.sleep(0.05)

    def go_on(self, *, until_training):
        """Makes sure that there is a job, and that it is not paused. Half of the faults wait until it trains again."""
        steps = set()

        def ready():
            if not self.job_id:
                self.submit()
            job = self.tend()
            if job["status"] == "running" and not job["progress"]["activity"]:
                steps.add(job["progress"]["step"])
            return self.job_id and (len(steps) > 1 or not until_training)

        wait_for(ready)

    def submit(self):
        service, kind = self.service, self.finished % len(self.bodies)
        if kind not in self.expected:
            job_id = service.post(JOBS, self.bodies[kind])["id"]
            service.until(job_id, "succeeded")
            self.expected[kind] = service.outcome(job_id)
        self.job_id = service.post(JOBS, self.bodies[kind])["id"]

    def tend(self):
        """Does what a user would: resumes the job if it has stopped, and checks it once it has succeeded."""
        job = self.service.job(self.job_id)
        if job["status"] in ("paused", "failed"):
            assert job["status"] == "paused" or job["error"]["code"] == "crashed", job["error"]
            assert not job["error"] or job["error"]["code"] != "crashed" or "signal 9" in job["error"]["message"], job
            self.service.post(f"{JOBS}/{self.job_id}/resume")
        elif job["status"] == "succeeded":
            self.check()
        return job

    def check(self):
        service, messages = self.service, self.service.messages(self.job_id)[::-1]
        assert service.outcome(self.job_id) == self.expected[self.finished % len(self.bodies)], messages
        # Starting afresh would give the same bits, so the job must also never have gone back past a checkpoint.
        starts = [re.match(r"Started|Going on from step ([\d,]+)", message) for message in messages]
        steps = [int((found[1] or "0").replace(",", "")) for found in starts if found]
        assert steps == sorted(steps), messages
        assert not [message for message in messages if re.search("damaged|failed with|ended with status", message)]
        assert service.http.delete(f"{JOBS}/{self.job_id}").status_code == 200
        self.job_id, self.finished = None, self.finished + 1

    def worker_and_trainer(self):
        workers = [worker for worker in (self.service.process(WORKER), self.spare_worker) if worker]
        pairs = [(worker, self.service.process(TRAINER, worker)) for worker in workers]
        return next((pair for pair in pairs if pair[1]), pairs[0])

    def kill(self):
        service, (worker, trainer) = self.service, self.worker_and_trainer()
        victim = self.chance.choice(["trainer", "trainer", "worker", "worker", "server", "all"])
        if victim == "all":
            service.kill(service.server, self.spare_worker)
        else:  # three crashes before its first checkpoint would rightly fail a job for good
            has_checkpoint = service.get(f"{JOBS}/{self.job_id}/checkpoints")["data"]
            process = {"trainer": has_checkpoint and trainer, "server": service.server}.get(victim) or worker
            with suppress(psutil.NoSuchProcess):
                process.kill()
            wait_for(lambda: is_gone(process))
        self.restart()

    def freeze(self):
        worker, trainer = self.worker_and_trainer()
        frozen = list(filter(None, self.chance.choice([[worker], [trainer], [worker, trainer]]))) or [worker]
        with suppress(psutil.NoSuchProcess):
            for process in frozen:
                process.suspend()
        time.sleep(self.chance.choice([0.1, 0.1, 0.3, 0.5, 1, LEASE_SECONDS + 2]))
        self.service.upload(b"The service still takes writes.")
        wake(frozen)
        self.restart()

    def fail_reads(self):
        with self.reads.of(self.chance.choice(UNREADABLE)):
            self.start_again()

    def fill_disk(self):
        self.disk.fill()
        if self.chance.random() < 0.1:
            self.service.kill(self.service.server)
            self.restart()
        time.sleep(self.chance.uniform(0.1, 0.5))
        self.disk.empty()

    def fail_hub(self):
        """The cache is cleared too, since a job with its base in the cache never asks the hub."""
        self.hub.status = self.chance.choice([429, 500, 503])
        shutil.rmtree(self.hub.cache, ignore_errors=True)
        if self.service.job(self.job_id)["model"].startswith("us/"):
            self.start_again()
        self.hub.status = None

    def leave_strays(self):
        folder = self.service.data_dir / "jobs" / self.job_id
        stray = folder / self.chance.choice(STRAYS)
        if (folder / "description").exists():
            stray.parent.mkdir(parents=True, exist_ok=True)
            stray.write_text("stray")

    def kill_a_deletion(self):
        """Kills the server at some point of a DELETE. The thing must then be whole, or gone with all its files."""
        service = self.service
        path, ids = self.chance.choice([self.an_upload, self.a_sweep, self.a_job, self.an_evaluation])()
        files = self.files_of(ids)
        assert files
        with ThreadPoolExecutor() as beside:
            reply = beside.submit(service.http.delete, path)
            if self.chance.random() < 0.5:
                time.sleep(self.chance.uniform(0, 0.02))
            else:
                while not reply.done() and all(file.exists() for file in files):
                    pass
            service.server.kill()
        wait_for(lambda: is_gone(service.server))
        self.restart()
        if service.http.get(path).status_code == 200:
            assert (self.files_of(ids), bool(reply.exception())) == (files, True)
            assert service.http.delete(path).status_code == 200
        assert (service.http.get(path).status_code, self.files_of(ids)) == (404, [])

    def an_upload(self):
        file_id = self.service.upload()
        return f"/v1/files/{file_id}", [file_id]

    def a_job(self):
        job_id = self.service.post(JOBS, self.bodies[0])["id"]
        self.service.cancel(job_id)
        return f"{JOBS}/{job_id}", self.with_files([job_id])

    def a_sweep(self):
        sweep = self.service.post(SWEEPS, {"job": self.bodies[0], "grid": {"seed": [1, 2, 3]}})
        self.service.post(f"{SWEEPS}/{sweep['id']}/cancel")
        for job_id in sweep["jobs"]:
            self.service.until(job_id, "cancelled")
        return f"{SWEEPS}/{sweep['id']}", self.with_files(sweep["jobs"])

    def an_evaluation(self):
        evaluation = evaluating.submit(self.service, "local:gpt2", b"Wind and rain.", "a.txt")
        return f"{evaluating.EVALUATIONS}/{evaluating.until(self.service, evaluation)['id']}", [evaluation["id"]]

    def with_files(self, job_ids):
        """Gives cancelled jobs a file each, since they may have had no turn in which to make one."""
        for job_id in job_ids:
            (folder := self.service.data_dir / "jobs" / job_id).mkdir(exist_ok=True)
            (folder / "notes").write_text("notes")
        return job_ids

    def files_of(self, ids):
        return sorted(path for each in ids for path in self.service.data_dir.glob(f"*/{each}*"))

    def evaluate(self):
        """Has the job make way for an evaluation."""
        assert self.service.http.delete(self.an_evaluation()[0]).status_code == 200

    def start_again(self):
        """Pauses and resumes the job, so that it meets the fault as it starts, and waits for what comes of that."""
        service, path = self.service, f"{JOBS}/{self.job_id}"
        service.http.post(f"{path}/pause")
        job = wait_for(lambda: (job := service.job(self.job_id))["status"] != "running" and job)
        if job["status"] == "paused":
            service.post(f"{path}/resume")

            def settled():
                now = service.job(self.job_id)
                return now["status"] not in ("validating_files", "queued") and not now["progress"]["activity"]

            wait_for(settled)

    def restart(self):
        if is_gone(self.service.server):
            self.service.server.wait()
            self.service.start()
        if is_gone(self.spare_worker):
            self.spare_worker.wait()
            self.spare_worker = self.service.launch("worker")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100, help="of each job")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Soak(Path(folder), options.seed, options.steps) as soak:
        for count in (*range(60, options.faults, 60), options.faults):
            soak.strike(count)
            print(f"{count} faults, {soak.finished} jobs checked", flush=True)
        soak.finish()
        print(f"All {soak.finished} jobs ended on the bits of an undisturbed run, after {dict(soak.faults)}.")


if __name__ == "__main__":
    main()
