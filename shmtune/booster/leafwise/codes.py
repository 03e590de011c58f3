"""Writes one column's codes into the matrix that holds all rows of a fold."""

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.layout import Bins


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
    shape, record = bins.shape, bins.columns[column]
    tile, lane = divmod(column, shape.tile)
    first = tile * shape.n_train * shape.tile + lane
    matrix = bins.train.view(np.uint8 if shape.code_bytes == 1 else np.uint16)
    matrix[first :: shape.tile][: shape.n_train] = codes
    counts = np.bincount(codes[:n_train], minlength=height)
    common = int(counts.argmax()) if common is None else common
    record["start"], record["n_bins"] = first * shape.code_bytes, height - has_missing
    record["has_missing"], record["categorical"] = has_missing, categorical
    record["common"], record["n_uncommon"] = common, n_train - counts[common]
