"""Changes to a checkpoint on disk."""

import json
import zlib

from tiletune.engine.training.checkpoints import Checkpoints


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.rindex(b"1")] ^= 2
    path.write_bytes(content)


def edit_state(directory, step, change):
    """Changes a checkpoint.json as another release might, so with a checksum that is right."""
    path = Checkpoints(directory).folder(step) / "checkpoint.json"
    fields = json.loads(path.read_text())
    del fields["checksum"]
    change(fields)
    path.write_text(json.dumps(fields | {"checksum": zlib.crc32(json.dumps(fields, sort_keys=True).encode())}))
