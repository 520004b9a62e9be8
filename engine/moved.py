"""Keeps each name that has moved since a release importable from its old module, through one table."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_CLAIM_NAMES = "Claim ClaimLostError MAX_CRASHES Outcome claim_next claim_validation holding settle start_running"

# Old module -> {old name: "new module" or "new module:new name"}. All are below `tiletune`.
MOVED: dict[str, dict[str, str]] = {
    "app.models": {"description_of": "app.models:config_folder_of"},
    "app.schemas.job_request": {"JobSettings": "app.store.records"},
    "app.store.database": {"open_database": "app.store.opening"},
    "app.store.jobs": dict.fromkeys(_CLAIM_NAMES.split(), "app.store.claims"),
    "app.worker.presence": dict.fromkeys(("live_workers", "present"), "app.store.presence"),
    "engine.backends.base": {
        "Backend": "engine.backends.cpu:Float32Backend",
        "Call": "engine.npu.recorder",
        "Role": "engine.backends.protocol",
    },
    "engine.backends.choose": {"choose_backend": "engine.training.backend_choice"},
    "engine.backends.npu": {"ExactNpuBackend": "engine.npu.exact", "NpuBackend": "engine.backends.cpu"},
    "engine.data.messages": {"unix_lines": "engine.data.values"},
    "engine.durable": {"disk_errors": "engine.durable:storage_errors"},
    "engine.export.folder": {
        "DESCRIPTION_FOLDER": "engine.training.config_folder:CONFIG_FOLDER",
        "json_bytes": "engine.training.config_folder",
        "write_description": "engine.training.config_folder:write_config_folder",
    },
    "engine.export.llama_cpp": {"modelfile": "engine.export.ollama"},
    "engine.kernels.arrays": {"Weight": "engine.kernels.arrays:Factor"},
    "engine.kernels.bfloat16": {
        "narrow": "engine.kernels.bfloat16:to_bfloat16",
        "widen": "engine.kernels.bfloat16:to_float32",
    },
    "engine.models.batch": {"Cache": "engine.generation.cache"},
    "engine.models.layers": {"LoraLinear": "engine.models.lora"},
    "engine.models.loader": dict.fromkeys(("Training", "load_model"), "engine.models.weights"),
    "engine.models.model": {"LOGITS_AT_ONCE": "engine.objectives.next_token"},
    "engine.models.weights": {"adapter_names": "engine.models.lora"},
    "engine.training.stepper": {"InterruptedStepError": "engine.errors:StoppedError"},
}


class _Loader(SourceFileLoader):
    """Loads a module of the table, or an empty one if its file is gone, and makes it look up its old names."""

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> object:
            if not (target := MOVED[module.__name__.removeprefix("tiletune.")].get(name)):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            new_module, _, new_name = target.partition(":")
            return getattr(import_module(f"tiletune.{new_module}"), new_name or name)

        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = look_up


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("tiletune.") or name.removeprefix("tiletune.") not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
