"""Makes the nameless file behind a segment: a memfd on Linux, and a temporary file on macOS.

macOS's own shared memory objects can be neither mapped copy-on-write nor written without a map.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from shmtune.memory.usage import format_bytes, free_bytes

_native = import_module("shmtune._native")
_IS_IN_MEMORY = hasattr(_native, "memfd_create")

_MEMORY_SPARE = 32 << 20  # bytes of memory left for the process to go on, and to report an error
_UNCHECKED = 1 << 20  # up to here, asking how much is free costs more than the segment
_STEP = 128 << 20  # bytes reserved between two looks at free memory, which others take too
_ZEROS = 1 << 20  # bytes written at a time


def create(nbytes: int, reserve: bool) -> int:
    """Return a descriptor. With `reserve`, a shortage is an error now, and not SIGBUS later."""
    fd = _open()
    try:
        with explaining_shortage(nbytes):
            check_room(nbytes, 0)
            os.ftruncate(fd, nbytes)
            for start in range(0, nbytes if reserve else 0, _STEP):
                if start:
                    check_room(nbytes, start)
                _reserve(fd, start, min(start + _STEP, nbytes))
    except BaseException:
        os.close(fd)
        raise
    return fd


def _open() -> int:
    if _IS_IN_MEMORY:
        return _native.memfd_create()
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _reserve(fd: int, start: int, stop: int) -> None:
    if _IS_IN_MEMORY:
        return os.posix_fallocate(fd, start, stop - start)
    while start < stop:
        start += os.pwrite(fd, bytes(min(_ZEROS, stop - start)), start)


def check_room(nbytes: int, taken: int) -> None:
    """Raise MemoryError if the rest of a file of which some bytes are `taken` does not fit."""
    if nbytes > _UNCHECKED and nbytes + _MEMORY_SPARE > (free := taken + free_bytes()):
        raise _no_room(nbytes, free)


@contextmanager
def explaining_shortage(nbytes: int) -> Iterator[None]:
    """Raise MemoryError if the system has no room for what is written to a file of this size."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC and not _IS_IN_MEMORY:
            raise MemoryError(
                f"No room for {format_bytes(nbytes)} of shared data in {tempfile.gettempdir()}. "
                "Free some space on that disk, or set TMPDIR to a folder on another."
            ) from error
        if error.errno in (errno.ENOSPC, errno.ENOMEM):
            raise _no_room(nbytes, free_bytes()) from error
        raise


def _no_room(nbytes: int, free: int) -> MemoryError:
    return MemoryError(
        f"No room for {format_bytes(nbytes)} of shared memory: this machine or container has "
        f"{format_bytes(free)} free, and {format_bytes(_MEMORY_SPARE)} must be left over. "
        "Free some memory, raise the container's limit, or make the data smaller "
        "(float32 takes half of float64)."
    )
