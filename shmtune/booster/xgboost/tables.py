"""Reads blocks of columns from any input as XGBoost sees them: float32, with NaN for missing."""

import sys
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import block_width
from shmtune.booster.xgboost.recipe import MAX_CODES, xgboost_version
from shmtune.versions import version_of

Block = NDArray[np.float32]
Rows = NDArray[np.intp]

_NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NUMBERS |= {"float32", "float64", "bool"}
_FRAME_NUMBERS = _NUMBERS | {"boolean"}  # in lower case, the nullable types have the same names

# Bins are dense. Past this many cells for each stored one, XGBoost's sparse index is better.
_MAX_CELLS_PER_ENTRY = 50
_FEW_CELLS = 2**22


class InputMatrix(ABC):
    """Reads columns from a matrix that XGBoost accepts.

    Making one checks the matrix's type, and reads no values.
    """

    def __init__(self, X: Any, missing: float | None) -> None:
        self.X, self.missing = X, missing
        self.names: tuple[str, ...] | None = None
        self.categories: dict[int, Any] = {}  # by column, for those that have them
        self.clamps = True  # as an `eval_set`, its outliers fall into the outer bins
        if len(X.shape) != 2 or 0 in X.shape:
            raise UnsupportedFit(f"X has shape {X.shape}, and must have rows and columns")
        self.n_rows, self.n_columns = X.shape

    def read(self, columns: slice, rows: Rows) -> Block:
        """Return a new array shaped (columns, rows)."""
        with np.errstate(over="ignore"):
            block = np.ascontiguousarray(self._read(columns, rows), np.float32)
        if np.isinf(block).any():
            raise UnsupportedFit("X holds inf, or a value too large for float32")
        if self.missing is not None:
            block[block == self.missing] = np.nan
        return block

    def may_exceed_a_byte(self) -> bool:
        """Tell whether a column may have missing values besides 256 bins of numbers."""
        if self.missing is None and not self._may_have_missing():
            return False
        if self.n_rows * self.n_columns > _FEW_CELLS:  # a closer look would hold up all workers
            return True
        rows, width = np.arange(self.n_rows), block_width(self.n_rows)
        for start in range(0, self.n_columns, width):
            block = self.read(slice(start, start + width), rows)
            if not all(_has_few_values(own[own == own]) for own in block if _has_nan(own)):
                return True
        return False

    def matches(self, other: "InputMatrix") -> bool:
        """Tell whether a model fitted on this reads the other's columns and codes unchanged."""
        mine, theirs = self.categories, other.categories
        return (
            (self.n_columns, self.names, self.clamps)
            == (other.n_columns, other.names, other.clamps)
            and mine.keys() == theirs.keys()
            and all(mine[j].dtype == theirs[j].dtype and mine[j].equals(theirs[j]) for j in mine)
        )

    @abstractmethod
    def _read(self, columns: slice, rows: Rows) -> NDArray[Any]: ...

    @abstractmethod
    def _may_have_missing(self) -> bool: ...

    def _name_columns(self, names: list[str]) -> None:
        if len(set(names)) < len(names) or set("[]<") & set("".join(names)):
            raise UnsupportedFit("column names repeat, or hold [, ] or <; rename those columns")
        self.names = tuple(names)


def open_table(X: Any, missing: float | None = None, categorical: bool = False) -> InputMatrix:
    """Return a reader for `X`, or raise `UnsupportedFit` if its type is not covered."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if type(X) in (np.ndarray, np.memmap):
        return _Array(X, missing)
    if sparse.issparse(X):
        return _Sparse(X, missing)
    if pandas and type(X) is pandas.DataFrame:
        return _Pandas(X, missing, categorical)
    if polars and type(X) is polars.DataFrame:
        return _Polars(X, missing)
    raise UnsupportedFit(
        f"X of type {type(X).__name__} is not covered; pass an array or a DataFrame"
    )


def knows_pandas_frames() -> bool:
    """Tell whether XGBoost recognises pandas' frames. XGBoost 3.1 misses those of pandas 3."""
    return xgboost_version() != (3, 1) or version_of(sys.modules["pandas"]) < (3, 0)


def _has_nan(values: NDArray[Any]) -> bool:
    """The minimum carries a NaN along, and needs no mask as large as the data."""
    return values.dtype.kind == "f" and bool(np.isnan(values.min()))


def _has_few_values(values: NDArray[Any]) -> bool:
    """Whole numbers in a short range, such as codes and counts, are told without a sort."""
    if not len(values) or values.dtype.kind == "b":
        return True
    return float(values.max()) - float(values.min()) < 250 and bool(
        (values == values.round()).all()
    )


class _Array(InputMatrix):
    def __init__(self, X: Any, missing: float | None) -> None:
        super().__init__(np.asarray(X), missing)
        if X.dtype.name not in _NUMBERS | {"float16"} or not X.dtype.isnative:
            raise UnsupportedFit(f"X of dtype {X.dtype} is not covered")

    def _read(self, columns: slice, rows: Rows) -> NDArray[Any]:
        return _gather(self.X[:, columns], rows)

    def _may_have_missing(self) -> bool:
        return _has_nan(self.X)


