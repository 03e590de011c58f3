"""Holds what the booster's stages and methods do alike in a worker, under any library's rules."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from shmtune import memory
from shmtune.booster.errors import UnsupportedFit
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined

NO_ROOM = "a fold's binned copy of X would not fit in memory; raise memory_limit if there is room"


@contextmanager
def declining(kernels: str, on_progress: ProgressCallback) -> Iterator[None]:
    """Run code that calls these kernels: announce compiles, and decline what is not covered."""
    try:
        with first_use.using(kernels, on_progress):
            yield
    except (UnsupportedFit, OverflowError) as reason:
        raise Declined(str(reason)) from reason


def shared_bins(room: int, n_bytes: int) -> NDArray[np.uint8]:
    """Allocate a fold's bins in shared memory, or raise `UnsupportedFit` if they exceed `room`.

    Behind a transformer, only the worker knows how wide they are.
    """
    if n_bytes > room:
        raise UnsupportedFit(NO_ROOM)
    return memory.empty((n_bytes,), np.dtype(np.uint8))
