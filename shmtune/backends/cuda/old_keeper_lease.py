"""How a slot borrows rows of the data from its card's keeper.

slot ── connects, sends row numbers ──▶ keeper   gathers them, unless it has them
     ◀─ a ticket, or why not ──────────
     ── closes, or dies ──────────────▶          may now free them

One connection is one lease, so the kernel ends the leases of a slot that is killed.
"""

import socket
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.memory.device import open_array
from shmtune.memory.segment import check_peer


class NoLease(Exception):
    """The keeper is gone, or cannot serve these rows."""


def borrow_rows(keeper: str, rows: NDArray[np.intp]) -> Any:
    """The keeper's own array of these rows of X. Other slots read it too: never write to it."""
    try:
        lease = _connect(keeper)
        lease.send_bytes(rows.astype(np.intp, copy=False).tobytes())
        answer = lease.recv()
    except (OSError, EOFError) as error:
        raise NoLease("the card has no keeper") from error
    if isinstance(answer, str):
        raise NoLease(f"the keeper could not gather a fold: {answer}")
    try:
        return open_array(answer, lease)
    except RuntimeError as error:  # some drivers make handles that they cannot open
        lease.close()
        raise NoLease(f"the keeper's memory cannot be opened: {error}") from error


def address(name: str) -> str:
    """Abstract, so that no way of dying leaves a file."""
    return f"\0shmtune-keeper-{name}"


def own_connection(peer: socket.socket) -> Connection:
    """An abstract socket has no permissions, so each end checks whose the other is."""
    check_peer(peer)
    return Connection(peer.detach())


def _connect(name: str) -> Connection:
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(address(name))
        return own_connection(peer)
