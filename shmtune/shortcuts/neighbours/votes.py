"""Predicts from neighbours that have already been found."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.extmath import weighted_mode

from shmtune.folds.fold import Rows
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Declined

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

    def cached_predictor(
        self, weights: str | None, nearest: Callable[[Side], Nearest]
    ) -> CachedPredictor:
        def answer(method: Callable[[str | None, Nearest], Any]) -> Callable[[Side], Any]:
            return lambda side: method(weights, nearest(side))

        if not is_classifier(self._model):
            return CachedRegressor(predict=answer(self._predict))
        probabilities = answer(partial(self._ask, "predict_proba"))
        classes = self._model.classes_
        return CachedClassifier(classes, predict=answer(self._predict), predict_proba=probabilities)

    def _predict(self, weights: str | None, found: Nearest) -> NDArray[Any]:
        """Counting is several times sooner than the estimator's own mode, which settles draws."""
        if self._labels is None:
            return self._ask("predict", weights, found)
        labels = self._labels[found.indices]
        places = among_neighbours(labels)
        if weights == "distance":
            winners = _heaviest(places, found.distances)
        else:
            winners = tally(places, None).argmax(axis=1)
        voters = (places == winners[:, None]).argmax(axis=1)
        return self._model.classes_[labels[np.arange(len(labels)), voters]]

    def _ask(self, method: str, weights: str | None, found: Nearest) -> NDArray[Any]:
        model = self._model
        model.weights = weights
        model.kneighbors = lambda X, return_distance=True: found if return_distance else found[1]
        return getattr(model, method)(found.indices)  # which stand for X by their number of rows


def _heaviest(places: Rows, distances: NDArray[Any]) -> Rows:
    """Return each row's winner by distance. Draws are settled by the estimator's own sums."""
    with np.errstate(divide="ignore"):
        weights = 1.0 / distances
    matches = np.isinf(weights)
    matched = matches.any(axis=1)
    weights[matched] = matches[matched]  # exact matches alone vote, with whole numbers
    if not weights.any(axis=1).all():
        raise Declined("all the neighbours of a row are infinitely far")
    votes = tally(places, weights)
    winners, rows = votes.argmax(axis=1), np.flatnonzero(is_draw(votes) & ~matched)
    if len(rows):
        winners[rows] = weighted_mode(places[rows], weights[rows], axis=1)[0].ravel()
    return winners


def among_neighbours(labels: Rows) -> Rows:
    """Number each row's labels in their order, with numbers below that of its neighbours.

    A table of votes is then no larger than the table of neighbours, however many classes there are.
    """
    if labels.max(initial=0) < labels.shape[1]:
        return labels
    order = labels.argsort(axis=1)
    ascending = np.take_along_axis(labels, order, axis=1)
    steps = np.diff(ascending, axis=1, prepend=ascending[:, :1]) > 0
    np.put_along_axis(ascending, order, steps.cumsum(axis=1), axis=1)
    return ascending


def tally(labels: Rows, weights: NDArray[Any] | None) -> NDArray[Any]:
    """For each row, the weight of each label."""
    n_rows, width = len(labels), labels.max(initial=1) + 1
    cells = (labels + width * np.arange(n_rows)[:, None]).ravel()
    votes = np.bincount(cells, None if weights is None else weights.ravel(), n_rows * width)
    return votes.reshape(n_rows, width)


def is_draw(votes: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the rows where rounding could pick the winner."""
    second, first = np.partition(votes, -2, axis=1)[:, -2:].T
    return ~(first - second > LEVEL * first)
