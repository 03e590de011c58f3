"""The Dask task that runs one call in a slot, stops it when it must, and passes on what it says."""

import math
import pickle
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from multiprocessing import connection
from typing import Literal, NamedTuple

from distributed import secede

from shmtune.memory import Ticket, Usage, usage
from shmtune.records import Activity
from shmtune.workers.cluster.sealed import Keep, unseal
from shmtune.workers.cluster.station import Station, is_leased, station_named
from shmtune.workers.ring import Beat
from shmtune.workers.slot import Slot

TICK = 0.05  # seconds between looks at the slot
GRACE = 0.3  # seconds that a cancelled call gets to stop by itself
EVENT_BYTES = 16 << 10  # the scheduler keeps its last events, so more waits for the task's result


class Errand(NamedTuple):
    station: str
    topic: str  # of Dask's events
    name: str
    parcels: Mapping[str, Sequence[Ticket]]  # that the call reads, as others on the host hold them
    limits: Mapping[int, float]  # seconds, by job
    interval: float  # seconds between news


class Ending(NamedTuple):
    how: Literal["returned", "died", "overdue", "missing", "left"]
    exit_code: int | None = None
    missing: tuple[str, ...] = ()  # parcels that the host no longer has


@dataclass
class News:
    """What has happened since the last news."""

    messages: list[object] = field(default_factory=list)  # bytes, `Keep` and `Unreadable`
    beat: Beat | None = None  # the latest
    peak: Usage = field(default_factory=lambda: Usage(0, 0))
    private: int = 0  # bytes now
    held: dict[str, Ticket] = field(default_factory=dict)
    ending: Ending | None = None


def relay(errand: Errand, call: bytes) -> News:
    """Return the last news. Earlier ones travel as events, which arrive before it."""
    station = station_named(errand.station)
    tickets = {name: station.hold(name, others) for name, others in errand.parcels.items()}
    held = {name: ticket for name, ticket in tickets.items() if ticket}
    if missing := tuple(tickets.keys() - held.keys()):
        return News(held=held, ending=Ending("missing", missing=missing))
    with station.slot() as slot:
        slot.ring.drain()
        slot.submit(unseal, call, held, station.surroundings)
        return _Watch(station, slot, errand, News(held=held)).until_over()


class _Watch:
    def __init__(self, station: Station, slot: Slot, errand: Errand, news: News) -> None:
        self._station, self._slot, self._errand, self._news = station, slot, errand, news
        self._task = station.worker.get_current_task()
        self._told = time.monotonic()
        self._deadline = math.inf
        self._latest: Beat | None = None
        self._seceded = False

    def until_over(self) -> News:
        while self._news.ending is None:
            # A slot whose pipe is full would stand still for a tick.
            if not connection.wait([self._slot.fileno()], 0):
                wait([self._slot.future], TICK)
            self._news.ending = self._look()
            if self._news.ending is None:
                self._tell()
                self._make_way()
        return self._news

    def _look(self) -> Ending | None:
        slot = self._slot
        # In this order, all that the slot wrote before it stopped is read below.
        returned, broken = slot.future.done(), slot.broken
        for beat in slot.ring.drain():
            self._clock(beat)
        if math.isinf(self._deadline):  # no clock runs, so nothing else would end a suspension
            slot.resume()
        self._sample()
        if not self._receive() or broken:
            return Ending("died", slot.wait_for_exit())
        if returned:
            return Ending("returned")
        if time.monotonic() > self._deadline:
            slot.kill()
            slot.wait_for_exit()
            return Ending("overdue")
        if self._station.closed or not is_leased(self._station.worker, self._task):
            slot.ring.cancel(True)
            wait([slot.future], GRACE)
            self._receive()
            return Ending("left")
        return None

    def _receive(self) -> bool:
        """False if the slot died before a parcel that it had made could be taken over."""
        for message in self._slot.receive():
            if isinstance(message, Keep):
                if not (own := self._station.hold(message.name, [message.ticket])):
                    return False
                message = Keep(message.name, own, self._station.parcels[message.name].nbytes)
            self._news.messages.append(message)
        return True

    def _clock(self, beat: Beat) -> None:
        """A job's time runs from its first beat, and stands still while it compiles."""
        before, self._latest = self._latest, beat
        if before is None or before.job != beat.job:
            self._due = beat.time + self._errand.limits.get(beat.job, math.inf)
        elif before.activity == Activity.COMPILING:
            self._due += beat.time - before.time
        self._deadline = math.inf if beat.activity == Activity.COMPILING else self._due
        self._news.beat = beat

    def _sample(self) -> None:
        now, news = usage(self._slot.pid), self._news
        news.private = now.private
        news.peak = Usage(max(now.shared, news.peak.shared), max(now.private, news.peak.private))

    def _tell(self) -> None:
        news, quiet = self._news, time.monotonic() - self._told
        if quiet < self._errand.interval * (1 if news.messages or news.beat else 4):
            return
        fits = sum(len(each) for each in news.messages if isinstance(each, bytes)) <= EVENT_BYTES
        if fits:
            self._news, self._told = News(), time.monotonic()
            event = {"errand": self._errand.name, "news": pickle.dumps(news)}
            self._station.worker.log_event(self._errand.topic, event)

    def _make_way(self) -> None:
        """Another host is copying from this worker, and should not wait for the fit to end."""
        if not self._seceded and time.monotonic() < self._station.sending_until:
            self._seceded = True
            secede()
