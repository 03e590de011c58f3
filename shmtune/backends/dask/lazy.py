"""Makes Dask collections, partitioned by rows."""

import uuid
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import dask.array
import numpy as np

from shmtune.workers.cluster.tables import is_pandas, is_sparse


def collection_of(parts: Sequence[Any], sizes: Sequence[int], head: Any, counted: bool) -> Any:
    """Of Dask futures. `counted` says that the parts' index counts the rows from 0."""
    if is_pandas(head):
        from dask import dataframe

        starts = [0, *accumulate(sizes)]
        divisions = (*starts[:-1], starts[-1] - 1) if counted else (None,) * len(starts)
        held = {part.key: part for part in parts}  # as in a collection that was persisted
        return dataframe.from_graph(held, head, divisions, list(held), "shmtune-rows")
    return _array(parts, sizes, head)


def partitioned(table: Any, n_parts: int) -> Any:
    """A collection of a table that is in this process, with its rows in their order."""
    if is_pandas(table):
        from dask import dataframe

        return dataframe.from_pandas(table, npartitions=n_parts, sort=False)
    table = table.tocsr() if is_sparse(table) else np.asarray(table)
    step = max(1, -(-table.shape[0] // n_parts))
    parts = [table[start : start + step] for start in range(0, table.shape[0], step)] or [table]
    return _array(parts, [p.shape[0] for p in parts], table[:0])


def _array(parts: Sequence[Any], sizes: Sequence[int], head: Any) -> Any:
    name, rest = f"shmtune-rows-{uuid.uuid4().hex}", (0,) * (head.ndim - 1)
    graph = {(name, at, *rest): part for at, part in enumerate(parts)}
    chunks = (tuple(sizes), *((width,) for width in head.shape[1:]))
    return dask.array.Array(graph, name, chunks, meta=head)
