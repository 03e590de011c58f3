"""Segments of shared memory: how a process makes one, maps it, and finds it by its handle.

A segment is reserved in full and has no name, so no death can leave it behind. A `Handle` opens it
in any process that holds its descriptor. `workers/channel.py` sends that along with the handle.
"""

import ctypes
import errno
import math
import mmap
import operator
import os
import threading
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmtune.memory import memory_file

M = TypeVar("M", bound=mmap.mmap)

KEY_BYTES = 24
_KEY_MARK = b"\xa7segment"  # begins every key
_WORTH_A_MAP = 1 << 20  # bytes; a process may have only some 65,000 maps
_LONGEST_WRITE = 1 << 30  # bytes; macOS refuses 2 GB
_MAP_FIXED = 0x10  # on Linux and on macOS

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_mmap.restype = ctypes.c_void_p


class Handle(NamedTuple):
    """Names a segment, and a process that holds it."""

    key: bytes  # random, and the same in every process
    holder: str


class _Descriptor:
    """A process's one descriptor of a segment, which closes with its last reference."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        # At exit the os module may be gone already, and the kernel closes the descriptor.
        with suppress(AttributeError, TypeError):
            os.close(self.fd)


class _Holder:
    """This process as a holder of segments. A forked copy is another holder of the same ones."""

    def __init__(self) -> None:
        self.descriptors: WeakValueDictionary[bytes, _Descriptor] = WeakValueDictionary()
        self.renew()

    def renew(self) -> None:
        self.name, self.lock = os.urandom(16).hex(), threading.RLock()


_holder = _Holder()
os.register_at_fork(after_in_child=_holder.renew)


def holder_name() -> str:
    """Return the `holder` of this process's handles."""
    return _holder.name


class Segment:
    """A hold on zeroed shared memory, which ends when it is collected at the latest.

    The kernel frees the memory with its last descriptor or map, in whichever process.
    With `reserve=False`, pages are taken as `write` fills them, where a shortage is still an
    error. No map may touch a page before that.
    """

    _descriptor: _Descriptor | None

    def __init__(self, nbytes: int, reserve: bool = True) -> None:
        if nbytes < 0:
            raise ValueError(f"A segment cannot have {nbytes} bytes.")
        fd = memory_file.create(max(nbytes, 1), reserve)  # an empty file cannot be mapped
        self._hold(_KEY_MARK + os.urandom(KEY_BYTES - len(_KEY_MARK)), _Descriptor(fd))

    @classmethod
    def open(cls, handle: Handle) -> Self:
        """Open a segment that this process holds. Raises FileNotFoundError if it does not."""
        if (descriptor := _holder.descriptors.get(handle.key)) is None:
            raise FileNotFoundError(errno.ENOENT, "The shared memory is gone: it has been closed")
        return cls.__new__(cls)._hold(handle.key, descriptor)

    @classmethod
    def receive(cls, key: bytes, fd: int) -> Self:
        """Take over a descriptor that another process has sent."""
        descriptor = _Descriptor(fd)
        os.set_inheritable(fd, False)
        return cls.__new__(cls)._hold(key, descriptor)

    @classmethod
    def named_in(cls, pickled: bytes) -> list[Self]:
        """Open the segments whose keys are in a pickle, or in pickles that are nested in it."""
        found, at = {}, -1
        while (at := pickled.find(_KEY_MARK, at + 1)) >= 0:
            key = pickled[at : at + KEY_BYTES]
            if key not in found and (descriptor := _holder.descriptors.get(key)):
                found[key] = cls.__new__(cls)._hold(key, descriptor)
        return list(found.values())

    def _hold(self, key: bytes, descriptor: _Descriptor) -> Self:
        with _holder.lock:
            self._descriptor = _holder.descriptors.setdefault(key, descriptor)
        self.key = key
        return self

    @cached_property
    def nbytes(self) -> int:
        return os.fstat(self.fileno()).st_size

    @property
    def handle(self) -> Handle:
        """The handle that opens the segment, for as long as this is open."""
        return Handle(self.key, _holder.name)

    def fileno(self) -> int:
        """Return the descriptor, or raise ValueError if it is closed."""
        if self._descriptor is None:
            raise ValueError("The segment is closed.")
        return self._descriptor.fd

    def map(self, private: bool = False) -> mmap.mmap:
        """Return a writable map that outlives this object. Writes to a private one stay in it."""
        return _map(mmap.mmap, self, mmap.MAP_PRIVATE if private else mmap.MAP_SHARED)

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]:
        """Return a read-only copy of less than 2 GB, which maps no page into this process."""
        return np.frombuffer(os.pread(self.fileno(), nbytes, offset), np.uint8)

    def write(self, data: memoryview, offset: int) -> None:
        """Copy bytes in. Unlike a copy through a map, this neither faults nor zeroes each page."""
        with memory_file.explaining_shortage(self.nbytes):
            while data:
                written = os.pwrite(self.fileno(), data[:_LONGEST_WRITE], offset)
                data, offset = data[written:], offset + written

    def check_room(self) -> None:
        """Raise MemoryError if the pages that are not yet taken no longer fit."""
        memory_file.check_room(self.nbytes, 512 * os.fstat(self.fileno()).st_blocks)

    def close(self) -> None:
        """End this hold. Maps stay valid, and closing twice does no harm."""
        self._descriptor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("A Segment cannot be pickled or copied. Send its handle instead.")


