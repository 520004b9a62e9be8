"""A run's own copy of all that a model's folder holds besides the weights."""

import json
from pathlib import Path

from tiletune.engine.text.rules import FIRST_RULES, RULES_KEY, TokenRules
from tiletune.engine.text.settings import TOKENIZER_FILES, read_object, read_settings
from tiletune.engine.text.task import TASK_FILE, Task
from tiletune.engine.text.tokenizer import Tokenizer

CONFIG_FOLDER = "description"  # its name in a run's directory


def write_config_folder(base: Path, tokenizer: Tokenizer, task: Task, folder: Path) -> None:
    """Writes the base's config and tokenizer, with the run's own chat template, rules, stop tokens and task."""
    config = read_object(base / "config.json")
    for key in ("_name_or_path", "auto_map", "torch_dtype", "transformers.js_config"):
        config.pop(key, None)
    generation = read_object(base / "generation_config.json")
    generation.pop("_from_model_config", None)
    stops = sorted(tokenizer.stop_tokens)
    settings = read_object(base / "tokenizer_config.json") | {"chat_template": tokenizer.chat_template}
    settings[RULES_KEY] = tokenizer.rules.model_dump()
    files = read_config_folder(base) | {
        "config.json": json_bytes(config | {"dtype": "float32"}),
        "generation_config.json": json_bytes(generation | {"eos_token_id": stops if len(stops) > 1 else stops[0]}),
        "tokenizer_config.json": json_bytes(settings),
        "chat_template.jinja": tokenizer.chat_template.encode(),
        TASK_FILE: json_bytes(task.model_dump()),
    }
    if task.encoder:  # it neither chats nor generates
        files["tokenizer_config.json"] = json_bytes({key: settings[key] for key in settings if key != "chat_template"})
        del files["generation_config.json"], files["chat_template.jinja"]
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def read_config_folder(folder: Path) -> dict[str, bytes]:
    """Reads the config and tokenizer files that a folder has, and no stray ones."""
    names = sorted(("config.json", "generation_config.json", TASK_FILE, *TOKENIZER_FILES))
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def trained_rules(folder: Path) -> TokenRules:
    """Returns the rules that a run was trained with, from its config folder. Release 0.1.0 recorded none."""
    return read_settings(folder).rules or FIRST_RULES


def json_bytes(content: object) -> bytes:
    return json.dumps(content, indent=2).encode() + b"\n"
