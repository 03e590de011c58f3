"""Shortcuts can finish a search sooner than workers start. Such a search begins in the caller."""

import math
from collections.abc import Sequence

from shmtune.engine.waves import chain
from shmtune.shortcuts.contract import Group

WORKER_START = 2.0  # seconds; about what a worker takes to import its libraries
LONGEST = 8.0  # seconds that a search may be expected to run without the safety of workers
PATIENCE = 15.0  # seconds, after which the guess was wrong
MAX_THREADS = 4  # more would mostly wait for the GIL


def count_threads(n_workers: int) -> int:
    return min(n_workers, MAX_THREADS)


def is_brief(groups: Sequence[Group], n_splits: int, n_workers: int) -> bool:
    """Never true of the user's own code, whose stages take an infinite time by their guess."""
    if not groups or not all(group.stages for group in groups):
        return False
    # Equal stages after different earlier ones are made apart, and have readers of their own.
    stages = {
        chain(group)[: place + 1]: stage
        for group in groups
        for place, stage in enumerate(group.stages)
    }
    work = n_splits * math.fsum(stage.seconds for stage in stages.values())
    if all(group.method.compiled for group in groups):
        return work / count_threads(n_workers) < min(WORKER_START + work / n_workers, LONGEST)
    return work < WORKER_START
