"""Picks rows out of a partitioned table where they are, and spreads them over the workers."""

import asyncio
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.workers.cluster import tables
from shmtune.workers.cluster.lazy import collection_of
from shmtune.workers.cluster.placing import place
from shmtune.workers.cluster.wire import Wire, finished, together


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
    cuts = np.searchsorted(rows, starts)
    filled = [at for at in range(len(table.parts)) if cuts[at + 1] > cuts[at]]
    sizes = [int(cuts[at + 1] - cuts[at]) for at in filled]
    holders = await wire.client.who_has([table.parts[at] for at in filled])
    homes = [holders.get(table.parts[at].key, ()) for at in filled]
    # Some dtypes are large, such as a category with a million levels.
    head = await wire.scatter(None, table.head)

    async def pick(at: int, worker: str) -> list[Any]:
        its = rows[cuts[at] : cuts[at + 1]]
        sent = await wire.scatter([worker], (its - starts[at], *(c[its] for c in columns.values())))
        picked = [wire.prefer(worker, "rows", _pick, table.parts[at], sent, head)]
        for column in range(1, len(columns) + 1):
            picked.append(wire.prefer(worker, "column", itemgetter(column), sent))
        await together([asyncio.ensure_future(finished(each)) for each in picked])
        return picked

    placed = zip(filled, place(sizes, homes, workers), strict=True)
    X, *others = zip(
        *await together([asyncio.ensure_future(pick(*p)) for p in placed]), strict=True
    )
    arrays = {
        name: collection_of(parts, sizes, values[:0], counted=False)
        for (name, values), parts in zip(columns.items(), others, strict=True)
    }
    return Subset(collection_of(X, sizes, table.head, counted=False), arrays)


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
