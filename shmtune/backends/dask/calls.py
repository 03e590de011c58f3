"""The caller's end of one call in a slot of the cluster."""

import pickle
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol

from shmtune.workers.cluster.depot import Cargo, Depot
from shmtune.workers.cluster.relay import Ending, Errand, News, relay
from shmtune.workers.cluster.roster import Member, Roster, is_loss
from shmtune.workers.cluster.sealed import Unreadable

INLINE_BYTES = 256 << 10  # a larger call stays out of the task graph
INTERVAL = 0.2  # seconds between one call's news
NEWS_RATE = 200  # a second, of all calls together
PATIENCE = 5.0  # seconds that a call waits for a paused worker


class Fleet(Protocol):
    roster: Roster
    depot: Depot


class Call:
    def __init__(
        self,
        fleet: Fleet,
        member: Member,
        sealed: bytes,
        cargos: Sequence[Cargo],
        limits: Mapping[int, float],
    ) -> None:
        """`cargos` are those that it reads, and `limits` the seconds that each job may take."""
        roster, depot = fleet.roster, fleet.depot
        self._roster, self._wire, self._member = roster, roster.wire, member
        self._cargos = {cargo.name: cargo for cargo in cargos}
        self._events: deque[bytes] = deque()
        self._made, self._heard = time.monotonic(), False
        self._errand = Errand(
            station=member.profile.station,
            topic=self._wire.topic,
            name=self._wire.new_name("errand"),
            parcels={cargo.name: depot.tickets(cargo, member.host) for cargo in cargos},
            limits=limits,
            interval=max(INTERVAL, len(roster.members) * member.n_slots / NEWS_RATE),
        )
        self._wire.readers[self._errand.name] = self._events.append
        self._future = self._wire.start(self._run(sealed))

    def news(self) -> Iterator[News]:
        """What has come, in order and with its messages unpickled. The last has an `ending`."""
        over = self._future.done() or self._member.gone or self._stalled()
        while self._events:
            yield self._read(pickle.loads(self._events.popleft()))
        if over:
            yield self._read(self._last())

    def cancel(self) -> None:
        """Dask cannot stop the task, but the task sees that nobody wants it."""
        self._future.cancel()
        self._wire.readers.pop(self._errand.name, None)

    def abandon(self) -> list[object]:
        """Cancel, and return the messages that have come and were not read."""
        self.cancel()
        unread = [pickle.loads(event) for event in self._events]
        if not self._future.cancelled() and self._future.exception() is None:
            unread.append(self._future.result())
        messages = (message for news in unread for message in news.messages)
        return [pickle.loads(message) for message in messages if isinstance(message, bytes)]

    async def _run(self, sealed: bytes) -> News:
        wire, address, task = self._wire, self._member.address, partial(relay, self._errand)
        if len(sealed) <= INLINE_BYTES:
            return await wire.ask(address, "fit", partial(task, sealed))
        return await wire.ask(address, "fit", task, await wire.scatter([address], sealed))

    def _stalled(self) -> bool:
        waited = time.monotonic() - self._made
        return not self._member.running and not self._heard and waited > PATIENCE

    def _last(self) -> News:
        self.cancel()
        error = None if self._future.cancelled() else self._future.exception()
        if error is not None and not is_loss(error):
            error.add_note(f"That was on worker {self._member.name}.")
            raise error
        lost = error is not None or self._future.cancelled()
        news = News(ending=Ending("left")) if lost else self._future.result()
        if news.ending and news.ending.how == "left":
            self._roster.dismiss(self._member)
        return news

    def _read(self, news: News) -> News:
        self._heard = True
        for name, ticket in news.held.items():
            self._cargos[name].held(self._member, ticket)
        for name in news.ending.missing if news.ending else ():
            holders, tried = self._cargos[name].holders, self._errand.parcels[name]
            on_host = holders.get(self._member.host, {}).items()
            holders[self._member.host] = {m: each for m, each in on_host if each not in tried}
        news.messages = [self._unpickled(message) for message in news.messages]
        return news

    def _unpickled(self, message: object) -> object:
        if isinstance(message, Unreadable):
            raise pickle.UnpicklingError(
                f"Worker {self._member.name} cannot load a candidate's parameters or a callback "
                f"({message.why}). Install their modules there, or use client.upload_file."
            )
        return pickle.loads(message) if isinstance(message, bytes) else message
