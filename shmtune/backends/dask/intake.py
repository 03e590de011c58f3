"""Computes a search's collections on the cluster, and puts the partitions of X together on a host.

X never passes through the caller. The small collections, such as y, come to it.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, compress, cycle
from typing import Any, NamedTuple

import numpy as np
from dask.core import flatten
from dask.optimization import cull
from numpy.typing import NDArray

from shmtune.backends.dask import agent, tables
from shmtune.backends.dask.connection import Connection, finished, in_lanes, result, together
from shmtune.backends.dask.input import literals_of, lowered
from shmtune.backends.dask.membership import ByteCount, Member, Membership
from shmtune.backends.dask.tables import ColumnBlock, PartitionFacts
from shmtune.memory import Handle, SharedObject
from shmtune.memory.segment import SharedMap
from shmtune.records import ProgressCallback


class Taken(NamedTuple):
    """The computed collections of a search."""

    parts: list[Any]  # Dask futures of those partitions of X that have rows
    surveys: list[PartitionFacts]
    values: list[Any]  # of the other collections
    literals: list[Any]  # futures of the data that was in the graph; lost parts are made from them

    @property
    def sizes(self) -> list[int]:
        return [survey.n_rows for survey in self.surveys]

    @property
    def nbytes(self) -> int:
        return sum(survey.nbytes for survey in self.surveys)

    def head(self) -> Any:
        """Return an X without rows, in the dtypes that its parts have when they are joined."""
        return tables.join([survey.head for survey in self.surveys])


def take_in(
    membership: Membership,
    X: Any,
    others: Sequence[Any],
    takers: Sequence[Member],
    on_progress: ProgressCallback,
) -> Taken:
    """Compute all in one graph, so that their rows agree. X is None if it is no collection.

    Data that lies in the graph is dealt out to the `takers`. Raises Gone if one of them leaves.
    """
    connection, graph, keys = membership.connection, dict[Any, Any](), []
    for collection in map(lowered, others if X is None else [X, *others]):
        graph.update(collection.__dask_graph__())
        keys.append(list(flatten(collection.__dask_keys__())))
    graph = cull(graph, list(flatten(keys)))[0]
    literals = literals_of(graph)

    async def send(key: Any, taker: Member, count: ByteCount) -> None:
        graph[key] = await connection.scatter(taker.address, literals[key])
        count.done += tables.nbytes_of(literals[key])

    async def take(count: ByteCount) -> Taken:
        count.total = sum(map(tables.nbytes_of, literals.values()))
        await in_lanes(send(key, taker, count) for key, taker in zip(literals, cycle(takers)))
        submitted = connection.client.get(graph, keys, sync=False)
        futures = [list(map(connection.own, each)) for each in submitted]
        parts = [] if X is None else futures.pop(0)
        # If there were literals, the count has run to its end already.
        surveys = await _survey(connection, parts, ByteCount() if literals else count)
        values = [await together(map(result, each)) for each in futures]
        filled = [survey.n_rows for survey in surveys]
        parts, surveys = list(compress(parts, filled)), list(compress(surveys, filled))
        return Taken(parts, surveys, values, [graph.pop(key) for key in literals])

    taken = membership.finish(take, takers, on_progress)
    if X is not None and not taken.parts:
        raise ValueError("X has no rows: every partition of the Dask collection is empty.")
    # An empty partition's dtypes are a guess.
    pieces = ([piece for piece in each if piece.shape[0]] or each[:1] for each in taken.values)
    return taken._replace(values=list(map(tables.join, pieces)))


async def _survey(
    connection: Connection, parts: Sequence[Any], count: ByteCount
) -> list[PartitionFacts]:
    sizes: list[int] = []

    async def survey(part: Any) -> PartitionFacts:
        found: PartitionFacts = await result(connection.submit(None, "survey", tables.survey, part))
        sizes.append(found.nbytes)
        count.done, count.total = sum(sizes), sum(sizes) * len(parts) // len(sizes)
        return found

    return await together(map(survey, parts))


async def assemble(
    connection: Connection, name: str, taken: Taken, host: Sequence[Member], count: ByteCount
) -> tuple[Any, int]:
    """Have the host's first member hold X as one shared object. Return its ticket and size."""
    owner, addresses, surveys = host[0], [member.address for member in host], taken.surveys
    starts, count.total = [0, *accumulate(taken.sizes)], taken.nbytes
    blocks = tables.plain_blocks([survey.head for survey in surveys], starts[-1])
    sizes = [math.prod(block.shape) * block.dtype.itemsize for block in blocks]
    reserve = partial(agent.reserve, owner.profile.agent, name, sizes)
    handles = await connection.ask(owner.address, "room", reserve)
    rests: list[Any] = [None] * len(surveys)

    async def write(at: int, part: Any) -> None:
        task = partial(_write, blocks, handles, starts[at])
        rests[at] = connection.submit(addresses, "write", task, part)
        await finished(rests[at])
        part.release()  # so that the host does not hold all the data twice
        count.done += surveys[at].nbytes

    await in_lanes((write(*each) for each in enumerate(taken.parts)), 2 * len(host))
    complete = partial(_complete, owner.profile.agent, name, blocks, surveys[0].head)
    return await connection.ask(owner.address, "hold", complete, *rests)


def _write(blocks: Sequence[ColumnBlock], handles: Sequence[Handle], start: int, part: Any) -> Any:
    """Return what is left of the partition. The maps go at once, and with them their RSS."""
    rows = slice(start, start + part.shape[0])
    for block, handle in zip(blocks, handles, strict=True):
        with agent.opened(handle) as segment:
            array = _array(segment.map(), block)
        if block.places is None:
            array[rows] = part
            return None
        array[:, rows] = part.iloc[:, block.places].to_numpy().T
    return part.iloc[:, tables.other_places(blocks, part.shape[1])].copy() if blocks else part


def _complete(
    owner: str, name: str, blocks: Sequence[ColumnBlock], head: Any, *rests: Any
) -> tuple[Any, int]:
    segments = agent.agent_named(owner).reserved.pop(name)
    arrays = [_array(SharedMap(each), block) for each, block in zip(segments, blocks, strict=True)]
    if not blocks:
        table = tables.join(rests)
    elif blocks[0].places is None:
        (table,) = arrays
    else:
        table = tables.frame_of(blocks, arrays, tables.join(rests), head.columns)
    with SharedObject(table) as shared_object:
        return agent.agent_named(owner).hold(name, [shared_object.ticket]), shared_object.nbytes


def _array(memory: Any, block: ColumnBlock) -> NDArray[Any]:
    return np.frombuffer(memory, block.dtype, math.prod(block.shape)).reshape(block.shape)
