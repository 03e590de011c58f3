"""Lays a map's function and items in shared memory, with one copy of whatever they repeat."""

import ctypes
import pickle
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter
from types import FunctionType
from typing import Any, ForwardRef, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from shmtune.memory import Handle, SharedObject, Ticket
from shmtune.memory.segment import private_view, shared_view
from shmtune.memory.shared_object import Loan, Packed, Packer, SegmentLayout
from shmtune.records import no_progress
from shmtune.usercode.caches import LRU_CACHE
from shmtune.usercode.hints import reduce_hint, with_readable_hints
from shmtune.usercode.pickling import UNPICKLABLE, reduce_lru_cache

_SMALL = 1 << 20  # bytes that are not worth the trouble of saving
_MAX_GROUPS = 256

# The classes that went to workers by value, such as those of `__main__`, by their id.
_SENT_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()


def sent_class(key: int) -> type:
    """Return the caller's own class, which a worker's result names by key."""
    return _SENT_CLASSES[key]


class InputLocation(NamedTuple):
    """Where a worker finds a map. Its groups of items have the same handles as these tickets."""

    function: Ticket  # and the classes that were sent by value
    setup: Ticket
    copies: tuple[Handle, ...]  # hold what the user did not share, so writes to them stay private

    def maps(self) -> list[memoryview]:
        """Map the segments on which each of the map's tickets is loaded."""
        return [
            private_view(handle) if handle in self.copies else shared_view(handle)
            for handle in self.function.handles
        ]


class ItemGroup(NamedTuple):
    """Consecutive items that are unpickled together."""

    indices: range
    ticket: Ticket


class MapInput:
    """Owns the shared copy of a map's function and items, and of `setup`, which is loaded first.

    Raises PicklingError if any of them cannot be sent.
    """

    def __init__(self, function: object, items: Sequence[Any], setup: object) -> None:
        self._classes: dict[int, type] = {}
        self._overlaps = _Overlaps([])
        parts = self._pack_work(function, items)
        self._overlaps = _Overlaps(parts)
        if self._overlaps.segment:
            parts = self._pack_work(function, items)
        _SENT_CLASSES.update(self._classes)
        self._shared = SharedObject.of_parts([Packer().pack(setup), *parts])
        first, work, *self._groups = self._shared.tickets
        self.location = InputLocation(work, first, (work.handles[0], *self._overlaps.handles))

    def group_of(self, index: int) -> ItemGroup:
        """Return the group that holds this item. The last one's indices may pass the items' end."""
        number, size = index // self.group_size, self.group_size
        return ItemGroup(range(number * size, (number + 1) * size), self._groups[number])

    def close(self) -> None:
        """Free the copies, once no worker has them mapped."""
        self._shared.close()
        self._overlaps = _Overlaps([])

    def _pack_work(self, function: object, items: Sequence[Any]) -> list[Packed]:
        groups = self._pack_items(items)
        # The classes come last, so packing has met them all by the time it reaches the dict.
        return [self._pack((function, self._classes)), *groups]

    def _pack_items(self, items: Sequence[Any]) -> list[Packed]:
        """Pack the items in groups, so that a worker unpickles only its share.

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
        try:
            return _InputPacker(self._overlaps, self._classes).pack(obj)
        except UNPICKLABLE as error:
            raise pickle.PicklingError(
                f"Workers cannot be sent the function or an item: {error}. Remove what cannot be "
                "pickled, such as a lock or an open file, or pass n_jobs=1 to work in this process."
            ) from error


class _Overlaps:
    """One copy of each stretch of private memory that several arrays view, as windows do."""

    def __init__(self, parts: Sequence[Packed]) -> None:
        arrays = [piece for _, pieces in parts for piece in pieces if not isinstance(piece, Loan)]
        self._arrays = arrays  # while they live, their addresses mean nothing else
        self._spans = list(_crowded_spans(arrays))
        layout = SegmentLayout([_bytes_at(low, high) for low, high in self._spans])
        self._extents = layout.extents
        self.segment = layout.fill(no_progress) if self._spans else None
        self.handles = (self.segment.handle,) if self.segment else ()

    def find(self, array: NDArray[Any]) -> Loan | None:
        if self.segment is None or not array.nbytes:
            return None
        low, high = byte_bounds(array)
        index = bisect_right(self._spans, low, key=itemgetter(0)) - 1
        if index < 0 or high > self._spans[index][1]:
            return None
        offset = self._extents[index].offset + low - self._spans[index][0]
        return Loan(self.segment, offset, high - low)


def _crowded_spans(arrays: Sequence[NDArray[Any]]) -> Iterator[tuple[int, int]]:
    """Yield ranges of addresses that are much smaller than the copies of the arrays within them."""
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


class _InputPacker(Packer):
    def __init__(self, overlaps: _Overlaps, classes: dict[int, type]) -> None:
        super().__init__()
        self._overlaps, self._classes = overlaps, classes

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is LRU_CACHE and obj.__module__ == "__main__":  # it would be sent by name
            return reduce_lru_cache(obj)
        if type(obj) is ForwardRef:
            return reduce_hint(obj)
        if type(obj) is FunctionType:
            with with_readable_hints(obj):
                return super().reducer_override(obj)
        reduction = super().reducer_override(obj)
        if isinstance(obj, type) and reduction is not NotImplemented:
            self._classes[id(obj)] = obj
        return reduction

    def _loan(self, array: NDArray[Any]) -> Loan | None:
        return super()._loan(array) or self._overlaps.find(array)
