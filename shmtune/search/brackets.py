"""Works out how many candidates each Hyperband bracket has, and what resource they get."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.fold import Rows


class Level(NamedTuple):
    """Gives one amount of the resource, and the size of the bracket that begins with it."""

    n_resources: int
    n_new: int


def levels(least: int, most: int, factor: float) -> list[Level]:
    """Return the levels from the least resource to the most. All brackets cost about the same."""
    top = 0
    while least * factor ** (top + 1) <= most:
        top += 1
    return [
        Level(round(most / factor**ahead), math.ceil((top + 1) * factor**ahead / (ahead + 1)))
        for ahead in range(top, -1, -1)
    ]


def n_survivors(n_candidates: int, factor: float) -> int:
    """Return how many of a bracket's candidates go on to the next level: at least one."""
    return max(1, int(n_candidates / factor))


def count_entries(schedule: list[Level], factor: float) -> int:
    """Return how many rows the results will have."""
    total, brackets = 0, []
    for level in schedule:
        brackets.append(level.n_new)
        total += sum(brackets)
        brackets = [n_survivors(size, factor) for size in brackets]
    return total


def subsample(rows: Rows, classes: NDArray[np.intp], share: float, seed: int) -> Rows:
    """Return that share of each class, one row at least, in the given order.

    With the same seed, a larger share only adds rows.
    """
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    counts = np.bincount(classes)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    quotas = np.maximum(1, np.round(share * counts))
    return rows[np.sort(by_class[places < np.repeat(quotas, counts)])]
