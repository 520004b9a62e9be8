"""Fine-tune language models on your own computer, and use them in your own program.

    model = tiletune.train("tickets.csv", output="router")
    model = tiletune.load("router")
    model.predict(["My lamp came broken."])[0].prediction

Each name is imported as it is first used, so that `import tiletune` takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiletune.app.answering.predicting import Predicted
    from tiletune.app.library.evaluating import Evaluation
    from tiletune.app.library.model import Model, load
    from tiletune.app.library.training import train
    from tiletune.engine.errors import EngineError

__all__ = ["EngineError", "Evaluation", "Model", "Predicted", "load", "train"]

_MODULES = {
    "EngineError": "engine.errors",
    "Evaluation": "app.library.evaluating",
    "Model": "app.library.model",
    "Predicted": "app.answering.predicting",
    "load": "app.library.model",
    "train": "app.library.training",
}

if not TYPE_CHECKING:  # or a type checker would take any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'tiletune' has no attribute {name!r}")
        return getattr(import_module(f"tiletune.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
