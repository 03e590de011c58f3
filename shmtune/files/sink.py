"""Shared buffers that are filled shard by shard, in any order and from any thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any


class Sink(ABC):
    @abstractmethod
    def fill(self, index: int, pieces: Iterable[Any]) -> None:
        """Store all the pieces of one shard."""

    @abstractmethod
    def finish(self) -> tuple[Any, Any]:
        """`(X, y)`, once every shard is stored."""


class Spans:
    """Each chosen shard's stretch of a buffer."""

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
    return ValueError(f"{path!r} changed while it was being read. Let its writer finish first.")
