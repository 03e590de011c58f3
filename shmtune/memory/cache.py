"""Keeps what was derived from the user's tables in shared memory, from one call to the next.

A value goes when its table is collected or is seen with other contents, when newer values need its
room, and when no value has been asked for in `IDLE_SECONDS`.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

IDLE_SECONDS = 60.0
MOST_VALUES = 100  # each holds a few descriptors


class Table(NamedTuple):
    """One of the user's tables, as it was at one time."""

    owner: int  # the address of the object that holds its memory
    view: Hashable  # which part of that it is
    contents: str


class SharedCache:
    """Holds values that free their memory with their last reference. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a collection may call `_forget` at any time
        self._values: dict[tuple[Table, Hashable], tuple[Any, int]] = {}  # least recent first
        self._watched: set[int] = set()
        self._used, self._is_timed = 0.0, False

    @property
    def nbytes(self) -> int:
        return sum(nbytes for _, nbytes in self._values.copy().values())

    def table(self, owner: object, view: Hashable, contents: str) -> Table:
        """Return the table to keep values under, and drop those of its earlier contents."""
        table = Table(id(owner), view, contents)
        with self._lock:
            self._drop(lambda other: other[:2] == table[:2] and other != table)
            if table.owner not in self._watched:
                with suppress(TypeError):  # a list has no weak references, and is left to the timer
                    weakref.finalize(owner, self._forget, table.owner).atexit = False
                    self._watched.add(table.owner)
        return table

    def get(self, table: Table, key: Hashable) -> Any:
        """Return the value, or None."""
        with self._lock:
            if (found := self._values.pop((table, key), None)) is None:
                return None
            self._values[table, key], self._used = found, time.monotonic()
            return found[0]

    def put(self, table: Table, key: Hashable, value: object, nbytes: int, room: int) -> None:
        """Keep the value unless it exceeds `room`, the bytes that all values may take."""
        if nbytes <= room:
            with self._lock:
                self._values[table, key], self._used = (value, nbytes), time.monotonic()
                self.trim(room)
                if not self._is_timed:
                    self._expire()

    def trim(self, room: int) -> None:
        """Drop the least recently used values until the others fit in `room` bytes."""
        with self._lock:
            excess = self.nbytes - room
            for key in self._values.copy():
                if excess <= 0 and len(self._values) <= MOST_VALUES:
                    break
                excess -= self._values.pop(key, (None, 0))[1]

    def after_fork(self) -> None:
        """In a forked child, start with nothing: the timer's thread has not come along."""
        vars(self).update(vars(SharedCache()))

    def _forget(self, owner: int) -> None:
        with self._lock:
            self._watched.discard(owner)
            self._drop(lambda table: table.owner == owner)

    def _drop(self, is_stale: Callable[[Table], bool]) -> None:
        for key in self._values.copy():
            if is_stale(key[0]):
                self._values.pop(key, None)

    def _expire(self) -> None:
        """Drop all values if their time is over, or else look again when it would be."""
        with self._lock:
            left = self._used + IDLE_SECONDS - time.monotonic()
            self._is_timed = left > 0
            if self._is_timed:
                timer = threading.Timer(left, self._expire)
                timer.daemon = True
                timer.start()
            else:
                self._drop(lambda _: True)


CACHE = SharedCache()
os.register_at_fork(after_in_child=CACHE.after_fork)
