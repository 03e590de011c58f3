"""Keeps the blocks that the survey has parsed, so that a CSV need not be parsed twice."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shmtune.memory import free_bytes

_EXCESS = 1.25  # times its loaded size that the shelf may hold, which bounds the peak
_GRACE = 32 << 20  # bytes that it may hold beyond that


class Kept(NamedTuple):
    position: int
    table: Any  # None if the block must be parsed again


class Shelf:
    def __init__(self, room: int) -> None:
        self._room = min(room, free_bytes() // 2)
        self._lock = threading.Lock()
        self._shards: dict[str, deque[Kept]] = {}
        self._held = self._loaded = 0

    def admits(self, nbytes: int, loaded: int) -> bool:
        """Whether to keep a block of that size, whose rows will take `loaded` bytes in the end."""
        with self._lock:
            self._loaded += loaded
            fits = self._held + nbytes <= min(self._room, _EXCESS * self._loaded + _GRACE)
            self._held += nbytes * fits
        return fits

    def put(self, path: str, blocks: deque[Kept]) -> None:
        self._shards[path] = blocks

    def take(self, path: str) -> deque[Kept]:
        return self._shards.pop(path, deque())

    def make_room(self, nbytes: int) -> None:
        """What is kept must never be the reason why the data does not fit."""
        if nbytes > free_bytes() - 2 * _GRACE:
            self.clear()

    def clear(self) -> None:
        self._shards.clear()
        self._held = self._loaded = 0
        pa.default_memory_pool().release_unused()


def drain(blocks: deque[Kept]) -> Iterator[Kept]:
    """Gives each block's memory back to the system, as shared memory grows by as much."""
    while blocks:
        yield blocks.popleft()
        pa.default_memory_pool().release_unused()


def compact(table: Any) -> Any:
    """With the narrowest indices for its words, as the loaded frame will have."""
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and table.num_rows:
            n_words = len(table[at].chunk(0).dictionary)
            indices = pa.from_numpy_dtype(np.min_scalar_type(-n_words))
            narrow = table[at].cast(pa.dictionary(indices, field.type.value_type))
            table = table.set_column(at, field.name, narrow)
    return table
