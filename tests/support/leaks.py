"""What a search could leave behind."""

import gc
import mmap
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from shmtune._native import RING_BYTES


def segments(pid="self"):
    """The shared memory that a process holds open or mapped, rings and semaphores aside."""
    found = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if "/memfd:shmtune" in line:
            span, _, _, _, inode = line.split()[:5]
            low, high = (int(each, 16) for each in span.split("-"))
            found[int(inode)] = RING_BYTES if 0 <= high - low - RING_BYTES < mmap.PAGESIZE else 0
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            path = f"/proc/{pid}/fd/{name}"
            if os.readlink(path).startswith("/memfd:shmtune"):
                status = os.stat(path)
                found[status.st_ino] = status.st_size
    return {inode for inode, size in found.items() if size != RING_BYTES}


def workers(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if " loky.backend.popen_loky_posix" in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        gc.collect()
        time.sleep(0.02)
    return True
