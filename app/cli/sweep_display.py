"""Shows a sweep in a terminal. Progress goes to standard error, and the ranking goes to standard output."""

import json
import time

import httpx
from typer import Exit

from tiletune.app.cli.client import Api, Json, sweep_path
from tiletune.app.cli.display import RECONNECT_SECONDS, console, duration, print_table, printable, progress_bar
from tiletune.engine.text.figures import figure

_POLL_SECONDS = 0.5


def follow_sweep(api: Api, sweep: Json) -> Json:
    """Shows a sweep until it ends or pauses, across a restart of the service too, and returns its last state."""
    out, shown, heard = console(stderr=True), set(), time.monotonic()
    out.print(f"The sweep {sweep['id']} has {len(sweep['jobs'])} job{'s' * (len(sweep['jobs']) != 1)}.", soft_wrap=True)
    with progress_bar(out) as bar:
        task = bar.add_task("", total=len(sweep["jobs"]))
        while True:
            for row in sweep["ranking"]:
                if row["status"] in ("succeeded", "failed", "cancelled") and row["job"] not in shown:
                    shown.add(row["job"])
                    values = ", ".join(f"{field}={_text(value)}" for field, value in row["combination"].items())
                    out.print(printable(f"{values}: {row['note'] or row['status']}"), soft_wrap=True)
            running = [f"step {_steps(row)}" for row in sweep["ranking"] if row["status"] == "running"]
            bar.update(task, completed=len(shown), description=", ".join(["jobs ended", *running]))
            if sweep["status"] not in ("queued", "running"):
                return sweep
            time.sleep(_POLL_SECONDS)
            try:
                sweep, heard = api.get(sweep_path(sweep["id"])), time.monotonic()
            except httpx.TransportError:
                if api.own or time.monotonic() - heard > RECONNECT_SECONDS:
                    raise


def report_sweep(sweep: Json, as_json: bool) -> None:
    """Prints a sweep's ranking, and exits with 1 unless the sweep succeeded."""
    if as_json:
        print(json.dumps(sweep))
    else:
        _print_ranking(sweep)
    if sweep["status"] != "succeeded":
        raise Exit(1)


def _print_ranking(sweep: Json) -> None:
    rows, fields = sweep["ranking"], [printable(field.removeprefix("hyperparameters.")) for field in sweep["grid"]]
    is_scored = any(row["score"] is not None for row in rows)
    header = [
        "Rank",
        *fields,
        *["Score (95% interval)"] * is_scored,
        "Validation loss",
        "Step",
        "Chosen step",
        "Time",
        "Status",
        "Job",
    ]
    print_table("Measured on the held-out rows", header, [_cells(row, is_scored=is_scored) for row in rows])
    print(printable(sweep["summary"]))
    if sweep["best_job"]:
        print(printable(f"Its model is {rows[0]['fine_tuned_model']}"))
        print(f"To save it: tiletune download {sweep['best_job']} --output FOLDER")
    for row in rows:
        if row["status"] == "paused":
            print(printable(f"{row['note'] or 'A job is paused.'} To go on: tiletune resume {row['job']}"))


def _cells(row: Json, *, is_scored: bool) -> list[str]:
    cells = [str(row["rank"] or ""), *map(_text, row["combination"].values())]
    if row["score_interval"]:
        score, low, high = (figure(row["score_name"], each) for each in (row["score"], *row["score_interval"]))
        cells.append(f"{score} ({low} to {high})")
    elif is_scored:
        cells.append("")
    loss = "" if row["valid_loss"] is None else f"{row['valid_loss']:.4f}"
    status = "stopped early" if row["stopped_early"] else row["status"]
    chosen = f"{row['chosen_step']:,}" if row["chosen_step"] else ""
    return [*cells, loss, _steps(row), chosen, duration(row["seconds"]), status, row["job"]]


def _steps(row: Json) -> str:
    return f"{row['step']:,}/{row['total_steps']:,}" if row["total_steps"] else ""


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
