"""Defines the shared buffers that are filled shard by shard, in any order and thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any


class Sink(ABC):
    """Receives the rows of the shards in shared memory, and returns them as `(X, y)`."""

    @abstractmethod
    def fill(self, index: int, pieces: Iterable[Any]) -> None:
        """Store all the pieces of one shard."""

    @abstractmethod
    def finish(self) -> tuple[Any, Any]:
        """`(X, y)`, once every shard is stored."""


class Spans:
    """Hands out each shard's stretch of a buffer, and raises if a shard's size has changed."""

    def __init__(self, sizes: Sequence[int], indices: Sequence[int], paths: Sequence[str]) -> None:
        bounds = [0, *accumulate(sizes[index] for index in indices)]
        self.total = bounds[-1]
        self._next = dict(zip(indices, bounds, strict=False))
        self._ends = dict(zip(indices, bounds[1:], strict=True))
        self._paths = paths

    def take(self, index: int, size: int) -> slice:
        start = self._next[index]
        self._next[index] += size
        if self._next[index] > self._ends[index]:
            raise changed(self._paths[index])
        return slice(start, start + size)

    def close(self, index: int) -> None:
        if self._next[index] != self._ends[index]:
            raise changed(self._paths[index])


def changed(path: str) -> ValueError:
    """Return the error for a file that differs between the two passes."""
    return ValueError(f"{path!r} changed while it was being read. Let its writer finish first.")
