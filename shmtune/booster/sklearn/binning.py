"""Reads the rows of one fit, sets its validation rows aside, and bins them as scikit-learn does."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins, block_width
from shmtune.booster.leafwise.codes import find_codes, store_column
from shmtune.booster.leafwise.layout import shape_of
from shmtune.booster.sklearn import recipe, sklearn_private
from shmtune.booster.sklearn.sklearn_private import Target
from shmtune.booster.sklearn.state import UNSEEN_MISSING
from shmtune.booster.sklearn.thresholds import find_thresholds
from shmtune.booster.state import Array
from shmtune.records import Activity, Params, ProgressCallback, no_progress


@dataclass(frozen=True)
class Part:
    """Names some rows of a table without a copy. Only a plain array may come with `rows`."""

    table: Any
    rows: Array | None = None

    def __len__(self) -> int:
        return len(self.table if self.rows is None else self.rows)

    def take(self, rows: Array) -> "Part":
        return Part(self.table, rows if self.rows is None else self.rows[rows])

    def read(self, columns: slice, out: Array) -> None:
        """Write these columns of an array's rows to the rows of `out`."""
        if self.rows is None:
            out[:] = self.table[:, columns].T
        elif self.table.flags.f_contiguous:
            out[:] = self.table[:, columns].T.take(self.rows, axis=1)
        else:
            out[:] = self.table[self.rows, columns].T


@dataclass(frozen=True)
class Binned:
    """Holds all that fits share if they differ only in how their trees grow and stop.

    The rows of `bins` are the training rows, then any validation rows, then any test rows.
    """

    bins: Bins
    thresholds: Array  # [column][bin]
    train: Target
    validation: Target | None
    order: Array  # for each row that `fit` was given, its row in `bins`
    has_X_val: bool
    seed: int | None  # if the split or the bins depend on it
    learnt: dict[str, Any]  # the attributes that the estimator takes from X and y

    def thresholds_by_column(self) -> list[Array]:
        """Return each column's own thresholds, or its categories' numbers."""
        counts = self.bins.columns["n_bins"] - 1 + self.bins.columns["categorical"]
        return [row[:count].copy() for row, count in zip(self.thresholds, counts, strict=True)]


def bin_rows(
    estimator: Any,
    X: Part,
    y: Any,
    params: Params,
    seed: int,
    test: Part | None = None,
    allocate: Callable[[int], Array] = lambda size: np.zeros(size, np.uint8),
    on_progress: ProgressCallback = no_progress,
) -> Binned:
    """Bin what `estimator.fit(X, y, **params)` would, and the `test` rows by the same bins."""
    model = copy.copy(estimator)
    if recipe.is_plain_array(model, X.table):
        n_categories = sklearn_private.read_X(model, X.table[:1])[1]
    else:
        table, n_categories = sklearn_private.read_X(model, X.table)
        X = Part(table)
    target = sklearn_private.read_target(model, y, params.get("sample_weight"))
    if len(target.y) != len(X):
        raise UnsupportedFit("X and y have different numbers of rows")
    order, validation = np.arange(len(X)), _given_validation(model, params)
    has_X_val = validation is not None
    if not recipe.stops_early(model, len(X), has_X_val):
        validation = None
    elif validation is None and model.validation_fraction is not None:
        labels = target.y if is_classifier(model) else None
        size = model.validation_fraction
        kept, aside = train_test_split(order, test_size=size, stratify=labels, random_state=seed)
        order[np.concatenate([kept, aside])] = np.arange(len(X))
        validation = X.take(aside), target.take(aside)
        X, target = X.take(kept), target.take(kept)
    parts = [X, *(validation or ())[:1], *([] if test is None else [_read_other(model, test)])]
    if not all(map(len, parts)):
        raise UnsupportedFit("a fold has no training, validation or test rows")
    shape = shape_of(sum(map(len, parts)), X.table.shape[1], 1)
    bins = Bins(shape, allocate(shape.nbytes))
    thresholds = _fill(bins, parts, target.weights, n_categories, model.max_bins, seed, on_progress)
    used_seed = seed if len(order) != len(X) or len(X) > recipe.SAMPLES_ABOVE else None
    watched, learnt = None if validation is None else validation[1], _learnt(model, estimator)
    return Binned(bins, thresholds, target, watched, order, has_X_val, used_seed, learnt)


