"""The server's connections, as a client that keeps them open sees them."""

import select
from contextlib import closing
from http.client import HTTPConnection

import httpx


def test_an_idle_connection_stays_open_for_longer_than_httpx_reuses_it(service):
    with closing(HTTPConnection("127.0.0.1", service.port)) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        closed, _, _ = select.select([connection.sock], [], [], httpx.Limits().keepalive_expiry + 1)
        assert not closed
        connection.request("GET", "/health")
        assert connection.getresponse().status == 200
