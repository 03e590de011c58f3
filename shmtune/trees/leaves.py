"""Sets the leaves of a boosted tree for losses other than squared error, as scikit-learn does."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from shmtune.trees.kernels.grouping import SCRATCH, sum_by_leaf
from shmtune.trees.recipe import Array
from shmtune.trees.sklearn_private import ADDS_LEAVES_BY_ROW

_LEAST_CURVATURE = 1e-150


def fit_leaves(
    model: Any, values: Array, leaves: Array, y: Array, residuals: Array, raw: Array, weights: Array
) -> None:
    """Set `values`, which are by node. The other arrays are by row of the round's sample."""
    if not isinstance(model, ClassifierMixin):
        order = np.argsort(leaves, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            values[leaves[rows[0]]] = model._loss.fit_intercept_only(
                y[rows] - raw[rows], weights[rows]
            )
        return
    if model.loss == "exponential":
        curvatures = np.where(y == 0, -residuals, residuals)
    else:
        probabilities = y - residuals
        curvatures = probabilities * (1 - probabilities)
    terms = residuals * weights, curvatures * weights
    factor = (model.n_classes_ - 1) / model.n_classes_ if model.n_classes_ > 2 else 1.0
    if ADDS_LEAVES_BY_ROW:  # and leaves 0 in the inner nodes
        slope, curvature = (np.bincount(leaves, term, len(values)) for term in terms)
        nodes, is_curved = np.arange(len(values)), np.abs(curvature) > _LEAST_CURVATURE
    else:  # it takes each leaf's averages
        sums, ends = np.empty((3, len(values))), np.zeros(len(values), np.int64)
        sum_by_leaf(leaves, np.stack((*terms, weights)), ends, np.empty(3 * len(y) + SCRATCH), sums)
        nodes = np.flatnonzero(sums[2])
        slope, curvature = sums[:2, nodes] / sums[2, nodes]
        is_curved = np.abs(curvature) >= _LEAST_CURVATURE
    values[nodes] = 0
    values[nodes[is_curved]] = (slope * factor)[is_curved] / curvature[is_curved]
