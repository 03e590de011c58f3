"""Gives a leaf its value under `absolute_error` and `quantile`: a quantile of its residuals."""

import numpy as np

from shmtune.booster.sklearn.sklearn_private import SORTS_RESIDUALS_STABLY
from shmtune.booster.state import Array


def leaf_value(residuals: Array, weights: Array | None, quantile: float | None) -> float:
    """Return the quantile, or the median for None, rounded as scikit-learn's losses round it."""
    share = 0.5 if quantile is None else 100 * quantile / 100
    if weights is not None:
        order = np.argsort(residuals, stable=SORTS_RESIDUALS_STABLY)
        sums = np.cumsum(weights[order])
        return float(residuals[order[np.searchsorted(sums, share * sums[-1])]])
    residuals, last = np.sort(residuals), len(residuals) - 1
    below, part = divmod(last * share, 1)
    low, high = residuals.item(int(below)), residuals.item(min(int(below) + 1, last))
    if quantile is None:
        return float((low + high) / 2 if part else low)
    return float(low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part))
