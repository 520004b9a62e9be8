"""From a config.json to its family. A new family's config is listed here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tiletune.engine.errors import ModelError
from tiletune.engine.models.bert import BertConfig, DistilBertConfig, RobertaConfig
from tiletune.engine.models.config import Config
from tiletune.engine.models.gemma3 import Gemma3Config
from tiletune.engine.models.gpt2 import GPT2Config
from tiletune.engine.models.llama import LlamaConfig
from tiletune.engine.models.modernbert import ModernBertConfig
from tiletune.engine.models.qwen2 import Qwen2Config
from tiletune.engine.models.qwen3 import Qwen3Config
from tiletune.engine.text.settings import read_object

ARCHITECTURES: dict[str, type[Config]] = {
    "gpt2": GPT2Config,
    "llama": LlamaConfig,
    "qwen2": Qwen2Config,
    "qwen3": Qwen3Config,
    "gemma3_text": Gemma3Config,
    "bert": BertConfig,
    "roberta": RobertaConfig,
    "xlm-roberta": RobertaConfig,
    "distilbert": DistilBertConfig,
    "modernbert": ModernBertConfig,
}


def read_config(folder: Path) -> Config:
    if not (folder / "config.json").is_file():
        raise ModelError("The model has no config.json. Use a folder that transformers saved.", param="model")
    return parse_config(read_object(folder / "config.json"))


def parse_config(fields: Mapping[str, Any]) -> Config:
    model_type = fields.get("model_type")
    if not isinstance(model_type, str) or model_type not in ARCHITECTURES:
        cause = f"architecture is {model_type!r}, which tiletune does not implement"
        raise ModelError(
            f"The model's {cause if model_type else 'config.json names no model_type'}. "
            f"Choose a model whose model_type is one of {', '.join(ARCHITECTURES)}.",
            param="model",
            code="unsupported_model",
        )
    architecture = ARCHITECTURES[model_type]
    architecture.check_options(fields)
    try:
        return architecture.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
        raise ModelError(
            f"The model's config.json is wrong: {cause}. Download or copy the model again.", param="model"
        ) from error
