"""Loads files on a Dask cluster. One worker reads each shard, and keeps it as a partition."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from operator import itemgetter
from typing import Any

from distributed import as_completed

from shmtune.backends.dask import tables
from shmtune.backends.dask.membership import Membership
from shmtune.backends.dask.partitions import PartitionedTable, place
from shmtune.files.loading import Schema, allocate, fill_shard, infer_schema, scan_shard
from shmtune.files.meter import check_room
from shmtune.files.request import Request, Types
from shmtune.records import Activity, ProgressCallback, no_progress


def load_on_cluster(
    client: Any, request: Request, on_progress: ProgressCallback = no_progress
) -> tuple[Any, Any]:
    """Return X and y as Dask collections. y is None if the request names no target."""
    X, y, _ = load_shards(client, request, on_progress)
    return X.collection(not request.kept_index), y and y.collection(not request.kept_index)


def load_shards(
    client: Any, request: Request, on_progress: ProgressCallback = no_progress
) -> tuple[PartitionedTable, PartitionedTable | None, Types]:
    """Return X and y with a partition for each shard that has rows, and the columns' types."""
    with closing(Membership(client, warnings.warn)) as membership:
        membership.open()
        submit, workers = membership.connection.submit, [m.address for m in membership.everyone()]
        sizes = [os.path.getsize(shard) for shard in request.shards]
        readers = place(sizes, [()] * len(sizes), workers)

        def each_shard(work: Callable[..., Any], shared: Any, indices: Sequence[int]) -> list[Any]:
            # One copy for all the tasks, as it grows with the number of shards.
            once = submit(None, "plan", partial(copy.copy, shared))
            return [
                submit(readers[i], "shard", partial(work, i), once, loose=True) for i in indices
            ]

        def follow(futures: list[Any], indices: Sequence[int], done: int) -> list[Any]:
            """Each pass counts for half of a shard's bytes."""
            size_of = {future.key: sizes[at] for future, at in zip(futures, indices, strict=True)}
            for future in as_completed(futures, loop=client.loop):
                if future.status != "finished":
                    break
                done += size_of[future.key]
                on_progress(Activity.BYTES, done // 2, sum(sizes))
            return _gather(client, futures)

        def scan_all(asked: Request) -> Sequence[Any]:
            every = range(len(sizes))
            return follow(each_shard(_scan, asked, every), every, 0)

        schema = infer_schema(request, scan_all)
        if request.options.memory_limit is not None:
            check_room(schema.nbytes, request.options)
        filled = [index for index, rows in enumerate(schema.rows) if rows]
        pairs = each_shard(_read, (request, schema), filled)
        heads = [submit(None, "head", _heads, pair) for pair in pairs]
        X_head, y_head = follow(heads, filled, sum(sizes))[0]
        X, y = ([client.submit(itemgetter(at), pair) for pair in pairs] for at in (0, 1))
    rows = [schema.rows[index] for index in filled]
    target = None if y_head is None else PartitionedTable(y, rows, y_head)
    return PartitionedTable(X, rows, X_head), target, schema.types


def _gather(client: Any, futures: list[Any]) -> list[Any]:
    try:
        return client.gather(futures)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"A worker cannot find a shard that this process can: {error}. Put the files where "
            "every worker has them under the same path."
        ) from None


def _scan(index: int, request: Request) -> Any:
    return scan_shard(request, index)


def _read(index: int, plan: tuple[Request, Schema]) -> tuple[Any, Any]:
    request, schema = plan
    sink = allocate(request, schema, [index])
    fill_shard(sink, request, schema, index)
    # Out of shared memory, where each of a thousand shards would hold descriptors.
    pair = copy.deepcopy(sink.finish())
    if request.kept_index:
        return pair
    start = sum(schema.rows[:index])
    for table in filter(tables.is_pandas, pair):
        table.index += start
    return pair


def _heads(pair: tuple[Any, Any]) -> list[Any]:
    return [None if table is None else tables.head_of(table) for table in pair]
