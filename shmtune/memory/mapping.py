"""Shared maps of segments, and the way back from an address to the segment behind it."""

import math
import mmap
import operator
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmtune.memory.segment import Segment


class SharedMap(mmap.mmap):
    """A map whose writes everyone sees. It keeps its segment open, so its bytes can be lent.

    Copy-on-write maps are never of this class: their bytes may differ from the segment's.
    """

    segment: Segment
    address: int

    def __new__(cls, segment: Segment) -> Self:
        self = super().__new__(cls, segment.fileno(), segment.nbytes)
        self.segment = segment
        self.address = np.frombuffer(self, np.uint8).ctypes.data
        _maps[self.address] = self
        return self


_maps: WeakValueDictionary[int, SharedMap] = WeakValueDictionary()


class Atlas:
    """The shared maps of this process at one moment."""

    def __init__(self) -> None:
        # valuerefs() copies in one step, so other threads may map and unmap meanwhile.
        alive = [found for ref in _maps.valuerefs() if (found := ref()) is not None]
        self._maps = sorted(alive, key=_address)

    def find(self, low: int, high: int) -> tuple[Segment, int] | None:
        """The segment that holds the addresses from `low` up to `high`, and the offset of `low`."""
        index = bisect_right(self._maps, low, key=_address)
        if index:
            found = self._maps[index - 1]
            if high <= found.address + found.segment.nbytes:
                return found.segment, low - found.address
        return None


_address = operator.attrgetter("address")


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """A zeroed, page-aligned, C-order array in a segment that lives as long as the array does."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError(
            f"An array of dtype {dtype} holds pointers, which mean nothing in another process. "
            "Use a numeric or fixed-width dtype."
        )
    shape = np.broadcast_shapes(shape)  # a tuple of Python ints, none negative
    size = math.prod(shape)
    return np.frombuffer(SharedMap(Segment(size * dtype.itemsize)), dtype, size).reshape(shape)
