"""Segments of shared memory: how a process makes one, maps it, and opens another process's.

A segment is reserved in full and has no name, so no death can leave it behind. Another process
finds it by a `Handle`, which names a descriptor in /proc/<pid>/fd and needs nothing of the holder.
The kernel closes that folder to others once a process has changed its user or group, or runs with
file capabilities. Such a process starts a thread that passes its descriptors over a Unix socket.
"""

import ctypes
import errno
import math
import mmap
import operator
import os
import socket
import struct
import threading
import uuid
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmtune._native import memfd_create
from shmtune.memory.usage import format_bytes, free_bytes

_SHM = "/dev/shm"
_SHM_SPARE = 16 << 20  # bytes of /dev/shm left to others: loky's semaphores live there
_MEMORY_SPARE = 32 << 20  # bytes of memory left for the process to go on, and to report an error
_UNCHECKED = 1 << 20  # up to here, asking how much is free costs more than the segment
_STEP = 128 << 20  # bytes reserved between two looks at free memory, which others take too
_WORTH_A_MAP = 1 << 20  # bytes; a process may have only some 65,000 maps

_MAP_FIXED = 0x10
_PR_GET_DUMPABLE, _PR_SET_DUMPABLE = 3, 4
_CREDENTIALS = struct.Struct("iII")  # process, user, group
_REQUEST = struct.Struct("qQQ")  # descriptor, device, inode

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_mmap.restype = ctypes.c_void_p
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


class Handle(NamedTuple):
    """Where another process finds a descriptor, and how it knows that it found the right one."""

    pid: int
    fd: int
    device: int
    inode: int
    address: str | None = None  # of the holder's socket, if /proc will not do


class Segment:
    """An open descriptor of zeroed shared memory, closed when collected at the latest.

    The kernel frees the memory with its last descriptor or map, in whichever process.
    With `reserve=False`, pages are taken as `write` fills them, where a shortage is still an
    error. No map may touch a page before that.
    """

    _fd = -1

    def __init__(self, nbytes: int, reserve: bool = True) -> None:
        if nbytes < 0:
            raise ValueError(f"A segment cannot have {nbytes} bytes.")
        self._own(_create(max(nbytes, 1), reserve))  # an empty file cannot be mapped

    @classmethod
    def open(cls, handle: Handle) -> Self:
        """Open a segment that a live process holds. Raises OSError if it no longer does."""
        segment = cls.__new__(cls)
        segment._own(reopen(handle, os.O_RDWR))
        return segment

    def _own(self, fd: int) -> None:
        self._fd = fd
        status = os.fstat(fd)
        self.identity = (status.st_dev, status.st_ino)
        self.nbytes = status.st_size

    @property
    def handle(self) -> Handle:
        """The handle with which other processes open the segment, for as long as this is open."""
        return offer(self.fileno())

    def fileno(self) -> int:
        """Return the descriptor, or raise ValueError if it is closed."""
        if self._fd < 0:
            raise ValueError("The segment is closed.")
        return self._fd

    def map(self, private: bool = False) -> mmap.mmap:
        """Return a writable map that outlives this object. Writes to a private one stay in it."""
        access = mmap.ACCESS_COPY if private else mmap.ACCESS_WRITE
        return mmap.mmap(self.fileno(), self.nbytes, access=access)

    def write(self, data: memoryview, offset: int) -> None:
        """Copy bytes in. Unlike a copy through a map, this neither faults nor zeroes each page."""
        while data:
            try:
                written = os.pwrite(self.fileno(), data, offset)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    raise _no_room(self.nbytes, free_bytes()) from error
                raise
            data, offset = data[written:], offset + written

    def check_room(self) -> None:
        """Raise MemoryError if the pages that are not yet taken no longer fit."""
        _check_room(self.nbytes, 512 * os.fstat(self.fileno()).st_blocks)

    def close(self) -> None:
        """Close the descriptor. Maps stay valid, and closing twice does no harm."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # At exit the os module may be gone already, and the kernel closes the descriptor.
        with suppress(AttributeError, TypeError):
            self.close()

    def __reduce__(self) -> str:
        raise TypeError("A Segment cannot be pickled or copied. Send its handle instead.")


def _create(nbytes: int, reserve: bool) -> int:
    # /dev/shm may be missing, read-only, or filled by another process after this look.
    with suppress(OSError):
        shm = os.statvfs(_SHM)
        if nbytes + _SHM_SPARE <= shm.f_bavail * shm.f_frsize:
            # O_TMPFILE is shm_open and shm_unlink in one step, with no moment to be killed in.
            return _reserve(os.open(_SHM, os.O_TMPFILE | os.O_RDWR, 0o600), nbytes, reserve)
    try:
        return _reserve(memfd_create(), nbytes, reserve)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.ENOMEM):
            raise _no_room(nbytes, free_bytes()) from error
        raise


def _reserve(fd: int, nbytes: int, now: bool) -> int:
    """Take every page now, while a shortage is an error and not SIGBUS. Closes `fd` on failure."""
    try:
        os.fchmod(fd, 0o666)  # it has no name to be found by, and its owner may change its user
        for start in range(0, nbytes, _STEP):
            _check_room(nbytes, start)
            if not now:
                os.ftruncate(fd, nbytes)
                break
            os.posix_fallocate(fd, start, min(_STEP, nbytes - start))
    except BaseException:
        os.close(fd)
        raise
    return fd


def _check_room(nbytes: int, taken: int) -> None:
    if nbytes > _UNCHECKED and nbytes + _MEMORY_SPARE > (free := taken + free_bytes()):
        raise _no_room(nbytes, free)


def _no_room(nbytes: int, free: int) -> MemoryError:
    return MemoryError(
        f"No room for {format_bytes(nbytes)} of shared memory: this machine or container has "
        f"{format_bytes(free)} free, of which {format_bytes(_MEMORY_SPARE)} must stay so. "
        "Free some memory, raise the container's limit, or make the data smaller "
        "(float32 takes half of float64)."
    )


# Mapping a segment, and the way back from an address to its segment.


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


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return a zeroed, page-aligned, C-order array in a segment that lives as long as it does."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError(
            f"An array of dtype {dtype} holds pointers, which mean nothing in another process. "
            "Use a numeric or fixed-width dtype."
        )
    shape = np.broadcast_shapes(shape)  # a tuple of Python ints, none negative
    size = math.prod(shape)
    return np.frombuffer(SharedMap(Segment(size * dtype.itemsize)), dtype, size).reshape(shape)


def shared_view(handle: Handle) -> memoryview:
    """Return a segment's bytes, on the map that this process has of it already, if any."""
    known = _by_identity.get((handle.device, handle.inode))
    return memoryview(SharedMap(Segment.open(handle)) if known is None else known)