# Mapping a segment, and the way back from an address to its segment.


def _map(kind: type[M], segment: Segment, sharing: int) -> M:
    """Lay the segment over an anonymous map.

    Python's own map of a file keeps a descriptor, and on macOS first writes the file to disk.
    """
    fd, nbytes = segment.fileno(), segment.nbytes
    memory = mmap.mmap.__new__(kind, -1, nbytes, sharing)
    address, access = _address_of(memory), mmap.PROT_READ | mmap.PROT_WRITE
    if _mmap(address, nbytes, access, sharing | _MAP_FIXED, fd, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


def _address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class SharedMap(mmap.mmap):
    """A map whose writes everyone sees. It keeps its segment open, so its bytes can be lent.

    Copy-on-write maps are never of this class: their bytes may differ from the segment's.
    """

    segment: Segment
    address: int

    def __new__(cls, segment: Segment) -> Self:
        self = _map(cls, segment, mmap.MAP_SHARED)
        self.segment, self.address = segment, _address_of(self)
        _maps[self.address] = _by_key[segment.key] = self
        return self


_maps: WeakValueDictionary[int, SharedMap] = WeakValueDictionary()
_by_key: WeakValueDictionary[bytes, SharedMap] = WeakValueDictionary()


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return a zeroed, page-aligned, C-order array in a segment that lives as long as it does."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError(
            f"An array of dtype {dtype} holds pointers to Python objects, and cannot be shared. "
            "Use a numeric or fixed-width dtype."
        )
    shape = np.broadcast_shapes(shape)  # a tuple of Python ints, none negative
    size = math.prod(shape)
    return np.frombuffer(SharedMap(Segment(size * dtype.itemsize)), dtype, size).reshape(shape)


def shared_view(handle: Handle) -> memoryview:
    """Return a segment's bytes, on the map that this process has of it already, if any."""
    known = _by_key.get(handle.key)
    return memoryview(SharedMap(Segment.open(handle)) if known is None else known)


def private_view(handle: Handle) -> memoryview:
    """Return a segment's bytes, copied on write. No descriptor is held, so thousands fit."""
    with Segment.open(handle) as segment:
        if segment.nbytes < _WORTH_A_MAP:
            return segment.read(0, segment.nbytes).copy().data
        return memoryview(segment.map(private=True))


class MapIndex:
    """Finds the segment behind an address, among the shared maps that existed when it was made."""

    def __init__(self) -> None:
        # valuerefs() copies in one step, so other threads may map and unmap meanwhile.
        alive = [found for ref in _maps.valuerefs() if (found := ref()) is not None]
        self._maps = sorted(alive, key=_address)

    def find(self, low: int, high: int) -> tuple[Segment, int] | None:
        """Return the segment that holds the addresses `low` to `high`, and the offset of `low`."""
        index = bisect_right(self._maps, low, key=_address)
        if index:
            found = self._maps[index - 1]
            if high <= found.address + found.segment.nbytes:
                return found.segment, low - found.address
        return None


_address = operator.attrgetter("address")
