"""What a worker sends back for an item: a small value in the pipe, a large one in a parcel."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shmtune.memory import Parcel, Ticket, Usage
from shmtune.memory.mapping import private_view, shared_view
from shmtune.memory.packing import Loan, Packer
from shmtune.workers.pool.cargo import sent_class

_PIPE_BYTES = 32 << 10  # half of a pipe, so that a worker need not wait for the caller to read
_SCALARS = (type(None), bool, int, float, np.bool_, np.int64, np.float32, np.float64)


class Pickled(NamedTuple):
    payload: bytes
    buffers: list[bytearray]


class Failed(NamedTuple):
    """The next item raised."""

    error: object  # wrapped
    summary: str  # stands in for an error that the caller cannot rebuild
    traceback: str


class Done(NamedTuple):
    """The call is over. Items that it has not answered are handed back."""

    seconds: float
    usage: Usage


def wrap(value: object, classes: Mapping[int, int], parcels: list[Parcel]) -> object:
    """The message for a value. A parcel that it needs is added to `parcels`, to be kept open."""
    if type(value) in _SCALARS:
        return value
    pickled, pieces = _AnswerPacker(classes).pack(value)
    copies = [piece for piece in pieces if not isinstance(piece, Loan)]
    if len(copies) == len(pieces) and len(pickled) + sum(c.nbytes for c in copies) <= _PIPE_BYTES:
        return Pickled(pickled, [bytearray(copy.tobytes()) for copy in copies])
    parcels.append(Parcel.of_parts([(pickled, pieces)]))
    return parcels[-1].ticket


def unwrap(message: object) -> Any:
    if isinstance(message, Pickled):
        return pickle.loads(message.payload, buffers=map(memoryview, message.buffers))
    if isinstance(message, Ticket):
        own, *lent = message.handles
        return message.load([private_view(own), *map(shared_view, lent)])
    return message


class _AnswerPacker(Packer):
    """Names the caller's own classes.

    Unpickling a class of `__main__` where it was defined would replace its methods with copies
    that no longer see the script's globals.
    """

    def __init__(self, classes: Mapping[int, int]) -> None:
        super().__init__()
        self._classes = classes  # a class's id here, and in the caller

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._classes:
            return sent_class, (self._classes[id(obj)],)
        return super().reducer_override(obj)
