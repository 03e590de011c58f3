"""Adds a finished tree's leaves to the margins, and first sets them to quantiles if need be.

Before 3.4, XGBoost does that for `reg:absoluteerror` and `reg:quantileerror`: a leaf's value is
a quantile of the residuals of its sampled rows.
"""

import numpy as np

from shmtune.booster.state import HELD, SAMPLED, Array, Record
from shmtune.compiled.jit import kernel

_LOW_31, _LOW_32 = 2**31 - 1, 2**32 - 1
_SHORT = 12  # keys; insertion sorts so few sooner


@kernel
def add_leaves(fit: Record, nodes: Array, rows: Array, margins: Array) -> None:
    """Add the value of each leaf that is not `added` yet to the margins of its rows."""
    for at in range(len(nodes)):
        node = nodes[at]
        if node.leaf and not node.added:
            value = node.value
            for part in range(3):
                own = margins[fit.n_train * (part == HELD) :]
                for row in rows[node.depth % 2][node.start[part] : node.stop[part]]:
                    own[row] += value


@kernel
def set_quantiles(
    fit: Record, nodes: Array, rows: Array, y: Array, margins: Array, pairs: Array, keys: Array
) -> None:
    """Give each leaf the quantile `fit.alpha` of its residuals. A row's hessian is its weight.

    `keys` has room for twice the rows.
    """
    ends = keys[fit.n_train :]
    for at in range(len(nodes)):
        node, n = nodes[at], 0
        if not node.leaf:
            continue
        for row in rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]:
            bits = np.int64(np.float32(y[row] - margins[row] + np.float32(0)).view(np.int32))
            keys[n] = (_flip(bits) << 32) | np.int64(row)  # ties go by row, as in a stable sort
            n += pairs[2 * np.int64(row) + 1] != 0
        if n and fit.weighted:
            node.value = _weighted_quantile(fit.alpha, keys[:n], pairs, ends) * fit.learning_rate
        elif n:
            node.value = _quantile(np.float64(fit.alpha), keys[:n], ends) * fit.learning_rate
        else:
            node.value *= fit.learning_rate


@kernel
def _flip(bits: int) -> int:
    """Turn the bits of a float32 into an integer that sorts as it does, or back."""
    return bits ^ (bits >> 63 & _LOW_31)


@kernel
def _residual(key: int) -> np.float32:
    return np.int32(_flip(key >> 32)).view(np.float32)


@kernel
def _quantile(alpha: float, keys: Array, ends: Array) -> np.float32:
    n = len(keys)
    position = alpha * (n + 1)
    low = high = 0 if alpha <= 1 / (n + 1) else n - 1
    if 1 / (n + 1) < alpha < n / (n + 1):
        low = min(max(int(position) - 1, 0), n - 2)
        high = low + 1
    _sort_range(keys, low, high + 1, ends)
    below, above = _residual(keys[low]), _residual(keys[high])
    return np.float32(below + (position - 1 - low) * (above - below))


@kernel
def _weighted_quantile(alpha: np.float32, keys: Array, pairs: Array, ends: Array) -> np.float32:
    _sort_range(keys, np.int64(0), len(keys), ends)
    total = passed = np.float32(0)
    for key in keys:
        total += pairs[2 * (key & _LOW_32) + 1]
    for key in keys:
        passed += pairs[2 * (key & _LOW_32) + 1]
        if passed >= total * alpha:
            return _residual(key)
    return _residual(keys[-1])


@kernel
def _sort_range(keys: Array, first: int, stop: int, ends: Array) -> None:
    """Put in their sorted places those of the distinct keys that belong from `first` to `stop`.

    It is a quicksort that passes over the other parts. `ends` is a stack of its pivots' places.
    """
    low, high, n_ends, random = 0, len(keys), 0, 1
    while low < stop:
        if high - low > _SHORT:
            random = (random * 1103515245 + 12345) & _LOW_31
            middle = low + _partition(keys[low:high], (high - low) * random >> 31)
            if middle < first:
                low = middle + 1
            else:
                ends[n_ends], n_ends, high = high, n_ends + 1, middle
            continue
        for i in range(low + 1, high):
            key, to = keys[i], i
            while to > low and keys[to - 1] > key:
                keys[to], to = keys[to - 1], to - 1
            keys[to] = key
        if not n_ends:
            return
        low, high, n_ends = high + 1, ends[n_ends - 1], n_ends - 1


@kernel
def _partition(keys: Array, at: int) -> int:
    """Move the keys below `keys[at]` to its left without a branch, and return its new place."""
    pivot, n_below = keys[at], np.uint64(0)
    keys[at] = keys[-1]
    for i in range(len(keys) - 1):
        key, keys[i] = keys[i], keys[n_below]
        keys[n_below] = key
        n_below += np.uint64(key < pivot)
    keys[-1] = keys[n_below]
    keys[n_below] = pivot
    return int(np.int64(n_below))
