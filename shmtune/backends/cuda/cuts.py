"""Finds the bin edges that XGBoost would take from a training fold in host memory.

XGBoost sketches data where it lies, and a GPU's sketch gives other edges than the CPU's. So the
scores of a NumPy X need the CPU's edges, though its folds are binned on the GPU. XGBoost takes
edges only from another matrix. This stage makes that: a miniature of the fold, in which each
column has just its two extremes and its edges.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.fold import Fold, Stage
from shmtune.memory import empty
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.contract import Declined, Setting

Floats = NDArray[np.float32]

CELLS_PER_PART = 2**23
QUICK_FROM = 2**22  # cells of a fold; below, XGBoost's sketch is over before Numba has loaded


class Cuts(Stage):
    """The stage that makes a fold's miniature, with a row for each of the fold's columns."""

    label = "binning"
    lasting = True

    def __init__(self, max_bin: int, missing: float, setting: Setting) -> None:
        self.max_bin, self.missing = max_bin, missing
        self.key = ("cuts", max_bin, repr(missing))
        n_cells = setting.n_train * setting.n_columns
        self.n_parts = max(1, min(math.ceil(n_cells / CELLS_PER_PART), setting.n_columns))
        self.nbytes = 4 * setting.n_columns * min(max_bin + 1, setting.n_train)
        sketch = 2048 + 16 * min(setting.n_train, 8 * max_bin)  # XGBoost's, of one column
        self.scratch = (32 * n_cells + sketch * setting.n_columns) // self.n_parts

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Floats:
        return empty((fold.data.X.shape[1], min(self.max_bin + 1, len(fold.train))), np.float32)

    def fill(self, made: Floats, part: int, fold: Fold, on_progress: ProgressCallback) -> None:
        columns = slice(*(len(made) * edge // self.n_parts for edge in (part, part + 1)))
        block = np.ascontiguousarray(fold.data.X[fold.train, columns].T, np.float32)
        block[block == np.float32(self.missing)] = np.nan
        if np.isinf(block).any():
            raise Declined("X has infinite values")
        quick = len(fold.train) * len(made) >= QUICK_FROM
        edges = _edges(block, fold.fit_params.get("sample_weight"), self.max_bin, quick)
        made[columns] = miniature(block, edges, made.shape[1])
        if not _same(_xgboost_edges(made[columns], None, self.max_bin), edges):
            raise Declined("this XGBoost cannot reuse the CPU's bin edges on the GPU")
        on_progress(Activity.COLUMNS, len(block), len(block))


def miniature(block: Floats, edges: list[Floats], length: int) -> Floats:
    """Return one row for each column of the fold, as in `block`, padded with missing values."""
    small = np.full((len(block), length), np.nan, np.float32)
    lowest, highest = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
    for column, own in enumerate(edges):
        if not np.isnan(lowest[column]):
            # The outer edges lie beyond the data, and follow from its extremes.
            values = np.unique([lowest[column], *own[1:-1], highest[column]])
            small[column, : len(values)] = values
    return small


def _edges(block: Floats, weights: Any, max_bin: int, quick: bool) -> list[Floats]:
    if quick and weights is None:
        from shmtune.booster.xgboost import cuts, sketch

        if block.shape[1] <= sketch.MAX_ROWS:
            edges = cuts.own_edges(block, max_bin)
            # Any column with more values than bins shows whether this XGBoost sketches as we do.
            fullest = int(np.argmax([len(own) for own in edges]))
            checked = slice(fullest, fullest + 1)
            if _same(_xgboost_edges(block[checked], None, max_bin), edges[checked]):
                return edges
    return _xgboost_edges(block, weights, max_bin)


def _xgboost_edges(block: Floats, weights: Any, max_bin: int) -> list[Floats]:
    """Ask XGBoost for the edges as the booster does, but without loading Numba."""
    from xgboost import QuantileDMatrix

    matrix = QuantileDMatrix(block.T, weight=weights, max_bin=max_bin, nthread=1)
    starts, edges = matrix.get_quantile_cut()
    return np.split(edges.astype(np.float32), starts[1:-1].astype(np.intp))


def _same(ours: list[Floats], theirs: list[Floats]) -> bool:
    return all(map(np.array_equal, ours, theirs))
