"""Shared memory: segments, the objects laid in them, and how much memory is used and free."""

from shmtune.memory.segment import Handle, Segment, empty
from shmtune.memory.shared_object import SharedObject, Ticket
from shmtune.memory.sharing import share
from shmtune.memory.usage import Usage, format_bytes, free_bytes, parse_bytes, usage

__all__ = [
    "Handle",
    "Segment",
    "SharedObject",
    "Ticket",
    "Usage",
    "empty",
    "format_bytes",
    "free_bytes",
    "parse_bytes",
    "share",
    "usage",
]
