"""The server's connections, as a client that keeps them open sees them."""

import asyncio
import select
import threading
from contextlib import closing
from http.client import HTTPConnection

import httpx

from tiletune.app.api import access


def test_an_idle_connection_stays_open_for_longer_than_httpx_reuses_it(service):
    with closing(HTTPConnection("127.0.0.1", service.port)) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        closed, _, _ = select.select([connection.sock], [], [], httpx.Limits().keepalive_expiry + 1)
        assert not closed
        connection.request("GET", "/health")
        assert connection.getresponse().status == 200


def test_the_system_is_asked_once_for_a_connection_and_not_in_the_event_loop(monkeypatch):
    askers = []
    monkeypatch.setattr(access, "peer_is_this_user", lambda _: askers.append(threading.current_thread()) or True)
    peer = access.Peer(None)
    assert all(asyncio.run(peer.is_this_user()) for _ in range(3))
    assert len(askers) == 1
    assert askers[0] is not threading.current_thread()
