"""Reduces arrays, sparse matrices and frames to their contents, whatever their layout."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shmtune.fingerprint.code import Attributes

_BLOCK = 2**18  # values copied at a time


def array_blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the values in C order as flat blocks, cut where the shape alone decides."""
    if array.size <= _BLOCK:
        if array.size:
            # Gathering in memory order first keeps the transposing copy within the cache.
            compact = array if array.flags.c_contiguous else array.copy(order="K")
            yield np.asarray(compact).ravel()
    elif len(array) == 1:
        yield from array_blocks(array[0])
    else:
        n_rows = max(1, _BLOCK // (array.size // len(array)))
        for start in range(0, len(array), n_rows):
            yield from array_blocks(array[start : start + n_rows])


def data_parts(value: Any) -> Iterable[object] | None:
    """Return simpler values that say all that `value` holds, or None if it is not data."""
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    if isinstance(value, np.ma.MaskedArray):
        return _masked_parts(value)
    if isinstance(value, np.ndarray):
        return type(value), np.asarray(value), Attributes(getattr(value, "__dict__", {}))
    if sparse.issparse(value):
        return _sparse_parts(value)
    # These libraries are optional, and whoever holds one of their objects has imported them.
    if pd := sys.modules.get("pandas"):
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            return _pandas_parts(value, pd)
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return _pandas_array_parts(value, pd)
    if (pl := sys.modules.get("polars")) and isinstance(value, pl.DataFrame | pl.Series):
        return _polars_parts(value, pl)
    if pa := sys.modules.get("pyarrow"):
        if isinstance(value, pa.Table | pa.RecordBatch):
            notes = value.schema.metadata  # such as which column is pandas' index
            return "arrow table", value.column_names, value.columns, *([notes] if notes else [])
        if isinstance(value, pa.Array | pa.ChunkedArray):
            return _arrow_parts(value, pa)
    return None


def _masked_parts(array: Any) -> Iterator[object]:
    yield from ("masked", np.asarray(array), np.ma.getmaskarray(array))
    default = np.ma.masked_array(np.empty(0, array.dtype)).fill_value
    if array is not np.ma.masked and not np.array_equal(array.fill_value, default):
        yield array.fill_value


def _sparse_parts(matrix: Any) -> Iterator[object]:
    yield from ("sparse", matrix.format, sparse.isspmatrix(matrix), tuple(map(int, matrix.shape)))
    if matrix.format in ("csr", "csc", "bsr"):
        yield from (matrix.data, matrix.indices, matrix.indptr)
    else:
        entries = matrix.tocoo()
        yield from (entries.data, *entries.coords)


def _pandas_parts(value: Any, pd: Any) -> Iterator[object]:
    if isinstance(value, pd.MultiIndex):
        yield from ("multi-index", list(value.names), list(value.levels), list(value.codes))
    elif isinstance(value, pd.Index):
        yield from ("index", value.name, getattr(value, "freqstr", None), _pandas_values(value))
    elif isinstance(value, pd.Series):
        yield from ("series", value.name, value.index, value.attrs, _pandas_values(value))
    else:
        yield from ("frame", value.columns, value.index, value.attrs)
        yield from (_pandas_values(column) for _, column in value.items())
    if not type(value).__module__.startswith("pandas"):
        yield type(value)
        yield [getattr(value, name, None) for name in getattr(value, "_metadata", ())]


def _pandas_values(column: Any) -> object:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _pandas_array_parts(array: Any, pd: Any) -> Iterator[object]:
    yield from ("pandas array", str(array.dtype), len(array))
    if isinstance(array, pd.Categorical):
        yield from (array.categories, array.ordered, array.codes)
    elif isinstance(array, pd.arrays.SparseArray):
        yield from (array.sp_values, array.sp_index.to_int_index().indices)
    elif isinstance(array, pd.arrays.DatetimeArray | pd.arrays.PeriodArray):
        yield array.view("i8")
    elif isinstance(array.dtype, pd.ArrowDtype):
        yield sys.modules["pyarrow"].array(array)
    else:
        for start in range(0, len(array), _BLOCK):
            block = array[start : start + _BLOCK]
            missing = np.asarray(block.isna())
            dtype = getattr(array.dtype, "numpy_dtype", object)
            yield from (missing, block[~missing].to_numpy(dtype=dtype))


def _polars_parts(value: Any, pl: Any) -> Iterator[object]:
    if isinstance(value, pl.DataFrame):
        yield from ("polars frame", value.get_columns())
        return
    yield from ("polars series", value.name, str(value.dtype), len(value))
    # Python's times stop at microseconds, so take the numbers behind them. Those behind a
    # Categorical depend on what else the process has read.
    if "Categorical" not in str(value.dtype):
        value = value.to_physical()
    is_plain = value.dtype.is_numeric() and "128" not in str(value.dtype)
    for start in range(0, len(value), _BLOCK):
        block = value.slice(start, _BLOCK)
        present = block.drop_nulls()
        yield from (
            block.is_null().to_numpy(),
            present.to_numpy() if is_plain else present.to_list(),
        )


def _arrow_parts(array: Any, pa: Any) -> Iterator[object]:
    yield from ("arrow array", str(array.type), len(array))
    for start in range(0, len(array), _BLOCK):
        block = array.slice(start, _BLOCK)
        if isinstance(block, pa.ChunkedArray):
            block = block.combine_chunks()
        if pa.types.is_dictionary(array.type):
            yield from (block.dictionary, block.indices)
            continue
        present = block.drop_null()
        is_plain = pa.types.is_primitive(array.type)
        yield block.is_null().to_numpy(zero_copy_only=False)
        yield present.to_numpy(zero_copy_only=False) if is_plain else present.to_pylist()
