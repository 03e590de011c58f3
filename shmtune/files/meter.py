"""Counts what the threads have read, and refuses data as soon as it plainly cannot fit."""

import os
import threading
from collections.abc import Sequence

from shmtune.files.options import FileOptions
from shmtune.memory import format_bytes

_SAMPLE = 32 << 20  # loaded bytes from which the rest may be estimated
_MARGIN = 1.5  # an estimate must exceed the limit this many times, since rows differ


class LoadingStopped(Exception):
    """Another shard has failed, or the caller has been interrupted."""


class Meter:
    """Counts the bytes read from all shards, and stops the readers if the data cannot fit."""

    def __init__(self, shards: Sequence[str], options: FileOptions) -> None:
        self.total = sum(map(os.path.getsize, shards))
        self.done = 0
        self.stopped = False
        self._options, self._room = options, options.room()
        self._positions: dict[str, int] = {}
        self._loaded = 0
        self._lock = threading.Lock()

    def advance(self, path: str, position: int, loaded: int = 0) -> None:
        """The shard is read up to `position`, and the latest rows will take `loaded` bytes."""
        if self.stopped:
            raise LoadingStopped
        with self._lock:
            self.done += position - self._positions.get(path, 0)
            self._positions[path] = position
            self._loaded += loaded
            loaded, done = self._loaded, max(self.done, 1)
        estimate = loaded * self.total // done
        if loaded > self._room or (loaded > _SAMPLE and estimate > _MARGIN * self._room):
            size = f"about {format_bytes(estimate)} ({format_bytes(self.total)} on disk)"
            raise _refusal(size, self._room, self._options)


def check_room(nbytes: int, options: FileOptions) -> None:
    """Raise MemoryError if `nbytes` exceed the memory limit, or else the free memory."""
    if nbytes > (room := options.room()):
        raise _refusal(format_bytes(nbytes), room, options)


def _refusal(size: str, room: int, options: FileOptions) -> MemoryError:
    if options.memory_limit is None:
        limit = f"only {format_bytes(room)} is free"
    else:
        limit = f"{options.name('memory_limit')} is {format_bytes(room)}"
    return MemoryError(
        f"The data would take {size} in memory, and {limit}. "
        f"Load fewer shards, leave columns out with {options.name('drop')}, or allow more memory."
    )
