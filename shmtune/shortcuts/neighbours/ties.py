"""Finds the rows whose prediction hangs on tied distances, and asks again for those alone."""

from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array

from shmtune.folds.fold import Rows
from shmtune.folds.sklearn_private import searches_by_tree, take_rows
from shmtune.shortcuts.neighbours.votes import (
    LEVEL,
    Nearest,
    among_neighbours,
    by_distance,
    is_draw,
    leaders,
    tally,
)

Mask = NDArray[np.bool_]

TIED = 1e-12  # relative; rounding in its bounds lets a tree skip a neighbour that is this near
ORDERED_CHUNKS = 5  # with fewer, brute force merges its heaps and so orders ties another way


class Ties:
    """Marks rows that are in doubt. Distances are tied if they differ by at most `slack`."""

    def __init__(self, y: Any, estimator: Any, slack: float = TIED) -> None:
        y, self._slack = np.asarray(y), slack
        self._y = y.reshape(len(y), -1)
        self._classifies = is_classifier(estimator)
        if self._classifies:
            codes = [np.unique(labels, return_inverse=True)[1] for labels in self._y.T]
            self._y = np.column_stack(codes)
        self._sums_round = not self._classifies and _sums_round(self._y)

    def at_the_edge(self, found: Nearest, k: int) -> Mask:
        """Rows where the k-th neighbour ties with one that is left out and has another target."""
        distances, indices = found
        doubtful = self._tied(distances[:, k], distances[:, k - 1])
        rows = np.flatnonzero(doubtful)
        tied = self._tied(distances[rows], distances[rows, k - 1 : k])
        differs, near = np.zeros_like(tied), indices[rows]
        for target in self._y.T:
            differs |= target[near] != target[near[:, k - 1 : k]]
        # A tie that reaches the last one found may go on among those that were not.
        doubtful[rows] = (tied & differs).any(axis=1) | tied[:, -1]
        if self._sums_round:
            doubtful[rows] = True
        return doubtful

    def within(self, cut: Nearest, is_weighted: bool) -> Mask:
        """Rows where the order of tied neighbours could show, through the rounding of a sum."""
        distances, indices = cut
        if not (self._sums_round or (self._classifies and is_weighted)):
            return np.zeros(len(distances), bool)
        doubtful = self._tied(distances[:, 1:], distances[:, :-1]).any(axis=1)
        if self._classifies:
            doubtful &= distances[:, 0] > 0  # an exact match makes every weight 0 or 1
            rows = np.flatnonzero(doubtful)
            weights = 1 / distances[rows]
            places = (among_neighbours(labels[indices[rows]]) for labels in self._y.T)
            draws = [is_draw(*leaders(tally(each, weights))[1:]) for each in places]
            doubtful[rows] = np.any(draws, axis=0)
        return np.asarray(doubtful)

    def may_turn(self, found: Nearest, k: int, rows: Rows, weightings: Set[str | None]) -> Mask:
        """Mark those of `rows` whose label could depend on which tied neighbours are kept.

        It cannot if the nearer neighbours give one label a lead that all the open places together
        would not close.
        """
        distances, labels = found.distances[rows, :k], self._y[found.indices[rows, :k], 0]
        is_open, places = self._tied(distances, distances[:, -1:]), among_neighbours(labels)
        may_turn = np.zeros(len(rows), bool)
        for weighting in weightings:
            weights = by_distance(distances) if weighting == "distance" else np.ones(labels.shape)
            _, first, second = leaders(tally(places, np.where(is_open, 0, weights)))
            at_stake = np.where(is_open, weights, 0).sum(axis=1)
            may_turn |= ~(first - second - at_stake > LEVEL * first)
        return may_turn

    def _tied(self, these: NDArray[Any], those: NDArray[Any]) -> Mask:
        return ~(abs(these - those) > self._slack * those)


def ask_again(model: Any, X_train: Any, X: Any, rows: Rows, *, in_order: bool) -> Nearest:
    """What `model.kneighbors(X)` says of `rows`. Tied ones keep their order only if `in_order`."""
    asked = _company(model, X_train, X, rows, in_order)
    if asked is None:
        distances, indices = model.kneighbors(X)
        return Nearest(distances[rows], indices[rows])
    distances, indices = model.kneighbors(take_rows(X, asked))
    places = np.empty(asked.max() + 1, np.intp)
    places[asked] = np.arange(len(asked))
    return Nearest(distances[places[rows]], indices[places[rows]])


def _company(model: Any, X_train: Any, X: Any, rows: Rows, in_order: bool) -> Rows | None:
    """Rows to ask for, so that `rows` meet the same arithmetic as among all. None is all."""
    if searches_by_tree(model):
        return rows
    X, X_train = (check_array(each, accept_sparse="csr") for each in (X, X_train))
    multiplies = model.effective_metric_ in ("euclidean", "l2", "cosine")
    if sparse.issparse(X):
        # Rows without any entry take another path when they come alone.
        return rows if X[rows].nnz and not in_order else None
    if X.dtype != X_train.dtype or not get_config()["enable_cython_pairwise_dist"]:
        return None
    if model.effective_metric_ == "cosine":
        return None
    exact = not multiplies or (_sums_exactly(X) and _sums_exactly(X_train))
    if X.dtype not in (np.float32, np.float64):
        return rows if exact else None
    if in_order:
        return _in_their_lanes(rows, len(X), ORDERED_CHUNKS)
    return rows if exact else _in_their_lanes(rows, len(X), 0)


def _in_their_lanes(rows: Rows, n_rows: int, min_chunks: int) -> Rows | None:
    """Pack rows into few chunks, each row at its old place within a chunk of its old size.

    Brute force multiplies chunk by chunk, and BLAS may round a row by its place.
    """
    width = get_config()["pairwise_dist_chunk_size"]
    n_chunks = n_rows // width
    wanted = np.zeros(n_rows, bool)
    wanted[rows] = True
    lanes = wanted[: n_chunks * width].reshape(n_chunks, width)
    depth = max(min_chunks, lanes.sum(axis=0).max())
    if depth >= n_chunks:
        return None
    chunks = np.argsort(~lanes, axis=0, kind="stable")[:depth]
    packed = (chunks * width + np.arange(width)).ravel()
    last = np.arange(n_chunks * width, n_rows)
    return np.concatenate([packed, last]) if wanted[last].any() else packed


def _sums_exactly(X: NDArray[Any]) -> bool:
    """Whether products of these rows are whole numbers that float64 holds in any order."""
    largest = max(abs(float(X.min())), abs(float(X.max())))
    return 4 * X.shape[1] * largest**2 < 2**53 and (X.dtype.kind != "f" or (X.round() == X).all())


def _sums_round(y: NDArray[Any]) -> bool:
    """Whether the order in which targets are summed could show in a score."""
    precision = np.finfo(y.dtype if y.dtype.kind == "f" else np.float64).eps
    y = y.astype(np.float64)
    return bool((precision * abs(y).max(axis=0) > 1e-12 * y.std(axis=0)).any())
