"""Tries a column as extremely randomised trees do: at one random cut between its extremes."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.aside import set_aside
from shmtune.trees.kernels.criteria import are_separable, choose_cut, draw, move_cut, proxy_of_cut
from shmtune.trees.kernels.lanes import (
    LANES,
    add_at,
    as_floats,
    bits,
    gather,
    load,
    popcount,
    repeated,
    store,
    total_of,
    where,
)
from shmtune.trees.kernels.ordering import (
    divide_marked,
    mark_right,
    move_missing_last,
    order_by_sign,
    read_entries,
    write_entries,
)
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import (
    first_lanes,
    go_left,
    last_level_within,
    levels_of,
    narrow_levels_of,
    read_levels,
)
from shmtune.trees.kernels.state import (
    FIELD,
    FIELD_MASK,
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_MISSING,
    RAND_MAX,
    SQUARED_ERROR,
)


@kernel
def prepare_cuts(work: Any, rows: Any, m: int) -> None:
    """Copy the weights and weighted targets of an exact node. Those of classes are at hand."""
    weights, terms = work.row_weights, work.terms
    if work.criterion == SQUARED_ERROR:
        for i in range(m):
            weights[i], terms[i] = work.whole_weights[rows[i]], work.pairs[2 * rows[i] + 1]
        store(weights, m, repeated(np.int32(0)))
        store(terms, m, repeated(0.0))


@inlined
def _find_bound(work: Any, column: Any, threshold: float, lowest: int, highest: int, m: int) -> int:
    """Return the highest key that goes left, NaN aside.

    A few rows look up their own values sooner than the column is searched. Those that go left
    then get the lowest key.
    """
    if m > 3 * LANES or highest - lowest < 4:
        return last_level_within(column, threshold, lowest, highest + 1)
    for i in range(0, m, LANES):
        is_left = as_floats(gather(column.values, work.keys, i)) <= threshold
        store(work.keys, i, where(is_left, lowest, load(work.keys, i)))
    return lowest


@inlined
def _add_left_words(work: Any, column: Any, bound: int, missing_left: bool, m: int) -> int:
    """Do what `_add_left` does, for two classes."""
    keys, items, total = work.keys, work.items, repeated(0)
    for i in range(0, m if missing_left else 0, LANES):
        store(keys, i, where(load(keys, i) == column.missing, 0, load(keys, i)))
    for i in range(0, m, LANES):
        total = total + where(load(keys, i) <= bound, load(items, i), 0)
    word = total_of(total)
    work.left_weight, second = word >> FIELD & FIELD_MASK, word & FIELD_MASK
    work.lefts[0], work.lefts[1] = work.left_weight - second, second
    return word >> 2 * FIELD


@inlined
def _add_left(work: Any, column: Any, bound: int, missing_left: bool, m: int) -> int:
    """Set the left sums, in any order of the rows. Return the number of rows on the left."""
    keys, weights, terms, counts = work.keys, work.row_weights, work.terms, work.class_counts
    weight, total, n_left = repeated(np.int32(0)), repeated(0.0), 0
    for i in range(0, m, LANES):
        mask = go_left(load(keys, i), column, bound, missing_left)
        own = where(mask, load(weights, i), 0)
        weight, n_left = weight + own, n_left + popcount(bits(mask) & first_lanes(m - i))
        if work.criterion == SQUARED_ERROR:
            total = total + where(mask, load(terms, i), 0.0)
        else:
            add_at(counts, load(work.row_classes, i), own)
    work.left_weight, lefts, present = total_of(weight), work.lefts, work.present
    if work.criterion == SQUARED_ERROR:
        lefts[0] = total_of(total)
    else:
        for code in range(work.n_present):
            lefts[present[code]], counts[present[code]] = counts[present[code]], 0
    return n_left


@inlined
def _divide(work: Any, column: Any, bound: int, missing_left: bool, rows: Any, m: int) -> int:
    """Divide the rows by `work.keys` as scikit-learn does, and return the number on the left."""
    for i in range(0, m, LANES):
        mark_right(work, rows, i, go_left(load(work.keys, i), column, bound, missing_left))
    return divide_marked(work, rows, m)


@inlined
def cut_at(lowest: Any, highest: Any, position: int) -> float:
    """Return the threshold for a drawn position between two values."""
    low, high = np.float64(lowest), np.float64(highest)
    threshold = (high - low) * position / RAND_MAX + low
    return low if threshold == high else threshold


@inlined
def draw_cut(work: Any, lowest: Any, highest: Any, has_missing: bool) -> tuple[float, int]:
    """Return a threshold between two values, and the side that NaN takes."""
    position, side = draw(work), NO_MISSING
    if has_missing:
        other = draw(work)
        position, other = (other, position) if work.draws_side_first else (position, other)
        side = MISSING_RIGHT + (other & 1)
    return cut_at(lowest, highest, position), side


@kernel
def _try_cut_aside(work: Any, feature: int, rows: Any, m: int) -> bool:
    """Do what `try_random_cut` does, for a column with NaN that scikit-learn sets aside.

    There, a value below all the earlier ones is no candidate for the highest, not even the first.
    """
    column, entries, keys = at(work.columns, feature), work.entries, work.keys
    read_entries(work, column, rows, m)
    n_present = move_missing_last(work, column.missing, m)
    write_entries(work, rows, m)
    lowest, highest = column.missing, -1
    for i in range(n_present):
        keys[i] = level = entries[i] >> 32
        lowest, highest = min(lowest, level), max(highest, -1 if level < lowest else level)
    varies = highest >= 0 and are_separable(column, lowest, highest)
    if not (varies or (0 < n_present < m and work.counts_missing_as_value)):
        return True
    high = column.values[highest] if highest >= 0 else np.float32(-np.inf)
    threshold, side = draw_cut(work, column.values[lowest], high, n_present < m)
    # With no highest value, a draw of 0 gives NaN, which no row is within.
    lowest, highest = (-1, -1) if np.isnan(threshold) else (lowest, max(lowest, highest))
    bound = last_level_within(column, threshold, lowest, highest + 1)
    n_left = _divide(work, column, bound, False, rows, n_present)
    set_aside(work, rows, m, m - n_present)
    work.aside_left = side == MISSING_LEFT
    move_cut(work, rows, 0, n_left, n_present)
    n_left += work.n_aside * work.aside_left
    proxy = proxy_of_cut(work) if min(n_left, m - n_left) >= work.min_leaf else -np.inf
    if proxy > work.best:
        choose_cut(work, proxy, feature, lowest, highest + 1, side)
        work.threshold, work.n_left = threshold, n_left
    return False


@kernel
def try_random_cut(work: Any, feature: int, rows: Any, m: int) -> bool:
    """Let a column's cut compete with the node's best. Return whether the column is constant."""
    column, work.n_aside = at(work.columns, feature), 0
    if column.is_incomplete:
        return _try_cut_aside(work, feature, rows, m)
    if column.shift:
        lowest, highest = read_levels(work, levels_of(column), rows, m)
    else:
        lowest, highest = read_levels(work, narrow_levels_of(column), rows, m)
    has_missing = highest == column.missing
    if has_missing:
        highest = -1
        for i in range(m):
            highest = max(highest, -1 if work.keys[i] == column.missing else work.keys[i])
    if highest < 0 or not (has_missing or are_separable(column, lowest, highest)):
        if work.sparse and not work.exact:
            order_by_sign(work, column, 0.0, rows, m)
        return True
    threshold, side = draw_cut(work, column.values[lowest], column.values[highest], has_missing)
    missing_left, start, end = side == MISSING_LEFT, 0, m
    if work.sparse and not work.exact:
        start, end = order_by_sign(work, column, threshold, rows, m)
        read_levels(work, levels_of(column), at(rows, start), end - start)
    bound = _find_bound(work, column, threshold, lowest, highest, end - start)
    if work.has_words:
        n_left = _add_left_words(work, column, bound, missing_left, m)
    elif work.exact:
        n_left = _add_left(work, column, bound, missing_left, m)
    else:
        n_left = start + _divide(work, column, bound, missing_left, at(rows, start), end - start)
        move_cut(work, rows, 0, n_left, m)
    proxy = proxy_of_cut(work) if min(n_left, m - n_left) >= work.min_leaf else -np.inf
    if proxy > work.best:
        choose_cut(work, proxy, feature, lowest, highest + 1, side)
        work.threshold, work.n_left = threshold, n_left
    return False
