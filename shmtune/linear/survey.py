"""One pass over the rows: it checks them, and measures what the learning rate is set from."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.linear.crew import Crew
from shmtune.linear.records import Vector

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
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def survey(matrix: Matrix, y: Vector, crew: Crew) -> Vector:
    """A `ROW` for each row. Rows with equal non-zeros and targets have equal digests."""
    from shmtune.linear.survey_kernel import measure_rows

    bounds = np.append(0, np.append(matrix.indptr, min(len(matrix.data), len(matrix.indices))))
    rows = np.empty(len(y), ROW)
    rows["digest"] = (y + 0.0).view(np.uint64)  # the sum makes -0.0 into 0.0

    def measure(part: slice) -> bool:
        return measure_rows(matrix, part.start, rows[part])

    whole = len(matrix.indptr) == len(y) + 1 and (np.diff(bounds) >= 0).all()
    if not (whole and all(crew.share(measure, len(y)))):
        raise ValueError(
            "X is not a valid CSR matrix: an index lies outside its shape. "
            "X.check_format() says which."
        )
    return rows
