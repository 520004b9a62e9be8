"""The process that finds what a job would train on, and what it would cost."""

from contextlib import suppress

from tiletune.app.child.channel import Channel
from tiletune.app.child.share import host_for_work
from tiletune.app.models import catalog, job_data
from tiletune.app.planning import job_plan
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.schemas.previews import Preview
from tiletune.app.store.records import Base
from tiletune.engine.errors import ModelError, NoDiskError
from tiletune.engine.training.base_warnings import base_warnings
from tiletune.engine.training.estimate import check_fits, estimate
from tiletune.engine.training.schedule import total_steps

_MOST_OF_A_SCHEDULE = 0.8


def preview(channel: Channel, settings: StoredSettings, base: Base) -> Preview:
    host, survey = host_for_work(channel.settings), None
    if settings.model == "auto":
        choice, survey = job_data.choose_model(channel.database, settings, base, host)
        settings, base = catalog.with_choice(channel.database, settings, choice)
    _, folder = catalog.inspect(channel.database, settings.model, with_tokenizer=True)
    dataset = job_data.dataset_for(channel.database, settings, base, folder, survey)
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


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: own_channel.send(preview(own_channel, *request)))
