"""Finds a column's best split in its float64 histogram, with LightGBM's arithmetic and ties.

A side's rows are not counted but estimated: each bin's hessian is scaled to rows, and rounded.
"""

import math

import numpy as np

from shmtune.booster.fusing import multiply_add
from shmtune.booster.lightgbm.recipe import EPSILON
from shmtune.booster.lightgbm.state import Rules
from shmtune.booster.sorting import sort_order
from shmtune.booster.state import Array, Record
from shmtune.compiled.jit import inlined, kernel

_MARGIN = 1 - 1e-12  # for the rounding of a test that needs no division


@inlined
def _shrink(fit: Record, g: float) -> float:
    return math.copysign(max(abs(g) - fit.reg_alpha, 0.0), g)


@inlined
def output(fit: Record, g: float, h: float, penalty: float) -> float:
    """Return the value of a leaf with these sums, before the learning rate."""
    value = -_shrink(fit, g) / (h + penalty)
    if 0 < fit.max_delta_step < abs(value):
        return math.copysign(fit.max_delta_step, value)
    return value


@inlined
def gain_of(fit: Record, g: float, h: float, penalty: float) -> float:
    """Return by how much a leaf with these sums lowers the loss."""
    pull = _shrink(fit, g)
    if fit.max_delta_step > 0:
        value = output(fit, g, h, penalty)
        return -multiply_add(2.0 * pull, value, (h + penalty) * value * value)
    return pull * pull / (h + penalty)


@inlined
def _split_gain(
    fit: Record, node: Record, g: float, h: float, far_h: float, penalty: float
) -> float:
    """Add both sides' gains. To LightGBM, 0/0 shows that a column has a split, but never wins."""
    gain = gain_of(fit, g, h, penalty) + gain_of(fit, node.g - g, far_h, penalty)
    node.has_split |= not gain <= node.bar
    return gain


@inlined
def whole_hessian(node: Record) -> float:
    """Return a node's hessian as its scans take it, with an epsilon for each side."""
    return node.h + 2 * EPSILON


@inlined
def _estimate(h: float, rows_per_unit: float) -> int:
    return int(multiply_add(h, rows_per_unit, 0.5))


@inlined
def _beats(node: Record, gain: float, column: int) -> bool:
    return gain > node.gain or (gain == node.gain and column < node.column)


@kernel
def offer_thresholds(fit: Record, node: Record, at: int, column: Record, cells: Array) -> None:
    """Set `has_split` if a numeric column has one that clears the bar, and keep it if it is best.

    Missing values first go left, and then right. A node that is divided only gets the flag.
    """
    top, whole_h = len(cells) - 1, whole_hessian(node)
    start = 0.0, EPSILON, np.int64(0)
    gain, code, g, h = _sweep(fit, node, cells, column.has_missing, top, np.int64(1), start)
    cut, missing_left, g, h = code + 1, True, node.g - g, whole_h - h
    if column.has_missing and not (node.left and node.has_split):
        if column.common == top:  # the first bin is not stored, and is what the others leave
            rows_per_unit = node.size / whole_h
            rest_g, rest_h, n_rest = node.g, whole_h - EPSILON, node.size
            for i in range(top - 1, -1, -1):
                rest_g, rest_h = rest_g - cells[i, 0], rest_h - cells[i, 1]
                n_rest -= _estimate(cells[i, 1], rows_per_unit)
            start, cells[top, 0], cells[top, 1] = (rest_g, rest_h, n_rest), 0.0, 0.0
        other, code, other_g, other_h = _sweep(
            fit, node, cells, top, np.int64(0), np.int64(-1), start
        )
        if other > node.bar and (gain <= node.bar or other > (gain - node.bar) + node.bar):
            gain, cut, missing_left, g, h = other, code, False, other_g, other_h
    if gain > node.bar and not node.left and _beats(node, gain - node.bar, at):
        node.gain, node.column, node.penalty = gain - node.bar, at, fit.reg_lambda
        node.cut, node.missing_left, node.left_g, node.left_h = cut, missing_left, g, h