def _gather(matrix: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """`matrix[rows].T`, read along whichever axis is contiguous."""
    if abs(matrix.strides[0]) <= abs(matrix.strides[1]):
        return matrix.T.take(rows, axis=1)
    block = np.empty((matrix.shape[1], len(rows)), np.float32)
    for start in range(0, len(rows), 1024):  # a piece is turned while it is in the cache
        block[:, start : start + 1024] = matrix[rows[start : start + 1024]].T
    return block


class _Sparse(InputMatrix):
    """An entry that is not stored is missing; a stored zero is a value."""

    def __init__(self, X: Any, missing: float | None) -> None:
        super().__init__(X, missing)
        if X.format not in ("csr", "csc", "coo") or X.dtype.name not in _NUMBERS:
            raise UnsupportedFit(f"a {X.format} matrix of {X.dtype} is not covered")
        if self.n_rows * self.n_columns > max(_MAX_CELLS_PER_ENTRY * X.nnz, _FEW_CELLS):
            raise UnsupportedFit("X is too sparse: under 2% of its cells are stored")

    @cached_property
    def _compressed(self) -> Any:
        return self.X.tocsr() if self.X.format == "coo" else self.X

    def _read(self, columns: slice, rows: Rows) -> NDArray[Any]:
        entries = self._compressed[:, columns][rows].tocoo()
        block = np.full(entries.shape[::-1], np.nan, np.float32)
        block[entries.col, entries.row] = 0
        if block.size - np.count_nonzero(block) != entries.nnz:
            raise UnsupportedFit("the sparse X stores an entry twice; call X.sum_duplicates()")
        block[entries.col, entries.row] = entries.data
        return block

    def may_exceed_a_byte(self) -> bool:
        return not _has_few_values(self.X.data)

    def _may_have_missing(self) -> bool:
        return True


class _Pandas(InputMatrix):
    def __init__(self, X: Any, missing: float | None, categorical: bool) -> None:
        super().__init__(X, missing)
        if X.columns.nlevels > 1:
            raise UnsupportedFit("MultiIndex columns are not covered; flatten their names")
        self._dtypes = list(X.dtypes)
        if knows_pandas_frames():
            self._name_columns(list(X.columns.map(str)))
        elif all(isinstance(dtype, np.dtype) for dtype in self._dtypes):
            self.clamps = False  # XGBoost reads it as a bare array, into a `DMatrix`
        else:
            raise UnsupportedFit(
                "XGBoost 3.1 cannot read the category or nullable columns of pandas 3; "
                "upgrade XGBoost to 3.2 or later"
            )
        for dtype in set(self._dtypes):
            known = _FRAME_NUMBERS | ({"category"} if categorical else set())
            if dtype.name.lower() not in known:
                raise UnsupportedFit(f"a column of dtype {dtype} is not covered")
        for column, dtype in enumerate(self._dtypes):
            if hasattr(dtype, "categories"):
                self.categories[column] = dtype.categories
        if self.categories and missing is not None:
            raise UnsupportedFit("`missing` with category columns is not covered")
        if any(not 0 < len(known) <= MAX_CODES for known in self.categories.values()):
            raise UnsupportedFit(f"a column has no categories, or over {MAX_CODES}")

    def _read(self, columns: slice, rows: Rows) -> NDArray[Any]:
        if self._is_plain(columns):
            return _gather(self.X.iloc[:, columns].to_numpy(), rows)
        return np.array([self._column(j)[rows] for j in range(self.n_columns)[columns]])

    def _may_have_missing(self) -> bool:
        for start in range(0, self.n_columns, 64):
            columns = slice(start, start + 64)
            if self._is_plain(columns):
                found = _has_nan(self.X.iloc[:, columns].to_numpy())
            else:  # only numbers can fill all 256 codes of a byte
                numeric = set(range(self.n_columns)[columns]) - self.categories.keys()
                found = any(_has_nan(self._column(j)) for j in numeric)
            if found:
                return True
        return False

    def _is_plain(self, columns: slice) -> bool:
        first, *others = set(self._dtypes[columns])
        return not others and isinstance(first, np.dtype)

    def _column(self, column: int) -> NDArray[np.float32]:
        values = self.X.iloc[:, column]
        if column in self.categories:
            codes = values.array.codes
            return np.where(codes < 0, np.nan, codes).astype(np.float32)
        if isinstance(values.dtype, np.dtype):
            return values.to_numpy().astype(np.float32, copy=False)
        return values.to_numpy(np.float32, na_value=np.nan)


class _Polars(InputMatrix):
    def __init__(self, X: Any, missing: float | None) -> None:
        super().__init__(X, missing)
        if xgboost_version() >= (3, 0):
            self._name_columns(X.columns)
        else:  # XGBoost reads it as a bare array, into a `DMatrix`
            self.clamps = False
        for dtype in set(X.dtypes):
            if str(dtype).lower() not in _FRAME_NUMBERS:
                raise UnsupportedFit(f"a column of dtype {dtype} is not covered")

    def _read(self, columns: slice, rows: Rows) -> NDArray[Any]:
        return np.array([self._column(j)[rows] for j in range(self.n_columns)[columns]])

    def _may_have_missing(self) -> bool:
        return any(_has_nan(self._column(j)) for j in range(self.n_columns))

    def _column(self, column: int) -> NDArray[np.float32]:
        return self.X.to_series(column).cast(sys.modules["polars"].Float32).to_numpy()
