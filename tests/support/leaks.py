"""What a search could leave behind."""

import gc
import os
import time
from contextlib import suppress

import psutil

from shmtune._native import RING_BYTES


def segments(pid="self"):
    """The shared memory that a process holds open or mapped, rings and semaphores aside."""
    found = {}
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(OSError):
            path = f"/proc/{pid}/fd/{name}"
            if os.readlink(path).startswith(("/dev/shm/#", "/memfd:shmtune")):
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
