"""Tells copies of a row from rows that are equal by chance, and joins rows into groups."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Codes = NDArray[np.intp]

FIRST_COLUMNS = 20  # in which most tables already have no two equal rows
_LARGEST_GROUP = 0.25  # of the rows; a larger one would be most of a fold


def row_hashes(X: Any, n_columns: int | None = None, shuffled: bool = False) -> pd.Series:
    """Return a number for each row, which is equal where the first `n_columns` are.

    With `shuffled`, each column is first put in an order of its own.
    """
    random, n_rows = np.random.default_rng(0), X.shape[0]
    if sparse.issparse(X):
        cells = sparse.coo_array(X)
        rows = random.integers(n_rows, size=cells.nnz) if shuffled else cells.row
        terms = pd.util.hash_array(pd.util.hash_array(cells.data) + cells.col.astype(np.uint64))
        np.add.at(hashes := np.zeros(n_rows, np.uint64), rows, terms * (cells.data != 0))
        return pd.Series(hashes)
    hashes = np.zeros(n_rows, np.uint64)
    for _, column in pd.DataFrame(X, copy=False).iloc[:, :n_columns].items():
        own = pd.util.hash_pandas_object(column, index=False).to_numpy()
        hashes = pd.util.hash_array(hashes) + (random.permutation(own) if shuffled else own)
    return pd.Series(hashes)


def count_repeats(hashes: pd.Series) -> int:
    """Return the number of rows that equal an earlier one."""
    return int(hashes.duplicated().sum())


def groups_of(values: pd.Series) -> Codes:
    """Number the distinct values. A row without a value is a group of its own."""
    groups = pd.factorize(values)[0]
    alone = groups < 0
    groups[alone] = groups.max() + 1 + np.arange(alone.sum())
    return groups


def joined(groups: Codes | None, more: Codes) -> Codes | None:
    """Return groups that keep both kinds whole, or None if one would be too large for a fold."""
    largest = _LARGEST_GROUP * len(more)
    if groups is not None:
        largest, size = max(largest, np.bincount(groups).max()), groups.max() + more.max() + 2
        ends = groups, groups.max() + 1 + more
        links = sparse.coo_array((np.ones(len(more)), ends), (size, size))
        more = connected_components(links, directed=False)[1][groups].astype(np.intp)
    return more if np.bincount(more).max() <= largest else None
