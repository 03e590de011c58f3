"""A slot's end of a call from afar: it comes as bytes, and names parcels instead of pointing."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle

from shmtune.memory import Ticket
from shmtune.records import Activity
from shmtune.workers.child import Link, pickled
from shmtune.workers.surroundings import Surroundings

# Of the call that this slot is running.
_tickets: dict[str, Ticket] = {}
_adopted: list[Surroundings] = []


@dataclass(frozen=True)
class Claim:
    """Stands for a parcel's `Ticket`, which is another on each worker that holds it."""

    name: str

    def open(self, private: bool = True) -> Any:
        return _tickets[self.name].open(private)


class Keep(NamedTuple):
    """Sent by a slot: its station is to hold this parcel, under this name."""

    name: str
    ticket: Ticket
    nbytes: int = 0  # filled in by the station


def seal(function: Callable[..., None], *arguments: object) -> bytes:
    """A call of `function(link, *arguments)` in a slot."""
    return cloudpickle.dumps((function, arguments))


def unseal(
    link: Link, call: bytes, tickets: Mapping[str, Ticket], surroundings: Surroundings | None
) -> None:
    """`surroundings` are the Dask worker's, as the caller's paths may mean nothing here."""
    if surroundings is not None and [surroundings] != _adopted:
        surroundings.adopt()
    _adopted[:] = [surroundings] if surroundings else []
    _tickets.clear()
    _tickets.update(tickets)
    sealing = _SealingLink(link)
    try:
        function, arguments = pickle.loads(call)
    except Exception as error:
        link.send(Unreadable(f"{type(error).__name__}: {error}"))
    else:
        function(sealing, *arguments)


class Unreadable(NamedTuple):
    """Sent by a slot that could not unpickle its call."""

    why: str


class _SealingLink:
    def __init__(self, link: Link) -> None:
        self._link = link

    def send(self, message: object) -> None:
        self._link.send(message if isinstance(message, Keep) else pickled(message))

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self._link.beat(job, activity, done, total)
