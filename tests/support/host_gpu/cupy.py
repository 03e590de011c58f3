"""CuPy's calls on host cards, with the rules of CUDA IPC that shmtune has to keep."""

import fcntl
import mmap
import os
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
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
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
        raise RuntimeError("cudaErrorNotSupported: operation not supported")
    return _mapped[address][0].encode()


def ipcOpenMemHandle(handle):
    path = handle.decode()
    _, card, owner, _ = os.path.basename(path).split("-")
    is_open = any(path == other for other, _ in _mapped.values())
    if is_open or int(card) != current_card() or not host_cards.is_alive(owner):
        raise RuntimeError("cudaErrorInvalidResourceHandle: invalid resource handle")
    host_cards.log("open", card=int(card))
    return _map(path)


def ipcCloseMemHandle(address):
    if not os.path.exists(_mapped.pop(address)[0]):
        host_cards.log("freed while open")


class ndarray(np.ndarray):
    """Host code can read it, or XGBoost without a GPU could not."""

    device = Device()

    def __new__(cls, shape, dtype=float, memptr=None, strides=None):
        memptr = memptr or MemoryPointer(Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize), 0)
        pages, offset = _mapped[memptr.mem.ptr][1], memptr.ptr - memptr.mem.ptr
        array = super().__new__(cls, shape, dtype, pages, offset, strides)
        array._mem = memptr.mem
        return array

    def __array_finalize__(self, source):
        is_view = source is not None and np.may_share_memory(self, source)
        self._mem = getattr(source, "_mem", None) if is_view else None

    def __reduce_ex__(self, protocol):
        return array, (self.get(),)

    @property
    def data(self):
        memory = self._mem or SimpleNamespace(ptr=self.ctypes.data)
        return MemoryPointer(memory, self.ctypes.data - memory.ptr)

    def get(self):
        return np.array(self)

    def set(self, values):
        host_cards.log("upload", card=current_card(), shape=values.shape)
        self[...] = values

    def take(self, indices, axis=None, out=None):
        host_cards.log("gather", card=current_card(), rows=len(indices))
        out[...] = np.asarray(self).take(np.asarray(indices), axis)
        return out


def array(values):
    values = np.asarray(values)
    copy = ndarray(values.shape, values.dtype)
    copy[...] = values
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
