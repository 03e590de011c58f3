"""Splits a command's rows: into folds for the search, and rows that it never scores."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]
Splits = list[Split]

_PARTS = 5  # of a table, of which one is set aside
_ENOUGH_ASIDE = 20_000  # rows
_MANY_GROUPS = 2000  # above which `StratifiedGroupKFold` takes seconds


@dataclass(frozen=True)
class Splitter:
    """Splits rows so that groups stay whole, classes in proportion, and later rows are scored."""

    y: NDArray[Any]
    has_classes: bool
    seed: int
    groups: NDArray[Any] | None = None
    times: NDArray[Any] | None = None

    def most_folds(self, rows: Rows) -> int:
        """Return the most folds that these rows allow.

        With classes, that is the most that leave two of them in every fold.
        """
        y = self.y[rows]
        if self.times is not None:
            return min(len(np.unique(self.times[rows])) - 1, len(rows) // 4)
        if not self.has_classes:
            return len(y) // 2 if self.groups is None else len(np.unique(self.groups[rows]))
        if self.groups is not None:
            y = np.unique(self.groups[rows] * (y.max() + 1) + y) % (y.max() + 1)
        return int(np.sort(np.bincount(y, minlength=2))[-2])

    def folds(self, rows: Rows, n_folds: int) -> Splits:
        """Return that many folds of these rows. In time order, they score the later half."""
        if self.times is not None:
            return self._in_time(rows, np.linspace(0.5, 1, n_folds + 1)[:-1])
        return list(self._shuffled(rows, n_folds))

    def aside(self, rows: Rows) -> Split | None:
        """Return the rest and a fifth of the rows, or fewer of very many. None if too few."""
        n_parts = min(max(_PARTS, self._worth(rows) // _ENOUGH_ASIDE), self.most_folds(rows))
        if n_parts < 2:
            return None
        if self.times is not None:
            return next(iter(self._in_time(rows, np.array([1 - 1 / max(n_parts, _PARTS)]))), None)
        return next(self._shuffled(rows, n_parts))

    def enough(self, folds: Splits, n_rows: float) -> Splits:
        """Return as few of the folds as score that many rows. In time order, the latest."""
        count = math.ceil(n_rows / max(min(self._worth(test) for _, test in folds), 1))
        return folds[:count] if self.times is None else folds[-count:]

    def _worth(self, rows: Rows) -> int:
        """Count the rows, but no more than ten for each that is outside the largest class."""
        if not self.has_classes or not len(rows):
            return len(rows)
        return min(len(rows), 10 * (len(rows) - int(np.bincount(self.y[rows]).max())))

    def _shuffled(self, rows: Rows, n_folds: int) -> Iterator[Split]:
        """Files are often sorted."""
        y, options = self.y[rows], {"shuffle": True, "random_state": self.seed}
        kind = StratifiedKFold if self.has_classes else KFold
        groups: Any = None
        owners = np.arange(len(rows))
        if self.groups is not None:
            _, firsts, groups = np.unique(self.groups[rows], return_index=True, return_inverse=True)
            if self.has_classes and len(firsts) > _MANY_GROUPS:
                y, groups, owners = y[firsts], None, groups  # each group counts as its first row
            elif self.has_classes:
                # Before scikit-learn 1.8, its own shuffle parts the groups from their classes.
                order = np.random.RandomState(self.seed).permutation(len(firsts))
                kind, groups, options = StratifiedGroupKFold, np.argsort(order)[groups], {}
            else:
                kind = GroupKFold
        made = kind(n_folds, **options).split(y, y, groups)
        for _ in range(n_folds):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The least populated class")  # see `common_rows`
                is_tested = np.isin(owners, next(made)[1])
            yield rows[~is_tested], rows[is_tested]

    def _in_time(self, rows: Rows, shares: NDArray[Any]) -> Splits:
        """Cut the rows near these shares, between two times, and score each part on its past."""
        assert self.times is not None
        times = self.times[rows]
        distinct, counts = np.unique(times, return_counts=True)
        before = np.cumsum(counts)[:-1] / len(rows)
        cuts = np.unique([distinct[1 + np.abs(before - share).argmin()] for share in shares])
        splits = []
        for start, end in pairwise([*cuts, math.inf]):
            train, test = rows[times < start], rows[(start <= times) & (times < end)]
            if self.groups is not None:
                train = train[~np.isin(self.groups[train], self.groups[test])]
            splits.append((train, test))
        return [(train, test) for train, test in splits if len(train)]


def common_rows(y: NDArray[Any], splits: Splits) -> NDArray[np.bool_]:
    """Return a mask of the rows whose class is on both sides of every split.

    Metrics cannot score the other classes.
    """
    n_classes = int(y.max()) + 1
    sides = [np.bincount(y[rows], minlength=n_classes) > 0 for split in splits for rows in split]
    return np.all(sides, axis=0)[y]


def within(splits: Splits, kept: NDArray[np.bool_]) -> Splits:
    """Return the same splits, for a table of the kept rows alone."""
    places = np.cumsum(kept) - 1
    return [(places[train[kept[train]]], places[test[kept[test]]]) for train, test in splits]


def mask_of(rows: Rows, n_rows: int) -> NDArray[np.bool_]:
    """Return the rows as a mask, which every kind of table takes."""
    return np.bincount(rows, minlength=n_rows) > 0
