"""Other users of this machine, as whom only root can act."""

import os
import socket
from contextlib import contextmanager

import pytest

OWNER, OTHER, NOBODY = 4242, 4243, 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@contextmanager
def acting_as(uid):
    earlier = os.geteuid()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(earlier)


def connection_of(uid, address):
    """Connects a socket that belongs to a user."""
    with acting_as(uid):
        connection = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    connection.connect(address)
    return connection
