"""Picks rows out of a partitioned table where they are, and spreads them over the workers."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.workers.cluster import tables
from shmtune.workers.cluster.lazy import collection_of
from shmtune.workers.cluster.placing import place
from shmtune.workers.cluster.wire import Wire, finished, together

Piece = tuple[int, NDArray[np.intp]]  # a partition, and rows of the whole table that lie in it


class Table(NamedTuple):
    parts: Sequence[Any]  # Dask futures
    sizes: Sequence[int]
    head: Any  # with the dtypes that all parts are to have


class Subset(NamedTuple):
    X: Any
    columns: dict[str, Any]  # Dask arrays, partitioned as X is


async def subset(
    wire: Wire,
    table: Table,
    rows: NDArray[np.intp],
    columns: Mapping[str, NDArray[Any]],
    workers: Sequence[str],
) -> Subset:
    """`rows` are sorted. `columns` have a value for each row of the whole table."""
    starts = np.cumsum([0, *table.sizes])
    pieces = list(_pieces(np.split(rows, np.searchsorted(rows, starts[1:-1])), len(workers)))
    sizes = [len(its) for _, its in pieces]
    holders = await wire.client.who_has(list(table.parts))
    homes = [holders.get(table.parts[at].key, ()) for at, _ in pieces]
    # Some dtypes are large, such as a category with a million levels.
    head = await wire.scatter(None, table.head)

    async def pick(piece: Piece, worker: str) -> list[Any]:
        at, its = piece
        sent = await wire.scatter([worker], (its - starts[at], *(c[its] for c in columns.values())))
        picked = [wire.prefer(worker, "rows", _pick, table.parts[at], sent, head)]
        for column in range(1, len(columns) + 1):
            picked.append(wire.prefer(worker, "column", itemgetter(column), sent))
        await together([asyncio.ensure_future(finished(each)) for each in picked])
        return picked

    placed = zip(pieces, place(sizes, homes, workers), strict=True)
    X, *others = zip(
        *await together([asyncio.ensure_future(pick(*p)) for p in placed]), strict=True
    )
    arrays = {
        name: collection_of(parts, sizes, values[:0], counted=False)
        for (name, values), parts in zip(columns.items(), others, strict=True)
    }
    return Subset(collection_of(X, sizes, table.head, counted=False), arrays)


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
