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
def narrow_levels_of(column: Any) -> Any:
    """Do what `levels_of` does for a column of bytes, whose reads then take fewer instructions."""
    return column.codes, np.int64(0), np.int64(0xFF)


@inlined
def read_levels(work: Any, levels: Any, rows: Any, m: int) -> tuple[int, int]:
    """Set `work.keys`, with the first one again in spare lanes. Return the lowest and highest."""
    keys, last = work.keys, max(m - 1, 0) & -LANES
    own = gather_levels(levels, rows, last)
    lowest = highest = where(lane_numbers() < m - last, own, level_at(levels, rows[0]))
    store(keys, last, lowest)
    for i in range(0, last, LANES):
        own = gather_levels(levels, rows, i)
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


@inlined
def _divide_by(work: Any, levels: Any, bound: int, also: int, rows: Any, m: int) -> int:
    """Keep the rows up to one level and at another, and move the rest to `work.keys`."""
    right, n_left, keys = work.keys, 0, gather_levels(levels, rows, 0)
    bounds, others, last = repeated(np.int32(bound)), repeated(np.int32(also)), (m - 1) & -LANES
    for i in range(0, last, LANES):
        own, left = load(rows, i), bits((keys <= bounds) | (keys == others))
        keys = gather_levels(levels, rows, i + LANES)  # before stores whose addresses come late
        store(rows, n_left, compress(own, left))
        store(right, i - n_left, compress(own, 255 ^ left))
        n_left += popcount(left)
    own, left = load(rows, last), bits((keys <= bounds) | (keys == others)) & first_lanes(m - last)
    store(rows, n_left, compress(own, left))
    store(right, last - n_left, compress(own, 255 ^ left))
    return n_left + popcount(left)


@kernel
def divide_stably(work: Any, node: Any, bound: int, rows: Any, m: int) -> int:
    """Put the rows that go left first, and return their number. Ascending rows stay ascending."""
    column, after = at(work.columns, node.feature), load(rows, m)
    also = column.missing if node.missing_left else -1
    if column.shift:
        n_left = _divide_by(work, levels_of(column), bound, also, rows, m)
    else:
        n_left = _divide_by(work, narrow_levels_of(column), bound, also, rows, m)
    right = work.keys
    for i in range(0, m - n_left, LANES):
        store(rows, n_left + i, load(right, i))
    store(rows, m, after)
    return n_left
