"""The device data server: a process that holds X on one GPU, and lends rows of it to workers.

    worker ── connects, sends row numbers ──▶ server   gathers them, unless it has them
           ◀─ a ticket, or why not ──────────
           ── closes, or dies ──────────────▶          may now free them

One connection is one lease, so the kernel ends the leases of a worker that is killed. The server
runs none of the user's code. Like a worker, it dies with the caller.
"""

import logging
import os
import socket
import uuid
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

from shmtune.backends.peers import address_of, check_peer
from shmtune.folds.fold import Rows
from shmtune.memory import Ticket, device
from shmtune.records import Link
from shmtune.workers.machine import VISIBLE_GPUS
from shmtune.workers.process import PROCESSES

LIVES = 3  # deaths of a GPU's server, after which that GPU goes without

log = logging.getLogger(__name__)


class NoLease(Exception):
    """The data server is gone, or cannot lend these rows."""


def borrow_rows(server: str, rows: Rows) -> Any:
    """Return the named server's own array of these rows of X. Never write to it: others read it."""
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(address_of(server))
            lease = _checked(peer)
        lease.send_bytes(rows.astype(np.intp, copy=False).tobytes())
        answer = lease.recv()
    except (OSError, EOFError) as error:
        raise NoLease("the GPU has no data server") from error
    if isinstance(answer, str):
        raise NoLease(f"the data server could not gather a fold: {answer}")
    try:
        return device.open_array(answer, lease)
    except RuntimeError as error:  # some drivers make handles that they cannot open
        lease.close()
        raise NoLease(f"the data server's memory cannot be opened: {error}") from error


class DataServer:
    """The caller's end of one GPU's server. Its `name` stays the same when it is restarted.

    `room` is the bytes of gathered rows that it keeps while nobody reads them.
    """

    def __init__(self, selector: str, room: int) -> None:
        """Start the process, which imports its libraries while the caller shares the data."""
        self.name = uuid.uuid4().hex
        self.ready = False
        self.failure: str | None = None  # why it does not run
        self.fold_bytes = 0  # the most that it has held in gathered rows
        self._selector, self._room, self._lives = selector, room, LIVES
        self._X: Ticket | None = None
        self._is_paused = False
        self.process = PROCESSES.borrow(__name__, fresh=True)

    @property
    def starting(self) -> bool:
        """Whether it is yet to say if the upload has worked."""
        return not self.ready and self.failure is None

    @property
    def dead(self) -> bool:
        """Whether it has died. What workers read is then undefined: end them, and `replace` it."""
        return self.failure is None and self.process.broken

    def upload(self, X: Ticket) -> None:
        """Have it upload a NumPy array, unless it has one. `poll` learns when that is done."""
        if self._X is None:
            self._X = X
            self._submit()

    def poll(self) -> None:
        """Read what the server has reported, and wake it if a signal has suspended it."""
        if self.process.closed:
            return
        self.process.resume()  # every fit on the GPU waits for it
        for message in list(self.process.receive()):
            if isinstance(message, str):
                self.close(message)
            else:
                self.ready, self.fold_bytes = True, max(self.fold_bytes, message)

    def replace(self) -> None:
        """Start another process in place of a dead one, unless too many have died."""
        self._lives -= 1
        self.close(f"it died {LIVES - self._lives} times")
        if self._lives:
            self._restart()

    def pause(self, why: str) -> None:
        """Free its memory until `resume`. No worker may be reading from it."""
        if self.failure is None:
            self._is_paused = True
            self.close(why)

    def resume(self) -> None:
        """Start it again if it was paused."""
        if self._is_paused:
            self._restart()

    def close(self, why: str = "it was closed") -> None:
        """End the process, which frees all that it holds."""
        log.info("Data server %d ends: %s", self.process.pid, why)
        self.ready, self.failure = False, why
        PROCESSES.discard(self.process)

    def _restart(self) -> None:
        self.failure, self._is_paused = None, False
        self.process = PROCESSES.borrow(__name__, fresh=True)
        self._submit()

    def _submit(self) -> None:
        self.process.submit(_serve, self.name, self._selector, self._X, self._room)


class _RowCache:
    """In the server, the gathered rows by the bytes of their numbers, least recently used first."""

    def __init__(self, X: Any, room: int, link: Link) -> None:
        self._X, self._room, self._link = X, room, link
        self._arrays: dict[bytes, Any] = {}
        self.leases: dict[Connection, bytes | None] = {}

    def answer(self, lease: Connection) -> None:
        """Answer the request that has come on a connection, or end its lease if it has closed."""
        try:
            lease.send(self._lend(lease, lease.recv_bytes()))
        except (OSError, EOFError):
            del self.leases[lease]
            lease.close()

    @property
    def _nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    def _lend(self, lease: Connection, key: bytes) -> device.DeviceTicket | str | None:
        try:
            if key in self._arrays:
                self._arrays[key] = self._arrays.pop(key)
            else:
                self._arrays[key] = self._gather(np.frombuffer(key, np.intp))
                self._link.send(self._nbytes)
            self.leases[lease] = key
            return device.ticket_of(self._arrays[key])
        except Exception as error:
            return _describe(error)

    def _gather(self, rows: Rows) -> Any:
        self._shrink(self._room - len(rows) * (self._X.nbytes // len(self._X)))
        try:
            return device.gather(self._X, rows)
        except (MemoryError, RuntimeError):
            self._shrink(0)
            return device.gather(self._X, rows)

    def _shrink(self, room: int) -> None:
        lent = set(self.leases.values())
        for key in [key for key in self._arrays if key not in lent]:
            if self._nbytes > room:
                del self._arrays[key]


def _serve(link: Link, name: str, selector: str, X: Ticket, room: int) -> None:
    """Serve until the process is killed.

    The caller is sent the reason if it cannot start. Otherwise it is sent the bytes of gathered
    rows: 0 once it is ready, and the new total after each gathering.
    """
    os.environ[VISIBLE_GPUS] = selector
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            cache = _RowCache(device.upload(X.open()), room, link)
            listener.bind(address_of(name))
            listener.listen()
        except Exception as error:
            return link.send(_describe(error))
        link.send(0)
        while True:
            # Oldest first: a worker's ended leases are seen before its next request.
            ready = wait([listener, *cache.leases])
            for lease in [lease for lease in cache.leases if lease in ready]:
                cache.answer(lease)
            if listener in ready:
                with suppress(OSError), listener.accept()[0] as peer:
                    cache.leases[_checked(peer)] = None


def _checked(peer: socket.socket) -> Connection:
    check_peer(peer)
    peer.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return Connection(peer.detach())


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
