"""Shared maps of segments, and the way back from an address to the segment behind it."""

import ctypes
import math
import mmap
import operator
import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmtune.memory.descriptors import Handle
from shmtune.memory.segment import Segment

_MAP_FIXED = 0x10
_WORTH_A_MAP = 1 << 20  # bytes; a process may have only some 65,000 maps

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_mmap.restype = ctypes.c_void_p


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
        _maps[self.address] = _by_identity[segment.identity] = self
        return self


_maps: WeakValueDictionary[int, SharedMap] = WeakValueDictionary()
_by_identity: WeakValueDictionary[tuple[int, int], SharedMap] = WeakValueDictionary()


def shared_view(handle: Handle) -> memoryview:
    """A segment's bytes, on the map that this process has of it already, if any."""
    known = _by_identity.get((handle.device, handle.inode))
    return memoryview(SharedMap(Segment.open(handle)) if known is None else known)


def private_view(handle: Handle) -> memoryview:
    """A segment's bytes, copied on write. It holds no descriptor, so thousands can be kept."""
    with Segment.open(handle) as segment:
        if segment.nbytes < _WORTH_A_MAP:
            copy = np.empty(segment.nbytes, np.uint8).data
            os.preadv(segment.fileno(), [copy], 0)
            return copy
        # Python's own map of a file keeps a descriptor, so the file goes over an anonymous one.
        memory = mmap.mmap(-1, segment.nbytes, mmap.MAP_PRIVATE)
        address = np.frombuffer(memory, np.uint8).ctypes.data
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if _mmap(address, segment.nbytes, access, flags, segment.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return memoryview(memory)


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
