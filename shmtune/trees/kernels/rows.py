"""Reads the levels of a node's rows, and divides the rows where their order does not matter.

Vectors read past a node's last row. What they find there is always some row's number.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.lanes import (
    LANES,
    bits,
    compress,
    gather_levels,
    greatest,
    lane_numbers,
    least,
    load,
    popcount,
    repeated,
    store,
    where,
)
from shmtune.trees.kernels.pointers import at, level_at


@inlined
def first_lanes(count: int) -> int:
    """Return the `bits` of the first lanes, or of all."""
    return (1 << min(count, LANES)) - 1


@inlined
def copy(target: Any, source: Any, count: int) -> None:
    """Copy from another array, and leave what follows in the target as it is."""
    after = load(target, count)
    for i in range(0, count, LANES):
        store(target, i, load(source, i))
    store(target, count, after)


@inlined
def levels_of(column: Any) -> Any:
    """Return what `level_at` needs to read the column."""
    return column.codes, column.shift, (1 << (8 << column.shift)) - 1


@inlined
def read_levels(work: Any, column: Any, rows: Any, m: int) -> tuple[int, int]:
    """Set `work.keys`, with the first one again in spare lanes. Return the lowest and highest."""
    keys, levels = work.keys, levels_of(column)
    lowest = highest = first = repeated(np.int32(level_at(levels, rows[0])))
    for i in range(0, m, LANES):
        own = where(lane_numbers() < m - i, gather_levels(levels, rows, i), first)
        store(keys, i, own)
        lowest, highest = where(own < lowest, own, lowest), where(own > highest, own, highest)
    return least(lowest), greatest(highest)


@inlined
def last_level_within(column: Any, threshold: float, lower: int, upper: int) -> int:
    """Return the highest level that goes left, given that `lower` does and `upper` does not."""
    span = upper - lower
    while span > 1:
        half = span >> 1
        lower, span = lower + half * (column.values[lower + half] <= threshold), span - half
    return lower


@inlined
def go_left(keys: Any, column: Any, bound: int, missing_left: bool) -> Any:
    return (keys <= bound) | (keys == (column.missing if missing_left else -1))


@kernel
def divide_stably(work: Any, node: Any, bound: int, rows: Any, m: int) -> int:
    """Put the rows that go left first, and return their number. Ascending rows stay ascending."""
    column, missing_left, right = at(work.columns, node.feature), node.missing_left, work.keys
    levels, after, n_left, n_right = levels_of(column), load(rows, m), 0, 0
    keys = gather_levels(levels, rows, 0)
    for i in range(0, m, LANES):
        own, live = load(rows, i), first_lanes(m - i)
        left = bits(go_left(keys, column, bound, missing_left)) & live
        if i + LANES < m:  # before the stores, whose addresses come late
            keys = gather_levels(levels, rows, i + LANES)
        store(rows, n_left, compress(own, left))
        store(right, n_right, compress(own, live ^ left))
        n_left, n_right = n_left + popcount(left), n_right + popcount(live ^ left)
    for i in range(0, n_right, LANES):
        store(rows, n_left + i, load(right, i))
    store(rows, m, after)
    return n_left
