"""Connects this process to the cluster, as a driver. As a child process, it only tries that once."""

import logging
import os
import socket
from urllib.parse import urlsplit

from tiletune.app.child.channel import Channel
from tiletune.app.settings import Settings
from tiletune.engine.errors import SettingError, TemporaryError

_CONNECT_SECONDS = 5


def ray_variables(settings: Settings) -> dict[str, str]:
    """Returns what must be in the environment before Ray is imported.

    A driver in `token` mode is refused by a cluster that has no token, so asking for that mode is the whole check.
    """
    return {
        "RAY_AUTH_MODE": "disabled" if settings.ray_without_token else "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call with no connection would start a cluster of its own
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # which prints a stack when the service is asked to stop
        "RAY_gcs_server_port_wait_time_s": "1",  # one try, where Ray would go on for a quarter of an hour
        "RAY_py_gcs_connect_timeout_s": str(2 * _CONNECT_SECONDS),
    }


def connect(settings: Settings) -> None:
    """Raises TemporaryError if the cluster cannot be reached, and SettingError if it cannot be used as it is."""
    try:
        import ray
        from ray.exceptions import AuthenticationError
    except ImportError as error:
        message = "--ray needs Ray 2.61 or later. In tiletune's folder, run: pip install '.[ray]'"
        raise SettingError(message) from error
    try:
        if settings.ray != "auto":  # Ray is slow to notice a head that is away, and fills the log meanwhile
            head = urlsplit(f"//{settings.ray}")
            socket.create_connection((head.hostname, head.port or 0), _CONNECT_SECONDS).close()
        ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError as error:
        raise SettingError(_refusal(settings), code="cluster_refused") from error
    except (OSError, ValueError) as error:
        raise TemporaryError(
            f"The Ray cluster at {settings.ray} cannot be reached, so jobs wait. Check the address, that the head is "
            "running, and that this machine is one of the nodes (`ray start`).",
            code="cluster_unreachable",
        ) from error
    except RuntimeError as error:  # such as another version of Ray or of Python
        cause = " ".join(str(error).split())
        raise SettingError(f"The Ray cluster at {settings.ray} cannot be used. {cause}") from error


def _refusal(settings: Settings) -> str:
    if settings.ray_without_token:
        return f"The Ray cluster at {settings.ray} asks for a token. Leave --ray-without-token out."
    return (
        f"The Ray cluster at {settings.ray} has no token authentication, or this machine lacks its token. Start every "
        "node with RAY_AUTH_MODE=token and the same ~/.ray/auth_token, which `ray get-auth-token --generate` makes. "
        "Without a token, whoever can reach the cluster can read your data and run code on it. To accept that, give "
        "--ray-without-token."
    )


if __name__ == "__main__":
    own_channel = Channel()
    os.environ.update(ray_variables(own_channel.settings))
    os.environ.update(RAY_gcs_server_request_timeout_seconds="10")  # for which Ray looks for a node on this machine
    own_channel.serve(lambda _: connect(own_channel.settings))
