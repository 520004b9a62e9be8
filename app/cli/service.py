"""The commands that run the service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from tiletune.app.child.imports import lasting_objects
from tiletune.engine.errors import SettingError

if TYPE_CHECKING:
    from tiletune.app.settings import Settings

DataDir = Annotated[Path | None, Option(help="Holds the database, uploads and checkpoints.")]
Threads = Annotated[int | None, Option(help="By default, every usable core.")]
JobsAtOnce = Annotated[
    int | None, Option(metavar="N", help="Run N jobs at once here, each with its share of the threads and memory.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Send jobs and evaluations, with their data, to this Ray cluster.")
]
RayCores = Annotated[
    int | None, Option(metavar="N", help="The cores that each job asks Ray for. By default, the smallest node's.")
]
RayWithoutToken = Annotated[
    bool, Option("--ray-without-token", help="Accept a cluster that anyone who can reach it may use.")
]


def serve(
    context: Context,
    host: Annotated[str | None, Option(help="By default 127.0.0.1. Any other address needs a key.")] = None,
    port: Annotated[int | None, Option(help="By default 8000. 0 takes a free one.")] = None,
    data_dir: DataDir = None,
    threads: Threads = None,
    jobs_at_once: JobsAtOnce = None,
    no_worker: Annotated[bool, Option("--no-worker", help="Leave the jobs to `tiletune worker`.")] = False,
    ray: Ray = None,
    ray_cores: RayCores = None,
    ray_without_token: RayWithoutToken = False,
) -> None:
    """Start the API, its page and a worker. Each flag is also a variable, such as TILETUNE_PORT."""
    with lasting_objects():
        from tiletune.app import server

    server.serve(read_settings(**context.params))


def worker(
    context: Context,
    data_dir: DataDir = None,
    threads: Threads = None,
    jobs_at_once: JobsAtOnce = None,
    ray: Ray = None,
    ray_cores: RayCores = None,
    ray_without_token: RayWithoutToken = False,
) -> None:
    """Run the jobs and evaluations of a data directory."""
    with lasting_objects():
        from tiletune.app.processes.supervisor import supervise_until_stopped
        from tiletune.app.worker.loop import run_worker

    settings = read_settings(**context.params)
    print(f"Working on the jobs in {settings.data_dir}", flush=True)
    if settings.ray:  # a driver ends with its cluster's head
        supervise_until_stopped(settings)
    else:
        run_worker(settings, supervised=False)


def read_settings(**flags: Any) -> "Settings":
    """Returns the settings from the flags and the environment. An error names the flag or variable that is wrong."""
    from pydantic import ValidationError

    from tiletune.app.errors import cause_of
    from tiletune.app.settings import Settings

    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    try:
        return Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"TILETUNE_{name.upper()}"
        raise SettingError(f"{source} is wrong: {cause_of(fault)}.") from None
