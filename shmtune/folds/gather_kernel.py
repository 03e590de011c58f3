"""The compiled copy behind `Gather`, for layouts that `np.take` would first copy whole."""

from typing import Any

from numba import njit
from numpy.typing import NDArray

BLOCK = 64  # rows


@njit(cache=True, nogil=True)
def gather_rows(source: NDArray[Any], rows: NDArray[Any], out: NDArray[Any]) -> None:
    """Copy `rows` of `source` straight into shared `out`, with no private copy between."""
    if abs(source.strides[1]) <= abs(source.strides[0]):
        for i in range(len(rows)):
            row, target = source[rows[i]], out[i]
            for j in range(len(row)):
                target[j] = row[j]
        return
    # Columns are contiguous: transpose in blocks, so that both sides stay in cache.
    for first in range(0, len(rows), BLOCK):
        for j in range(source.shape[1]):
            for i in range(first, min(first + BLOCK, len(rows))):
                out[i, j] = source[rows[i], j]
