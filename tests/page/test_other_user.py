"""The page in the browser of another user than the one who runs the service."""

import select
import socketserver
import threading
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.page.driving import button, field, type_in
from tests.users import OTHER, connection_of, needs_root


@pytest.fixture
def other_users_url(service):
    """Passes the browser's connections on through sockets that another user owns."""
    connecting = threading.Lock()  # the user is the whole process's

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with connecting:
                onward = connection_of(OTHER, ("127.0.0.1", service.port))
            across = {self.request: onward, onward: self.request}
            with onward, suppress(OSError):
                while data := (source := select.select(list(across), [], [])[0][0]).recv(1 << 16):
                    across[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}"
        relay.shutdown()


@needs_root
def test_another_user_signs_in_with_the_generated_key(page, service, other_users_url):
    page.goto(other_users_url)
    type_in(page, "API key", (service.data_dir / "api-key").read_text())
    page.keyboard.press("Enter")
    button(page, "Sign out").click()
    expect(field(page, "API key")).to_be_visible()
