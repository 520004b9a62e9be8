"""The process that finds what a job would train on, and what it would cost."""

from contextlib import suppress
from pathlib import Path

from tiletune.app.child.channel import Channel
from tiletune.app.child.reading_reports import reading_reported
from tiletune.app.child.share import host_for_work
from tiletune.app.models import catalog, earlier_choice, job_data
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.schemas.previews import Preview
from tiletune.app.store.database import Database
from tiletune.app.store.records import Base
from tiletune.engine.data.tokens.dataset import Dataset
from tiletune.engine.errors import ModelError, NoDiskError
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.estimate import check_fits, estimate
from tiletune.engine.training.schedule import total_steps
from tiletune.engine.training.spec import Host

_MOST_OF_A_SCHEDULE = 0.8


def preview(channel: Channel, settings: StoredSettings, base: Base) -> Preview:
    """Returns a job's preview. While it reads large files, it sends how far it has come."""
    host = host_for_work(channel.settings)
    with reading_reported(channel):
        settings, base, folder, dataset = _read(channel.database, settings, base, host)
    settings = job_plan.resolve_with_data(settings, dataset, folder, host)
    spec = job_plan.spec_of(settings, dataset, folder)
    warnings = list(dataset.summary.warnings)
    warnings += job_plan.fused_adapter_warnings(settings, catalog.adapter_of(channel.database, settings.model))
    continues, merges = settings.continue_adapter, job_data.is_yet_to_be_merged(channel.database, base)
    try:
        check_fits(spec, channel.database.data.root, host.memory, continues_adapter=continues, merges_base=merges)
    except NoDiskError as error:
        warnings.append(error.message)
    with suppress(ModelError):  # the weights are not at hand, and a preview downloads none
        warnings += base_warnings(spec)
    cost = estimate(spec, host, merges_base=merges)
    steps = total_steps(spec.hyperparameters, len(dataset.train))
    if spec.budget.seconds and not spec.budget.fit and cost.steps < _MOST_OF_A_SCHEDULE * steps:
        warnings.append(
            f"The budget is estimated to end the job at step {cost.steps:,} of {steps:,}, before its learning rate has "
            "decayed. Set budget.fit to true, so that the schedule ends with the time."
        )
    return Preview(
        data=settings.noted(dataset.summary),
        validation_data=dataset.validation_reading,
        examples=dataset.examples,
        estimate=cost,
        settings=settings.shown(),
        warnings=warnings,
    )


def _read(
    database: Database, asked: StoredSettings, base: Base, host: Host
) -> tuple[StoredSettings, Base, Path, Dataset]:
    """Returns the settings and the base with the model that is chosen, that model's folder, and the dataset."""
    settings, choice, survey = asked, None, None
    if asked.model == "auto":
        choice, survey = earlier_choice.choose_model(database, asked, base, host)
        settings, base = catalog.with_choice(database, asked, choice)
    _, folder = catalog.inspect(database, settings.model, with_tokenizer=True)
    dataset = job_data.dataset_for(database, settings, base, folder, survey)
    if choice:
        earlier_choice.keep(choice, asked, host, dataset)
    return settings, base, folder, dataset


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: own_channel.send(preview(own_channel, *request)))
