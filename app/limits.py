"""What the service refuses for its size."""

from tiletune.engine.data.formats import archive, json_stream
from tiletune.engine.record import Record


class Limits(Record):
    """The most that the service takes of each thing."""

    upload_bytes: int = 512 << 20
    unpacked_bytes: int = archive.MAX_UNPACKED_BYTES
    archive_members: int = archive.MAX_MEMBERS
    json_body_bytes: int = 1 << 20
    json_depth: int = json_stream.MAX_DEPTH
    waiting_jobs: int = 1000
    sweep_jobs: int = 100  # the combinations of one grid
    waiting_evaluations: int = 1000
    downloads_at_once: int = 4
    generation_requests: int = 512  # that are open at once
    prediction_inputs: int = 2048  # of one request
    labeling_rows: int = 500_000
    unread_tokens: int = 32_768  # by which a client may fall behind its stream


LIMITS = Limits()
