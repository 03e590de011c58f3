"""Finds neighbours by Manhattan distance several times sooner than brute force, and as exactly.

All distances are first taken on 16-bit copies of the rows, which vector instructions add up many at
a time. Their error is bounded, so they rule out all but a few rows. Only those get their distance
in float64, summed in scikit-learn's order. Tied neighbours come in any order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_array

from shmtune.folds.sklearn_private import searches_by_tree, take_rows
from shmtune.shortcuts.neighbours.votes import Nearest

MANHATTAN = ("manhattan", "cityblock", "l1")
MOST_COLUMNS = 64  # more would leave each too few levels to rule anything out
_ROWS_PER_NEIGHBOUR = 64  # of the training rows, below which few could be ruled out
_LEVELS = 2**16 - 1 - 4 * MOST_COLUMNS  # of all columns together; the rest is room for rounding
_CELLS = 2**17  # in a block of distances, which should stay in a core's cache
_MOST_KEPT = 1 / 8  # of the training rows; beyond that, brute force is sooner
_N_CHECKED = 8  # rows, which the estimator answers too


def may_screen(n_train: int, n_columns: int, k: int) -> bool:
    """Tell whether a table has a shape that suits `screened`."""
    return n_columns <= MOST_COLUMNS and n_train >= _ROWS_PER_NEIGHBOUR * k


def screened(model: Any, X_train: Any, X: Any) -> Nearest | None:
    """Return the fitted model's neighbours of X and two more, or None if it should be asked itself.

    The further ones show whether the last of its own is tied.
    """
    k = model.n_neighbors + 2
    is_dense = not (sparse.issparse(X) or sparse.issparse(X_train))
    if model.effective_metric_ not in MANHATTAN or searches_by_tree(model) or not is_dense:
        return None
    if not may_screen(model.n_samples_fit_, model.n_features_in_, k):
        return None
    train, asked = check_array(X_train), check_array(X)
    if not (
        train.dtype == asked.dtype == np.float64 and get_config()["enable_cython_pairwise_dist"]
    ):
        return None
    rows = np.arange(min(_N_CHECKED, len(asked)))
    expected = model.kneighbors(take_rows(X, rows), k)[0]  # which also checks the columns
    found = nearest_by_manhattan(train, asked, k)
    return found if found and np.array_equal(found.distances[rows], expected) else None


def nearest_by_manhattan(train: NDArray[Any], asked: NDArray[Any], k: int) -> Nearest | None:
    """Return each asked row's k nearest, or None where outliers or ties defeat the screen."""
    low = np.minimum(train.min(axis=0), asked.min(axis=0))
    with np.errstate(over="ignore"):
        extent = (np.maximum(train.max(axis=0), asked.max(axis=0)) - low).sum()
    if not 1e-200 < extent < 1e200:
        return None
    train, asked = np.ascontiguousarray(train.T), np.ascontiguousarray(asked.T)
    coarse_train, coarse_asked = (
        np.rint((X - low[:, None]) * (_LEVELS / extent)).astype(np.uint16) for X in (train, asked)
    )
    (n_columns, n_train), n_asked = train.shape, asked.shape[1]
    found = Nearest(np.empty((n_asked, k)), np.empty((n_asked, k), np.intp))
    screen = _Screen(coarse_train, k)
    for start in range(0, n_asked, step := 16 * screen.height):
        rows, columns = screen.survivors(coarse_asked[:, start : start + step])
        counts = np.bincount(rows)
        if counts.max() > _MOST_KEPT * n_train:
            return None
        distances = np.zeros(len(rows))
        for column in range(n_columns):
            distances += abs(asked[column, start:].take(rows) - train[column].take(columns))
        firsts = counts.cumsum() - counts
        table = np.full((len(counts), counts.max()), np.inf)
        table[rows, np.arange(len(rows)) - firsts[rows]] = distances
        chosen = table.argsort(axis=1)[:, :k] + firsts[:, None]
        found.distances[start : start + step] = distances[chosen]
        found.indices[start : start + step] = columns[chosen]
    return found


class _Screen:
    """Rules out training rows by their coarse distances. Its tables have a row for each column."""

    def __init__(self, train: NDArray[np.uint16], k: int) -> None:
        self._train, self._k, self._sums = train, k, train.sum(axis=0, dtype=np.uint16)
        self.height = max(1, _CELLS // train.shape[1])  # asked rows in a block
        self._blocks = np.empty((2, self.height, train.shape[1]), np.uint16)

    def survivors(self, asked: NDArray[np.uint16]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the pairs of an asked row and a training row that may be among its k nearest."""
        n_train, cells = self._train.shape[1], []
        for start in range(0, asked.shape[1], self.height):
            distances = self._distances(asked[:, start : start + self.height])
            cells.append(np.flatnonzero(distances <= self._limits(distances)) + start * n_train)
        return np.divmod(np.concatenate(cells), n_train)

    def _distances(self, asked: NDArray[np.uint16]) -> NDArray[np.uint16]:
        """Use |a - b| = a + b - 2 min(a, b). A sum may wrap around, as the result does not."""
        total, least = self._blocks[:, : asked.shape[1]]
        total.fill(0)
        for own, others in zip(asked, self._train, strict=True):
            least[:] = own[:, None]  # NumPy's minimum uses vectors only between whole rows
            total -= np.minimum(least, others, out=least)
        total += total
        total += self._sums
        total += asked.sum(axis=0, dtype=np.uint16)[:, None]
        return total

    def _limits(self, distances: NDArray[np.uint16]) -> NDArray[np.uint16]:
        """Bound the k-th distance by the k-th among the least of some groups, which is sooner."""
        n_groups = 8 * self._k
        depth = distances.shape[1] // n_groups
        groups = distances[:, : depth * n_groups].reshape(len(distances), depth, n_groups)
        bounds = np.partition(groups.min(axis=1), self._k - 1, axis=1)[:, self._k - 1 : self._k]
        # Each column's rounding may lower the k-th distance by one, and raise another by one.
        return bounds + np.uint16(2 * len(self._train) + 1)
