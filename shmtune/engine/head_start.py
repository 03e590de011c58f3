"""Shortcuts can finish a search sooner than workers start. Such a search begins in the caller."""

import math
import time
from collections.abc import Callable, Sized

from shmtune.shortcuts.contract import Choice

WORKER_START = 2.0  # seconds; about what a worker takes to import its libraries
LONGEST = 8.0  # seconds that a search may be expected to run without the safety of workers
PATIENCE = 15.0  # seconds, after which the guess was wrong
MAX_THREADS = 4  # more would mostly wait for the GIL


def count_threads(n_workers: int) -> int:
    return min(n_workers, MAX_THREADS)


def is_brief(choice: Choice, n_splits: int, n_workers: int) -> bool:
    if not all(group.stages for group in choice.groups):
        return False
    stages = {stage.key: stage for group in choice.groups for stage in group.stages}
    work = n_splits * math.fsum(stage.seconds for stage in stages.values())
    if all(group.method.compiled for group in choice.groups):
        return work / count_threads(n_workers) < min(WORKER_START + work / n_workers, LONGEST)
    return work < WORKER_START


def time_for_workers(setbacks: Sized) -> Callable[[], bool]:
    """True once the search turns out long, or has plain fits to make after all."""
    deadline = time.monotonic() + PATIENCE
    return lambda: len(setbacks) > 0 or time.monotonic() > deadline
