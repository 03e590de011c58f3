"""Keeps the blocks that the first pass has parsed, so that a CSV need not be parsed twice."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shmtune.memory import free_bytes

_EXCESS = 1.25  # times its loaded size that the cache may hold, which bounds the peak
_GRACE = 32 << 20  # bytes that it may hold beyond that


class CachedBlock(NamedTuple):
    """Holds a parsed block, and how far into its shard the block ends."""

    position: int
    table: Any  # None if the block must be parsed again


class BlockCache:
    """Keeps parsed blocks between the two passes, in little more than their loaded size."""

    def __init__(self, room: int) -> None:
        self._room = min(room, free_bytes() // 2)
        self._lock = threading.Lock()
        self._shards: dict[str, deque[CachedBlock]] = {}
        self._held = self._loaded = 0

    def admits(self, nbytes: int, loaded: int) -> bool:
        """Tell whether to keep a block of that size, whose rows will take `loaded` bytes."""
        with self._lock:
            self._loaded += loaded
            fits = self._held + nbytes <= min(self._room, _EXCESS * self._loaded + _GRACE)
            self._held += nbytes * fits
        return fits

    def put(self, path: str, blocks: deque[CachedBlock]) -> None:
        self._shards[path] = blocks

    def take(self, path: str) -> deque[CachedBlock]:
        return self._shards.pop(path, deque())

    def make_room(self, nbytes: int) -> None:
        """Drop all blocks if they could be the reason why `nbytes` of data do not fit."""
        if nbytes > free_bytes() - 2 * _GRACE:
            self.clear()

    def clear(self) -> None:
        self._shards.clear()
        self._held = self._loaded = 0
        pa.default_memory_pool().release_unused()


def drain(blocks: deque[CachedBlock]) -> Iterator[CachedBlock]:
    """Yield the blocks and free each one's memory, since shared memory grows by as much."""
    while blocks:
        yield blocks.popleft()
        pa.default_memory_pool().release_unused()


def compact(table: Any) -> Any:
    """Return the table with the narrowest dictionary indices, as the frame will have."""
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and table.num_rows:
            n_words = len(table[at].chunk(0).dictionary)
            indices = pa.from_numpy_dtype(np.min_scalar_type(-n_words))
            narrow = table[at].cast(pa.dictionary(indices, field.type.value_type))
            table = table.set_column(at, field.name, narrow)
    return table
