"""The `tiletune` command. Each command imports what it needs as it runs, so that the others start quickly."""

import gc
import json
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from tiletune.app.cli import (
    alias,
    compare,
    delete,
    evaluations,
    generate,
    jobs,
    labelling,
    paper,
    service,
    sweep,
    train,
)
from tiletune.app.cli.display import printable
from tiletune.app.hub_variables import HUB_VARIABLES
from tiletune.engine.errors import EngineError
from tiletune.engine.operating_system import write_utf8

app = typer.Typer(
    help="Fine-tune language models on your own computer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
command: Callable[..., None]
for command in (service.serve, service.worker, train.train, sweep.sweep):
    app.command()(command)
app.command("eval")(evaluations.evaluate)
app.command()(evaluations.predict)
app.command()(compare.compare)
app.command()(labelling.check)
app.command()(alias.alias)
app.command("list")(jobs.list_jobs)
app.command()(delete.delete)
for command in (jobs.watch, jobs.pause, jobs.resume, jobs.cancel, jobs.download, generate.generate, paper.paper):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if not asked:
        return
    from importlib.metadata import version

    from tiletune.engine.kernels.native import choose_kernel
    from tiletune.engine.machine import platform_name

    print(
        f"tiletune {version('tiletune')} on {platform_name()}, kernel {choose_kernel(service.read_settings().kernel)}"
    )
    raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version, the platform and the kernel.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


def main() -> None:
    """Runs the command line.

    It exits with 0 on success, 1 for a refusal or work that did not succeed, 2 for wrong usage, and 130 on Ctrl-C.
    """
    gc.freeze()  # or Python would search all that is imported for garbage as it exits
    os.environ.update(HUB_VARIABLES)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")  # or each of numpy's threads spins 0.1 s as it is imported
    write_utf8()
    try:
        app(prog_name="tiletune", windows_expand_args=False)  # or `*` and `%OS%` in a prompt would be replaced
    except (EngineError, OSError) as error:
        if "--json" in sys.argv:
            print(json.dumps({"error": {"message": str(error), "code": getattr(error, "code", "os_error")}}))
        sys.exit(f"Error: {printable(str(error))}")
