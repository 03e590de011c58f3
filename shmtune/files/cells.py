"""Brings a block's column, whatever its Arrow type, to words or to plain values."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from shmtune.files.options import FileOptions
from shmtune.files.request import Request
from shmtune.files.words import Words, missing_words, words_of

_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = (pa.string_view(), pa.binary_view())


def cells_of(column: Any, name: str, request: Request) -> Words | Any:
    """Return a column as `Words`, or as Arrow numbers, booleans, times, lists or nulls.

    Raises TypeError with a description of anything else.
    """
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    try:
        cells = _plain(cells)
        if name in request.as_text and not _is_text(cells.type):
            cells = _joined(cells) if is_list(cells) else cells.cast(pa.large_string())
        if _is_text(cells.type):
            is_csv = request.layout is not None  # other formats have nulls, and mean their spaces
            missing = missing_words(request.options, usual=is_csv and name not in request.verbatim)
            return words_of(cells, missing, trim=is_csv)
    except pa.ArrowInvalid:
        raise TypeError("bytes that are not text") from None
    return without_sentinels(cells, request.options)


def is_list(cells: Any) -> bool:
    """Tell whether the cells from `cells_of` hold a list of numbers in each row."""
    return types.is_large_list(cells.type)


def _is_text(type: Any) -> bool:
    return (type.value_type if types.is_dictionary(type) else type) in _BYTES


def _plain(cells: Any) -> Any:
    type = cells.type
    if types.is_floating(type) or types.is_integer(type) or _is_text(type):
        return cells
    if types.is_boolean(type) or types.is_null(type):
        return cells
    if types.is_dictionary(type):
        return _plain(cells.dictionary_decode())
    if types.is_timestamp(type) or types.is_date(type):
        return cells.cast(pa.timestamp("us"), safe=False)
    if types.is_decimal(type):
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast rounds differently
    if type in _VIEWS or types.is_time(type):
        return cells.cast(pa.large_string())
    if types.is_duration(type):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS[type.unit])
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return _lists(cells)
    raise TypeError(f"values of type {str(type)[:60]!r}")


_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second


def _lists(cells: Any) -> Any:
    values = _plain(cells.flatten())
    if is_list(values):
        raise TypeError("lists of lists")
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)
    if lengths.max(initial=0) <= 1:
        return element(lists, 0)
    return _joined(lists) if _is_text(values.type) else lists


def _joined(lists: Any) -> Any:
    return pc.binary_join(lists.cast(pa.large_list(pa.large_string())), pa.scalar(" ", _BYTES[1]))


def element(cells: Any, position: int) -> Any:
    """Return that element of each list, or null where the list is shorter.

    A plain value counts as a list of one.
    """
    if not is_list(cells):
        return cells if position == 0 else pa.nulls(len(cells))
    offsets = cells.offsets.to_numpy()
    indices = offsets[:-1] + position
    return cells.values.take(pa.array(indices, mask=indices >= offsets[1:]))


def without_sentinels(cells: Any, options: FileOptions) -> Any:
    """Return the cells with null for numbers, such as -999, that mark a missing value."""
    words = (word.replace(options.point, ".") for word in options.missing)
    sentinels = [float(word) for word in words if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", word)]
    if sentinels and is_list(cells):
        return pa.LargeListArray.from_arrays(
            cells.offsets, without_sentinels(cells.values, options)
        )
    if not sentinels or not (types.is_floating(cells.type) or types.is_integer(cells.type)):
        return cells
    values = cells.to_numpy(zero_copy_only=False)
    is_missing = np.isin(
        values, np.array(sentinels, values.dtype if values.dtype.kind == "f" else None)
    )
    return pc.if_else(is_missing, pa.scalar(None, cells.type), cells)
