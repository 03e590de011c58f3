"""Tables that stay in partitions: Dask collections of them, and subsets of their rows."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array
import numpy as np
from numpy.typing import NDArray

from shmtune.backends.dask import tables
from shmtune.backends.dask.connection import Connection, finished, together

Piece = tuple[int, NDArray[np.intp]]  # a partition, and rows of the whole table that lie in it


class PartitionedTable(NamedTuple):
    """A table whose rows are on the workers."""

    parts: Sequence[Any]  # Dask futures
    sizes: Sequence[int]
    head: Any  # with the dtypes that all parts are to have

    def collection(self, counted: bool = False) -> Any:
        """Return it as a Dask array or frame. `counted` says that its index counts rows from 0."""
        if not tables.is_pandas(self.head):
            name, rest = f"shmtune-rows-{uuid.uuid4().hex}", (0,) * (self.head.ndim - 1)
            graph = {(name, at, *rest): part for at, part in enumerate(self.parts)}
            chunks = (tuple(self.sizes), *((width,) for width in self.head.shape[1:]))
            return dask.array.Array(graph, name, chunks, meta=self.head)
        from dask import dataframe

        starts = [0, *accumulate(self.sizes)]
        divisions = (*starts[:-1], starts[-1] - 1) if counted else (None,) * len(starts)
        held = {part.key: part for part in self.parts}  # as in a collection that was persisted
        return dataframe.from_graph(held, self.head, divisions, list(held), "shmtune-rows")


def partitioned(table: Any, n_parts: int) -> Any:
    """Return a collection of a table that is in this process, with its rows in their order."""
    if tables.is_pandas(table):
        from dask import dataframe

        return dataframe.from_pandas(table, npartitions=n_parts, sort=False)
    table = table.tocsr() if tables.is_sparse(table) else np.asarray(table)
    step = max(1, -(-table.shape[0] // n_parts))
    parts = [table[start : start + step] for start in range(0, table.shape[0], step)] or [table]
    return PartitionedTable(parts, [part.shape[0] for part in parts], table[:0]).collection()


async def subset(
    connection: Connection,
    table: PartitionedTable,
    rows: NDArray[np.intp],
    columns: Mapping[str, NDArray[Any]],
    workers: Sequence[str],
) -> tuple[Any, dict[str, Any]]:
    """Pick sorted rows where they are, and spread them evenly over the workers.

    `columns` have a value for each row of the whole table. Return the rows' collection, and Dask
    arrays of their columns that are partitioned alike.
    """
    starts = np.cumsum([0, *table.sizes])
    pieces = list(_pieces(np.split(rows, np.searchsorted(rows, starts[1:-1])), len(workers)))
    sizes = [len(its) for _, its in pieces]
    holders = await connection.client.who_has(list(table.parts))
    homes = [holders.get(table.parts[at].key, ()) for at, _ in pieces]
    # Some dtypes are large, such as a category with a million levels.
    head = await connection.scatter(None, table.head)

    async def pick(piece: Piece, worker: str) -> list[Any]:
        at, its = piece
        values = (its - starts[at], *(column[its] for column in columns.values()))
        sent = await connection.scatter(worker, values)
        picked = [connection.submit(worker, "rows", _pick, table.parts[at], sent, head, loose=True)]
        for column in range(1, len(values)):
            picked.append(connection.submit(worker, "column", itemgetter(column), sent, loose=True))
        await together(map(finished, picked))
        return picked

    X, *others = zip(*await together(map(pick, pieces, place(sizes, homes, workers))), strict=True)
    arrays = {
        name: PartitionedTable(parts, sizes, values[:0]).collection()
        for (name, values), parts in zip(columns.items(), others, strict=True)
    }
    return PartitionedTable(X, sizes, table.head).collection(), arrays


def place(
    sizes: Sequence[int], homes: Sequence[Collection[str]], workers: Sequence[str]
) -> list[str]:
    """Return each partition's worker. Loads are about equal, and within that it stays at a home."""
    loads, fair, placed = dict.fromkeys(workers, 0), sum(sizes) / len(workers), dict[int, str]()
    largest_first = sorted(range(len(sizes)), key=lambda at: -sizes[at])
    for at in largest_first:
        for home in homes[at]:
            if home in loads and (not loads[home] or loads[home] + sizes[at] <= fair):
                placed[at] = home
                loads[home] += sizes[at]
                break
    for at in largest_first:
        if at not in placed:
            placed[at] = min(loads, key=lambda worker: (loads[worker], worker not in homes[at]))
            loads[placed[at]] += sizes[at]
    return [placed[at] for at in range(len(sizes))]


def _pieces(by_part: Sequence[NDArray[np.intp]], n_workers: int) -> Iterator[Piece]:
    """A partition that has more than a worker's share is cut, so that every worker gets rows."""
    n_rows = sum(map(len, by_part))
    for at, rows in enumerate(by_part):
        if len(rows):
            n_pieces = min(-(-len(rows) * n_workers // n_rows), len(rows))
            yield from ((at, piece) for piece in np.array_split(rows, n_pieces))


def _pick(part: Any, sent: Sequence[Any], head: Any) -> Any:
    picked = tables.rows_of(part, sent[0])
    if not tables.is_frame(picked):
        return picked
    # The same code must mean the same level on every worker. `astype` would ignore their order.
    for at, (own, common) in enumerate(zip(picked.dtypes, head.dtypes, strict=True)):
        if hasattr(own, "categories") and hasattr(common, "categories"):
            picked.isetitem(at, picked.iloc[:, at].cat.set_categories(common.categories))
        elif own != common:
            picked.isetitem(at, picked.iloc[:, at].astype(common))
    return picked
