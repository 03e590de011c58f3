"""Takes medians as LightGBM's l1 objective does, for its first score and for each leaf's value."""

import numpy as np

from shmtune.booster.lightgbm.recipe import lightgbm_version
from shmtune.booster.sorting import sort_order
from shmtune.booster.state import Array
from shmtune.compiled.jit import entry, kernel


def has_older_median(weights: Array | None) -> bool:
    """Tell whether a median is weighted as before 4.7, by the weight of the row above it."""
    return weights is not None and lightgbm_version() < (4, 7)


def median_label(y: Array, weights: Array | None) -> float:
    """Return the median of all labels, which LightGBM works out in float32."""
    rows, order = np.arange(len(y), dtype=np.uint32), np.empty(len(y), np.int64)
    given = np.empty(0, np.float32) if weights is None else weights
    older = has_older_median(weights)
    start, end, share = _bracket_labels(y.astype(np.float64), rows, given, order, older)
    return float(np.float32(start + float(np.float32(end - start)) * share))


@entry
def _bracket_labels(
    values: Array, rows: Array, weights: Array, order: Array, older: bool
) -> tuple[float, float, float]:
    return bracket_median(values, rows, weights, order, older)


@kernel
def bracket_median(
    values: Array, rows: Array, weights: Array, order: Array, older: bool
) -> tuple[float, float, float]:
    """Return a, b and t such that the median of the rows' values is a + (b - a)·t.

    `weights` is by row, or empty. The values may be rearranged.
    """
    n = len(values)
    if not len(weights):
        upper = _select(values, n // 2)
        lower = values[0]
        for i in range(1, n // 2):
            lower = max(lower, values[i])
        return upper, lower, 0.5 * (1 - n % 2)
    sort_order(values, order[:n])
    half = 0.0
    for i in range(n):
        half += weights[rows[order[i]]]
    half, at, before, reached = half / 2, 0, 0.0, np.float64(weights[rows[order[0]]])
    while at < n - 1 and reached <= half:
        at, before = at + 1, reached
        reached += weights[rows[order[at]]]
    upper = values[order[at]]
    if at == 0 or at == n - 1:
        return upper, upper, 0.0
    if older:
        step = (reached + weights[rows[order[at + 1]]]) - reached
        if step < 1:
            return upper, upper, 0.0
        return values[order[at - 1]], upper, (half - reached) / step
    step = reached - before
    return values[order[at - 1]], upper, (half - before) / step if step >= 1 else 0.0


@kernel
def _select(values: Array, rank: int) -> float:
    """Move the value of this rank to its place, with none larger before it, and return it."""
    low, high = 0, len(values)
    while True:
        first, middle, last = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        below = _move_forward(values[low:high], pivot) + low
        if rank < below:
            high = below
            continue
        low = _move_forward(values[below:high], np.nextafter(pivot, np.inf)) + below
        if rank < low:
            return pivot


@kernel
def _move_forward(values: Array, limit: float) -> int:
    """Move the values below the limit to the front, without a branch, and count them."""
    count = np.uint64(0)
    for i in range(len(values)):
        value = values[i]
        values[i], values[count] = values[count], value
        count += np.uint64(value < limit)
    return int(np.int64(count))
