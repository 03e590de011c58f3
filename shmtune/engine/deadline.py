"""Ends a search when its `time_budget` is spent, but not before it has something to show."""

import math
import time

from shmtune.engine.ledger import Ledger, Stopped
from shmtune.engine.options import Options

HOPELESS = 10  # candidates that have all failed, after which a late search stops looking


class Deadline:
    def __init__(self, options: Options) -> None:
        self._time = options.began + (options.time_budget or math.inf)
        self._may_stop = False

    def check(self, ledger: Ledger) -> None:
        if math.isinf(self._time):
            return
        if not self._may_stop:
            finished = ledger.means.keys()
            self._may_stop = len(finished) >= HOPELESS or not all(map(ledger.has_failed, finished))
        if self._may_stop and time.monotonic() > self._time:
            raise Stopped
