"""The keeper's process: owns X and its folds on one card, and runs none of the user's code."""

import os
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from shmtune.memory import Ticket, device
from shmtune.workers.cards import VISIBLE
from shmtune.workers.child import Link
from shmtune.workers.keeper.lease import address, own_connection


class Charge(NamedTuple):
    name: str
    selector: str  # of the card
    matrix: Ticket
    room: int  # bytes of gathered rows to keep while nobody reads them


class Started(NamedTuple):
    failure: str | None


class Holding(NamedTuple):
    nbytes: int  # of gathered rows


class Shelf:
    """The gathered rows, by the bytes of their numbers, least recently asked for first."""

    def __init__(self, matrix: Any, room: int, link: Link) -> None:
        self._matrix, self._room, self._link = matrix, room, link
        self._arrays: dict[bytes, Any] = {}
        self.leases: dict[Connection, bytes | None] = {}

    def lend(self, lease: Connection, key: bytes) -> device.DeviceTicket | None:
        if key in self._arrays:
            self._arrays[key] = self._arrays.pop(key)
        else:
            self._arrays[key] = self._gather(key)
            self._link.send(Holding(self._nbytes))
        self.leases[lease] = key
        return device.ticket_of(self._arrays[key])

    @property
    def _nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    def _gather(self, key: bytes) -> Any:
        rows = np.frombuffer(key, np.intp)
        self._shrink(self._room - len(rows) * (self._matrix.nbytes // len(self._matrix)))
        try:
            return device.gather(self._matrix, rows)
        except (MemoryError, RuntimeError):
            self._shrink(0)
            return device.gather(self._matrix, rows)

    def _shrink(self, room: int) -> None:
        lent = set(self.leases.values())
        for key in [key for key in self._arrays if key not in lent]:
            if self._nbytes > room:
                del self._arrays[key]


def keep(link: Link, charge: Charge) -> None:
    """Serve until the process is killed, which frees all that it holds."""
    os.environ[VISIBLE] = charge.selector
    with socket.socket(socket.AF_UNIX) as door:
        try:
            shelf = Shelf(device.upload(charge.matrix.open()), charge.room, link)
            door.bind(address(charge.name))
            door.listen()
        except Exception as error:
            link.send(Started(_described(error)))
            return
        link.send(Started(None))
        while True:
            # Oldest first: a slot's ended leases are seen before its next request.
            ready = wait([door, *shelf.leases])
            for lease in [lease for lease in shelf.leases if lease in ready]:
                _answer(shelf, lease)
            if door in ready:
                with suppress(OSError), door.accept()[0] as peer:
                    shelf.leases[own_connection(peer)] = None


def _answer(shelf: Shelf, lease: Connection) -> None:
    try:
        lease.send(_ticket_or_reason(shelf, lease, lease.recv_bytes()))
    except (OSError, EOFError):
        del shelf.leases[lease]
        lease.close()


def _ticket_or_reason(shelf: Shelf, lease: Connection, key: bytes) -> object:
    try:
        return shelf.lend(lease, key)
    except Exception as error:
        return _described(error)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
