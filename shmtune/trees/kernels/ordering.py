"""Puts a node's rows in the order that scikit-learn leaves them in, as it tries and makes splits.

Rounded sums follow that order.
"""

from typing import Any

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.aside import divide_aside
from shmtune.trees.kernels.lanes import (
    LANES,
    bit_length,
    bits,
    compress,
    expand_reversed,
    gather_levels,
    lane_numbers,
    load,
    popcount,
    store,
    swap_to_back,
    where,
)
from shmtune.trees.kernels.pointers import at, level_at
from shmtune.trees.kernels.rows import copy, first_lanes, go_left, levels_of, read_levels
from shmtune.trees.kernels.sorting import depth_budget, sort_entries, sort_packed
from shmtune.trees.kernels.state import LOW, PACKED_BITS

_GOES_RIGHT = 2**30  # a mark on a row's number
_ROW = _GOES_RIGHT - 1


@inlined
def read_entries(work: Any, column: Any, rows: Any, m: int) -> None:
    entries, levels = work.entries, levels_of(column)
    for i in range(m):
        entries[i] = level_at(levels, rows[i]) << 32 | rows[i]


@inlined
def write_entries(work: Any, rows: Any, m: int) -> None:
    entries = work.entries
    for i in range(m):
        rows[i] = entries[i] & LOW


@kernel
def separate_signs(work: Any, column: Any, m: int) -> tuple[int, int]:
    """Order a sparse column's entries by sign, and return where the zeros start and end.

    scikit-learn swaps each stored value to its end of the node, in the order of the rows.
    """
    entries, stored, positions, values = work.entries, work.stored, work.codes, column.values
    n_stored = 0
    for i in range(m):
        row = entries[i] & LOW
        positions[row], stored[n_stored] = i, row << 32
        n_stored += values[entries[i] >> 32] != 0
    sort_entries(work, stored, n_stored)
    start, end = 0, m
    for i in range(n_stored):
        source = positions[stored[i] >> 32]
        positive = values[entries[source] >> 32] > 0
        target = end - 1 if positive else start
        start, end = start + 1 - positive, end - positive
        entries[source], entries[target] = entries[target], entries[source]
        positions[entries[source] & LOW] = source
    return start, end


@inlined
def _sort_few(work: Any, column: Any, rows: Any, m: int) -> bool:
    """Set `work.entries` to a vector of rows, sorted stably. Return False if that won't do."""
    keys, live, spare = gather_levels(levels_of(column), rows, 0), (1 << m) - 1, work.keys
    if bits(keys == column.missing) & live:
        return False
    keys, entries = keys << 3 | lane_numbers(), work.entries
    store(spare, 0, keys)
    for i in range(m):
        entries[popcount(bits(keys < spare[i]) & live)] = spare[i] >> 3 << 32 | rows[i]
    tied = False
    for i in range(1, 0 if work.sorts_short_stably else m):
        tied |= entries[i] >> 32 == entries[i - 1] >> 32
    return not tied


@inlined
def move_missing_last(work: Any, missing: int, m: int) -> int:
    """Swap the entries with NaN to the end, and return the number of the others."""
    entries, i, n_present = work.entries, 0, m
    while missing >= 0 and i < n_present:
        if entries[n_present - 1] >> 32 == missing:
            n_present -= 1
            continue
        if entries[i] >> 32 == missing:
            n_present -= 1
            entries[i], entries[n_present] = entries[n_present], entries[i]
        i += 1
    return n_present


@inlined
def sort_by_column(work: Any, column: Any, rows: Any, m: int) -> int:
    """Set `work.entries` to the sorted rows, with NaN last. Return the number without NaN."""
    entries = work.entries
    if m <= LANES and not work.sparse and _sort_few(work, column, rows, m):
        return m
    read_entries(work, column, rows, m)
    if work.sparse:
        start, end = separate_signs(work, column, m)
        sort_entries(work, entries, start)
        sort_entries(work, at(entries, end), m - end)
        return m
    n_present = move_missing_last(work, column.missing, m)
    sort_entries(work, entries, n_present)
    return n_present


