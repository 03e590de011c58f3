"""Shared memory that is reserved in full and has no name, so no death can leave it behind."""

import errno
import mmap
import os
from contextlib import suppress
from typing import Self

from shmtune import _native
from shmtune.memory.descriptors import Handle, offer, reopen
from shmtune.memory.usage import format_bytes, free_bytes

_SHM = "/dev/shm"
_SHM_SPARE = 16 << 20  # bytes of /dev/shm left to others: loky's semaphores live there
_MEMORY_SPARE = 32 << 20  # bytes of memory left for the process to go on, and to report an error
_UNCHECKED = 1 << 20  # up to here, asking how much is free costs more than the segment
_STEP = 128 << 20  # bytes reserved between two looks at free memory, which others take too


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
        return offer(self.fileno())

    def fileno(self) -> int:
        if self._fd < 0:
            raise ValueError("The segment is closed.")
        return self._fd

    def map(self, private: bool = False) -> mmap.mmap:
        """A writable map that outlives this object. Writes to a private one stay in it."""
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
        return _reserve(_native.memfd_create(), nbytes, reserve)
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
