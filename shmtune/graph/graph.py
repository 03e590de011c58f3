"""Checks an adjacency matrix, and puts it in shared memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from shmtune.memory import empty
from shmtune.memory.segment import MapIndex

Ids = NDArray[np.integer[Any]]


def id_type(largest: int) -> np.dtype[Any]:
    """Return int32 if it holds ids up to `largest`, and else int64."""
    return np.dtype(np.int32 if largest < np.iinfo(np.int32).max else np.int64)


@dataclass(frozen=True, eq=False)
class Graph:
    """Holds an adjacency matrix in shared memory, in CSR form.

    The neighbours of node `i` are `indices[indptr[i]:indptr[i + 1]]`.
    """

    indptr: Ids
    indices: Ids
    values: NDArray[Any]  # one for each edge, or a 0-d array if all edges have the same
    max_degree: int

    @property
    def n_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def weighted(self) -> bool:
        return self.values.ndim == 1

    @classmethod
    def of(cls, adjacency: Any) -> Self:
        """Arrays that are shared already stay where they are. Others are copied, once."""
        _check_shape(adjacency)
        matrix = adjacency.tocsr()
        if adjacency.format == "bsr":  # as `kron` gives: its tiles are filled up with zeros
            matrix.eliminate_zeros()
        indptr, n_nodes = matrix.indptr, matrix.shape[0]
        indices, values = matrix.indices[: indptr[-1]], matrix.data[: indptr[-1]]
        _check_structure(indptr, indices, values, n_nodes)
        if not len(values) or values.min() == values.max():
            values = np.array(values[0] if len(values) else 1, values.dtype)
        else:
            values = _shared(values, values.dtype)
        narrow = np.uint16 if n_nodes <= 1 << 16 else id_type(n_nodes)
        max_degree = int(np.diff(indptr).max(initial=0))
        return cls(_shared(indptr, indptr.dtype), _shared(indices, narrow), values, max_degree)


def _check_shape(adjacency: Any) -> None:
    if not sparse.issparse(adjacency):
        raise TypeError(
            f"adjacency must be a SciPy sparse matrix, not {type(adjacency).__name__}. Make one "
            "with scipy.sparse.coo_array((values, (rows, columns)), shape=(n, n))."
        )
    if adjacency.ndim != 2 or adjacency.shape[0] != adjacency.shape[1]:
        raise ValueError(
            f"adjacency has shape {adjacency.shape}. It must be square, with a row and a column "
            "for each node: pass shape=(n, n) when you make it."
        )


def _check_structure(indptr: Ids, indices: Ids, values: NDArray[Any], n_nodes: int) -> None:
    """SciPy takes these on trust, and the kernels check no bounds."""
    whole = len(indptr) == n_nodes + 1 and len(indices) == len(values) == indptr[-1]
    if not whole or indptr[0] or np.any(indptr[1:] < indptr[:-1]):
        raise ValueError(
            "adjacency.indptr must rise from 0 to the number of edges. If it has overflowed, "
            "build it as int64."
        )
    for extreme in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= extreme < n_nodes:
            raise ValueError(
                f"adjacency has an edge to node {extreme}, but its nodes are 0 to {n_nodes - 1}."
            )


def _shared(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    if array.flags.c_contiguous and MapIndex().find(*byte_bounds(array)):
        return array
    copy = empty(len(array), dtype)
    copy[:] = array
    return copy
