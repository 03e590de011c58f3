"""Predicts from neighbours that have already been found."""

from collections.abc import Callable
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
FEW_CLASSES = 32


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
        self, weights: str | None, nearest: Callable[[Side, bool], Nearest]
    ) -> CachedPredictor:
        """`nearest` is told whether any neighbours will do that elect the right label."""

        def predict(side: Side) -> NDArray[Any]:
            return self._predict(weights, nearest(side, self._labels is not None))

        def predict_proba(side: Side) -> NDArray[Any]:
            return self._ask("predict_proba", weights, nearest(side, False))

        if not is_classifier(self._model):
            return CachedRegressor(predict=predict)
        return CachedClassifier(self._model.classes_, predict=predict, predict_proba=predict_proba)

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
        if places is labels:
            return self._model.classes_[winners]
        voters = (places == winners[:, None]).argmax(axis=1)
        return self._model.classes_[labels[np.arange(len(labels)), voters]]

    def _ask(self, method: str, weights: str | None, found: Nearest) -> NDArray[Any]:
        model = self._model
        model.weights = weights
        model.kneighbors = lambda X, return_distance=True: found if return_distance else found[1]
        return getattr(model, method)(found.indices)  # which stand for X by their number of rows


def _heaviest(places: Rows, distances: NDArray[Any]) -> Rows:
    """Return each row's winner by distance. Draws are settled by the estimator's own sums."""
    weights = by_distance(distances)
    if not weights[:, 0].all():
        raise Declined("all the neighbours of a row are infinitely far")
    winners, first, second = leaders(tally(places, weights))
    rows = np.flatnonzero(is_draw(first, second) & (distances[:, 0] > 0))  # whole numbers are exact
    if len(rows):
        winners[rows] = weighted_mode(places[rows], weights[rows], axis=1)[0].ravel()
    return winners


def among_neighbours(labels: Rows) -> Rows:
    """Number each row's labels in their order, with numbers below that of its neighbours.

    A table of votes is then no larger than the table of neighbours, however many classes there are.
    Up to `FEW_CLASSES` keep their numbers, as sorting would take longer than a wider table.
    """
    if labels.max(initial=0) < max(labels.shape[1], FEW_CLASSES):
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


def by_distance(distances: NDArray[Any]) -> NDArray[Any]:
    """Return the weight of each neighbour. In a row with exact matches, those alone have 1."""
    with np.errstate(divide="ignore"):
        weights = 1.0 / distances
    matched = np.flatnonzero(np.isinf(weights[:, 0]))
    weights[matched] = np.isinf(weights[matched])
    return weights


def leaders(votes: NDArray[Any]) -> tuple[Rows, NDArray[Any], NDArray[Any]]:
    """Return each row's winner, its votes and those of the next. `votes` is overwritten."""
    rows, winners = np.arange(len(votes)), votes.argmax(axis=1)
    first = votes[rows, winners]
    votes[rows, winners] = 0
    return winners, first, votes[rows, votes.argmax(axis=1)]


def is_draw(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the rows where rounding could pick the winner among the two leaders."""
    return ~(first - second > LEVEL * first)
