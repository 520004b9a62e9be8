"""A job's settings go one way, in two stages: from the request to what is stored, and with the data to the spec."""

from pathlib import Path
from typing import Any

from tiletune.app.planning import overruled
from tiletune.app.planning.hyperparameters import JobHyperparameters
from tiletune.app.planning.job_request import MAX_PROMPT_CHARS, JobRequest
from tiletune.app.planning.job_settings import Choice, JobSettings, LeftOpen, StoredSettings
from tiletune.engine.data.plan import Inputs
from tiletune.engine.data.reading import Source
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.data.tokens.parent import Parent
from tiletune.engine.errors import SettingError
from tiletune.engine.evaluation.review import check_has_labels
from tiletune.engine.models.config import Config
from tiletune.engine.models.registry import read_config
from tiletune.engine.npu.ledger import fixed_design
from tiletune.engine.tasks.registry import form_named, type_of
from tiletune.engine.training import defaults, memory, schedule
from tiletune.engine.training.backend_choice import fastest_arithmetic
from tiletune.engine.training.estimate import steps_in_budget
from tiletune.engine.training.spec import Host, Hyperparameters, Lora, RunSpec


def resolve_at_once(request: JobRequest, config: Config | None, adapter: Lora | None = None) -> StoredSettings:
    """Checks a request, and adds the defaults that do not depend on the data. `adapter` is its model's own.

    The model `auto` has no `config` yet, so what needs one waits for `with_model`.
    """
    fixed_design(request.npu)
    overruled.check_job(request)
    if request.npu.exact and request.backend != "npu":
        raise SettingError("npu.exact needs the backend npu. Leave one of them out.", param="npu.exact")
    if request.arithmetic not in ("auto", "bfloat16") and request.backend != "npu":
        message = f"The arithmetic {request.arithmetic} needs the backend npu. Leave one of them out."
        raise SettingError(message, param="arithmetic")
    if request.budget.patience and not (request.validation_file or request.data.validation_fraction):
        message = "budget.patience needs a validation loss. Give a validation_file or a data.validation_fraction."
        raise SettingError(message, param="budget.patience")
    if request.min_precision and request.implied_task != "auto":
        check_has_labels(has_labels=form_named(request.implied_task).is_calibrated)
    lora = _continued_lora(request, adapter) if request.continue_adapter else request.lora
    asked = request.given_hyperparameters()
    fields: dict[str, Any] = {name: getattr(request, name) for name in JobSettings.model_fields} | {"lora": lora}
    fields["hyperparameters"] = asked
    fields["left_open"] = LeftOpen(
        hyperparameters=asked,
        eval_tokens_is_auto=request.eval_tokens == "auto",
        is_supervised="supervised" in request.methods,
    )
    fields["request"] = request.model_dump(mode="json", exclude_unset=True, exclude={"method"})
    fields["request"]["hyperparameters"] = asked
    if request.implied_task != request.task:
        fields["task"] = fields["request"]["task"] = request.implied_task
    if request.eval_tokens == "auto":
        takes_all = request.validation_file or request.data.split_by == "rows"
        fields["eval_tokens"] = None if takes_all else defaults.EVAL_TOKENS
    settings = StoredSettings.model_validate(fields)
    return _for_model(settings, config) if config else settings


def with_model(settings: StoredSettings, choice: Choice, config: Config) -> StoredSettings:
    """Puts the chosen model in the place of `auto`, with the checks and the defaults that had to wait for it."""
    try:
        return _for_model(settings.model_copy(update={"model": choice.model, "model_note": choice.note}), config)
    except SettingError as error:
        raise SettingError(f"The model auto is {choice.model} here. {error.message}", param=error.param) from error


def _for_model(settings: StoredSettings, config: Config) -> StoredSettings:
    """Refuses settings that do not suit a model, and adds its defaults."""
    assert settings.left_open  # no dataset is made without a model
    asked, lora, data = settings.left_open.hyperparameters, settings.lora, settings.data
    if lora and lora.layers and lora.layers > (depth := len(config.body().blocks)):
        message = f"lora.layers is {lora.layers}, but the model has {depth} blocks. Lower it, or leave it out for all."
        raise SettingError(message, param="lora.layers")
    defaults.check(asked, config, lora=lora is not None)
    h = JobHyperparameters(**defaults.fill_in(asked, config, None, lora=lora is not None))
    if config.is_encoder and data.split_by != "rows" and "max_held_out" not in (settings.request or {}).get("data", {}):
        data = data.model_copy(update={"max_held_out": defaults.ENCODER_HELD_OUT})
    return settings.model_copy(update={"hyperparameters": h, "data": data})


def _continued_lora(request: JobRequest, lora: Lora | None) -> Lora:
    """Returns the adapter that a request goes on with. Only the way in which its base is held may change."""
    if not lora:
        message = "continue_adapter needs a LoRA job's model, and this model has no adapter. Leave it out."
        raise SettingError(message, param="continue_adapter")
    asked = lora.model_copy(update=request.lora.model_dump(exclude_unset=True) if request.lora else {})
    if (asked.rank, asked.alpha, asked.layers) != (lora.rank, lora.alpha, lora.layers):
        blocks = f" on the last {lora.layers} of the blocks" if lora.layers else ""
        message = f"The adapter has rank {lora.rank} and alpha {lora.alpha:g}{blocks}, which cannot change."
        raise SettingError(f"{message} Leave lora out.", param="lora")
    return asked


