"""Turns values into codes, in the one matrix that holds all rows of a fold."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.layout import Bins, BinsShape
from shmtune.booster.state import Array
from shmtune.compiled.jit import entry


def find_codes(
    values: Array, edges: Array, first: int, step: int, nan_code: int, out: NDArray[np.uint16]
) -> None:
    """Write `first` plus `step` for each of the ascending edges that lies below a value.

    The values are contiguous float64, and NaN gets `nan_code`.
    """
    padded = np.full(1 << len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    _search(values, padded, int(first), int(step), int(nan_code), out)


@entry
def _search(values: Array, edges: Array, first: int, step: int, nan_code: int, out: Array) -> None:
    for start in range(0, len(values), 2048):
        piece, below = values[start : start + 2048], out[start : start + 2048]
        for i in range(len(piece)):
            below[i] = 0
        half = len(edges) // 2
        while half:  # all values take each step together, so no load waits
            middles = edges[half - 1 :: 2 * half]
            for i in range(len(piece)):
                below[i] = 2 * below[i] + (middles[below[i]] < piece[i])
            half //= 2
        for i in range(len(piece)):
            below[i] = first + step * below[i] if piece[i] == piece[i] else nan_code


def store_column(
    bins: Bins,
    column: int,
    codes: NDArray[np.uint16],
    n_train: int,
    height: int,
    has_missing: bool,
    categorical: bool,
    common: int | None = None,
) -> None:
    """Store the codes of all rows, of which the first `n_train` are below `height`.

    If the column `has_missing`, code 0 stands for that, and a split may send it either way.
    `common` names the common code, where a library has its own idea of it.
    """
    record, codes_of(bins, column)[:] = bins.columns[column], codes
    counts = np.bincount(codes[:n_train], minlength=height)
    common = int(counts.argmax()) if common is None else common
    record["start"], record["n_bins"] = _start(bins.shape, column), height - has_missing
    record["has_missing"], record["categorical"] = has_missing, categorical
    record["common"], record["n_uncommon"] = common, n_train - counts[common]


def codes_of(bins: Bins, column: int) -> NDArray[Any]:
    """Return a view of one column's codes, by row."""
    shape = bins.shape
    matrix = bins.train.view(np.uint8 if shape.code_bytes == 1 else np.uint16)
    return matrix[_start(shape, column) // shape.code_bytes :: shape.tile][: shape.n_train]


def with_more_rows(bins: Bins, rows: NDArray[np.intp]) -> Bins:
    """Return a private copy of the bins, with these rows once more at its end."""
    n_rows = bins.shape.n_train
    longer = Bins.private(replace(bins.shape, n_train=n_rows + len(rows)))
    longer.columns[:] = bins.columns
    for column, record in enumerate(longer.columns):
        given, out = codes_of(bins, column), codes_of(longer, column)
        record["start"], out[:n_rows], out[n_rows:] = (
            _start(longer.shape, column),
            given,
            given[rows],
        )
    return longer


def _start(shape: BinsShape, column: int) -> int:
    tile, lane = divmod(column, shape.tile)
    return (tile * shape.n_train * shape.tile + lane) * shape.code_bytes
