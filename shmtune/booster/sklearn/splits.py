"""Finds a column's best split from its exact sums, with scikit-learn's arithmetic and ties."""

import numpy as np

from shmtune.booster.sklearn.state import Rules
from shmtune.booster.sorting import sort_order
from shmtune.booster.state import Array, Record
from shmtune.compiled.jit import inlined, kernel

_TINY = 1e-15  # is added to each denominator
_SLACK = 1e-9  # far more than a gain's relative rounding
_SUPPORT = 10.0  # rows that a category needs to be sorted, and what is added to its hessians


@inlined
def value_of(fit: Record, parent: Record, g: float, h: float) -> float:
    """Return the value of a child with these sums, before the learning rate."""
    value = -g / (h + fit.reg_lambda + _TINY)
    return parent.lowest if value < parent.lowest else min(value, parent.highest)


@inlined
def gain_offset(fit: Record, node: Record) -> float:
    """Return the most by which a split's gain exceeds the sum of g² / (h + λ) over its sides."""
    forced = max(node.lowest, -node.highest, 0.0)  # the least size of a child's value
    own = node.g * node.value
    return own + _SLACK * abs(own) + forced * forced * (node.h + 2 * fit.reg_lambda) * (1 + _SLACK)


@inlined
def _gain(
    fit: Record, node: Record, sign: int, g: float, h: float, rest_g: float, rest_h: float
) -> float:
    left, right = value_of(fit, node, g, h), value_of(fit, node, rest_g, rest_h)
    if (sign > 0 and left > right) or (sign < 0 and left < right):
        return -1.0
    return node.g * node.value - g * left - rest_g * right


@inlined
def _to_beat(node: Record, rank: int, ranks: Array) -> float:
    """A column also takes over with an equal gain, if it comes before the node's best so far."""
    if node.gain <= 0:
        return 0.0
    is_first = rank < ranks[node.column]
    return np.int64(np.float64(node.gain).view(np.int64) - is_first).view(np.float64)


@kernel
def scan_bins(
    fit: Record, node: Record, at: int, column: Record, cells: Array, sign: int, ranks: Array
) -> None:
    """Give the node this column's best split, if that is better than the one it has.

    Missing values go right in a first scan, which goes up, and left in a second one. That comes
    down up to version 1.9. In 1.10 it goes up again, and begins with their sums.
    """
    best, offset = _to_beat(node, ranks[at], ranks), gain_offset(fit, node)
    total_g, total_h, penalty, lightest = node.g, node.h, fit.reg_lambda, fit.min_weight
    fewest, most, counts = fit.min_rows, node.size - fit.min_rows, np.uint64(cells.shape[1] // 2)
    n_bins, first = column.n_bins, column.has_missing
    for again in range(1 + first):
        g = h = size = 0.0
        down = again and not fit.since_1_10
        if again and not down:
            g, h, size = g + cells[0, 0], h + cells[0, 1], size + cells[0, counts]
        needed = (best - offset) * (1 - _SLACK)
        for step in range(n_bins - 1 + first - again):
            code = np.uint64(n_bins - step if down else first + step)
            g, h, size = g + cells[code, 0], h + cells[code, 1], size + cells[code, counts]
            if size < fewest:
                continue
            rest_g, rest_h = total_g - g, total_h - h
            if size > most:
                break
            if h < lightest:
                continue
            if rest_h < lightest:
                break
            mass, rest = h + penalty, rest_h + penalty
            if g * g * rest + rest_g * rest_g * mass < needed * (mass * rest):
                continue  # which spares most splits their two divisions
            left_g, left_h, right_g, right_h = g, h, rest_g, rest_h
            if down:
                left_g, left_h, right_g, right_h = rest_g, rest_h, g, h
            gain = _gain(fit, node, sign, left_g, left_h, right_g, right_h)
            if gain > best:
                best, needed = gain, (gain - offset) * (1 - _SLACK)
                node.gain, node.column, node.missing_left = gain, at, again
                node.left_g, node.left_h = left_g, left_h
                node.cut = n_bins - 2 - step if down else step
                node.left_size = node.size - np.int64(size) if down else np.int64(size)


@inlined
def scan_categories(
    fit: Record, node: Record, at: int, column: Record, cells: Array, left_set: Array, rules: Rules
) -> None:
    """Do as `scan_bins` does. Up to half of the sorted categories go left, from either end.

    `left_set` gets a bit for each of their codes.
    """
    n, scale, counts = 0, node.size / node.h, cells.shape[1] // 2
    # The C library's sort leaves equal categories in reverse, and the missing one counts as last.
    for step in range(column.n_bins + column.has_missing):
        code = 0 if step < column.has_missing else column.n_bins + 2 * column.has_missing - 1 - step
        if cells[code, 1] * scale >= _SUPPORT:
            rules.codes[n], rules.sums[n] = code, cells[code, 0] / (cells[code, 1] + _SUPPORT)
            n += 1
    if n < 2:
        return
    order, ranks = rules.order[:n], rules.ranks[node.state]
    sort_order(rules.sums, order)
    best = _to_beat(node, ranks[at], ranks)
    n_left = from_end = 0
    for down in range(2):
        g = h = size = 0.0
        for step in range((n + 1) // 2 - down):
            code = rules.codes[order[n - 1 - step if down else step]]
            g, h, size = g + cells[code, 0], h + cells[code, 1], size + cells[code, counts]
            if size < fit.min_rows or h < fit.min_weight:
                continue
            if node.size - size < fit.min_rows or node.h - h < fit.min_weight:
                break
            gain = _gain(fit, node, 0, g, h, node.g - g, node.h - h)
            if gain > best:
                best, n_left, from_end = gain, step + 1, down
                node.left_g, node.left_h, node.left_size = g, h, np.int64(size)
    if n_left:
        for word in range(len(left_set)):
            left_set[word] = 0
        for step in range(n_left):
            code = rules.codes[order[n - 1 - step if from_end else step]]
            left_set[code >> 6] |= np.uint64(1) << np.uint64(code & 63)
        node.gain, node.column, node.cut = best, at, 0
        node.missing_left = left_set[0] & np.uint64(1)