def inputs_of(
    settings: JobSettings, sources: dict[str, Source], model_folder: Path | None, parent: Parent | None = None
) -> Inputs:
    """Returns all that decides a job's dataset. `sources` holds its files, by the fields that name them."""
    length = settings.hyperparameters.sequence_length
    return Inputs(
        training=sources["training_file"],
        validation=sources.get("validation_file"),
        options=settings.data,
        sequence_length=None if length == "auto" else length,
        context_length=read_config(model_folder).context_length if model_folder else 1,
        task=None if settings.task == "auto" else settings.task,
        seed=settings.seed,
        validation_options=settings.validation_data,
        parent=parent,
        may_fold=settings.may_fold,
    )


def resolve_with_data(settings: StoredSettings, dataset: Dataset, model_folder: Path, host: Host) -> StoredSettings:
    """Replaces every `auto` that is left. With `budget.fit`, a trial on the `host` makes a first guess at the steps."""
    data, is_scored = dataset.summary, type_of(dataset.task).score_name
    if settings.min_precision:
        _check_will_be_calibrated(dataset)
    chosen = {name: value for name, value in settings.hyperparameters if value != "auto"}
    if left_open := settings.left_open:
        if left_open.is_supervised and type_of(dataset.task).has_pairs:
            cure = "Leave method out or, to train the chosen replies alone, set task to 'reply'."
            raise SettingError(f"The file has preference pairs, and the method is supervised. {cure}", param="method")
        if not settings.budget.fit:
            defaults.check_length(left_open.hyperparameters, data)
        lora = settings.lora is not None
        chosen = defaults.fill_in(left_open.hyperparameters, read_config(model_folder), data, lora=lora)
        if settings.budget.fit:  # an encoder's one default step says nothing of the pace of the others
            chosen["max_steps"] = None
        if left_open.eval_tokens_is_auto and is_scored:
            settings = settings.model_copy(update={"eval_tokens": None})
    if settings.arithmetic == "auto":
        is_for_speed = settings.backend == "npu" and not settings.npu.exact
        fastest = fastest_arithmetic(host, read_config(model_folder), has_pairs=type_of(dataset.task).has_pairs)
        settings = settings.model_copy(update={"arithmetic": fastest if is_for_speed else "bfloat16"})
    if settings.recompute == "auto":
        settings = settings.model_copy(update={"recompute": False})
        plain = spec_of(_with_length(settings, chosen, dataset), dataset, model_folder)
        settings = settings.model_copy(update={"recompute": memory.calls_for_recompute(plain, host.memory)})
    resolved = _with_length(settings, chosen, dataset)
    if left_open and settings.budget.fit:
        chosen.pop("n_epochs", None)
        chosen["max_steps"] = steps_in_budget(spec_of(resolved, dataset, model_folder), host)
        resolved = _with_length(settings, chosen, dataset)
    return resolved


def _check_will_be_calibrated(dataset: Dataset) -> None:
    check_has_labels(has_labels=type_of(dataset.task).is_calibrated)
    if not dataset.summary.scored_rows:
        cause = "min_precision needs rows that are scored, and this job holds none out."
        cure = "Give a validation_file, a higher data.validation_fraction or more rows, or leave min_precision out."
        raise SettingError(f"{cause} {cure}", param="min_precision")


def _with_length(settings: StoredSettings, chosen: dict[str, Any], dataset: Dataset) -> StoredSettings:
    """Adds the run's length, with all that follows from it or from the data."""
    data = dataset.summary
    h = defaults.with_length({name: chosen[name] for name in chosen if name in Hyperparameters.model_fields}, data)
    steps = schedule.total_steps(h, len(dataset.train))
    resolved: dict[str, Any] = {
        "task": dataset.task.name,
        "hyperparameters": JobHyperparameters(**chosen | h.model_dump()),
        "left_open": None,
    }
    if settings.eval_every == "auto" and settings.left_open and settings.left_open.evaluations:
        resolved["eval_every"] = max(1, steps // settings.left_open.evaluations)
    elif settings.eval_every == "auto":
        # Patience needs many evaluations to count, and has asked for their cost.
        rations_scores = type_of(dataset.task).score_name and not settings.budget.patience
        resolved["eval_every"] = defaults.score_every(h, steps, data) if rations_scores else defaults.eval_every(steps)
    if settings.sample_prompts == "auto":
        # The resolved settings can be sent as a request, so the automatic prompts keep within a request's limit.
        resolved["sample_prompts"] = [prompt for prompt in dataset.prompts if len(prompt) <= MAX_PROMPT_CHARS]
    return settings.model_copy(update=resolved)


def with_fitted_steps(settings: StoredSettings, steps: int, sequences: int) -> StoredSettings:
    """Returns the settings with the length that a run with `budget.fit` has chosen."""
    h = settings.hyperparameters
    per_epoch = schedule.steps_per_epoch(sequences, h.batch_size, h.gradient_accumulation_steps)
    fitted = h.model_copy(update={"max_steps": steps, "n_epochs": defaults.epochs_of(steps, per_epoch)})
    return settings.model_copy(update={"hyperparameters": fitted})


def spec_of(settings: JobSettings, dataset: Dataset, model_folder: Path, adapter_file: Path | None = None) -> RunSpec:
    """Returns the engine's spec for settings that are resolved."""
    fields = settings.model_dump(include=set(RunSpec.model_fields))
    del fields["hyperparameters"]["learning_rate_multiplier"]
    places = {"model_folder": model_folder, "dataset_folder": dataset.folder, "adapter_file": adapter_file}
    return RunSpec.model_validate(fields | places | {"shuffle": settings.data.shuffle})


def fused_adapter_warnings(settings: JobSettings, adapter: Lora | None) -> list[str]:
    """Warns of a job that trains every weight of a LoRA job's model, which its user may not expect."""
    if not adapter or settings.lora:
        return []
    return [
        "The model was trained with LoRA, but this job fuses its adapter in and trains every weight, which takes about "
        "three times the memory. To go on with the adapter, set continue_adapter to true (--continue-adapter)."
    ]
