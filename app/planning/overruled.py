"""Refuses a setting that another setting would leave without effect."""

from collections.abc import Collection, Iterator

from tiletune.app.planning.hyperparameters import AskedHyperparameters
from tiletune.app.planning.job_request import JobRequest
from tiletune.engine.errors import SettingError

_EPOCHS, _STEPS = "hyperparameters.n_epochs", "hyperparameters.max_steps"


def check_job(request: JobRequest) -> None:
    """Refuses a request that gives a run's length in two ways, or options for a file that it does not name.

    A job's resolved settings, which give every hyperparameter, may be sent again. Their epochs are checked against
    their steps once the data is known.
    """
    has_options = request.validation_data and request.validation_data.model_dump(exclude_none=True)
    if has_options and not request.validation_file:
        message = "validation_data says how to read a validation_file, and there is none. Give one, or leave it out."
        raise SettingError(message, param="validation_data")
    given = request.given_hyperparameters().keys()
    if not given >= AskedHyperparameters.model_fields.keys() - {"beta"}:
        check_fields(request, [f"hyperparameters.{name}" for name in given])


def check_fields(request: JobRequest, fields: Collection[str]) -> None:
    """Refuses a request in which one of these fields has no effect, such as one that a sweep varies."""
    for field, cause in _without_effect(request):
        if field in fields:
            raise SettingError(f"{field} has no effect, since {cause}. Leave one of them out.", param=field)


def _without_effect(request: JobRequest) -> Iterator[tuple[str, str]]:
    given = request.given_hyperparameters()
    if request.budget.fit:
        lengths = [field for field in (_EPOCHS, _STEPS) if field.rpartition(".")[2] in given]
        yield from ((field, "budget.fit (--minutes) chooses the run's length") for field in lengths)
    if "max_steps" in given and "n_epochs" in given:
        yield _EPOCHS, f"{_STEPS} decides the run's length"
    if request.validation_file:
        for name in ("validation_fraction", "max_held_out", "split_by"):
            yield f"data.{name}", "a validation_file takes the place of a held-out share"
