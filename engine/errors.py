"""Faults that a user can cure. Each message names the cause and the cure, and is shown as it is."""


class EngineError(Exception):
    """`code` is a stable name for the fault; `param` is the job's field to change, if there is one."""

    code = "engine_error"
    can_pass = False

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.choices: list[str] | None = None  # the values that `param` may take, where the file decides them
        if code is not None:
            self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """Lets a fault cross to another process, whatever arguments its class takes."""
        return _blank, (type(self), *self.args), vars(self)


def _blank(kind: type[EngineError], *args: object) -> EngineError:
    return kind.__new__(kind, *args)


class StoppedError(Exception):
    """Work was given up between two passes through a model, because its caller asked for that. It is no fault."""


class SettingError(EngineError):
    code = "invalid_setting"


class NoKernelsError(EngineError, ImportError):
    code = "no_kernels"


class DataError(EngineError):
    code = "invalid_data"


class ModelError(EngineError):
    code = "invalid_model"


class NotFiniteOutputError(ModelError):
    def __init__(self) -> None:
        super().__init__("The model's output is not finite. Use an earlier checkpoint.", param="model")


class DivergedError(EngineError):
    code = "diverged"


class TemporaryError(EngineError):
    """A fault that can pass with no change to the job, so that the job pauses and does not fail."""

    can_pass = True


class NoMemoryError(TemporaryError):
    code = "insufficient_memory"


class NoDiskError(TemporaryError):
    code = "insufficient_disk"


class StorageError(TemporaryError):
    code = "storage_error"


class HubError(ModelError, TemporaryError):
    code = "hub_unreachable"
