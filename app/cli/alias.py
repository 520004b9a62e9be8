"""`tiletune alias` lists, shows, moves and rolls back aliases."""

import json
import time
from typing import Annotated
from urllib.parse import quote

from typer import Argument, BadParameter, Option

from tiletune.app.cli.client import AsJson, Json, Url, connect
from tiletune.app.cli.display import print_table, printable
from tiletune.app.cli.model_names import model_name
from tiletune.app.cli.service import DataDir


def alias(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Without it, all aliases are listed.")] = None,
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="A model's name, a job's id or a saved folder.")
    ] = None,
    back: Annotated[bool, Option("--back", help="Return to the model before.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Give a model a name that your program can keep asking for, or move that name to another model."""
    if back and (name is None or model is not None):
        raise BadParameter("--back takes an alias's name, and no model.")
    if name is not None and not name.strip("."):  # it would be read as a part of the URL's path
        raise BadParameter(f"An alias cannot be called {name!r}.")
    with connect(url, data_dir) as api:
        if name is None:
            reply, show = api.get("/aliases", limit=1000), _print_list
        elif back:
            reply, show = api.post(f"{alias_path(name)}/rollback"), _print_switch
        elif model is None:
            reply, show = api.get(alias_path(name)), _print_history
        else:
            reply, show = api.http.put(alias_path(name), json={"model": model_name(api, model)}).json(), _print_switch
    if as_json:
        print(json.dumps(reply))
    else:
        show(reply)


def alias_path(name: str) -> str:
    return f"/aliases/{quote(name, safe='', errors='replace')}"


def _print_list(reply: Json) -> None:
    if rows := [[each["id"], each["model"], _moment(each["moved_at"])] for each in reply["data"]]:
        print_table(None, ["Alias", "Model", "Since"], rows)
    else:
        print("There are no aliases. Make one with `tiletune alias NAME MODEL`.")


def _print_history(reply: Json) -> None:
    print(printable(f"{reply['id']} names {reply['model']}, since {_moment(reply['moved_at'])}."))
    for earlier in reply["history"]:
        fate = " (deleted)" if earlier["deleted"] else ""
        print(printable(f"Until {_moment(earlier['replaced_at'])}: {earlier['model']}{fate}"))


def _print_switch(reply: Json) -> None:
    previous = reply["previous_model"]
    print(printable(f"{reply['id']} {'already' if previous == reply['model'] else 'now'} names {reply['model']}."))
    if previous not in (None, reply["model"]):
        print(printable(f"Before, it named {previous}."))
    for warning in reply["warnings"]:
        print(printable(f"Warning: {warning}"))


def _moment(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
