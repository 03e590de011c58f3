"""The fits that a meta-estimator makes inside a fold, each as a fold of its own.

Rows are given by their numbers in the outer fold: its training rows come first, then its test rows.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import indexable

from shmtune.folds.fold import Data, Fold, Rows, take
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params


@dataclass
class RecordedFit:
    """One inner fit, and the predictions that are asked of its model."""

    rows: Rows
    y: Any
    params: Params
    asked: list[Rows] = field(default_factory=list)  # each set lies on one side of the outer fold
    responses: set[str] = field(default_factory=set)  # the names of the methods that are called

    def note(self, response: str, rows: Rows) -> None:
        """Add a call of the model's method on these rows."""
        self.responses.add(response)
        if self.place_of(rows) is None:
            self.asked.append(rows)

    def place_of(self, rows: Rows) -> slice | None:
        """Return where one set of rows lies among all that were asked about."""
        start = 0
        for each in self.asked:
            if np.array_equal(each, rows):
                return slice(start, start + len(rows))
            start += len(each)
        return None

    def has_rows_of(self, other: "RecordedFit") -> bool:
        """Tell whether both are fitted on the same rows, and asked about the same rows."""
        own, others = [self.rows, *self.asked], [other.rows, *other.asked]
        return len(own) == len(others) and all(map(np.array_equal, own, others))


def count_sides(fold: Fold) -> tuple[int, int]:
    """Return the numbers of training and test rows, without slicing for that."""
    if fold.whole:
        return len(fold.train), len(fold.test)
    return count_rows(fold.X_train), count_rows(fold.X_test)


class InnerFold(Fold):
    """Trains on one inner fit's rows. Its test rows are all those that the model is asked about.

    It is never scored, and so has no `y_test`.
    """

    def __init__(self, outer: Fold, fit: RecordedFit, number: int, may_be_whole: bool) -> None:
        train, test = fit.rows, np.concatenate(fit.asked)
        if outer.whole:
            rows = np.concatenate([outer.train, outer.test])
            train, test = rows[train], rows[test]
        super().__init__(Data(outer.data.X, None, {}, {}), train, test, outer._estimator)
        self._outer, self._fit, self._place = outer, fit, (number, may_be_whole)
        self.number = (outer.number + 1 << 32) + number  # so that each inner fit has its own seed
        self.whole, self.on_draw = outer.whole and may_be_whole, outer.on_draw
        self.y_train, self.fit_params = fit.y, dict(fit.params)

    @cached_property
    def X_train(self) -> Any:
        if self._outer.whole:
            return take(self.data.X, self.train)
        return self._outer_rows(self._fit.rows)

    @cached_property
    def X_test(self) -> Any:
        if self._outer.whole:
            return take(self.data.X, self.test)
        return _stack([self._outer_rows(rows) for rows in self._fit.asked])

    def original(self) -> Fold:
        return InnerFold(self._outer, self._fit, *self._place)

    def _outer_rows(self, rows: Rows) -> Any:
        X, n_train = self._outer.X_train, count_rows(self._outer.X_train)
        if len(rows) and rows[0] >= n_train:
            X, rows = self._outer.X_test, rows - n_train
        return X if np.array_equal(rows, np.arange(count_rows(X))) else take(indexable(X)[0], rows)


def _stack(blocks: Sequence[Any]) -> Any:
    first, pandas, polars = blocks[0], sys.modules.get("pandas"), sys.modules.get("polars")
    if len(blocks) == 1:
        return first
    if len({(type(X), str(getattr(X, "dtype", "")), X.shape[1:]) for X in blocks}) == 1:
        if type(first) is np.ndarray:
            return np.concatenate(blocks)
        if sparse.issparse(first):
            return sparse.vstack(blocks, format=first.format)
        if pandas and type(first) is pandas.DataFrame:
            if all(X.dtypes.equals(first.dtypes) for X in blocks):
                return pandas.concat(blocks)
        elif polars and type(first) is polars.DataFrame:
            return polars.concat(blocks)
    raise TypeError("the training rows and the test rows cannot be joined")
