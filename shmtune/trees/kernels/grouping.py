"""Adds up each leaf's rows in the order in which NumPy's `sum` would."""

from typing import Any

from shmtune.compiled.jit import entry_with_short_loops, inlined, kernel
from shmtune.trees.kernels.lanes import LANES, load, store
from shmtune.trees.kernels.pointers import at, start_of

_BLOCK = 128
SCRATCH = 2 * 64  # floats for `_pairwise_sum`


@inlined
def _block_sum(a: Any, n: int, lanes: Any) -> float:
    total, n_whole = 0.0, n & -LANES
    if n_whole:
        sums = load(a, 0)
        for i in range(LANES, n_whole, LANES):
            sums = sums + load(a, i)
        store(lanes, 0, sums)
        total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        total += (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    for i in range(n_whole, n):
        total += a[i]
    return total


@kernel
def _pairwise_sum(a: Any, n: int, scratch: Any) -> float:
    """Add the sums of two halves. The stack has each right half's size until that half begins."""
    sizes, left_sums, top = at(scratch, LANES), at(scratch, SCRATCH // 2), 0
    while True:
        while n > _BLOCK:
            half = (n >> 1) & -LANES
            sizes[top], top, n = n - half, top + 1, half
        total, a = _block_sum(a, n, scratch), at(a, n)
        while top and not sizes[top - 1]:
            top, total = top - 1, left_sums[top - 1] + total
        if not top:
            return total
        n, sizes[top - 1], left_sums[top - 1] = int(sizes[top - 1]), 0, total


@entry_with_short_loops
def sum_by_leaf(leaves: Any, terms: Any, ends: Any, scratch: Any, sums: Any) -> None:
    """Set `sums[k, leaf]` for three rows of `terms`. `ends` is by node and starts as zeros.

    `scratch` has room for the terms, and for `SCRATCH` more floats.
    """
    n, leaf_of, places = len(leaves), start_of(leaves), start_of(ends)
    given, grouped = start_of(terms), at(start_of(scratch), SCRATCH)
    for row in range(n):
        places[leaf_of[row]] += 1
    start = 0
    for node in range(len(ends)):
        places[node], start = start, start + places[node]
    for row in range(n):
        place = places[leaf_of[row]]
        places[leaf_of[row]] = place + 1
        for k in range(3):
            grouped[k * n + place] = given[k * n + row]
    for k in range(3):
        start = 0
        for node in range(len(ends)):
            part = at(grouped, k * n + start)
            sums[k, node] = _pairwise_sum(part, places[node] - start, start_of(scratch))
            start = places[node]
