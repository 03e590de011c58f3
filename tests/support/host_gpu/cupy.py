"""CuPy's calls on host cards, with the rules of CUDA IPC that shmtune has to keep."""

import fcntl
import math
import mmap
import os
import sys
import uuid
import weakref
from contextlib import nullcontext, suppress
from functools import cache
from types import SimpleNamespace

import host_cards
import numpy as np

_mapped = {}  # by address: the file, and its map


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


@cache
def current_card():
    """CUDA reads the variable once, when it starts."""
    card = int(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].removeprefix("GPU-"))
    host_cards.log("start", card=card)
    return card


def _map(path):
    with open(path, "r+b") as file:
        pages = mmap.mmap(file.fileno(), 0)
    address = np.frombuffer(pages, np.uint8).ctypes.data
    _mapped[address] = path, pages
    return address


def _free(address):
    with suppress(FileNotFoundError):
        os.unlink(_mapped.pop(address)[0])


class Memory:
    device_id = 0

    def __init__(self, size):
        path = host_cards.folder() / f"memory-{current_card()}-{os.getpid()}-{uuid.uuid4().hex}"
        with open(host_cards.folder() / "cards.json") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if size > host_cards.free(current_card()):
                raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
            path.touch()
            os.truncate(path, max(size, 1))
        self.ptr = _map(str(path))
        weakref.finalize(self, _free, self.ptr)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self._owner = ptr, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class Device(nullcontext):
    def __init__(self, device=None):
        super().__init__(self)

    def synchronize(self):
        pass


def ipcGetMemHandle(address):
    if host_cards.described()[current_card()].get("no_ipc"):
        raise CUDARuntimeError("cudaErrorNotSupported: operation not supported")
    return _mapped[address][0].encode()


def ipcOpenMemHandle(handle):
    path = handle.decode()
    _, card, owner, _ = os.path.basename(path).split("-")
    is_open = any(path == other for other, _ in _mapped.values())
    is_barred = host_cards.described()[current_card()].get("no_opening")
    if is_barred or is_open or int(card) != current_card() or not host_cards.is_alive(owner):
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: invalid resource handle")
    host_cards.log("open", card=int(card))
    return _map(path)


def ipcCloseMemHandle(address):
    if not os.path.exists(_mapped.pop(address)[0]):
        host_cards.log("freed while open")


class ndarray:
    """Like CuPy's, it hides its values from NumPy. XGBoost alone sees them, as it has no GPU."""

    device = Device()
    __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        memptr = memptr or MemoryPointer(_pooled(nbytes), 0)
        pages, offset = _mapped[memptr.mem.ptr][1], memptr.ptr - memptr.mem.ptr
        self._mem, self._values = memptr.mem, np.ndarray(shape, dtype, pages, offset, strides)

    def __getattr__(self, name):
        is_layout = name in ("shape", "strides", "dtype", "ndim", "size", "nbytes", "flags")
        reader = sys._getframe(1).f_globals["__name__"]
        if is_layout or (reader.startswith("xgboost") and name != "_values"):
            return getattr(self._values, name)
        raise AttributeError(name)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        values = self._values[key]
        if not np.may_share_memory(values, self._values):
            return array(values)
        start = MemoryPointer(self._mem, values.ctypes.data - self._mem.ptr)
        return ndarray(values.shape, values.dtype, start, values.strides)

    def __setitem__(self, key, values):
        self._values[key] = values if np.isscalar(values) else _on_card(values)

    def __reduce__(self):
        return array, (self.get(),)

    @property
    def data(self):
        return MemoryPointer(self._mem, self._values.ctypes.data - self._mem.ptr)

    def get(self):
        return self._values.copy()

    def set(self, values):
        assert isinstance(values, np.ndarray)
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        host_cards.log("upload", card=current_card(), shape=values.shape)
        self._values[...] = values

    def take(self, indices, axis=None, out=None):
        assert out.dtype == self.dtype
        host_cards.log("gather", card=current_card(), rows=len(indices))
        self._values.take(_on_card(indices), axis, _on_card(out), mode="wrap")
        return out


def _on_card(operand):
    if not isinstance(operand, ndarray):
        raise TypeError(f"Unsupported type {type(operand)}")
    return operand._values


def _pooled(size):
    """The memory pool has an error of its own."""
    try:
        return Memory(size)
    except CUDARuntimeError:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes") from None


def array(values):
    values = values._values if isinstance(values, ndarray) else np.asarray(values)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    copy = ndarray(values.shape, values.dtype)
    copy._values[...] = values
    return copy


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


cuda = SimpleNamespace(
    Device=Device,
    Memory=Memory,
    MemoryPointer=MemoryPointer,
    UnownedMemory=UnownedMemory,
    runtime=SimpleNamespace(
        ipcGetMemHandle=ipcGetMemHandle,
        ipcOpenMemHandle=ipcOpenMemHandle,
        ipcCloseMemHandle=ipcCloseMemHandle,
    ),
)
