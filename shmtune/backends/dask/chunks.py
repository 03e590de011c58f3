"""The Dask tasks that copy a parcel's bytes from one host to another."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shmtune.memory import Handle, Segment, Ticket
from shmtune.workers.cluster.station import Gone, station_named

SENDING = 3.0  # seconds after a chunk for which a sender expects to be asked for the next


def sizes_of(ticket: Ticket) -> list[int]:
    sizes = []
    for handle in ticket.handles:
        with opened(handle) as segment:
            sizes.append(segment.nbytes)
    return sizes


def reserve(station: str, name: str, sizes: Sequence[int]) -> tuple[Handle, ...]:
    segments = station_named(station).reserved[name] = [Segment(size) for size in sizes]
    return tuple(segment.handle for segment in segments)


def expect_reads(station: str) -> None:
    station_named(station).sending_until = time.monotonic() + SENDING


def read(station: str | None, handle: Handle, offset: int, nbytes: int) -> NDArray[np.uint8]:
    """Neither end maps the segment, whose pages would count against the Dask worker's limit."""
    if station is not None:
        expect_reads(station)
    chunk = np.empty(nbytes, np.uint8)
    with opened(handle) as segment:
        os.preadv(segment.fileno(), [chunk.data], offset)
    return chunk


def write(handle: Handle, offset: int, chunk: NDArray[np.uint8]) -> None:
    with opened(handle) as segment:
        segment.write(chunk.data, offset)


def complete(station: str, name: str, original: Ticket) -> Ticket:
    here = station_named(station)
    segments = here.reserved.pop(name)
    ticket = here.hold(name, [replace(original, handles=tuple(each.handle for each in segments))])
    assert ticket is not None
    return ticket


def opened(handle: Handle) -> Segment:
    try:
        return Segment.open(handle)
    except (FileNotFoundError, ProcessLookupError):
        raise Gone from None