def private_view(handle: Handle) -> memoryview:
    """Return a segment's bytes, copied on write. No descriptor is held, so thousands fit."""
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

# Opening a descriptor that another process holds. Workers open their pipes in this way too.


def offer(fd: int) -> Handle:
    """Return the handle with which other processes of this user open `fd`, while it stays open."""
    handle = Handle(os.getpid(), fd, *_identity(fd))
    return handle if _is_open_in_proc() else _server.offer(handle)


def reopen(handle: Handle, flags: int) -> int:
    """Return a new descriptor of the handle's file, or raise FileNotFoundError if it is closed."""
    # The number may by now belong to a pipe or a device. O_PATH pins the file without opening it.
    try:
        pinned = os.open(f"/proc/{handle.pid}/fd/{handle.fd}", os.O_PATH)
    except (FileNotFoundError, ProcessLookupError, PermissionError) as error:
        if handle.address is not None:
            return _request(handle, handle.address)
        if isinstance(error, PermissionError):
            raise
        raise _gone(handle) from None
    try:
        if _identity(pinned) != (handle.device, handle.inode):
            raise _gone(handle)
        return os.open(f"/proc/self/fd/{pinned}", flags)
    finally:
        os.close(pinned)


def open_to_parent() -> None:
    """Make this worker's descriptors readable in /proc by the process that started it.

    The socket would not do for a worker, whose fit may hold the GIL for good. A worker that has
    just started holds nothing from a more privileged past, and needs no way back to it.
    """
    if not _is_open_in_proc():
        os.setresgid(*[os.getegid()] * 3)
        os.setresuid(*[os.geteuid()] * 3)
        _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def check_peer(peer: socket.socket) -> None:
    """Raise PermissionError if the other end is another user's. An abstract socket has no mode."""
    answer = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if _CREDENTIALS.unpack(answer)[1] != os.geteuid():
        raise PermissionError("the other end belongs to another user")
    peer.setblocking(True)  # whatever `socket.setdefaulttimeout` says


class _Server:
    """Passes on the descriptors that this process has offered, and no others."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offered: dict[int, tuple[int, int]] = {}
        self._listener: socket.socket | None = None
        self._address = f"\0shmtune-{uuid.uuid4().hex}"  # abstract, so no death leaves a file

    def offer(self, handle: Handle) -> Handle:
        with self._lock:
            self._offered[handle.fd] = handle.device, handle.inode
            if self._listener is None:
                self._listener = listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                listener.setblocking(True)
                listener.bind(self._address)
                listener.listen(socket.SOMAXCONN)
                threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return handle._replace(address=self._address)

    def reset_after_fork(self) -> None:
        if self._listener is not None:
            self._listener.close()
        vars(self).update(vars(_Server()))

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError, RuntimeError):  # out of descriptors or threads
                # A thread for each request, so that a suspended worker holds up no other.
                peer = listener.accept()[0]
                threading.Thread(target=self._answer, args=(peer,), daemon=True).start()

    def _answer(self, peer: socket.socket) -> None:
        with peer, suppress(OSError, struct.error):
            check_peer(peer)
            fd, device, inode = _REQUEST.unpack(peer.recv(_REQUEST.size))
            if self._offered.get(fd) == (device, inode):
                copy = os.dup(fd)  # so that the number cannot change its meaning after the check
                try:
                    if _identity(copy) == (device, inode):
                        socket.send_fds(peer, [b"."], [copy])
                finally:
                    os.close(copy)


_server = _Server()
os.register_at_fork(after_in_child=_server.reset_after_fork)


def _request(handle: Handle, address: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer, suppress(ConnectionError):
        peer.setblocking(True)
        peer.connect(address)
        peer.send(_REQUEST.pack(handle.fd, handle.device, handle.inode))
        for fd in socket.recv_fds(peer, 1, 1)[1]:
            os.set_inheritable(fd, False)
            return fd
    raise _gone(handle)


def _is_open_in_proc() -> bool:
    """Whether the kernel's check lets a process with this one's user and group in."""
    one_identity = len(set(os.getresuid())) == len(set(os.getresgid())) == 1
    return one_identity and _prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _gone(handle: Handle) -> OSError:
    return FileNotFoundError(
        errno.ENOENT,
        f"The shared memory is gone: its owner, process {handle.pid}, has closed it or ended",
    )
