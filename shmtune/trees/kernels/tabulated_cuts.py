"""Tries a node's random cuts for eight columns at a time, in a table of values by row.

One pass over the rows finds every column's extremes. All the cuts are then drawn, and where sums
are exact, a second pass adds up the left side of each.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.criteria import choose_cut, move_cut, proxy_of_cut
from shmtune.trees.kernels.lanes import LANES, bits, gather_strided, load, repeated, store, where
from shmtune.trees.kernels.ordering import divide_few, divide_marked, mark_right
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.random_cuts import draw_cut
from shmtune.trees.kernels.state import (
    FIELD,
    FIELD_MASK,
    LOW,
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_MISSING,
    ONE_ROW,
    SQUARED_ERROR,
)


@kernel
def measure_columns(work: Any, rows: Any, m: int) -> None:
    """Set each column's extremes, and give it a side if it has NaN."""
    width = work.n_columns
    for first in range(0, width, LANES):
        table, sides = at(work.table, first), repeated(np.int32(NO_MISSING))
        lows, highs = repeated(np.float32(np.inf)), repeated(np.float32(-np.inf))
        for i in range(m):
            own = load(table, rows[i] * width)
            lows, highs = where(own < lows, own, lows), where(own > highs, own, highs)
            sides = sides | where(own != own, repeated(np.int32(MISSING_RIGHT)), NO_MISSING)
        store(work.lows, first, lows)
        store(work.highs, first, highs)
        store(work.sides, first, sides)


@inlined
def _rounded_down(number: float) -> Any:
    """Return the greatest float32 that does not exceed a number."""
    nearest = np.float32(number)
    pattern = np.float32(nearest).view(np.int32)
    return np.int32(pattern - (nearest > number) * (pattern >> 31 | 1)).view(np.float32)


@inlined
def place_cut(work: Any, feature: int) -> bool:
    """Draw a column's cut, for `try_cuts`. Return whether the column is constant."""
    low, high, has_missing = work.lows[feature], work.highs[feature], work.sides[feature] != 0
    if (high < low) | ((high <= low + work.columns.gap) & (not has_missing)):
        return True
    threshold, work.sides[feature] = draw_cut(work, low, high, has_missing)
    work.thresholds[feature], work.bounds[feature] = threshold, _rounded_down(threshold)
    return False


@inlined
def _go_left(values: Any, bounds: Any, sides: Any) -> Any:
    return (values <= bounds) | ((values != values) & (sides == MISSING_LEFT))


@inlined
def _add_lefts(work: Any, rows: Any, m: int, first: int, sides: Any) -> None:
    """Add up the rows left of eight columns' cuts."""
    table, width = at(work.table, first), work.n_columns
    bounds = load(work.bounds, first)
    tallies = sums = repeated(0)
    if work.criterion == SQUARED_ERROR:
        pairs = work.pairs
        for i in range(m):
            left = _go_left(load(table, rows[i] * width), bounds, sides)
            tallies = tallies + where(left, repeated(pairs[2 * rows[i]]), 0)
            sums = sums + where(left, repeated(pairs[2 * rows[i] + 1]), 0)
    elif work.has_words:
        items = work.items
        for i in range(m):
            left = _go_left(load(table, rows[i] * width), bounds, sides)
            sums = sums + where(left, repeated(items[i]), 0)
        tallies, sums = (
            sums >> 2 * FIELD << 32 | sums >> FIELD & FIELD_MASK,
            sums & FIELD_MASK,
        )
    else:
        counts = at(work.left_classes, first * work.n_classes)
        classes, weights = work.row_classes, work.row_weights
        for code in range(work.n_present):
            store(counts, LANES * work.present[code], repeated(np.int32(0)))
        for i in range(m):
            left, place = _go_left(load(table, rows[i] * width), bounds, sides), LANES * classes[i]
            tallies = tallies + where(left, repeated(ONE_ROW + weights[i]), 0)
            store(counts, place, load(counts, place) + where(left, repeated(weights[i]), 0))
    store(work.left_tallies, first, tallies)
    store(work.left_sums, first, sums)


@inlined
def _read_lefts(work: Any, feature: int) -> int:
    """Set the left sums from those of `_add_lefts`, and return the number of rows on the left."""
    lefts, tally, total = work.lefts, work.left_tallies[feature], work.left_sums[feature]
    work.left_weight = tally & LOW
    if work.criterion == SQUARED_ERROR:
        lefts[0] = total
    elif work.has_words:
        lefts[0], lefts[1] = (tally & LOW) - total, total
    else:
        counts = at(work.left_classes, (feature & -LANES) * work.n_classes + (feature & LANES - 1))
        for code in range(work.n_present):
            lefts[work.present[code]] = counts[LANES * work.present[code]]
    return tally >> 32


@inlined
def _divide(work: Any, feature: int, rows: Any, m: int) -> int:
    """Divide the rows by a column's cut as scikit-learn does. Return the number on the left."""
    values, width = at(work.table, feature), work.n_columns
    bound, side = repeated(work.bounds[feature]), repeated(work.sides[feature])
    if m <= LANES:
        return divide_few(rows, _go_left(gather_strided(values, width, rows, 0), bound, side), m)
    for i in range(0, m, LANES):
        mark_right(work, rows, i, _go_left(gather_strided(values, width, rows, i), bound, side))
    return divide_marked(work, rows, m)


@kernel
def try_cuts(work: Any, rows: Any, m: int, n_tried: int) -> None:
    """Find the best of the cuts that were placed, whose columns end `work.features`."""
    for first in range(0, work.n_columns if work.exact else 0, LANES):
        if bits(load(work.sides, first) == MISSING_LEFT):
            _add_lefts(work, rows, m, first, load(work.sides, first))
        else:  # with constant sides, the loops compile to a single comparison
            _add_lefts(work, rows, m, first, repeated(np.int32(NO_MISSING)))
    best, winner, n_best = -np.inf, -1, 0
    for place in range(n_tried):
        feature: Any = np.int64(work.features[work.n_columns - 1 - place])
        if work.exact:
            n_left = _read_lefts(work, feature)
        else:
            n_left = _divide(work, feature, rows, m)
            move_cut(work, rows, 0, n_left, m)
        proxy = proxy_of_cut(work)
        wins = (proxy > best) & (min(n_left, m - n_left) >= work.min_leaf)
        best, winner, n_best = (proxy, feature, n_left) if wins else (best, winner, n_best)
    if winner >= 0:
        choose_cut(work, best, winner, 0, at(work.columns, winner).n_levels, work.sides[winner])
        work.threshold, work.n_left = work.thresholds[winner], n_best
