"""Finds the thresholds between a column's bins, equal to scikit-learn's, from one sort."""

from functools import cache

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.sklearn import sklearn_private
from shmtune.booster.state import Array

_HUGE = 1e300  # scikit-learn clips thresholds here


def find_thresholds(column: Array, weights: Array | None, max_bins: int) -> Array:
    """Return the ascending upper bounds of all bins but the last. NaN is in none of them."""
    if weights is None or not sklearn_private.BINS_BY_WEIGHT:
        values = np.sort(column)
        values = values[: np.searchsorted(values, np.nan)]
    else:
        counted = ~np.isnan(column) & (weights != 0)
        values = column[counted]
        order = np.argsort(values)
        values, sorted_weights = values[order], weights[counted][order]
    if not len(values) or max(-values[0], values[-1]) >= _HUGE:
        return _of_odd_column(column, weights, max_bins)
    rises = values[1:] != values[:-1]
    if np.count_nonzero(rises) < max_bins:
        middles = (values[:-1][rises] + values[1:][rises]) / 2
        return np.unique(middles) if sklearn_private.BINS_BY_WEIGHT else middles
    if not sklearn_private.BINS_BY_WEIGHT:
        return _midpoint_percentiles(values, max_bins)
    if weights is None:
        return np.unique(_percentiles(values, max_bins))
    return np.unique(_weighted_percentiles(values, sorted_weights, max_bins))


@cache
def _shares(max_bins: int) -> Array:
    return np.linspace(0, 100, max_bins + 1)[1:-1] / 100


def _percentiles(values: Array, max_bins: int) -> Array:
    """Round as NumPy's `averaged_inverted_cdf` does. There are more values than bins."""
    places = len(values) * _shares(max_bins) - 1
    below = places.astype(np.intp)
    low, high = values[below], values[below + 1]
    return np.where(places == below, high - (high - low) * 0.5, high)


def _midpoint_percentiles(values: Array, max_bins: int) -> Array:
    """Round as NumPy's `midpoint` does."""
    places = (len(values) - 1) * _shares(max_bins)
    low, high = values[np.floor(places).astype(np.intp)], values[np.ceil(places).astype(np.intp)]
    return np.asarray(high - (high - low) * 0.5)


def _weighted_percentiles(values: Array, weights: Array, max_bins: int) -> Array:
    # Version 1.9 sorts once more, which reorders the weights of equal values and so their sums.
    sums = np.cumsum(weights if sklearn_private.SINCE_1_10 else weights[np.argsort(values)])
    targets = _shares(max_bins) * sums[-1]
    last = len(values) - 1
    at = np.minimum(np.searchsorted(sums, targets), last)
    middle = (values[at] + values[np.minimum(at + 1, last)]) / 2
    return np.where(sums[at] - targets > np.finfo(np.float64).eps, values[at], middle)


def _of_odd_column(column: Array, weights: Array | None, max_bins: int) -> Array:
    """Leave a column without values, or with nearly infinite ones, to scikit-learn."""
    thresholds = sklearn_private.find_thresholds(column, max_bins, weights)
    if np.isnan(thresholds).any():
        raise UnsupportedFit(
            "a column has so many infinite values that a bin's edge is NaN; replace them with"
            " NaN or with large numbers"
        )
    return thresholds
