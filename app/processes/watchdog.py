"""Taking work from a worker that will not finish it. The API and every worker each keep this watch."""

from collections import defaultdict

from tiletune.app.stopwatch import Stopwatch
from tiletune.app.store import claims, housekeeping
from tiletune.app.store.claims import Claim, Outcome
from tiletune.app.store.database import Database
from tiletune.app.store.presence import Silences
from tiletune.app.store.records import StopRequest

CANCEL_SECONDS = 7.0  # for a cancelled job to save, so that with all delays it has ended within 10


class Watchdog:
    def __init__(self, database: Database, lease_seconds: float, *, can_take_over: bool) -> None:
        self._database, self._lease_seconds, self._can_take_over = database, lease_seconds, can_take_over
        self._silences = Silences(database.data)
        self._cancels: defaultdict[Claim, Stopwatch] = defaultdict(Stopwatch)

    def look(self) -> dict[Claim, StopRequest | None]:
        """Releases the work whose worker is lost or whose cancel is overdue, and returns the claims that remain."""
        with self._database.read() as db:
            held = claims.held(db)
        silences = {worker.id: seconds for worker, seconds in self._silences.seconds().items()} if held else {}
        for claim, stop_request in list(held.items()):
            overdue = stop_request == "cancelled" and self._cancels[claim].seconds_while(True) > CANCEL_SECONDS
            dead = claim.worker not in silences
            # A frozen worker keeps its job, and so its unsaved steps, for as long as nobody is waiting for it.
            frozen = not dead and silences[claim.worker] > self._lease_seconds
            if overdue or dead or (frozen and (self._can_take_over or stop_request)):
                housekeeping.drop_moments(self._database, claim.work_id)
                claims.settle(self._database, claim, Outcome("interrupted", cause="The worker was lost."))
                del held[claim]
        return held
