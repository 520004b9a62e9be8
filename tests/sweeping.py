"""Sweeps in a live service."""

from tests.live import wait_for

SWEEPS = "/v1/fine_tuning/sweeps"
RATE = "hyperparameters.learning_rate"


def ended(service, sweep):
    path = f"{SWEEPS}/{sweep['id']}"
    wait_for(lambda: service.get(path)["finished_at"], 600, lasting=True)
    return service.get(path)
