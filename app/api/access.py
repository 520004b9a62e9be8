"""Checks a request's Host, Origin and key before it reaches any route."""

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.app.api.faults import error_response
from tiletune.app.errors import ApiError
from tiletune.app.settings import Settings

COOKIE = "tiletune"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'self'; "  # the page reads a download's refusal in a frame
    "base-uri 'none'; form-action 'none'; img-src 'self'"
)
_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    """Tells whether only this machine can reach an address."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def cookie_for(key: str) -> str:
    """Returns the cookie that stands for a key without revealing it.

    A browser needs it for streams and downloads, which can send no header.
    """
    return hmac.new(key.encode(), b"cookie", "sha256").hexdigest()


class Access:
    """A middleware that refuses foreign requests, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._key = app, settings.api_key
        self._exposed = not is_loopback(settings.host)
        self._hosts = {"localhost", "127.0.0.1", "::1", settings.host.lower()}
        self._hosts |= {_host_name(host.strip()) for host in settings.allowed_hosts.split(",") if host.strip()}
        if self._exposed:
            name = socket.gethostname().lower()
            self._hosts |= {name, f"{name}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-store" if scope["path"].startswith("/v1/") else "no-cache"
                # Swagger UI's stylesheet holds its icons as data: images.
                headers["content-security-policy"] = f"{_POLICY} data:" if scope["path"] == "/docs" else _POLICY
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (error_response(refusal) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> ApiError | None:
        """Returns the error that refuses a request, or None if the request may pass."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A page that rebinds its own name to this machine sends that name. An address cannot be rebound.
        if _host_name(host) not in self._hosts and not (self._exposed and _address(_host_name(host))):
            message = f"The Host {host[:100]!r} is not allowed. Use localhost, or add it to TILETUNE_ALLOWED_HOSTS."
            return ApiError(403, "host_not_allowed", message)
        private = request.scope["path"].startswith("/v1/")
        own_origins = f"http://{host.lower()}", f"https://{host.lower()}"
        foreign = origin is not None and origin.lower() not in own_origins
        if foreign or (private and request.headers.get("sec-fetch-site") in ("cross-site", "same-site")):
            message = "Requests from another site's Origin are refused. Use tiletune's own page, or a script."
            return ApiError(403, "origin_not_allowed", message)
        if private and self._key and not self._has_key(request, self._key):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            return ApiError(401, "invalid_api_key", message)
        return None

    def _has_key(self, request: HTTPConnection, key: str) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return hmac.compare_digest(token.strip().encode(), key.encode())
        return hmac.compare_digest(request.cookies.get(COOKIE, "").encode(), cookie_for(key).encode())


def _host_name(host: str) -> str:
    """Returns the name in a Host header without its port, or an empty string if the header is malformed."""
    try:
        return "" if "@" in host or "/" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
