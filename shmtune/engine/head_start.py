"""Shortcuts can finish a search sooner than workers start. Such a search begins in the caller."""

import math
import time
from collections.abc import Callable, Sized

from shmtune.shortcuts.contract import Choice

WORTH_WORKERS = 2.0  # seconds of work; about what a worker takes to import its libraries
PATIENCE = 3.0  # seconds, after which the guess was wrong


def is_brief(choice: Choice, n_splits: int) -> bool:
    if not all(group.stages for group in choice.groups):
        return False
    stages = {stage.key: stage for group in choice.groups for stage in group.stages}
    return n_splits * math.fsum(stage.seconds for stage in stages.values()) < WORTH_WORKERS


def time_for_workers(setbacks: Sized) -> Callable[[], bool]:
    """True once the search turns out long, or has plain fits to make after all."""
    deadline = time.monotonic() + PATIENCE
    return lambda: len(setbacks) > 0 or time.monotonic() > deadline
