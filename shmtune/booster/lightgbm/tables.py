"""Reads blocks of columns from any input as LightGBM sees them: float64, with NaN for missing."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.recipe import lightgbm_version

_WHOLE = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_FLOATS = {"float32", "float64"}
_NUMBERS = _WHOLE | _FLOATS | {"bool", "float16"}
_LABELS = {"string", "integer", "floating", "boolean"}  # of categories that a model's text keeps

# Bins are dense. Past this many cells for each stored one, LightGBM's sparse bins are better.
_MAX_CELLS_PER_ENTRY = 50
_FEW_CELLS = 2**22


class Table:
    """Reads columns from a matrix that LightGBM accepts.

    Making one checks the matrix's type and reads no values. It raises `UnsupportedFit` for types
    that are not covered. A table that is `like` another codes its categories as that one does.
    """

    def __init__(self, X: Any, like: "Table | None" = None) -> None:
        pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
        self.X = X
        self._categories: dict[int, Any] = {}
        if type(X) in (np.ndarray, np.memmap):
            self._read, kinds, known = self._read_array, {X.dtype}, _NUMBERS
        elif sparse.issparse(X):
            self._read, kinds, known = self._read_sparse, {X.dtype}, _FLOATS
        elif pandas and type(X) is pandas.DataFrame:
            self._read, kinds = self._read_pandas, set(X.dtypes)
            known = _NUMBERS | {"boolean", "category"}
            listed = enumerate(X.dtypes)
            self._categories = {j: kind.categories for j, kind in listed if kind.name == "category"}
        elif polars and type(X) is polars.DataFrame and lightgbm_version() >= (4, 7):
            self._read, kinds, known = self._read_polars, set(X.dtypes), _WHOLE | _FLOATS
        else:
            raise UnsupportedFit(
                f"X of type {type(X).__name__} is not covered; pass an array or a pandas frame"
            )
        if len(X.shape) != 2 or 0 in X.shape:
            raise UnsupportedFit(f"X has shape {X.shape}, and must have rows and columns")
        self.n_rows, self.n_columns = X.shape
        if unknown := {str(kind) for kind in kinds if str(kind).lower() not in known}:
            raise UnsupportedFit(f"values of dtype {min(unknown)} are not covered")
        if any(each.inferred_type not in _LABELS for each in self._categories.values()):
            raise UnsupportedFit("a column's categories are neither strings nor numbers")
        if sparse.issparse(X):
            self._check_sparse()
        if like is not None:
            if (self.n_columns, *self._categories) != (like.n_columns, *like._categories):
                raise UnsupportedFit("the rows to predict have other columns")
            self._categories = like._categories

    @property
    def is_read_by_entries(self) -> bool:
        """Whether LightGBM reads each row's stored entries first, and its zeros afterwards."""
        return sparse.issparse(self.X) and not isinstance(self.X, sparse.csc_matrix)

    def read(self, columns: NDArray[np.intp], out: NDArray[np.float64]) -> None:
        """Write these ascending columns to `out`, which is shaped (columns, rows)."""
        self._read(columns, out)

    def _check_sparse(self) -> None:
        if self.X.format not in ("csr", "csc"):
            raise UnsupportedFit(f"a {self.X.format} matrix is not covered")
        if self.n_rows * self.n_columns > max(_MAX_CELLS_PER_ENTRY * self.X.nnz, _FEW_CELLS):
            raise UnsupportedFit("X is too sparse: under 2% of its cells are stored")

    def _read_array(self, columns: NDArray[np.intp], out: NDArray[np.float64]) -> None:
        kind = self.X.dtype if self.X.dtype.name in _FLOATS else np.float32
        for start in range(0, self.n_rows, 1024):  # a piece is turned while it is in the cache
            piece = self.X[start : start + 1024, columns].astype(kind, copy=False)
            out[:, start : start + 1024] = piece.T

    def _read_sparse(self, columns: NDArray[np.intp], out: NDArray[np.float64]) -> None:
        entries = self.X[:, columns].tocoo()
        out[:] = 0
        out[entries.col, entries.row] = 1
        if np.count_nonzero(out) != entries.nnz:
            raise UnsupportedFit("the sparse X stores an entry twice; call X.sum_duplicates()")
        out[entries.col, entries.row] = entries.data

    def _read_pandas(self, columns: NDArray[np.intp], out: NDArray[np.float64]) -> None:
        for column, row in zip(columns.tolist(), out, strict=True):
            values = self.X.iloc[:, column]
            if column in self._categories:
                codes = values.array.set_categories(self._categories[column]).codes
                row[:] = np.where(codes < 0, np.nan, codes)
            elif isinstance(values.dtype, np.dtype):
                row[:] = values.to_numpy()
            else:
                row[:] = values.to_numpy(np.float64, na_value=np.nan)

    def _read_polars(self, columns: NDArray[np.intp], out: NDArray[np.float64]) -> None:
        for column, row in zip(columns.tolist(), out, strict=True):
            row[:] = self.X.to_series(column).cast(sys.modules["polars"].Float64).to_numpy()
