"""One pass over the rows: it checks them, and measures what the learning rate is set from."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.linear.crew import Crew
from shmtune.linear.kernel import Vector, entry, inlined

ROW = np.dtype([("digest", "u8"), ("squares", "f8"), ("nonzeros", "i8")])


class Matrix(NamedTuple):
    """A CSR matrix's own buffers. All are read-only, so that one compiled kernel serves any."""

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
    view = np.require(array, requirements="CA").view()
    view.flags.writeable = False
    return view


def survey(matrix: Matrix, y: Vector, crew: Crew) -> Vector:
    """A `ROW` for each row. Rows with equal non-zeros and targets have equal digests."""
    bounds = np.append(0, np.append(matrix.indptr, min(len(matrix.data), len(matrix.indices))))
    rows = np.empty(len(y), ROW)
    rows["digest"] = (y + 0.0).view(np.uint64)  # the sum makes -0.0 into 0.0

    def measure(part: slice) -> bool:
        return _measure(matrix, part.start, rows[part])

    whole = len(matrix.indptr) == len(y) + 1 and (np.diff(bounds) >= 0).all()
    if not (whole and all(crew.share(measure, len(y)))):
        raise ValueError(
            "X is not a valid CSR matrix: an index lies outside its shape. "
            "X.check_format() says which."
        )
    return rows


@entry
def _measure(matrix: Matrix, first: int, rows: Vector) -> bool:
    inside = True
    for k in range(len(rows)):
        start, stop = matrix.indptr[first + k], matrix.indptr[first + k + 1]
        data, indices = matrix.data[start:stop], matrix.indices[start:stop]
        digest, squares, nonzeros = _scramble(rows[k].digest), 0.0, 0
        for i in range(len(data)):
            x, feature = np.float64(data[i]), np.uint64(indices[i])
            inside &= feature < np.uint64(matrix.n_features)
            # A sum, so that the order of the entries does not matter.
            term = _scramble(np.float64(x).view(np.uint64) ^ _scramble(feature + np.uint64(1)))
            digest += term * np.uint64(x != 0)
            squares += x * x
            nonzeros += x != 0
        rows[k].digest, rows[k].squares, rows[k].nonzeros = digest, squares, nonzeros
    return inside


@inlined
def _scramble(bits: Any) -> Any:
    half, odd = np.uint64(32), np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
    bits = (bits ^ bits >> half) * odd
    bits = (bits ^ bits >> half) * odd
    return bits ^ bits >> half
