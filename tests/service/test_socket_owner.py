"""Who holds the other end of a connection. macOS's and Windows' ways go through psutil, so Linux can run them too."""

import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.users import NOBODY, OTHER, OWNER, acting_as, connection_of, needs_root
from tiletune.app.processes import socket_owner
from tiletune.app.processes.socket_owner import peer_is_this_user

HOSTS = [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]  # to listen on, and to call


@pytest.fixture(params=["sock_diag", "tables", "darwin", "win32"])
def way(request, monkeypatch):
    """Leaves only one way to find a socket's owner."""
    if request.param in ("darwin", "win32"):
        monkeypatch.setattr(sys, "platform", request.param)
    else:
        other = "_uid_from_tables" if request.param == "sock_diag" else "_uid_from_kernel"
        monkeypatch.setattr(socket_owner, other, lambda _: None)


linux_only = pytest.mark.parametrize("way", ["sock_diag", "tables"], indirect=True)


def listen(host):
    try:
        return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"this machine has no {host}")


@contextmanager
def pair(uid, hosts=HOSTS[0]):
    """Yields a user's connection, and the end that accepted it."""
    with listen(hosts[0]) as listener, connection_of(uid, (hosts[1], listener.getsockname()[1])) as client:
        accepted, _ = listener.accept()
        with accepted:
            yield client, accepted


@pytest.mark.parametrize("hosts", HOSTS)
def test_this_user_is_known_for_as_long_as_the_socket_is_open(way, hosts):
    with pair(os.geteuid(), hosts) as (client, accepted):
        assert peer_is_this_user(accepted)
        client.shutdown(socket.SHUT_WR)
        assert peer_is_this_user(accepted)
        client.close()  # after which Linux shows it as root's
        assert not peer_is_this_user(accepted)


@needs_root
@linux_only
@pytest.mark.parametrize("hosts", HOSTS)
def test_only_the_same_user_and_root_are_trusted(way, hosts):
    for server, client, trusted in (
        (OWNER, OWNER, True),
        (OWNER, 0, True),
        (OWNER, OTHER, False),
        (0, OTHER, False),
        (NOBODY, NOBODY, False),
    ):
        with pair(client, hosts) as (_, accepted), acting_as(server):
            assert peer_is_this_user(accepted) == trusted, (server, client)


@needs_root
def test_another_users_process_is_not_trusted(way):
    script = (
        "import os, socket, sys, encodings.idna\n"
        f"os.setuid({OTHER})\n"
        "socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(1)"
    )
    command = [sys.executable, "-c", script]
    with listen("127.0.0.1") as listener, subprocess.Popen([*command, str(listener.getsockname()[1])]):
        accepted, _ = listener.accept()
        with accepted:
            assert not peer_is_this_user(accepted)


@linux_only
def test_a_listener_on_a_lost_connections_port_is_not_taken_for_it(way):
    with listen("127.0.0.1") as listener, listen("127.0.0.1") as unrelated:
        ends = socket_owner._Ends(*(socket_owner._end(each.getsockname()) for each in (listener, unrelated)))
        assert not socket_owner._is_trusted(ends)


def test_a_connection_that_is_reset_during_the_look_up_is_not_trusted(monkeypatch):
    with pair(os.geteuid()) as (client, accepted):

        def reset_and_find_a_successor(_):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            with pytest.raises(ConnectionResetError):
                accepted.recv(1)
            return True

        monkeypatch.setattr(socket_owner, "_is_trusted", reset_and_find_a_successor)
        assert not peer_is_this_user(accepted)