@inlined
def reorder_quickly(work: Any, column: Any, rows: Any, m: int) -> bool:
    """Sort the rows themselves, if the column is dense and narrow and they have no NaN."""
    shift, keys, given = max(bit_length(m), 4), work.keys, work.codes
    if work.sparse or bit_length(column.n_levels) + shift > PACKED_BITS:
        return False
    if read_levels(work, levels_of(column), rows, m)[1] == column.missing:
        return False
    for i in range(0, m, LANES):
        store(keys, i, load(keys, i) << shift | lane_numbers() + i)
        store(given, i, load(rows, i))
    sort_packed(work, keys, m, shift, depth_budget(work, m))
    for i in range(m):
        rows[i] = given[keys[i] & ((1 << shift) - 1)]
    return True


@inlined
def move_missing_first(work: Any, n_present: int, m: int) -> None:
    entries, spare = work.entries, work.given
    copy(spare, entries, m)
    copy(entries, at(spare, n_present), m - n_present)
    copy(at(entries, m - n_present), spare, n_present)


@inlined
def mark_right(work: Any, rows: Any, i: int, left: Any) -> None:
    """Note which of the rows from `i` on go left, for `divide_marked`."""
    own = load(rows, i)
    store(work.packed, i, where(left, own, own | _GOES_RIGHT))


@inlined
def divide_few(rows: Any, left: Any, m: int) -> int:
    """Do what `divide_marked` does, for the mask of a single vector."""
    lanes = bits(left) & (1 << m) - 1
    store(rows, 0, swap_to_back(load(rows, 0), lanes | 1 << m))
    return popcount(lanes)


@kernel
def divide_marked(work: Any, rows: Any, m: int) -> int:
    """Put the rows that go left first, as scikit-learn does, and return their number.

    This is `sorting.partition` without equal entries.
    """
    marked, lefts, rights, beyond = work.packed, work.kept, work.large, load(rows, m)
    if m <= LANES:
        return divide_few(rows, load(marked, 0) < _GOES_RIGHT, m)
    n_left, own, second = 0, load(marked, 0), load(marked, LANES)
    for i in range(0, m, LANES):
        left, third = bits(own < _GOES_RIGHT) & first_lanes(m - i), load(marked, i + 2 * LANES)
        front, rear = compress(own, left), compress(own & _ROW, 255 ^ left)
        store(lefts, n_left, front)
        store(rights, i - n_left, rear)
        n_left, own, second = n_left + popcount(left), second, third
    unused = n_left
    for i in range(0, n_left, LANES):
        own = load(marked, i)
        holes = bits(own >= _GOES_RIGHT) & first_lanes(n_left - i)
        fills = expand_reversed(load(lefts, unused - LANES), holes)
        store(rows, i, where(own >= _GOES_RIGHT, fills, own))
        unused -= popcount(holes)
    unused = n_left - unused + (marked[n_left] >= _GOES_RIGHT)
    for i in range(n_left + 1, m, LANES):
        own = load(marked, i)
        fills = expand_reversed(load(rights, unused - LANES), bits(own < _GOES_RIGHT))
        store(rows, i - 1, where(own < _GOES_RIGHT, fills, own & _ROW))
        unused -= popcount(bits(own < _GOES_RIGHT))
    if n_left < m:
        rows[m - 1] = rights[0]
    store(rows, m, beyond)
    return n_left


@kernel
def order_by_sign(work: Any, column: Any, threshold: float, rows: Any, m: int) -> tuple[int, int]:
    """Order the rows by a sparse column's sign. Return the part that a threshold may divide."""
    read_entries(work, column, rows, m)
    first_zero, first_positive = separate_signs(work, column, m)
    write_entries(work, rows, m)
    if threshold < 0:
        return 0, first_zero
    return first_positive, m if threshold > 0 else first_positive


@kernel
def divide_in_order(work: Any, node: Any) -> int:
    """Divide a node's rows by its split, as scikit-learn does. Return the number on the left.

    Rows may be left aside, for `rate_split` and then `join_aside`.
    """
    column, rows, start, end = (
        at(work.columns, node.feature),
        at(work.rows, node.start),
        0,
        node.n_rows,
    )
    work.n_aside = 0
    if column.is_incomplete:
        n_left = divide_aside(work, node)
        if work.n_aside:
            return n_left
    if work.sparse:
        start, end = order_by_sign(work, column, node.threshold, rows, end)
    levels, part = levels_of(column), at(rows, start)
    for i in range(0, end - start, LANES):
        keys = gather_levels(levels, part, i)
        mark_right(work, part, i, go_left(keys, column, node.lower, node.missing_left))
    return start + divide_marked(work, part, end - start)