@kernel
def _sweep(
    fit: Record,
    node: Record,
    cells: Array,
    first: int,
    stop: int,
    step: int,
    start: tuple[float, float, int],
) -> tuple[float, int, float, float]:
    """Move codes to one side in turn. Return the first best gain, its last code and that side.

    If the best is short of the node's best so far, any gain that clears the bar may come instead.
    """
    whole_g, whole_h, penalty = node.g, whole_hessian(node), fit.reg_lambda
    rows_per_unit, fewest, most = node.size / whole_h, fit.min_rows, node.size - fit.min_rows
    lightest, (g, h, n_rows) = fit.min_weight, start
    best, best_code, best_g, best_h = node.bar, 0, 0.0, 0.0
    enough, code = best * _MARGIN, first - step
    while code + step != stop:
        code += step
        cell_h = cells[np.uint64(code), 1]
        g, h = g + cells[np.uint64(code), 0], h + cell_h
        n_rows += _estimate(cell_h, rows_per_unit)
        if n_rows < fewest or h < lightest:
            continue
        far_g, far_h = whole_g - g, whole_h - h
        if n_rows > most or far_h < lightest:
            break
        mass, far_mass = h + penalty, far_h + penalty
        if g * g * far_mass + far_g * far_g * mass < enough * mass * far_mass:
            continue  # without the other penalties, which only lower a gain
        gain = _split_gain(fit, node, g, h, far_h, penalty)
        if gain > best:
            best, best_code, best_g, best_h = gain, code, g, h
            enough = max(gain, node.gain + node.bar) * _MARGIN
            if node.left:
                break
    return best, best_code, best_g, best_h


@kernel
def offer_categories(
    fit: Record, node: Record, at: int, cells: Array, rules: Rules, left_set: Array
) -> None:
    """Do for a categorical column what `offer_thresholds` does. Its last code always goes right."""
    if len(cells) <= fit.max_cat_to_onehot:
        gain, first, stop, g, h = _single_out(fit, node, cells, rules.order, rules.members)
        penalty = fit.reg_lambda
    else:
        gain, first, stop, g, h = _sort_out(
            fit, node, cells, rules.keys, rules.order, rules.members
        )
        penalty = fit.reg_lambda + fit.cat_l2
    if gain > node.bar and not node.left and _beats(node, gain - node.bar, at):
        node.gain, node.column, node.penalty = gain - node.bar, at, penalty
        node.left_g, node.left_h = g, h
        for word in range(len(left_set)):
            left_set[word] = 0
        for i in range(first, stop):
            code = rules.members[rules.order[i]]
            left_set[code >> 6] |= np.uint64(1) << np.uint64(code & 63)


@kernel
def _single_out(
    fit: Record, node: Record, cells: Array, order: Array, members: Array
) -> tuple[float, int, int, float, float]:
    """Try each category against the rest. The left side is a range of `members[order]`."""
    whole_h, penalty = whole_hessian(node), fit.reg_lambda
    best, best_g, best_h, order[0] = node.bar, 0.0, 0.0, 0
    for code in range(len(cells) - 2, -1, -1):
        g, h = cells[code, 0], cells[code, 1]
        n_rows, far_h = _estimate(h, node.size / whole_h), whole_h - h - EPSILON
        if min(n_rows, node.size - n_rows) >= fit.min_rows and min(h, far_h) >= fit.min_weight:
            gain = _split_gain(fit, node, g, h + EPSILON, far_h, penalty)
            if gain > best:
                best, best_g, best_h, members[0] = gain, g, h + EPSILON, code
    return best, int(np.int64(0)), int(np.int64(1)), best_g, best_h


@kernel
def _sort_out(
    fit: Record, node: Record, cells: Array, keys: Array, order: Array, members: Array
) -> tuple[float, int, int, float, float]:
    """Sort the categories that have enough rows, and try groups from both ends."""
    whole_h, penalty, n = whole_hessian(node), fit.reg_lambda + fit.cat_l2, 0
    rows_per_unit, group = node.size / whole_h, fit.min_data_per_group
    best, first, stop, best_g, best_h = node.bar, 0, 0, 0.0, 0.0
    for code in range(len(cells) - 2 if node.size >= 2 * group else -1, -1, -1):
        members[n], keys[n] = code, cells[code, 0] / (cells[code, 1] + fit.cat_smooth)
        n += _estimate(cells[code, 1], rows_per_unit) >= fit.cat_smooth
    for i in range(n):
        if keys[i] != keys[i]:
            raise OverflowError("with cat_smooth=0, LightGBM orders empty categories unpredictably")
    sort_order(keys, order[:n])
    for backwards in range(2):
        g, h, n_rows, n_tried = 0.0, EPSILON, 0, 0
        for i in range(min(fit.max_cat_threshold, (n + 1) // 2)):
            code = members[order[n - 1 - i if backwards else i]]
            g, h = g + cells[code, 0], h + cells[code, 1]
            n_rows += _estimate(cells[code, 1], rows_per_unit)
            if n_rows < fit.min_rows or h < fit.min_weight:
                continue
            if node.size - n_rows < max(fit.min_rows, group) or whole_h - h < fit.min_weight:
                break
            if n_rows - n_tried >= group:
                n_tried = n_rows
                gain = _split_gain(fit, node, g, h, whole_h - h, penalty)
                if gain > best:
                    best, best_g, best_h = gain, g, h
                    first, stop = (n - 1 - i, n) if backwards else (int(np.int64(0)), i + 1)
    return best, first, stop, best_g, best_h
