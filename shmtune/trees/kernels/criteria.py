"""scikit-learn's arithmetic for impurities and splits, operation by operation.

Rounding decides between splits that are equally good, so nothing here may be rearranged.
A proxy is the number that scikit-learn maximises over a node's cuts.
"""

import math
from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.lanes import LANES, bits, load, lowest_bit, repeated, store
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.state import ENTROPY, LOW, RAND_MAX, SQUARED_ERROR

LN_2 = math.log(2.0)


@inlined
def draw(work: Any) -> int:
    """Return the next number of scikit-learn's xorshift generator."""
    stream = max(work.stream, 1)
    stream ^= (stream << 13) & LOW
    stream ^= stream >> 17
    work.stream = stream = stream ^ (stream << 5) & LOW
    return stream & RAND_MAX


@inlined
def squared_error_proxy(friedman: bool, w_left: Any, w_right: Any, left: Any, right: Any) -> Any:
    if friedman:
        difference = w_right * left - w_left * right
        return difference * difference / (w_left * w_right)
    return left * left / w_left + right * right / w_right


@inlined
def gini(squares: Any, weight: Any) -> Any:
    return 1.0 - squares / (weight * weight)


@inlined
def class_proxy(w_left: Any, w_right: Any, left_impurity: Any, right_impurity: Any) -> Any:
    return 0.0 - w_right * right_impurity - w_left * left_impurity


@inlined
def variance(weight: float, total: float, squares: float) -> float:
    return squares / weight - (total / weight) * (total / weight)


@inlined
def are_separable(column: Any, lower: int, upper: int) -> bool:
    return not column.values[upper] <= column.values[lower] + column.gap


@inlined
def choose_cut(work: Any, proxy: float, feature: int, lower: int, upper: int, side: int) -> None:
    """Make the cut between two levels the node's best."""
    work.best, work.feature, work.lower, work.upper, work.side = proxy, feature, lower, upper, side


@inlined
def threshold_between(column: Any, lower: int, upper: int) -> float:
    middle = column.values[lower] / 2.0 + column.values[upper] / 2.0
    return np.inf if upper == column.missing else middle


@kernel
def add_up(work: Any, rows: Any, m: int) -> None:
    """Set the sums of the present node, and list its classes."""
    weights, totals, weight = work.weights, work.totals, 0.0
    if work.criterion == SQUARED_ERROR:
        targets = work.targets
        total = squares = magnitude = peak = 0.0
        for i in range(m):
            target = targets[rows[i]]
            product = weights[rows[i]] * target
            weight, total = weight + weights[rows[i]], total + product
            squares, magnitude = squares + product * target, magnitude + abs(product)
            peak = abs(target) if abs(target) > peak else peak
        totals[0], work.squares, work.magnitude, work.peak = total, squares, magnitude, peak
    else:
        labels, n_present = work.labels, 0
        for first in range(0, work.n_classes, LANES):
            store(totals, first, repeated(0.0))
        for i in range(m):
            totals[labels[rows[i]]] += weights[rows[i]]
            weight += weights[rows[i]]
        for first in range(0, work.n_classes, LANES):
            found = bits(load(totals, first) > 0.0)
            while found:
                work.present[n_present] = first + lowest_bit(found)
                n_present, found = n_present + 1, found & (found - 1)
        work.n_present = n_present
    work.weight = weight


@kernel
def move_cut(work: Any, rows: Any, old: int, new: int, m: int) -> None:
    """Set the left sums for `new` rows, from those for `old` rows or else from the far end.

    `m` does not count the rows that are set aside.
    """
    weights, labels, targets, lefts = work.weights, work.labels, work.targets, work.lefts
    forward = new - old <= m - new
    if old == 0 or not forward:
        for code in range(work.n_present):
            label = work.present[code]
            lefts[label] = 0.0 if forward else work.totals[label]
        work.left_weight = 0.0 if forward else work.weight
        if work.n_aside and forward == work.aside_left:
            sign = 1.0 if forward else -1.0
            for code in range(work.n_present):
                lefts[work.present[code]] += sign * work.asides[work.present[code]]
            work.left_weight += sign * work.aside_weight
    first, step, count = (old, 1, new - old) if forward else (m - 1, -1, m - new)
    weight, sign = work.left_weight, float(step)
    if work.criterion == SQUARED_ERROR:
        left = lefts[0]
        for i in range(count):
            row = rows[first + step * i]
            weight, left = weight + sign * weights[row], left + sign * weights[row] * targets[row]
        lefts[0] = left
    else:
        for i in range(count):
            row = rows[first + step * i]
            lefts[labels[row]] += sign * weights[row]
            weight += sign * weights[row]
    work.left_weight = weight


