"""Measures how much a model relies on each column: how far shuffling it moves the predictions."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier

from shmtune.cli.columns import row_width

SAMPLE_ROWS = 300
_LEAST_ROWS = 4  # for each column
_BATCH_CELLS = 10_000_000


def importances(
    model: Any, X: Any, columns: Mapping[str, Sequence[int]], seconds: float
) -> dict[str, float]:
    """Return each column's share of the movement, largest first, in about so many seconds."""
    start, n_rows = time.monotonic(), X.shape[0]
    usual = _predict(model, X)
    affordable = seconds / max(time.monotonic() - start, 1e-6) * n_rows / max(len(columns), 1)
    random = np.random.default_rng(0)
    rows = random.permutation(n_rows)[: max(int(min(affordable, n_rows)), _LEAST_ROWS)]
    width = row_width(X)
    names, step = list(columns), max(int(_BATCH_CELLS / max(len(rows) * width, 1)), 1)
    moved = []
    for batch in (names[at : at + step] for at in range(0, len(names), step)):
        donors = random.integers(n_rows, size=len(rows))
        found = _predict(model, _swapped(X, rows, donors, [columns[name] for name in batch]))
        shifts = np.abs(found.reshape(len(batch), len(rows), -1) - usual[rows])
        is_label = is_classifier(model) and usual.shape[1] == 1
        moved += np.nanmean((shifts > 0 if is_label else shifts).sum(axis=2), axis=1).tolist()
    total = sum(moved) or 1
    return {names[at]: moved[at] / total for at in np.argsort(np.negative(moved), kind="stable")}


def _predict(model: Any, X: Any) -> NDArray[Any]:
    method = model.predict_proba if hasattr(model, "predict_proba") else model.predict
    return np.asarray(method(X), float).reshape(X.shape[0], -1)


def _swapped(X: Any, rows: NDArray[Any], donors: NDArray[Any], blocks: list[Sequence[int]]) -> Any:
    """Return the rows once for each block of places, with the donors' values in those places."""
    own, lent = np.tile(rows, len(blocks)), np.tile(donors, len(blocks))
    block_of = np.repeat(np.arange(len(blocks)), len(rows))
    if isinstance(X, pd.DataFrame):
        owners = {place: block for block, places in enumerate(blocks) for place in places}
        sources = (np.where(block_of == owners.get(at), lent, own) for at in range(X.shape[1]))
        columns = zip(X.items(), sources, strict=True)
        return pd.DataFrame({name: values.array.take(taken) for (name, values), taken in columns})
    cells = np.arange(len(own)), np.array([place for (place,) in blocks])[block_of]
    if not sparse.issparse(X):
        made = X[own]
        made[cells] = X[lent, cells[1]]
        return made
    is_swapped = sparse.csr_matrix((np.ones(len(own), X.dtype), cells), (len(own), X.shape[1]))
    return sparse.csr_matrix(X[own] - is_swapped.multiply(X[own]) + is_swapped.multiply(X[lent]))
