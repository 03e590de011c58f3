"""Turns Dask arrays and frames into futures of their partitions, with no data in the graph."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from dask.core import flatten
from dask.optimization import cull

from shmtune.workers.cluster.literals import literals_of, lowered
from shmtune.workers.cluster.tables import nbytes_of
from shmtune.workers.cluster.wire import Wire, together

LANES = 3

Progress = Callable[[int, int], None]  # bytes done, and in all; called on the client's loop


class Recipe:
    """How to compute some collections together, so that what they share is computed once."""

    def __init__(self, collections: Sequence[Any]) -> None:
        graph: dict[Any, Any] = {}
        self._keys: list[list[Any]] = []
        for collection in map(lowered, collections):
            graph.update(collection.__dask_graph__())
            self._keys.append(list(flatten(collection.__dask_keys__())))
        self._graph = cull(graph, list(flatten(self._keys)))[0]
        self._data = literals_of(self._graph)

    async def submit(
        self, wire: Wire, workers: Sequence[str], progress: Progress
    ) -> tuple[list[list[Any]], list[Any]]:
        """Each collection's partitions, and the graph's data, which is dealt out to `workers`."""
        graph, waiting = dict(self._graph), enumerate(self._data.items())
        done, total = 0, sum(map(nbytes_of, self._data.values()))

        async def lane() -> None:
            nonlocal done
            for place, (key, value) in waiting:
                graph[key] = await wire.scatter([workers[place % len(workers)]], value)
                progress(done := done + nbytes_of(value), total)

        await together([asyncio.ensure_future(lane()) for _ in range(LANES)])
        futures = [
            list(map(wire.own, each)) for each in wire.client.get(graph, self._keys, sync=False)
        ]
        return futures, [graph[key] for key in self._data]
