"""Finds the features that all workers write often, and allocates each worker's scratch."""

from typing import Any

import numpy as np

from shmtune.linear.records import VISIT, Rows, Scratch, Vector

_SLOTS = 1 << 12  # with the replica, they must stay in a core's own cache
_TOUCHES = 4  # per block: from here on, one atomic add is cheaper than the writes that it replaces
_SAMPLED_BLOCKS = 4


def positions(visits: Vector) -> Vector:
    """Return where the non-zeros of these visits are in the matrix, visit by visit."""
    lengths = visits["stop"] - visits["start"]
    return np.repeat(visits["stop"] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def hot_table(rows: Rows, block_length: int, n_workers: int) -> Vector:
    """Return a hash table of the features that a block touches often.

    Where two want one slot, the more frequent gets it.
    """
    if n_workers == 1:
        return np.full(1, -1, rows.indices.dtype)
    sample = rows.visits[:: max(1, len(rows.visits) // (_SAMPLED_BLOCKS * block_length))]
    features, counts = np.unique(rows.indices[positions(sample)], return_counts=True)
    ranked = np.argsort(-counts)
    hottest = features[ranked[counts[ranked] * block_length >= _TOUCHES * len(sample)]]
    slots, winners = np.unique(hottest % _SLOTS, return_index=True)
    table = np.full(_SLOTS, -1, rows.indices.dtype)
    table[slots] = hottest[winners]
    return table


def scratch(hot: Vector, block_length: int, longest_row: int, dtype: np.dtype[Any]) -> Scratch:
    """Allocate one worker's private arrays, padded so that workers share no cache line."""
    used = np.flatnonzero(hot >= 0)
    shapes = [(len(hot), dtype), (len(used), dtype), (block_length, VISIT)]
    # The spare end keeps other workers' small arrays out of these cache lines.
    replica, taken, visits = (np.empty(n + 32, kind)[:n] for n, kind in shapes)
    cells, moves = (np.empty((2, longest_row + 16), kind) for kind in (np.int64, np.float64))
    return Scratch(hot, used, replica, taken, visits, cells, moves, np.empty(32)[:2])
