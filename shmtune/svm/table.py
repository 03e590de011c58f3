"""The rows of a fit and of its predictions, and the products and distances that kernels share."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy import sparse

from shmtune.records import Activity, ProgressCallback
from shmtune.svm.kernels.products import write_measures, write_squares
from shmtune.svm.kernels.state import POINTS, Record
from shmtune.svm.recipe import TILE, Array, Uncovered, padded

Allocate = Callable[[tuple[int, int], Any], Array]  # zeros of this shape and dtype

TRAINING = "training"  # names the training rows among those that are scored
_DDOT = get_cython_function_address("scipy.linalg.cython_blas", "ddot")
_ROWS_MEASURED = 16  # together, so that they stay in the CPU's cache
_ROWS_MULTIPLIED = 512


class Points:
    """Rows of float64, dense and C-ordered or CSR, in the arrays that kernels read."""

    def __init__(self, X: Any) -> None:
        self.n_rows, self.n_columns = X.shape
        self.is_sparse = sparse.issparse(X)
        self.arrays: dict[str, Array] = {"values": X}
        if self.is_sparse:
            X = X.sorted_indices()
            X = sparse.csr_array((X.data, X.indices, X.indptr), X.shape)  # forgets stale flags
            if not X.has_canonical_format:
                raise Uncovered(
                    "the sparse matrix holds an entry twice; call X.sum_duplicates() first"
                )
            starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.uint32)
            self.arrays = {"values": X.data, "starts": starts, "columns": columns}

    @property
    def terms(self) -> float:
        """The number of values in an average row."""
        return self.arrays["values"].size / self.n_rows

    def record(self) -> Record:
        """Return the rows as the kernels of this process see them."""
        shape = {"n_rows": self.n_rows, "n_columns": self.n_columns, "is_sparse": self.is_sparse}
        has_products = "products" in self.arrays
        return Record(POINTS, **shape, ddot=_DDOT, has_products=has_products, **self.arrays)

    def rows(self, chosen: Array) -> Any:
        """Return some of the rows as a matrix."""
        own, shape = self.arrays, (self.n_rows, self.n_columns)
        if not self.is_sparse:
            return own["values"][chosen]
        places = own["columns"].astype(np.int32), own["starts"].astype(np.int32)
        return sparse.csr_array((own["values"], *places), shape)[chosen]


class TrainingPoints(Points):
    """Rows that also have what a row of the kernel matrix is computed from."""

    def __init__(self, X: Any) -> None:
        super().__init__(X)
        squares, record = np.zeros(padded(self.n_rows)), self.record()
        write_squares(record.address, squares[: self.n_rows])
        self.arrays |= {"squares": squares, "lengths": np.sqrt(squares)}
        if self.is_sparse:
            by_column = X.tocsc()
            self.arrays["across"] = by_column.data
            self.arrays["column_starts"] = by_column.indptr.astype(np.int64)
            self.arrays["column_rows"] = by_column.indices.astype(np.uint32)

    def lay_out_tiles(self) -> None:
        """Let each row's products be summed when it is needed."""
        X, whole = self.arrays["values"], self.n_rows // TILE
        tiles = np.zeros((padded(self.n_rows) // TILE, self.n_columns, TILE))
        tiles[:whole] = X[: whole * TILE].reshape(whole, TILE, self.n_columns).transpose(0, 2, 1)
        tiles[whole:, :, : self.n_rows % TILE] = X[whole * TILE :].T
        self.arrays["across"] = tiles

    def multiply(self, allocate: Allocate, on_progress: ProgressCallback) -> None:
        """Have BLAS sum the products of all rows now, which is sooner if they are wide."""
        X, n_rows = self.arrays["values"], self.n_rows
        products = allocate((n_rows, padded(n_rows)), np.float64)
        for top in range(0, n_rows, _ROWS_MULTIPLIED):
            on_progress(Activity.COLUMNS, top, n_rows)
            end = min(top + _ROWS_MULTIPLIED, n_rows)
            with np.errstate(all="ignore"):  # a kernel that overflows is declined later
                np.matmul(X[top:end], X[:end].T, out=products[top:end, :end])
            products[:top, top:end] = products[top:end, :top].T
        self.arrays["products"] = products


@dataclass
class Table:
    """The training rows, other rows to predict, and what has been worked out between them."""

    training: TrainingPoints
    places: Array  # in `training`, of the rows as they were given
    scored: dict[Hashable, Points]
    # By the name of the scored rows, and whether they are distances or products.
    measures: dict[tuple[Hashable, bool], Array] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any, scored: Mapping[Any, Any], labels: Any = None) -> "Table":
        """Take matrices that scikit-learn has checked. `prepare` must follow.

        Rows with equal labels become neighbours, so that a pair of classes reads little memory.
        That changes no result, even of a fit with other labels.
        """
        if any(sparse.issparse(each) != sparse.issparse(X) for each in scored.values()):
            raise Uncovered("only some of the rows are sparse")
        places = np.arange(X.shape[0])
        if labels is not None:
            order = np.argsort(np.asarray(labels).reshape(len(places)), kind="stable")
            X, places = X[order], np.argsort(order)
        training, others = TrainingPoints(X), {name: Points(rows) for name, rows in scored.items()}
        return cls(training, places, {TRAINING: training} | others)

    def prepare(self, allocate: Allocate | None, on_progress: ProgressCallback) -> "Table":
        """Get ready for fits. With `allocate`, all products of dense rows are summed now."""
        if self.training.is_sparse:
            return self
        if allocate:
            self.training.multiply(allocate, on_progress)
        else:
            self.training.lay_out_tiles()
        return self

    def measure(
        self, name: Hashable, is_distance: bool, allocate: Allocate, on_progress: ProgressCallback
    ) -> None:
        """Work out the exact distances or products between the named rows and the training rows."""
        training, scored = self.training, self.scored[name]
        records, differences = (training.record(), scored.record()), np.empty(scored.n_columns)
        out = allocate((training.n_rows, scored.n_rows), np.float64)
        for first in range(0, training.n_rows, _ROWS_MEASURED):
            on_progress(Activity.COLUMNS, first, training.n_rows)
            part = out[first : first + _ROWS_MEASURED]
            addresses = (each.address for each in records)
            write_measures(*addresses, is_distance, first, differences, part)
        self.measures[name, is_distance] = out
