"""Lays a map's function and items in shared memory, with one copy of whatever they repeat."""

import ctypes
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from shmtune.memory import Handle, Parcel, Ticket
from shmtune.memory.layout import Layout
from shmtune.memory.mapping import private_view, shared_view
from shmtune.memory.packing import Loan, Packed, Packer
from shmtune.records import no_pulse

_SMALL = 1 << 20  # bytes that are not worth the trouble of saving
_MAX_GROUPS = 256
_CACHED: Any = type(lru_cache(abs))

# The classes that went to workers by value, such as those of `__main__`, by their id.
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()


def sent_class(key: int) -> type:
    return _SENT_CLASSES[key]


class Manifest(NamedTuple):
    """Where a worker finds a map. Its groups of items have the same handles as these tickets."""

    function: Ticket  # and the classes that were sent by value
    surroundings: Ticket
    copies: tuple[Handle, ...]  # hold what the user did not share, so writes to them stay private

    def maps(self) -> list[memoryview]:
        return [
            private_view(handle) if handle in self.copies else shared_view(handle)
            for handle in self.function.handles
        ]


class Cargo:
    """Owns the copies. Item `i` is in `groups[i // group_size]`."""

    def __init__(self, function: object, items: Sequence[Any], surroundings: object) -> None:
        self._classes: dict[int, type] = {}
        self._overlaps = _Overlaps([])
        parts = self._pack_work(function, items)
        self._overlaps = _Overlaps(parts)
        if self._overlaps.segment:
            parts = self._pack_work(function, items)
        _SENT_CLASSES.update(self._classes)
        self._parcel = Parcel.of_parts([Packer().pack(surroundings), *parts])
        around, work, *self.groups = self._parcel.tickets
        copies = (work.handles[0], *self._overlaps.handles)
        self.manifest = Manifest(work, around, copies)

    def close(self) -> None:
        self._parcel.close()
        self._overlaps = _Overlaps([])

    def _pack_work(self, function: object, items: Sequence[Any]) -> list[Packed]:
        groups = self._pack_items(items)
        # The classes come last, so packing has met them all by the time it reaches the dict.
        return [self._pack((function, self._classes)), *groups]

    def _pack_items(self, items: Sequence[Any]) -> list[Packed]:
        """In groups, so that a worker unpickles only its share.

        They stay whole if each group would repeat a large Python object that one pickle holds once.
        """
        whole, self.group_size = self._pack(items), len(items)
        if len(whole[0]) <= _SMALL:
            return [whole]
        size, room, groups = -(-len(items) // _MAX_GROUPS), 2 * len(whole[0]), []
        for start in range(0, len(items), size):
            groups.append(self._pack(items[start : start + size]))
            if (room := room - len(groups[-1][0])) < 0:
                return [whole]
        self.group_size = size
        return groups

    def _pack(self, obj: object) -> Packed:
        return _CargoPacker(self._overlaps, self._classes).pack(obj)


class _Overlaps:
    """One copy of each stretch of private memory that several arrays view, as windows do."""

    def __init__(self, parts: Sequence[Packed]) -> None:
        arrays = [piece for _, pieces in parts for piece in pieces if not isinstance(piece, Loan)]
        self._arrays = arrays  # while they live, their addresses mean nothing else
        self._spans = list(_crowded_spans(arrays))
        layout = Layout([_bytes_at(low, high) for low, high in self._spans])
        self._places = layout.places
        self.segment = layout.fill(no_pulse) if self._spans else None
        self.handles = (self.segment.handle,) if self.segment else ()

    def find(self, array: NDArray[Any]) -> Loan | None:
        if self.segment is None or not array.nbytes:
            return None
        low, high = byte_bounds(array)
        index = bisect_right(self._spans, low, key=itemgetter(0)) - 1
        if index < 0 or high > self._spans[index][1]:
            return None
        offset = self._places[index].offset + low - self._spans[index][0]
        return Loan(self.segment, offset, high - low)


def _crowded_spans(arrays: Sequence[NDArray[Any]]) -> Iterator[tuple[int, int]]:
    """Ranges of addresses that are much smaller than the copies of the arrays within them."""
    if sum(array.nbytes for array in arrays) <= _SMALL:
        return
    merged: list[list[int]] = []
    for low, high, nbytes in sorted((*byte_bounds(a), a.nbytes) for a in arrays if a.nbytes):
        if merged and low < merged[-1][1]:
            merged[-1][1:] = max(high, merged[-1][1]), merged[-1][2] + nbytes
        else:
            merged.append([low, high, nbytes])
    for low, high, nbytes in merged:
        if nbytes > high - low + _SMALL:
            yield low, high


def _bytes_at(low: int, high: int) -> NDArray[np.uint8]:
    memory = (ctypes.c_char * (high - low)).from_address(low)
    return np.frombuffer(memoryview(memory), np.uint8)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)


class _CargoPacker(Packer):
    def __init__(self, overlaps: _Overlaps, classes: dict[int, type]) -> None:
        super().__init__()
        self._overlaps, self._classes = overlaps, classes

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, _CACHED) and obj.__module__ == "__main__":  # it would be sent by name
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        reduction = super().reducer_override(obj)
        if isinstance(obj, type) and reduction is not NotImplemented:
            self._classes[id(obj)] = obj
        return reduction

    def _loan(self, array: NDArray[Any]) -> Loan | None:
        return super()._loan(array) or self._overlaps.find(array)
