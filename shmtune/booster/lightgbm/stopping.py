"""Measures a fit on its stopping rows by LightGBM's metrics."""

import math

import numpy as np

from shmtune.booster.lightgbm.labels import Labels, Targets, as_weights
from shmtune.booster.lightgbm.objectives import predictions, total
from shmtune.booster.lightgbm.recipe import EPSILON, Recipe
from shmtune.booster.state import Array

_DEFAULTS = ("l2", "l1", "poisson", "tweedie", "binary_logloss", "multi_logloss")  # by objective
_LEAST_MEAN = float(np.float32(1e-10))


class StoppingMetric:
    """Turns the margins of the stopping rows, which begin at `first_row`, into a loss."""

    def __init__(self, recipe: Recipe, labels: Labels, targets: Targets, first_row: int) -> None:
        self._name = recipe.metrics[0] if recipe.metrics else _DEFAULTS[labels.objective]
        self._objective, self._power = labels.objective, recipe.tweedie_variance_power
        self._y, self._rows = targets.y, slice(first_row, first_row + len(targets.y))
        weights = as_weights(targets.weights)
        self._weights = np.ones(len(self._y)) if weights is None else weights.astype(np.float64)
        self._whole = total(self._weights)

    def loss(self, margins: Array) -> float:
        """Return the metric, with its sign turned where more is better."""
        margins = margins[:, self._rows]
        if self._name == "auc":
            return -self._area(margins[0])
        with np.errstate(all="ignore"):
            losses = self._by_row(predictions(self._objective, margins))
        mean = total(losses * self._weights) / self._whole
        return math.sqrt(mean) if self._name == "rmse" else mean

    def _by_row(self, predicted: Array) -> Array:
        name, y, value = self._name, self._y, predicted[:, 0]
        if name in ("l2", "rmse"):
            return np.square(value - y)
        if name == "l1":
            return np.abs(value - y)
        if name == "binary_logloss":
            return -np.log(np.maximum(np.where(y > 0, value, 1 - value), EPSILON))
        if name == "binary_error":
            return np.not_equal(value > 0.5, y > 0)
        if name.startswith("multi"):
            own = np.take_along_axis(predicted, y.astype(np.intp)[:, None], axis=1)
            if name == "multi_error":
                return np.count_nonzero(predicted >= own, axis=1) > 1
            return -np.log(np.maximum(own[:, 0], EPSILON))
        mean = np.maximum(value, _LEAST_MEAN)
        if name == "poisson":
            return mean - y * np.log(mean)
        first, second = (
            np.exp(power * np.log(mean)) for power in (1 - self._power, 2 - self._power)
        )
        return second / (2 - self._power) - y * first / (1 - self._power)

    def _area(self, margins: Array) -> float:
        """Rows with equal margins count as half in order."""
        order = np.argsort(-margins)
        starts = np.flatnonzero(np.diff(margins[order], prepend=np.inf))
        hits, misses = (
            np.add.reduceat((self._weights * is_so)[order], starts)
            for is_so in (self._y > 0, self._y <= 0)
        )
        reached = np.cumsum(hits)
        if not 0 < reached[-1] != self._whole:
            return 1.0
        earlier = np.concatenate([[0], reached[:-1]])
        return total(misses * (hits / 2 + earlier)) / (reached[-1] * (self._whole - reached[-1]))
