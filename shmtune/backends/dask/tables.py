"""What a Dask task can tell of a partition, and how partitions are put together."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from numpy.typing import NDArray


@dataclass(frozen=True)
class PartitionFacts:
    """What a task tells of a partition. In a tuple, Dask would measure the head by columns."""

    n_rows: int
    nbytes: int
    n_stored: int  # entries of a sparse matrix
    head: Any  # none of its rows, for its type, columns and dtypes


class ColumnBlock(NamedTuple):
    """Columns of a frame that have one NumPy dtype, or all of an array if there are no `places`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    places: NDArray[np.intp] | None = None


def survey(part: Any) -> PartitionFacts:
    """Describe a partition, for a caller that does not fetch it."""
    return PartitionFacts(part.shape[0], nbytes_of(part), getattr(part, "nnz", 0), head_of(part))


def nbytes_of(part: Any) -> int:
    """Return a table's size. Dask's `sizeof` would take seconds for a wide frame."""
    if not is_frame(part):
        return int(sizeof(part))
    dtypes = list(part.dtypes)
    plain = np.array([isinstance(each, np.dtype) and not each.hasobject for each in dtypes], bool)
    width = sum(each.itemsize for each in compress(dtypes, plain))
    return int(len(part) * width + sizeof(part.iloc[:, ~plain]))


def head_of(part: Any) -> Any:
    """Return a table of the same type, columns and dtypes, without rows."""
    return rows_of(part, np.empty(0, np.intp))


def rows_of(part: Any, rows: NDArray[np.intp]) -> Any:
    """Return the rows at these positions of an array, a frame or a sparse matrix."""
    if is_pandas(part):
        return part.take(rows)
    return (part.tocsr() if is_sparse(part) else part)[rows]


def is_pandas(table: Any) -> bool:
    """Whether it is a frame or a series. This imports nothing."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(table, pandas.DataFrame | pandas.Series)


def is_frame(table: Any) -> bool:
    """Whether it is a pandas frame."""
    return is_pandas(table) and table.ndim == 2


def is_sparse(table: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices. This imports nothing."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(table)


def join(parts: Sequence[Any]) -> Any:
    """Stack the parts as `compute` would. A column's levels are those of all the parts."""
    if len(parts) == 1:
        return parts[0]
    if is_pandas(parts[0]):
        from dask.dataframe.dispatch import concat

        return concat(list(parts), uniform=True)
    if is_sparse(parts[0]):
        return sys.modules["scipy.sparse"].vstack(parts, format="csr")
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return (np.ma.concatenate if is_masked else np.concatenate)(parts)


def plain_blocks(heads: Sequence[Any], n_rows: int) -> list[ColumnBlock]:
    """Return what can be written straight to its place, as joining would not convert it."""
    first = heads[0]
    if all(type(head) is np.ndarray and head.dtype == first.dtype for head in heads):
        return (
            [] if first.dtype.hasobject else [ColumnBlock(first.dtype, (n_rows, *first.shape[1:]))]
        )
    if not all(is_frame(head) and head.columns.equals(first.columns) for head in heads):
        return []
    places: dict[np.dtype[Any], list[int]] = {}
    for place, dtypes in enumerate(zip(*(head.dtypes for head in heads), strict=True)):
        is_plain = all(isinstance(dtype, np.dtype) and dtype == dtypes[0] for dtype in dtypes)
        if is_plain and dtypes[0].kind in "biufc":
            places.setdefault(dtypes[0], []).append(place)
    return [ColumnBlock(dtype, (len(at), n_rows), np.array(at)) for dtype, at in places.items()]


def other_places(blocks: Sequence[ColumnBlock], n_columns: int) -> NDArray[np.intp]:
    """Return the positions of the columns that no block has."""
    taken = [block.places for block in blocks if block.places is not None]
    return np.setdiff1d(np.arange(n_columns), np.concatenate([np.empty(0, np.intp), *taken]))


def frame_of(
    blocks: Sequence[ColumnBlock], values: Sequence[NDArray[Any]], rest: Any, columns: Any
) -> Any:
    """Return a frame over `values`, uncopied. `rest` has the index and the other columns."""
    from shmtune.files.pandas_private import frame_of_blocks

    placed: list[tuple[Any, Any]] = [
        (array, block.places) for array, block in zip(values, blocks, strict=True)
    ]
    for at, place in enumerate(other_places(blocks, len(columns))):
        column = rest.iloc[:, at]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind not in "mM":
            placed.append((column.to_numpy().reshape(1, -1), np.array([place])))
        else:
            is_time = column.dtype.kind in "mM" and hasattr(column.array, "unit")
            placed.append((column.array.reshape(1, -1) if is_time else column.array, [place]))
    placed = [(array, np.asarray(places, np.intp)) for array, places in placed]
    return frame_of_blocks(placed, rest.index, columns)


def outline(head: Any, n_rows: int, n_stored: int) -> Any:
    """Return a table of the same type, size and dtypes that takes next to no memory.

    Planning reads it. Its values mean nothing.
    """

    def hollow(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        return np.broadcast_to(np.zeros((), dtype), shape)

    if is_sparse(head):
        matrix = type(head)((n_rows, head.shape[1]), dtype=head.dtype)
        matrix.data, matrix.indices = hollow((n_stored,), head.dtype), hollow((n_stored,), np.int64)
        matrix.indptr = np.append(np.zeros(n_rows, np.int64), n_stored)
        return matrix
    if not is_pandas(head):
        return hollow((n_rows, *head.shape[1:]), head.dtype)
    head, rows = head.reset_index(drop=True), range(n_rows)
    if not is_frame(head):
        return head.reindex(rows)
    blocks = plain_blocks([head], n_rows)
    rest = head.iloc[:, other_places(blocks, head.shape[1])].reindex(rows)
    return frame_of(blocks, [hollow(each.shape, each.dtype) for each in blocks], rest, head.columns)
