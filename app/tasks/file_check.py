"""The process that checks that files can be read as a job's settings say, before a sweep makes its jobs."""

from functools import partial

from tiletune.app import planning
from tiletune.app.child.channel import Channel

if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(partial(planning.check_files, own_channel.database))
