"""Screens a column in a node of few rows, by comparing every row with every other.

Each lane tries the cut just above one row's value. That takes no sort and next to no branch.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.criteria import (
    are_separable,
    choose_cut,
    class_proxy,
    gini,
    squared_error_proxy,
)
from shmtune.trees.kernels.lanes import (
    LANES,
    add_if_within,
    as_floats,
    dot_bytes,
    greatest,
    lane_numbers,
    least,
    load,
    repeated,
    store,
    total_of,
    where,
)
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import levels_of, read_levels
from shmtune.trees.kernels.state import (
    ENTROPY,
    LOW,
    MAX_FEW,
    NO_MISSING,
    SQUARED_ERROR,
    WEIGHT_BITS,
)

_STRIDE = MAX_FEW + LANES  # between the words of one row
_NO_KEY = 2**31 - 1


@inlined
def is_small(work: Any, m: int) -> bool:
    """Return whether the present node can be screened here. Class counts must fit into a byte."""
    fits = work.criterion == SQUARED_ERROR or work.weight < 256
    return m <= MAX_FEW and fits and work.criterion != ENTROPY


@kernel
def prepare_small(work: Any, rows: Any, m: int) -> None:
    """Pack each row into words, whose sums count the rows and weigh each class."""
    words, pairs = work.words, work.pairs
    if work.criterion == SQUARED_ERROR:
        terms, total = work.terms, 0
        for i in range(m):
            words[i], term = 1 << WEIGHT_BITS | pairs[2 * rows[i]] & LOW, pairs[2 * rows[i] + 1]
            terms[i], total = term, total + term
        store(words, m, repeated(np.int32(0)))
        store(terms, m, repeated(0.0))
        work.total = total
        return
    totals, places = work.word_totals, work.class_codes
    for word in range(work.n_present // 4 + 1):
        totals[word] = 0
        for i in range(0, m + 3, LANES):
            store(
                words,
                word * _STRIDE + i,
                where(lane_numbers() < (0 if word else m - i), repeated(np.int32(1)), 0),
            )
    for code in range(work.n_present):
        places[work.present[code]] = place = code + 1  # the first byte counts rows
        totals[place >> 2] += np.int64(work.totals[work.present[code]]) << 8 * (place & 3)
    for i in range(m):
        place, weight = places[work.labels[rows[i]]], np.int64(work.whole_weights[rows[i]])
        words[(place >> 2) * _STRIDE + i] += weight << 8 * (place & 3)


@inlined
def _rate_targets(work: Any, bounds: Any, m: int) -> tuple[Any, Any, Any]:
    """Return the number and the weight of the rows left of eight cuts, and the cuts' proxies."""
    keys, words, terms, tally, left = work.keys, work.words, work.terms, bounds & 0, repeated(0.0)
    for j in range(0, m, 4):
        tally = add_if_within(tally, bounds, keys, words, j)
        left = add_if_within(left, bounds, keys, terms, j)
    w_left = as_floats(tally & (1 << WEIGHT_BITS) - 1)
    right = float(work.total) - left
    proxy = squared_error_proxy(work.friedman, w_left, work.weight - w_left, left, right)
    return tally >> WEIGHT_BITS, w_left, proxy


@inlined
def _rate_classes(work: Any, bounds: Any, m: int) -> tuple[Any, Any, Any]:
    """Do what `_rate_targets` does, for the Gini impurity."""
    keys, ones = work.keys, repeated(np.int32(0x01010101))
    n_left = weight = left_squares = right_squares = zero = bounds & 0
    for word in range(work.n_present // 4 + 1):
        words, left = at(work.words, word * _STRIDE), zero
        for j in range(0, m, 4):
            left = add_if_within(left, bounds, keys, words, j)
        count = left & (0 if word else 255)
        n_left, left = n_left + count, left - count
        right, weight = work.word_totals[word] - left, weight + dot_bytes(left, ones)
        left_squares = left_squares + dot_bytes(left, left)
        right_squares = right_squares + dot_bytes(right, right)
    w_left = as_floats(weight)
    w_right = work.weight - w_left
    on_left, on_right = (
        gini(as_floats(left_squares), w_left),
        gini(as_floats(right_squares), w_right),
    )
    return n_left, w_left, class_proxy(w_left, w_right, on_left, on_right)


@inlined
def _take_cut(work: Any, feature: int, top: float, m: int) -> bool:
    """Make the lowest cut with the top proxy the node's best, unless its values are too close."""
    keys, proxies, second = work.keys, work.proxies, repeated(work.best)
    found = above = repeated(np.int32(_NO_KEY))
    for i in range(0, m, LANES):
        own = load(keys, i)
        found = where((load(proxies, i) == top) & (own < found), own, found)
    lower = least(found)
    for i in range(0, m, LANES):
        own, proxy = load(keys, i), load(proxies, i)
        above = where((own > lower) & (own < above), own, above)
        second = where((own != lower) & (proxy > second), proxy, second)
    upper = least(above)
    if not are_separable(at(work.columns, feature), lower, upper):
        return False
    work.runner_up = greatest(second)
    choose_cut(work, top, feature, lower, upper, NO_MISSING)
    return True


@inlined
def screen_small(work: Any, feature: int, rows: Any, m: int) -> tuple[bool, int, float]:
    """Do what `screen_column` does, though the number of values may be too low.

    It is 0 for a column that must be left to `screen_column`.
    """
    column = at(work.columns, feature)
    lowest, highest = read_levels(work, levels_of(column), rows, m)
    if highest == column.missing:
        return False, 0, -np.inf
    if not are_separable(column, lowest, highest):
        return True, 1 + (lowest != highest), -np.inf
    tops, n_within = repeated(-np.inf), repeated(np.int32(0))
    for i in range(0, m, LANES):
        if work.criterion == SQUARED_ERROR:
            n_left, w_left, proxy = _rate_targets(work, load(work.keys, i), m)
        else:
            n_left, w_left, proxy = _rate_classes(work, load(work.keys, i), m)
        proxy = where((n_left >= work.min_leaf) & (n_left <= m - work.min_leaf), proxy, -np.inf)
        if work.min_weight:
            is_heavy = (w_left >= work.min_weight) & (work.weight - w_left >= work.min_weight)
            proxy = where(is_heavy, proxy, -np.inf)
        store(work.proxies, i, proxy)
        tops = where(proxy > tops, proxy, tops)
        n_within = n_within + where(lane_numbers() < m - i, n_left, 0)
    top = greatest(tops)
    if top <= work.best:
        work.runner_up = max(work.runner_up, top)
    elif not _take_cut(work, feature, top, m):
        return False, 0, -np.inf
    n_equal_pairs = total_of(n_within) - (m * (m + 1) >> 1)
    return False, max(2, m - n_equal_pairs), top
