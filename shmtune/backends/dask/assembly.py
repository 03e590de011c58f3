"""Makes one parcel on one host out of a collection's partitions, which go there directly."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.memory import Handle, Parcel, Ticket
from shmtune.memory.segment import SharedMap
from shmtune.workers.cluster import chunks, tables
from shmtune.workers.cluster.partitions import Progress
from shmtune.workers.cluster.roster import Member
from shmtune.workers.cluster.station import station_named
from shmtune.workers.cluster.tables import Block, Survey
from shmtune.workers.cluster.wire import Wire, finished, together


class Assembled(NamedTuple):
    ticket: Ticket
    nbytes: int


async def assemble(
    wire: Wire,
    name: str,
    parts: Sequence[Any],
    surveys: Sequence[Survey],
    host: Sequence[Member],
    progress: Progress,
) -> Assembled:
    """The first of the host's members holds the parcel. No part is empty."""
    owner, addresses = host[0], [member.address for member in host]
    starts = [0, *accumulate(each.n_rows for each in surveys)]
    blocks = tables.plain_blocks([each.head for each in surveys], starts[-1])
    sizes = [math.prod(block.shape) * block.dtype.itemsize for block in blocks]
    station = owner.profile.station
    handles = await wire.ask(owner.address, "room", partial(chunks.reserve, station, name, sizes))
    rests: list[Any] = [None] * len(parts)
    waiting, done, total = enumerate(parts), 0, sum(each.nbytes for each in surveys)

    async def lane() -> None:
        nonlocal done
        for at, part in waiting:
            write = partial(_write, blocks, handles, starts[at])
            rests[at] = wire.submit(addresses, "write", write, part)
            await finished(rests[at])
            part.release()  # so that the host does not hold all the data twice
            progress(done := done + surveys[at].nbytes, total)

    await together([asyncio.ensure_future(lane()) for _ in range(2 * len(host))])
    complete = partial(_complete, station, name, blocks, surveys[0].head)
    return await wire.ask(owner.address, "hold", complete, *rests)


def _write(blocks: Sequence[Block], handles: Sequence[Handle], start: int, part: Any) -> Any:
    """Return what is left of the partition. The maps go at once, and with them their RSS."""
    rows = slice(start, start + part.shape[0])
    for block, handle in zip(blocks, handles, strict=True):
        with chunks.opened(handle) as segment:
            array = _array(segment.map(), block)
        if block.places is None:
            array[rows] = part
            return None
        array[:, rows] = part.iloc[:, block.places].to_numpy().T
    return part.iloc[:, tables.other_places(blocks, part.shape[1])].copy() if blocks else part


def _complete(
    station: str, name: str, blocks: Sequence[Block], head: Any, *rests: Any
) -> Assembled:
    here = station_named(station)
    segments = here.reserved.pop(name)
    arrays = [_array(SharedMap(each), block) for each, block in zip(segments, blocks, strict=True)]
    if not blocks:
        table = tables.join(rests)
    elif blocks[0].places is None:
        (table,) = arrays
    else:
        table = tables.frame_of(blocks, arrays, tables.join(rests), head.columns)
    with Parcel(table) as parcel:
        ticket = here.hold(name, [parcel.ticket])
    assert ticket is not None
    return Assembled(ticket, parcel.nbytes)


def _array(memory: Any, block: Block) -> NDArray[Any]:
    return np.frombuffer(memory, block.dtype, math.prod(block.shape)).reshape(block.shape)