def with_other_y(binned: Binned, estimator: Any, y: Any, params: Params) -> Binned:
    """Return the same bins for another y. That must decide neither a split nor a weight."""
    model = copy.copy(estimator)
    target = sklearn_private.read_target(model, y, params.get("sample_weight"))
    if binned.validation is not None or len(target.y) != len(binned.train.y):
        raise UnsupportedFit("the rows were binned for another y")
    return replace(binned, train=target, learnt=binned.learnt | _learnt(model, estimator))


def _learnt(model: Any, unfitted: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name not in vars(unfitted)}


def _read_other(model: Any, part: Part) -> Part:
    """Rows of the very array that is trained on need no checks."""
    return Part(sklearn_private.read_other_X(model, part.table)) if part.rows is None else part


def _given_validation(model: Any, params: Params) -> tuple[Part, Target] | None:
    X, y = params.get("X_val"), params.get("y_val")
    if X is None and y is None:
        return None
    if X is None or y is None or not model.early_stopping:
        raise UnsupportedFit(
            "X_val and y_val must come together, and early_stopping must not be False"
        )
    rows = _read_other(model, Part(X))
    target = sklearn_private.read_validation_target(model, y, params.get("sample_weight_val"))
    if len(rows) != len(target.y):
        raise UnsupportedFit("X_val and y_val have different numbers of rows")
    return rows, target


def _fill(
    bins: Bins,
    parts: list[Part],
    weights: Array | None,
    n_categories: list[int],
    max_bins: int,
    seed: int,
    on_progress: ProgressCallback,
) -> Array:
    """Write every column's codes, and return the thresholds. The first part decides them."""
    ends, n_columns = np.cumsum([len(part) for part in parts]).tolist(), bins.shape.n_columns
    sample: Any = slice(ends[0])
    if ends[0] > recipe.SAMPLES_ABOVE:
        sample = sklearn_private.sample_for_bins(ends[0], recipe.SAMPLES_ABOVE, weights, seed)
        weights = None
    thresholds, width = np.zeros((n_columns, max_bins)), min(block_width(ends[-1]), n_columns)
    buffer = np.empty((width, ends[-1]))
    for first in range(0, n_columns, width):
        block = buffer[: n_columns - first]
        for part, end in zip(parts, ends, strict=True):
            part.read(slice(first, first + width), block[:, end - len(part) : end])
        for column, values in enumerate(block, first):
            if is_categorical := column < len(n_categories):
                own = np.arange(n_categories[column], dtype=np.float64)
            else:
                own = find_thresholds(values[sample], weights, max_bins)
            thresholds[column, : len(own)] = own
            _store(bins, column, values, own, ends[0], is_categorical)
        on_progress(Activity.COLUMNS, first + len(block), n_columns)
    return thresholds


def _store(
    bins: Bins, column: int, values: Array, thresholds: Array, n_train: int, is_categorical: bool
) -> None:
    has_missing, n_bins = (
        bool(np.isnan(values[:n_train]).any()),
        len(thresholds) + 1 - is_categorical,
    )
    if is_categorical and n_bins == 1 and has_missing:
        # scikit-learn predicts such splits otherwise than it trains on them.
        raise UnsupportedFit(
            "a categorical column has only one category, and missing values; make it a column"
            " of 0 and 1"
        )
    codes = np.empty(len(values), np.uint16)
    find_codes(values, thresholds, has_missing, 1, 0 if has_missing else UNSEEN_MISSING, codes)
    store_column(bins, column, codes, n_train, n_bins + has_missing, has_missing, is_categorical)
