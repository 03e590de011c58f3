"""Makes arrays in a GPU's memory that other processes can open. Every call of CuPy is here.

A CUDA IPC handle names a whole allocation, so an array that other processes are to open gets an
allocation of its own, outside CuPy's memory pool. Only work on a GPU imports this module.
"""

import math
import sys
import uuid
import weakref
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# CUDA packs smaller allocations into one block, which a handle would expose as a whole.
GRAIN = 2 << 20


class Allocation(NamedTuple):
    """What another process needs to map one block of a GPU's memory."""

    name: bytes  # unlike a handle, never used again
    handle: bytes
    nbytes: int
    ordinal: int  # of its GPU, which every process must number alike


class DeviceTicket(NamedTuple):
    """The claim to an array. Good for as long as the process that made the array holds it."""

    allocation: Allocation
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class _Buffer:
    """An allocation as this process sees it. It lives as long as any array on it."""

    def __init__(self, allocation: Allocation, address: int) -> None:
        self.allocation, self.address = allocation, address
        self.held: list[object] = []
        _BY_NAME[allocation.name] = _BY_ADDRESS[address] = self

    def array(self, offset: int, shape: tuple[int, ...], dtype: Any, strides: Any = None) -> Any:
        cupy, (_, _, nbytes, ordinal) = _cupy(), self.allocation
        memory = cupy.cuda.UnownedMemory(self.address, nbytes, self, ordinal)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, offset), strides)


# CUDA lets no process open its own handle, nor older drivers one that is open already.
_BY_NAME: weakref.WeakValueDictionary[bytes, _Buffer] = weakref.WeakValueDictionary()
_BY_ADDRESS: weakref.WeakValueDictionary[int, _Buffer] = weakref.WeakValueDictionary()


def _cupy() -> Any:
    return import_module("cupy")


def to_device(values: Any) -> Any:
    """Return a private copy on the current GPU, of an array on the host or on that GPU."""
    return _cupy().array(values)


def upload(values: NDArray[Any]) -> Any:
    """Return a copy on the current GPU that other processes can open."""
    array = _allocate(values.shape, values.dtype)
    array.set(values)
    array.device.synchronize()
    return array


def gather(matrix: Any, rows: NDArray[np.intp]) -> Any:
    """Return `matrix[rows]`, made on the GPU, for other processes to open."""
    cupy, array = _cupy(), _allocate((len(rows), *matrix.shape[1:]), matrix.dtype)
    matrix.take(cupy.array(rows), axis=0, out=array)
    array.device.synchronize()
    return array


def share_array(array: Any) -> Any:
    """Return the array itself if other processes can open it, or else a copy that they can."""
    if array.data.mem.ptr in _BY_ADDRESS:
        return array
    with array.device:
        shared = _allocate(array.shape, array.dtype)
        shared[...] = array
    return shared


def ticket_of(array: Any) -> DeviceTicket | None:
    """Return the claim to a CuPy array or view, or None if other processes cannot open it."""
    buffer = _BY_ADDRESS.get(array.data.mem.ptr)
    if buffer is None:
        return None
    array.device.synchronize()  # other processes do not wait for this one's streams
    offset = array.data.ptr - buffer.address
    return DeviceTicket(buffer.allocation, offset, array.shape, array.strides, array.dtype)


def open_array(ticket: DeviceTicket, lease: object = None) -> Any:
    """Return the array itself, not a copy. `lease` is held until the memory has been unmapped."""
    buffer = _BY_NAME.get(ticket.allocation.name) or _map(ticket.allocation)
    if lease is not None:
        buffer.held.append(lease)
    return buffer.array(ticket.offset, ticket.shape, ticket.dtype, ticket.strides)


def reduce_shared_array(array: Any) -> tuple[Any, tuple[DeviceTicket]] | None:
    """Return how to pickle a CuPy array as its ticket, or None if it has none."""
    ticket = ticket_of(array)
    return None if ticket is None else (open_array, (ticket,))


def trim_pool() -> None:
    """Give the driver what CuPy has kept of freed arrays, as other processes share the GPU."""
    if "cupy" in sys.modules:
        with suppress(RuntimeError):  # the fit that broke CUDA here has reported its own error
            _cupy().get_default_memory_pool().free_all_blocks()


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    cuda = _cupy().cuda
    nbytes = GRAIN * max(1, math.ceil(math.prod(shape) * dtype.itemsize / GRAIN))
    memory = cuda.Memory(nbytes)  # freed with its last reference
    handle = cuda.runtime.ipcGetMemHandle(memory.ptr)
    buffer = _Buffer(Allocation(uuid.uuid4().bytes, handle, nbytes, memory.device_id), memory.ptr)
    buffer.held.append(memory)
    return buffer.array(0, shape, dtype)


def _map(allocation: Allocation) -> _Buffer:
    cuda = _cupy().cuda
    with cuda.Device(allocation.ordinal):
        buffer = _Buffer(allocation, cuda.runtime.ipcOpenMemHandle(allocation.handle))
    unmap = weakref.finalize(buffer, _unmap, cuda, allocation.ordinal, buffer.address, buffer.held)
    unmap.atexit = False  # the driver unmaps what a process leaves
    return buffer


def _unmap(cuda: Any, ordinal: int, address: int, leases: list[object]) -> None:
    with cuda.Device(ordinal) as device:
        device.synchronize()  # a kernel may still be reading
        cuda.runtime.ipcCloseMemHandle(address)
    leases.clear()
