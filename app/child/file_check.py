"""The process that checks that files can be read as a job's settings say, before a sweep makes its jobs."""

from tiletune.app.child.channel import Channel
from tiletune.app.child.share import host_for_work
from tiletune.app.models import job_data
from tiletune.app.planning.job_settings import StoredSettings
from tiletune.app.store.records import Base


def check(channel: Channel, settings: StoredSettings, base: Base) -> None:
    """Checks a job's files. If its model is `auto`, this sends the choice."""
    if settings.model != "auto":
        job_data.check_files(channel.database, settings, base)
        return
    choice, survey = job_data.choose_model(channel.database, settings, base, host_for_work(channel.settings))
    job_data.check_files(channel.database, settings, base, survey)
    channel.send(choice)


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: check(own_channel, *request))
