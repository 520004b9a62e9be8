"""Shows jobs in a terminal. Progress goes to standard error, and results go to standard output."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from tiletune.app.cli.client import Api, Json

RECONNECT_SECONDS = 60


def printable(text: str) -> str:
    """Replaces the control characters by which a file's name or a model's text could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def console(*, stderr: bool = False) -> Console:
    """Returns a console that prints text as it is, without reading markup in it."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def tell(message: str, style: str | None = None) -> None:
    console(stderr=True).print(printable(message), style=style, soft_wrap=True)


def progress_bar(out: Console, *, transient: bool = False) -> Progress:
    columns = BarColumn(24), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=out, refresh_per_second=2, transient=transient)


def print_table(title: str | None, header: list[str], rows: list[list[str]]) -> None:
    table = Table(*header, title=title, title_justify="left", box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    out = console()
    out.width = out.width if out.is_terminal else 200
    out.print(table)


def duration(seconds: float) -> str:
    """Returns a time as `4:05`, or from an hour on as `1 h 4 min`."""
    minutes, seconds = divmod(round(max(0, seconds)), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes}:{seconds:02}"


def state_of(job: Json) -> str:
    """Returns the words beside a job's progress bar."""
    activity, results = job["progress"]["activity"], job["results"]
    if activity and activity["total_bytes"] and activity["kind"] == "preparing":
        return _reading(activity)
    if activity and activity["total_bytes"]:
        return f"downloading the model: {activity['bytes'] / 1e6:,.0f} of {activity['total_bytes'] / 1e6:,.0f} MB"
    if activity or results["train_loss"] is None:
        return str(activity["kind"] if activity else job["status"].replace("_", " "))
    left = f", about {duration(job['estimated_finish'] - time.time())} left" if job["estimated_finish"] else ""
    return f"loss {results['train_loss']:.3f}, {results['tokens_per_second']:,.0f} tokens/s measured{left}"


def _reading(activity: Json) -> str:
    return f"reading the data: {100 * activity['bytes'] // activity['total_bytes']}% (estimated)"


def previewed(api: Api, body: Json) -> Json:
    """Returns a job's preview, and shows how far the reading of its files has come meanwhile."""
    with progress_bar(console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading the data", total=None)
        for _, report in api.events("POST", "/fine_tuning/previews", json=body | {"stream": True}):
            if "total_bytes" not in report:
                return report
            bar.update(task, description=_reading(report))
    raise httpx.ReadError("the preview was cut off")


@contextmanager
def watchable(api: Api, noun: str, identifier: str) -> Iterator[None]:
    """Says, on Ctrl-C, what becomes of a job or a sweep and how to see it again."""
    try:
        yield
    except KeyboardInterrupt:
        fate = "is being saved. To go on with it" if api.own else "goes on in the service. To see it"
        print(f"The {noun} {fate}: tiletune watch {identifier}", file=sys.stderr)
        raise


def follow(api: Api, job: Json) -> Json:
    """Shows a job until it ends or pauses, across a restart of the service too, and returns its last state."""
    out, shown, heard = console(stderr=True), set(), time.monotonic()
    with progress_bar(out, transient=True) as bar:
        task = bar.add_task(state_of(job), total=None)
        while True:
            try:
                path = f"/fine_tuning/jobs/{job['id']}/stream"
                for name, data in api.events("GET", path, params={"after_step": job["progress"]["step"]}):
                    heard = time.monotonic()
                    if name == "event" and data["id"] not in shown:
                        shown.add(data["id"])
                        style = None if data["level"] == "info" else "yellow"
                        out.print(printable(data["message"]), style=style, soft_wrap=True)
                    elif name == "job":
                        job = data
                        step, total = job["progress"]["step"], job["progress"]["total_steps"]
                        bar.update(task, completed=step, total=total, description=state_of(job))
                        if job["status"] not in ("validating_files", "queued", "running"):
                            return job
            except httpx.TransportError:
                if api.own or time.monotonic() - heard > RECONNECT_SECONDS:
                    raise
            time.sleep(1)
