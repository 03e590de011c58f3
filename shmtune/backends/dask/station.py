"""What one search holds in one Dask worker. It lasts as long as the task that opened it is wanted.

Dask forgets that task when the caller releases it, and also when the caller dies.
"""

import multiprocessing
import os
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from distributed import Status, get_worker

from shmtune.memory import Parcel, Segment, Ticket, free_bytes
from shmtune.workers.cluster.hosts import host_key
from shmtune.workers.cluster.sealed import unseal
from shmtune.workers.lending import LENDER
from shmtune.workers.machine import Machine
from shmtune.workers.slot import Slot
from shmtune.workers.surroundings import Surroundings

WATCH = 0.1  # seconds between looks at the lease

_stations: dict[str, "Station"] = {}
_spawning = threading.Lock()


class Gone(Exception):
    """The station has closed, or its worker has left the cluster."""


class Staffing(NamedTuple):
    n_slots: int  # that start at once; any other starts when a call needs it
    preload: str  # the module that a slot imports when it starts
    farewell: bytes  # a sealed call that makes a slot let go of the search


class Profile(NamedTuple):
    station: str
    host: str
    cores: int
    memory: int  # bytes free


class Station:
    def __init__(self, worker: Any, staffing: Staffing) -> None:
        self.name = uuid.uuid4().hex
        self.worker, self._lease, self._staffing = worker, worker.get_current_task(), staffing
        self.surroundings = Surroundings.here()
        self.reserved: dict[str, list[Segment]] = {}  # parcels that are being written
        self.parcels: dict[str, Parcel] = {}
        self.sending_until = 0.0  # on the monotonic clock
        self.closed = False
        self._lock = threading.RLock()
        self._idle = _borrow(staffing.n_slots, staffing.preload)
        _stations[self.name] = self
        threading.Thread(target=self._watch, name="shmtune-station", daemon=True).start()

    def hold(self, name: str, tickets: Sequence[Ticket]) -> Ticket | None:
        """This worker's own ticket to a parcel of its host; None if no holder is left."""
        with self._lock:
            for ticket in tickets:
                if name not in self.parcels:
                    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                        self.parcels[name] = Parcel.adopt(ticket)
            return self.parcels[name].ticket if name in self.parcels else None

    def drop(self, name: str) -> None:
        with self._lock:
            self.reserved.pop(name, None)
            if parcel := self.parcels.pop(name, None):
                parcel.close()

    @contextmanager
    def slot(self) -> Iterator[Slot]:
        """A slot that is not idle afterwards gives way to a new one."""
        with self._lock:
            if self.closed:
                raise Gone
            slot = self._idle.pop() if self._idle else _borrow(1, self._staffing.preload)[0]
        try:
            yield slot
        finally:
            self._take_back(slot)

    def _take_back(self, slot: Slot) -> None:
        sound = slot.future.done() and not slot.broken
        if not sound:
            LENDER.discard(slot)
        with self._lock:
            if not self.closed:
                self._idle += [slot] if sound else _borrow(1, self._staffing.preload)
            elif sound:
                self._dismiss(slot)

    def _dismiss(self, slot: Slot) -> None:
        slot.submit(unseal, self._staffing.farewell, {}, None)
        LENDER.give_back(slot)

    def _watch(self) -> None:
        while not self.closed:
            time.sleep(WATCH)
            self.close_if_unwanted()

    def close_if_unwanted(self) -> None:
        if is_leased(self.worker, self._lease):
            return
        with self._lock:
            self.closed = True
            for name in [*self.parcels, *self.reserved]:
                self.drop(name)
            while self._idle:
                self._dismiss(self._idle.pop())
        _stations.pop(self.name, None)


def is_leased(worker: Any, key: str) -> bool:
    """Whether the worker is staying, and somebody still wants this task of its."""
    task = worker.state.tasks.get(key)
    leaving = worker.status in (Status.closing, Status.closed, Status.failed)
    return not leaving and task is not None and task.state not in ("cancelled", "released")


def open_station(staffing: Staffing) -> Profile:
    for earlier in list(_stations.values()):  # so that its warm slots serve this search
        earlier.close_if_unwanted()
    station = Station(get_worker(), staffing)
    return Profile(station.name, host_key(), Machine.here().cores, free_bytes())


def station_named(name: str) -> Station:
    try:
        return _stations[name]
    except KeyError:
        raise Gone from None


def drop_parcel(stations: Sequence[str], name: str) -> None:
    """Runs beside the tasks, so that memory is freed while they fit."""
    for station in filter(None, map(_stations.get, stations)):
        station.drop(name)


def _borrow(count: int, preload: str) -> list[Slot]:
    """A daemon may start no children lest it orphan them. A slot dies with its parent."""
    process = multiprocessing.current_process()
    with _spawning:
        # Dask sets this for its own memory. It makes every large array of a fit fault afresh.
        daemon, trim = process.daemon, os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        process.daemon = False
        try:
            return LENDER.borrow(count, preload)
        finally:
            process.daemon = daemon
            if trim is not None:
                os.environ["MALLOC_TRIM_THRESHOLD_"] = trim
