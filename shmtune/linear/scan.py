"""Checks the rows in one pass, and measures what the learning rate is set from."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.linear.records import OUTSIDE, REPEATS, Vector
from shmtune.linear.threads import ThreadGroup

ROW = np.dtype([("digest", "u8"), ("squares", "f8"), ("nonzeros", "i8")])


class Matrix(NamedTuple):
    """Holds a CSR matrix's own buffers, read-only, so that one compiled kernel serves any."""

    data: Vector
    indices: Vector
    indptr: Vector
    n_features: int

    @classmethod
    def of(cls, X: Any) -> "Matrix":
        parts = (X.data, X.indices, X.indptr.astype(np.int64, copy=False))
        data, indices, indptr = map(read_only, parts)
        return cls(data, indices, indptr, int(X.shape[1]))


def read_only(array: Vector) -> Vector:
    """Return a read-only view that is contiguous and aligned, copying only if it must."""
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def scan_rows(X: Any, y: Vector, threads: ThreadGroup) -> tuple[Matrix, Vector]:
    """Return the matrix to train on and a `ROW` for each row, or raise if `X` is invalid.

    Rows with equal values and targets get equal digests.
    """
    from shmtune.linear.scan_kernel import measure_rows

    matrix = Matrix.of(X)
    bounds = np.append(0, np.append(matrix.indptr, min(len(matrix.data), len(matrix.indices))))
    rows = np.empty(len(y), ROW)
    rows["digest"] = (y + 0.0).view(np.uint64)  # the sum makes -0.0 into 0.0

    def measure(part: slice) -> int:
        table = np.empty(8 * np.diff(matrix.indptr).max(), matrix.indices.dtype)
        return measure_rows(matrix, part.start, rows[part], table)

    whole = len(matrix.indptr) == len(y) + 1 and (np.diff(bounds) >= 0).all()
    found = max(threads.share(measure, len(y))) if whole else OUTSIDE
    if found == OUTSIDE:
        raise ValueError(
            "X is not a valid CSR matrix: an index lies outside its shape. "
            "X.check_format() says which."
        )
    if found == REPEATS:  # apart, a feature's entries understate the norm that bounds a step
        X = X.copy()
        X.sum_duplicates()
        return scan_rows(X, y, threads)
    return matrix, rows
