"""The process that checks that files can be read as a job's settings say, before a sweep makes its jobs."""

from tiletune.app.child.channel import Channel
from tiletune.app.models import job_data

if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: job_data.check_files(own_channel.database, *request))
