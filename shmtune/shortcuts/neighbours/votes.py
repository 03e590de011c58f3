"""Predicts from neighbours that have already been found."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from shmtune.folds.fold import Rows
from shmtune.shortcuts.stand_in import Side, StandIn, StandInClassifier, StandInRegressor

LEVEL = 1e-5  # relative; above the rounding of a sum of weights, even in float32


class Nearest(NamedTuple):
    """One row per query, nearest first."""

    distances: NDArray[Any]
    indices: Rows


class Voter:
    """Lets the estimator's own methods predict, by answering its `kneighbors` for it."""

    def __init__(self, kind: type, y: Any) -> None:
        model = kind(1, algorithm="kd_tree", leaf_size=len(y))  # brute force bypasses `kneighbors`
        self._model = model.fit(np.zeros((len(y), 1)), y)
        self._labels = None
        if is_classifier(model) and not model.outputs_2d_:
            self._labels = np.searchsorted(model.classes_, np.ravel(y))

    def stand_in(self, weights: str | None, nearest: Callable[[Side], Nearest]) -> StandIn:
        def answer(method: Callable[[str | None, Nearest], Any]) -> Callable[[Side], Any]:
            return lambda side: method(weights, nearest(side))

        if not is_classifier(self._model):
            return StandInRegressor(predict=answer(self._predict))
        probabilities = answer(partial(self._ask, "predict_proba"))
        classes = self._model.classes_
        return StandInClassifier(
            classes, predict=answer(self._predict), predict_proba=probabilities
        )

    def _predict(self, weights: str | None, found: Nearest) -> NDArray[Any]:
        """Counting is several times sooner than the estimator's own mode, which settles draws."""
        if self._labels is None:
            return self._ask("predict", weights, found)
        labels = self._labels[found.indices]
        if weights != "distance":
            return self._model.classes_[tally(labels, None).argmax(axis=1)]
        with np.errstate(all="ignore"):
            votes = tally(labels, 1 / found.distances)
            rows = np.flatnonzero(is_draw(votes))
        winners = self._model.classes_[votes.argmax(axis=1)]
        if len(rows):
            close = Nearest(found.distances[rows], found.indices[rows])
            winners[rows] = self._ask("predict", weights, close)
        return winners

    def _ask(self, method: str, weights: str | None, found: Nearest) -> NDArray[Any]:
        model = self._model
        model.weights = weights
        model.kneighbors = lambda X, return_distance=True: found if return_distance else found[1]
        return getattr(model, method)(found.indices)  # which stand for X by their number of rows


def tally(labels: Rows, weights: NDArray[Any] | None) -> NDArray[Any]:
    """For each row, the weight of each label."""
    n_rows, width = len(labels), labels.max(initial=1) + 1
    cells = (labels + width * np.arange(n_rows)[:, None]).ravel()
    votes = np.bincount(cells, None if weights is None else weights.ravel(), n_rows * width)
    return votes.reshape(n_rows, width)


def is_draw(votes: NDArray[Any]) -> NDArray[np.bool_]:
    """Rows where rounding could pick the winner, or where an exact match has infinite weight."""
    second, first = np.partition(votes, -2, axis=1)[:, -2:].T
    return ~(first - second > LEVEL * first)