@kernel
def class_impurities(work: Any) -> tuple[float, float]:
    """Return the impurities left and right of the cut."""
    w_left, w_right = work.left_weight, work.weight - work.left_weight
    lefts, totals = work.lefts, work.totals
    on_left = on_right = 0.0
    if work.criterion == ENTROPY:
        for code in range(work.n_present):
            left = lefts[work.present[code]]
            right = totals[work.present[code]] - left
            if left > 0:
                on_left -= left / w_left * (np.log(left / w_left) / LN_2)
            if right > 0:
                on_right -= right / w_right * (np.log(right / w_right) / LN_2)
        return on_left, on_right
    for code in range(work.n_present):
        left = lefts[work.present[code]]
        right = totals[work.present[code]] - left
        on_left, on_right = on_left + left * left, on_right + right * right
    return gini(on_left, w_left), gini(on_right, w_right)


@inlined
def own_impurity(work: Any) -> float:
    """Return the present node's impurity from its own sums, as for a root."""
    if work.criterion == SQUARED_ERROR:
        return variance(work.weight, work.totals[0], work.squares)
    found, weight = 0.0, work.weight
    for code in range(work.n_present):
        count = work.totals[work.present[code]]
        if work.criterion == ENTROPY:
            found -= count / weight * (np.log(count / weight) / LN_2)
        else:
            found += count * count
    return found if work.criterion == ENTROPY else gini(found, weight)


@inlined
def proxy_of_cut(work: Any) -> float:
    """Return the proxy for the left sums, or -inf if a side is too light."""
    w_left, w_right = work.left_weight, work.weight - work.left_weight
    if w_left < work.min_weight or w_right < work.min_weight:
        return -np.inf
    if work.criterion == SQUARED_ERROR:
        left = work.lefts[0]
        return squared_error_proxy(work.friedman, w_left, w_right, left, work.totals[0] - left)
    on_left, on_right = class_impurities(work)
    return class_proxy(w_left, w_right, on_left, on_right)


@kernel
def rate_split(work: Any, node: Any) -> None:
    """Set the improvement and the children's impurities of a node whose rows are divided."""
    rows, m = at(work.rows, node.start), node.n_rows - work.n_aside
    n_left = node.n_left - work.n_aside * work.aside_left
    move_cut(work, rows, 0, n_left, m)
    weight, w_left, w_right = work.weight, work.left_weight, work.weight - work.left_weight
    if work.criterion == SQUARED_ERROR:
        weights, targets, squares = work.weights, work.targets, 0.0
        for i in range(n_left):
            squares += weights[rows[i]] * targets[rows[i]] * targets[rows[i]]
        for i in range(m, m + node.n_left - n_left):
            squares += weights[rows[i]] * targets[rows[i]] * targets[rows[i]]
        on_left = variance(w_left, work.lefts[0], squares)
        on_right = variance(w_right, work.totals[0] - work.lefts[0], work.squares - squares)
    else:
        on_left, on_right = class_impurities(work)
    node.left_impurity, node.right_impurity, node.rated = on_left, on_right, True
    decrease = node.impurity - w_right / weight * on_right - w_left / weight * on_left
    node.improvement = weight / work.root_weight * decrease
    if work.friedman:
        difference = w_right * work.lefts[0] - w_left * (work.totals[0] - work.lefts[0])
        node.improvement = difference * difference / (w_left * w_right * weight)
