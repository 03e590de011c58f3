"""All that a search's fits have in common, and how large its data is."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from shmtune.folds.fold import Data, Fold, Rows, Stopping
from shmtune.folds.sklearn_private import (
    count_rows,
    may_read_classes,
    reads_predictions_only,
    score,
)
from shmtune.records import Params, Scores

Split = tuple[Rows, ...]  # training rows, test rows and, with early stopping, stopping rows


@dataclass(frozen=True)
class Problem:
    """The estimator, the data and the scorer. A backend may override `fold` and `score`."""

    estimator: Any
    data: Data
    scorer: Any  # None if nothing is scored
    error_score: float | str
    train_scores: bool
    verbose: int
    config: dict[str, Any]  # scikit-learn's
    patience: int | None = None  # the search's `early_stopping_rounds`
    X_on_device: bool = False  # whether X came as a CuPy array; `data` is in host memory anyway
    # The first of these methods that a model has is called on its test rows, for `Trial.held_out`.
    predicts: tuple[str, ...] = ()
    returns_estimator: bool = False  # whether each trial carries its fitted estimator

    @property
    def needs_estimator(self) -> bool:
        """Whether shortcuts must give real estimators. Few cached predictors take logarithms."""
        wants_one = self.returns_estimator or "predict_log_proba" in self.predicts
        return wants_one or not reads_predictions_only(self.scorer)

    @property
    def per_class(self) -> bool:
        """Whether a model may be asked for a probability or a decision value for each class."""
        return may_read_classes(self.scorer) or any(name != "predict" for name in self.predicts)

    @property
    def excluded_shortcuts(self) -> frozenset[str]:
        """The shortcuts that cannot read this problem's folds."""
        return frozenset()

    def fold(self, split: Split, candidate: Any = None) -> Fold:
        """A candidate's own parameters may say that X is a precomputed kernel."""
        estimator = self.estimator if candidate is None else candidate
        stopping = Stopping(split[2], self.patience) if self.patience else None
        return Fold(self.data, split[0], split[1], estimator, stopping)

    def score(
        self, model: Any, X: Any, y: Any, scorer: Any, params: Params, error_score: float | str
    ) -> Scores:
        """Score a fitted model on some rows, as scikit-learn does."""
        return score(model, X, y, scorer, params, error_score)

    def rows(self, chosen: Any) -> Rows:
        """A splitter's list, mask or indices as row numbers that are sure to be in range."""
        n_rows = count_rows(self.data.X)
        is_indices = isinstance(chosen, np.ndarray) and chosen.dtype == np.intp and chosen.ndim == 1
        if is_indices and chosen.size and chosen.min() >= 0 and chosen.max() < n_rows:
            return np.ascontiguousarray(chosen)
        if not isinstance(chosen, slice):
            chosen = np.asarray(chosen) if len(chosen) else slice(0)
        return np.arange(n_rows)[chosen]


class Hook(Protocol):
    """Surrounds one plain fit and its scoring, to call scikit-learn's callbacks."""

    def __call__(self, estimator: Any, fold: Fold) -> AbstractContextManager[None]: ...


def count_columns(X: Any) -> int:
    """Return the number of values in a row, or 1 if X has no columns."""
    shape = getattr(X, "shape", ())
    return int(np.prod(shape[1:])) if len(shape) > 1 else 1


def count_bytes(X: Any) -> int:
    """Return the size of the buffers. A Python object, such as a text, counts as one pointer."""
    if sparse.issparse(X):
        return int(X.nnz * (X.dtype.itemsize + 4))
    if hasattr(X, "estimated_size"):  # polars
        return int(X.estimated_size())
    if hasattr(X, "columns") and hasattr(X, "iloc"):  # pandas; memory_usage is slow on wide frames
        return len(X) * sum(getattr(dtype, "itemsize", 8) for dtype in X.dtypes)
    return int(getattr(X, "nbytes", 8 * count_rows(X)))
