"""Shared memory: segments, the objects laid in them, and how much memory is used and free."""

from shmtune.memory.descriptors import Handle
from shmtune.memory.mapping import empty
from shmtune.memory.parcel import Parcel, Ticket
from shmtune.memory.segment import Segment
from shmtune.memory.sharing import share
from shmtune.memory.usage import Usage, format_bytes, free_bytes, parse_bytes, usage

__all__ = [
    "Handle",
    "Parcel",
    "Segment",
    "Ticket",
    "Usage",
    "empty",
    "format_bytes",
    "free_bytes",
    "parse_bytes",
    "share",
    "usage",
]
