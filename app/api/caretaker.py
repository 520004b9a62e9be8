"""What the API does unasked: it keeps the watch on workers, and frees what nothing needs."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from tiletune.app.models import local_models
from tiletune.app.processes.watchdog import Watchdog
from tiletune.app.settings import Settings
from tiletune.app.store import housekeeping, remains, sweep_halving
from tiletune.app.store.database import Database
from tiletune.engine import hub
from tiletune.engine.errors import TemporaryError

_WATCH_SECONDS, _TIDY_SECONDS = 0.3, 5.0
_QUICK_SCRUB_BYTES = 16 << 20  # a larger database is scrubbed after the reply, once for many deletions

log = logging.getLogger("tiletune")


class Caretaker:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.previews = 0  # that are being made
        self._database = database
        self._watchdog = Watchdog(database, settings.lease_seconds, can_take_over=False)
        self._closing = threading.Event()

    def start(self) -> None:
        _attempt(partial(remains.clear, self._database))
        threading.Thread(target=self._watch, daemon=True).start()
        threading.Thread(target=self._tidy, daemon=True).start()

    def stop(self) -> None:
        self._closing.set()

    def prune_datasets(self) -> None:
        if not self.previews:
            _attempt(partial(housekeeping.prune_datasets, self._database))

    def drop_moments(self, job_id: str) -> None:
        _attempt(partial(housekeeping.drop_moments, self._database, job_id))

    def review_sweeps(self) -> None:
        """Lets the jobs go on that wait in vain, and frees the moments of those that were stopped as they waited."""
        _attempt(partial(sweep_halving.review_all, self._database))
        _attempt(partial(housekeeping.drop_all_moments, self._database))

    def after_deletion(self) -> None:
        if self._database.data.database.stat().st_size <= _QUICK_SCRUB_BYTES:
            _attempt(self._database.scrub)
        self._database.data.hold_reserve()

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            _attempt(self._watchdog.look)

    def _tidy(self) -> None:
        database, data = self._database, self._database.data
        pin = partial(local_models.pin_earlier_jobs, database)
        all_pinned = _attempt(pin)
        _attempt(partial(housekeeping.drop_all_moments, database))
        _attempt(hub.remove_cut_downloads)
        while not self._closing.wait(_TIDY_SECONDS):
            all_pinned = all_pinned or _attempt(pin)
            self.review_sweeps()
            for chore in (partial(remains.clear, database), self.prune_datasets, database.scrub, data.hold_reserve):
                _attempt(chore)


def _attempt(chore: Callable[[], object]) -> object:
    """Does a chore that will be done again, so that a failure must stop nothing else. Returns None if it fails."""
    try:
        return chore()
    except Exception as error:
        if not isinstance(error, TemporaryError | OSError):
            log.exception("A chore failed")
        return None
