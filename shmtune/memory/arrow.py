"""Pickles polars objects and pandas' Arrow columns through pyarrow, which lends its buffers.

Their own pickling copies every buffer first.
"""

import sys
from importlib.util import find_spec
from typing import Any


def reduce_through_arrow(obj: Any) -> Any:
    """A reduction, or None for an object that is better left to its own pickling."""
    library = type(obj).__module__
    if not isinstance(library, str):  # Cython's function types put a descriptor here
        return None
    if library.startswith("polars."):
        return _reduce_polars(obj)
    if library.startswith("pandas."):
        return _reduce_pandas(obj)
    return None


def _reduce_pandas(obj: Any) -> Any:
    if not isinstance(obj, sys.modules["pandas"].arrays.ArrowExtensionArray):
        return None
    column = obj.__arrow_array__()
    if 2 * column.nbytes < column.get_total_buffer_size():
        return None  # pyarrow would send all of the column that this one was sliced from
    return _pandas, (obj.dtype, column)


def _pandas(dtype: Any, column: Any) -> Any:
    return dtype.__from_arrow__(column)


def _reduce_polars(obj: Any) -> Any:
    polars = sys.modules["polars"]
    if type(obj) not in (polars.DataFrame, polars.Series) or not find_spec("pyarrow"):
        return None
    is_series = isinstance(obj, polars.Series)
    frame = obj.to_frame() if is_series else obj
    # Arrow would lose the height of a frame with no columns, and take objects as raw pointers.
    if frame.is_empty() or polars.Object in frame.dtypes:
        return None
    try:
        table = frame.to_arrow(compat_level=polars.CompatLevel.newest())
    except ValueError:  # a type that Arrow lacks, such as Int128
        return None
    return _polars, (table, is_series)


def _polars(table: Any, is_series: bool) -> Any:
    import polars

    # polars would rename a column called "", so the names go on afterwards.
    numbered = table.rename_columns([str(index) for index in range(table.num_columns)])
    frame = polars.DataFrame(polars.from_arrow(numbered, rechunk=False))
    frame.columns = table.column_names
    return frame.to_series() if is_series else frame
