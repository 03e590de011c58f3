"""Tries a column as scikit-learn does: it sorts the rows, and goes through every cut in turn."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.aside import set_aside
from shmtune.trees.kernels.criteria import (
    are_separable,
    choose_cut,
    draw,
    move_cut,
    proxy_of_cut,
    squared_error_proxy,
)
from shmtune.trees.kernels.ordering import (
    move_missing_first,
    reorder_quickly,
    sort_by_column,
    write_entries,
)
from shmtune.trees.kernels.pointers import at, level_at
from shmtune.trees.kernels.random_cuts import cut_at, prepare_cuts, try_random_cut
from shmtune.trees.kernels.rows import levels_of
from shmtune.trees.kernels.state import LOW, MISSING_LEFT, MISSING_RIGHT, NO_MISSING, SQUARED_ERROR


@inlined
def _scan_targets(work: Any, column: Any, first: int, m: int) -> tuple[float, int]:
    """Do what `_scan_classes` does, with the sums in registers."""
    entries, weights, targets = work.entries, work.weights, work.targets
    weight, total, min_weight = work.weight, work.totals[0], work.min_weight
    best, place, done, w_left, left = work.best, 0, 0, 0.0, 0.0
    for n_left in range(1, m - work.min_leaf + 1):
        row, lower = entries[n_left - 1] & LOW, entries[n_left - 1] >> 32
        w_left, left = w_left + weights[row], left + weights[row] * targets[row]
        upper = entries[n_left] >> 32
        if (n_left < first) | (lower == upper) or not are_separable(column, lower, upper):
            continue
        if n_left - done > m - n_left:
            w_left, left = weight, total
            for i in range(m - 1, n_left - 1, -1):
                row = entries[i] & LOW
                w_left, left = w_left - weights[row], left - weights[row] * targets[row]
        done, w_right = n_left, weight - w_left
        proxy = squared_error_proxy(work.friedman, w_left, w_right, left, total - left)
        wins = (proxy > best) & (w_left >= min_weight) & (w_right >= min_weight)
        best, place = (proxy, n_left) if wins else (best, place)
    return best, place


@inlined
def _scan_classes(work: Any, column: Any, first: int, m: int) -> tuple[float, int]:
    """Return the best proxy and its number of left rows, which is 0 if no cut beats `work.best`."""
    entries, rows, best, place, done = work.entries, work.keys, work.best, 0, 0
    for i in range(m):
        rows[i] = entries[i] & LOW
    for n_left in range(first, m - work.min_leaf + 1):
        lower, upper = entries[n_left - 1] >> 32, entries[n_left] >> 32
        if lower != upper and are_separable(column, lower, upper):
            move_cut(work, rows, done, n_left, m)
            done, proxy = n_left, proxy_of_cut(work)
            if proxy > best:
                best, place = proxy, n_left
    return best, place


@kernel
def _scan_aside(work: Any, feature: int, rows: Any, n_present: int, m: int) -> None:
    """Try the cuts of sorted rows with NaN set aside: on the right, on the left, and then alone."""
    column, entries, n_missing = at(work.columns, feature), work.entries, m - n_present
    set_aside(work, rows, m, n_missing)
    for turn in range(3):
        work.aside_left, done = turn == 1, 0
        side, n_ahead = (MISSING_LEFT, n_missing) if turn == 1 else (MISSING_RIGHT, 0)
        first, last = (n_present, n_present) if turn == 2 else (1, n_present - 1)
        first, last = max(first, work.min_leaf - n_ahead), min(last, m - work.min_leaf - n_ahead)
        for place in range(first, last + 1):
            lower, upper = entries[place - 1] >> 32, entries[place] >> 32
            if lower != upper and are_separable(column, lower, upper):
                move_cut(work, rows, done, place, n_present)
                done, proxy = place, proxy_of_cut(work)
                if proxy > work.best:
                    choose_cut(work, proxy, feature, lower, upper, side)
    work.n_aside = 0


@kernel
def try_in_order(work: Any, feature: int, rows: Any, m: int, scans: bool) -> bool:
    """Sort the rows by a column and, if `scans`, try its cuts. Return whether it is constant."""
    column, entries = at(work.columns, feature), work.entries
    n_present = sort_by_column(work, column, rows, m)
    last = m - 1 if work.counts_missing_as_value else n_present - 1
    constant = not n_present or not are_separable(column, entries[0] >> 32, entries[last] >> 32)
    if work.sets_aside and n_present < m:
        write_entries(work, rows, m)
        if scans and not constant:
            _scan_aside(work, feature, rows, n_present, m)
        return constant
    side, first = MISSING_RIGHT if n_present < m else NO_MISSING, work.min_leaf
    while not constant:
        if scans:
            if work.criterion == SQUARED_ERROR:
                best, place = _scan_targets(work, column, first, m)
            else:
                best, place = _scan_classes(work, column, first, m)
            if place:
                lower, upper = entries[place - 1] >> 32, entries[place] >> 32
                choose_cut(work, best, feature, lower, upper, side)
        if side != MISSING_RIGHT:
            break
        move_missing_first(work, n_present, m)
        side, first = MISSING_LEFT, max(first, m - n_present + 1)
    write_entries(work, rows, m)
    return constant


@kernel
def reorder(work: Any, feature: int, rows: Any, m: int) -> None:
    """Leave the rows as trying a column would."""
    if not reorder_quickly(work, at(work.columns, feature), rows, m):
        try_in_order(work, feature, rows, m, False)


@inlined
def prepare_pair(work: Any, rows: Any) -> None:
    """Rate both ways to split a node of two rows, whose sums are the same in either order."""
    if work.random_cuts and work.exact:
        prepare_cuts(work, rows, 2)
    for first in range(2):
        work.pair[first] = rows[0]
        move_cut(work, rows, 0, 1, 2)
        work.proxies[first] = proxy_of_cut(work)
        rows[0], rows[1] = rows[1], rows[0]


@inlined
def try_pair(work: Any, feature: int, rows: Any) -> bool:
    """Try a column in a node of two rows. Return whether it is constant."""
    column = at(work.columns, feature)
    one, other = (
        level_at(levels_of(column), work.pair[0]),
        level_at(levels_of(column), work.pair[1]),
    )
    lower, upper, proxy = min(one, other), max(one, other), work.proxies[np.int64(one > other)]
    if upper == column.missing:
        if work.random_cuts:
            return try_random_cut(work, feature, rows, 2)
        return try_in_order(work, feature, rows, 2, True)
    if not are_separable(column, lower, upper):
        return True
    position = draw(work) if work.random_cuts else 0
    if proxy > work.best:
        choose_cut(work, proxy, feature, lower, upper, NO_MISSING)
        work.threshold = cut_at(column.values[lower], column.values[upper], position)
    return False
