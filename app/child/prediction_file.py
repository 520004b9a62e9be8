"""The process that writes an evaluation's file with its predictions. It sends the file's size, and then its bytes."""

import tempfile

from tiletune.app.child.channel import Channel
from tiletune.app.prediction_files.request import FileRequest, write_predictions

_CHUNK_BYTES = 4 << 20
_SPOOL_BYTES = 64 << 20  # a larger file goes to disk


def send_file(channel: Channel, request: FileRequest) -> None:
    """Writes the whole file first, so that a row which its format cannot hold is a refusal and no broken download."""
    data = channel.database.data
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(data.evaluations)) as file:
        write_predictions(data, request, file)
        channel.send(file.tell())
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            channel.send(chunk)


if __name__ == "__main__":
    own_channel = Channel()
    own_channel.serve(lambda request: send_file(own_channel, request))
