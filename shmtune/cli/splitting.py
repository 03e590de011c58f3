"""Makes the folds of a command's search, in which every class is trained on and scored."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

Rows = NDArray[np.intp]
Splits = list[tuple[Rows, Rows]]


def most_folds(y: NDArray[Any], groups: NDArray[Any] | None, has_classes: bool) -> int:
    """Return the most folds that the rows or groups allow.

    With classes, that is the most that leave two of them in every fold.
    """
    if not has_classes:
        return len(y) // 2 if groups is None else len(np.unique(groups))
    if groups is not None:
        y = np.unique(np.column_stack([y, groups]), axis=0)[:, 0]
    return int(np.sort(np.bincount(y))[-2])


def make_folds(
    y: NDArray[Any], groups: NDArray[Any] | None, has_classes: bool, n_folds: int, seed: int
) -> Splits:
    """Return folds that keep groups whole and classes in proportion.

    They are shuffled, since files are often sorted.
    """
    if groups is None:
        kind = StratifiedKFold if has_classes else KFold
    else:
        kind = StratifiedGroupKFold if has_classes else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # see `common_rows`
        return list(kind(n_folds, shuffle=True, random_state=seed).split(y, y, groups))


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
