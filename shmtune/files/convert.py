"""Turns a block's column into the arrays that the frame stores for it."""

from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shmtune.files import dates, numbers
from shmtune.files.cells import cells_of, element, without_sentinels
from shmtune.files.request import Request
from shmtune.files.type_inference import Column, check
from shmtune.files.words import Words, mask, matches

Arrays = list[NDArray[Any]]


def convert(chunks: Any, column: Column, request: Request, path: str) -> Arrays:
    """Return the values of each of the column's elements, and then their masks if it has any."""
    cells = cells_of(chunks, column.name, request)
    if isinstance(cells, Words):
        if column.kind == "text":
            codes = map(column.codes.get, cells.distinct.to_numpy(zero_copy_only=False), repeat(-1))
            return [cells.spread(np.fromiter(codes, column.dtype), -1)]
        parsed = _parse(cells.distinct, column, request, path)
        cells = parsed.take(pa.array(cells.indices, mask=cells.indices == len(parsed)))
    elements = [element(cells, position) for position in range(column.width)]
    values = [_values(one, column) for one in elements]
    return values + [mask(one.is_null()) for one in elements if column.masked]


def _parse(words: Any, column: Column, request: Request, path: str) -> Any:
    if column.kind == "date":
        return pa.array(dates.parse(words, column.date_order or "dmy"))
    if column.kind == "boolean":
        return pa.array(matches(words, "true"))
    options = request.options
    if (values := numbers.parse(words, options)) is None:
        # The scan passes over columns that begin with decimals, so their invalid cells show here.
        fits = numbers.is_number(words, options)
        check(column.name, column.kind, words, fits, request, f" in {path!r}")
    return without_sentinels(values, options)


def _values(cells: Any, column: Column) -> NDArray[Any]:
    if cells.null_count == len(cells):
        missing = {"f": np.nan, "M": "NaT"}.get(column.dtype.kind, 0 if column.masked else -1)
        return np.full(len(cells), missing, column.dtype)
    if column.masked:
        cells = cells.fill_null(pa.scalar(0).cast(cells.type))
    return cells.to_numpy(zero_copy_only=False)
