"""Finds the columns that alone give the target away."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

_MOST_CELLS, _MOST_ROWS, _LEAST_ROWS = 5_000_000, 20_000, 30
# Of the target's variance. With two even classes, the first is 19 right answers in 20.
_OF_CLASSES, _OF_NUMBERS = 0.78, 0.95


def sample_mask(y: NDArray[Any], has_classes: bool, n_columns: int) -> NDArray[np.bool_]:
    """Return a mask of the rows to look at. Rare classes keep more than their share."""
    wanted = min(_MOST_ROWS, max(_MOST_CELLS // max(n_columns, 1), 1000))
    chances: Any = wanted / len(y)
    if has_classes:
        chances = np.maximum(chances, wanted / 20 / (y.max() + 1) / np.bincount(y)[y])
    return np.random.default_rng(0).random(len(y)) < chances


def giveaways(
    X: Any, y: NDArray[Any], has_classes: bool, columns: Mapping[str, Sequence[int]]
) -> list[str]:
    """Return the columns in whose order neighbouring rows have nearly the same target."""
    if len(y) < _LEAST_ROWS or np.ptp(y) == 0:
        return []
    shuffled = np.random.default_rng(0).permutation(len(y))  # or ties would keep the file's order
    target = (y if has_classes else rankdata(y))[shuffled]
    chance = 1 - np.sum(np.square(np.bincount(y) / len(y))) if has_classes else 2 * target.var()
    most = chance * (1 - (_OF_CLASSES if has_classes else _OF_NUMBERS))
    X = sparse.csc_array(X) if sparse.issparse(X) else pd.DataFrame(X, copy=False)

    def gives_away(place: int) -> bool:
        steps = np.diff(target[np.argsort(_values(X, place)[shuffled], kind="stable")])
        return bool(np.mean(steps != 0 if has_classes else steps**2) <= most)

    return [name for name, places in columns.items() if any(map(gives_away, places))]


def _values(X: Any, place: int) -> NDArray[Any]:
    if sparse.issparse(X):
        return X[:, [place]].toarray().ravel()
    column = X.iloc[:, place]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return pd.factorize(column, sort=True)[0]
