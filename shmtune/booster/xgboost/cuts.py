"""Finds XGBoost's bin edges. A column has a lower edge, then an upper edge for each bin."""

import math

import numpy as np
import xgboost

from shmtune.booster.state import Floats
from shmtune.booster.xgboost import sketch
from shmtune.booster.xgboost.recipe import xgboost_version

_MARGIN = np.float32(1e-5)  # the outer edges lie this far beyond twice the extreme values


def xgboost_edges(block: Floats, weights: Floats | None, max_bin: int) -> list[Floats]:
    """Return each column's edges as XGBoost itself finds them.

    With weights there is no other way, since its sums follow an unstable sort.
    """
    matrix = xgboost.QuantileDMatrix(block.T, weight=weights, max_bin=max_bin, nthread=1)
    starts, edges = matrix.get_quantile_cut()
    return np.split(edges.astype(np.float32), starts[1:-1].astype(np.intp))


def own_edges(block: Floats, max_bin: int) -> list[Floats]:
    """Return XGBoost's edges for rows without weights, about ten times sooner than it does."""
    with np.errstate(over="ignore"):
        return [_column_edges(column[column == column], max_bin) for column in block]


def _column_edges(values: Floats, max_bin: int) -> Floats:
    older = xgboost_version() < (3, 3)
    if not len(values):
        return np.array([_MARGIN, 3 * _MARGIN] if older else [-np.inf, _MARGIN], np.float32)
    limit, n_levels = _sketch_size(len(values), min(max_bin, len(values)) * (8 if older else 2))
    ends = np.empty(len(values) // limit + 1, np.int64)
    ends = ends[: sketch.find_chunks(values, 2 * limit, ends)]
    start = 0
    for end in ends.tolist():
        values[start:end].sort()
        start = end
    space = np.empty((sketch.N_WORK + n_levels + 1, 2 * limit, 4), np.float32)
    size = sketch.summarise(values, ends, limit, not older, space, np.zeros(len(space), np.int64))
    lowest, highest = space[0, 0, sketch.VALUE], space[0, size - 1, sketch.VALUE]
    edges = np.empty(min(size, max_bin) + 1, np.float32)
    if older:
        n_inner = sketch.cut_by_pruning(space, size, 8 * max_bin, max_bin, edges[1:])
    else:
        n_inner = sketch.cut_by_rank(space[0, :size], max_bin, edges[1:])
    if older:  # it adds in float64
        lowest, highest = np.float64(lowest), np.float64(highest)
    edges[0] = lowest - abs(lowest) - _MARGIN if older else -np.inf
    edges[n_inner + 1] = highest + (abs(highest) + _MARGIN)
    return edges[: n_inner + 2]


def _sketch_size(n_values: int, resolution: int) -> tuple[int, int]:
    """The entries that a level of the sketch may hold, and the number of levels."""
    n_levels = 1
    while True:
        limit = min(n_values, math.ceil(n_levels / (1 / resolution)) + 1)
        if limit << n_levels >= n_values:
            return limit, n_levels
        n_levels += 1
