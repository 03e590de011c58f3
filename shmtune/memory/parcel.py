"""An object laid in shared memory, and the small ticket with which any process rebuilds it.

own segment:    | buffer | buffer | ... | pickle | table of places |
lent segments:  buffers that were in shared memory already
"""

import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shmtune.memory.descriptors import Handle
from shmtune.memory.layout import Layout, Place
from shmtune.memory.mapping import SharedMap
from shmtune.memory.packing import Packed, Packer
from shmtune.memory.segment import Segment
from shmtune.records import Pulse, no_pulse


@dataclass(frozen=True, slots=True)
class Ticket:
    """The claim to a parcel's object. Good for as long as that parcel is open."""

    handles: tuple[Handle, ...]
    payload: Place
    table: Place

    def open(self, private: bool = True) -> Any:
        """Rebuild the object on new maps, which go when it does and may outlive the parcel.

        Its arrays are writable. Writes stay in this object if `private`, else everyone sees them.
        """
        return self.load([_map(handle, private) for handle in self.handles])

    def load(self, maps: Sequence[memoryview]) -> Any:
        """Rebuild the object on given maps, one for each handle."""

        def at(segment: int, offset: int, nbytes: int) -> memoryview:
            return maps[segment][offset : offset + nbytes]

        places = np.frombuffer(at(*self.table), np.int64).reshape(-1, 3).tolist()
        return pickle.loads(at(*self.payload), buffers=[at(*place) for place in places])


def _map(handle: Handle, private: bool) -> memoryview:
    if not private:
        return memoryview(SharedMap(Segment.open(handle)))
    with Segment.open(handle) as segment:
        return memoryview(segment.map(private=True))


class Parcel:
    """Owns the shared copy of an object. `nbytes` is all that it keeps alive, lent or not."""

    def __init__(self, obj: object, pulse: Pulse = no_pulse) -> None:
        self._lay([Packer().pack(obj)], pulse)

    @classmethod
    def of_parts(cls, parts: Sequence[Packed], pulse: Pulse = no_pulse) -> Self:
        """Lay several objects in one segment. Each of `tickets` rebuilds one of them alone."""
        parcel = cls.__new__(cls)
        parcel._lay(parts, pulse)
        return parcel

    def _lay(self, parts: Sequence[Packed], pulse: Pulse) -> None:
        layout = Layout([piece for _, pieces in parts for piece in pieces])
        places, entries = iter(layout.places), []
        for pickled, pieces in parts:
            payload = layout.add(np.frombuffer(pickled, np.uint8))
            table = layout.add(np.array([next(places) for _ in pieces], np.int64))
            entries.append((payload, table))
        self._hold([layout.fill(pulse), *layout.lent], entries)

    @classmethod
    def adopt(cls, ticket: Ticket) -> Self:
        """Become another owner of a parcel, without unpickling it. OSError if it is gone."""
        parcel = cls.__new__(cls)
        with ExitStack() as on_failure:
            segments = [on_failure.enter_context(Segment.open(each)) for each in ticket.handles]
            parcel._hold(segments, [(ticket.payload, ticket.table)])
            on_failure.pop_all()
        return parcel

    def _hold(self, segments: list[Segment], entries: list[tuple[Place, Place]]) -> None:
        self._segments = segments
        self.nbytes = sum(segment.nbytes for segment in segments)
        handles = tuple(segment.handle for segment in segments)
        self.tickets = [Ticket(handles, payload, table) for payload, table in entries]
        self.ticket = self.tickets[0]

    def close(self) -> None:
        """End the ticket. Objects that are open already keep their memory."""
        # Arrays may still use a lent segment, so each one closes with its last reference.
        self._segments.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
