"""Asks the system who holds the other end of a connection on this machine. Where it does not say, nobody is trusted."""

import os
import socket
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any, NamedTuple

import psutil

# From Linux's netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_DIAG_REQUEST = struct.Struct("=IHH8x BB2xi 4s16s16s4xq")  # nlmsghdr and inet_diag_req_v2
_DIAG_REPLY = struct.Struct("=4xH10x 4x4s44x 12xII")  # the type in nlmsghdr; the ports, uid and inode in inet_diag_msg
_ALL_STATES = _NO_COOKIE = -1
_NOBODY = 65534  # also stands for every user whom a user namespace does not know


class _End(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int


class _Ends(NamedTuple):
    """The two addresses of a socket, by which the system knows it."""

    local: _End
    remote: _End


def peer_is_this_user(connection: socket.socket) -> bool:
    """Tells whether a process of this user's, or of root's, holds the other end of an accepted connection.

    This can take as long as listing the machine's sockets, so call it in a thread.
    """
    with suppress(OSError, psutil.Error):
        peer = _Ends(_end(connection.getpeername()), _end(connection.getsockname()))
        is_trusted = _is_trusted(peer)
        connection.getpeername()  # fails if the peer has gone, in which case its addresses may be another's by now
        return is_trusted
    return False


def _is_trusted(peer: _Ends) -> bool:
    if sys.platform == "linux":
        uid = _uid_from_kernel(peer)
        uid = _uid_from_tables(peer) if uid is None else uid
        return uid != _NOBODY and uid in (0, os.geteuid())
    elif sys.platform == "win32":
        return _is_listed_as_this_users(peer)
    else:
        return _is_in_a_trusted_process(peer)


def _uid_from_kernel(ends: _Ends) -> int | None:
    """Looks one socket up through Linux's sock_diag, whose time does not grow with the number of sockets.

    A socket that has been closed lingers with no inode, and may then show root as its owner.
    """
    family = socket.AF_INET if ends.local.host.version == 4 else socket.AF_INET6
    ports = struct.pack("!HH", ends.local.port, ends.remote.port)
    head = _DIAG_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, family, socket.IPPROTO_TCP, _ALL_STATES
    request = _DIAG_REQUEST.pack(*head, ports, ends.local.host.packed, ends.remote.host.packed, _NO_COOKIE)
    with suppress(OSError, struct.error), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
        link.settimeout(1)
        link.connect((0, 0))  # so that only the kernel can answer
        link.send(request)
        kind, found_ports, uid, inode = _DIAG_REPLY.unpack_from(link.recv(8192))
        # If there is no such connection, the kernel answers with whatever listens on its port.
        if kind == _SOCK_DIAG_BY_FAMILY and found_ports == ports and inode:
            return int(uid)
    return None


def _uid_from_tables(ends: _Ends) -> int | None:
    """Searches Linux's tables of sockets, for the sandboxes and kernels that have no sock_diag."""
    port = f":{ends.local.port:04X} "
    for table in Path("/proc/net").glob("tcp*"):
        with table.open() as lines:
            for _, local, remote, _, _, _, _, uid, _, inode, *_ in (line.split() for line in lines if port in line):
                if (_end_in_table(local), _end_in_table(remote)) == ends and int(inode):
                    return int(uid)
    return None


def _end_in_table(text: str) -> _End:
    """Reads an address that is written as words of 32 bits, each in the processor's order of bytes."""
    host, port = text.split(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    return _end((struct.pack(f"={len(words)}I", *words), int(port, 16)))


def _is_listed_as_this_users(ends: _Ends) -> bool:
    """Searches Windows' table, which names each socket's process. A closed socket has none."""
    found = _find(ends, psutil.net_connections("tcp"))
    return bool(found and found.pid) and psutil.Process(found.pid).username() == psutil.Process().username()


def _is_in_a_trusted_process(ends: _Ends) -> bool:
    """Searches each process's sockets, from the newest process on. macOS shows only root those of other users."""
    for pid in sorted(psutil.pids(), reverse=True):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.uids().real in (0, os.getuid()) and _find(ends, process.net_connections("tcp")):
                return True
    return False


def _find(ends: _Ends, sockets: Iterable[Any]) -> Any:
    """Returns the one of psutil's sockets that has these ends, or None."""
    on_the_port = (each for each in sockets if each.raddr and each.laddr.port == ends.local.port)
    return next((each for each in on_the_port if (_end(each.laddr), _end(each.raddr)) == ends), None)


def _end(address: tuple[Any, ...]) -> _End:
    """Reads a socket's address. An IPv6 socket that speaks IPv4 has its addresses mapped, and its peer has not."""
    host = ip_address(address[0])
    return _End(getattr(host, "ipv4_mapped", None) or host, address[1])
