"""Knows which workers hold each parcel, and brings a parcel to the hosts that lack it.

The caller sends a parcel once. Each host that has it then serves one that has not, so the number
of copies doubles with each round.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from shmtune.memory import Handle, Parcel, Ticket
from shmtune.workers.cluster import chunks
from shmtune.workers.cluster.hosts import host_key
from shmtune.workers.cluster.roster import Member, Roster, is_loss
from shmtune.workers.cluster.sealed import Claim
from shmtune.workers.cluster.station import drop_parcel
from shmtune.workers.cluster.wire import Wire, together

CHUNK = 16 << 20  # bytes
LANES = 3  # chunks on their way to one host at a time
N_TICKETS = 4  # of other holders, that a worker may try
MOST_FAILURES = 5  # of one parcel's moves in a row, between workers that stay


@dataclass(eq=False)
class Cargo:
    """One parcel, wherever it is."""

    name: str
    nbytes: int
    own: Parcel | None = None  # the caller's copy
    remake: Callable[["Cargo"], None] | None = None  # for when the last holder has left
    holders: dict[str, dict[Member, Ticket]] = field(default_factory=dict)  # by host
    failures: int = 0

    @property
    def ticket(self) -> Claim:
        return Claim(self.name)

    def held(self, member: Member, ticket: Ticket) -> None:
        self.holders.setdefault(member.host, {})[member] = ticket

    def on(self, host: str) -> Iterable[tuple[Member, Ticket]]:
        return ((m, ticket) for m, ticket in self.holders.get(host, {}).items() if not m.gone)


class _Source(NamedTuple):
    member: Member | None  # None is the caller
    ticket: Ticket

    @property
    def host(self) -> str | None:
        return self.member.host if self.member else None


@dataclass(eq=False)
class _Move:
    source: _Source
    target: Member
    done: int = 0  # bytes
    future: Future[Ticket] = field(init=False)


class Depot:
    def __init__(self, roster: Roster) -> None:
        self._roster, self._wire = roster, roster.wire
        self._here = host_key()
        self._moves: dict[Cargo, dict[str, _Move]] = {}  # by the host that they go to
        self._loaded: set[Cargo] = set()

    def load(self, parcel: Parcel) -> Cargo:
        """Takes the parcel over."""
        self._loaded.add(cargo := Cargo(self._wire.new_name("parcel"), parcel.nbytes, parcel))
        return cargo

    def has(self, cargo: Cargo, host: str) -> bool:
        return bool(self.tickets(cargo, host))

    def tickets(self, cargo: Cargo, host: str) -> list[Ticket]:
        if cargo.own is not None and host == self._here:
            return [cargo.own.ticket]
        return [ticket for _, ticket in islice(cargo.on(host), N_TICKETS)]

    def bring(self, cargo: Cargo, hosts: dict[str, list[Member]]) -> int:
        """Move the copying on, and return the bytes that those hosts have so far."""
        moves = self._moves.setdefault(cargo, {})
        for host in list(moves):
            self._follow(cargo, host)
        lacking = [host for host in hosts if not self.has(cargo, host)]
        waiting = [host for host in lacking if host not in moves]
        for host, source in zip(waiting, self._sources(cargo) if waiting else (), strict=False):
            if not self.has(cargo, host):  # else it has just been made there
                move = moves[host] = _Move(source, hosts[host][0])
                move.future = self._wire.start(_copy(self._wire, cargo.name, move))
        under_way = sum(moves[host].done for host in lacking if host in moves)
        return cargo.nbytes * (len(hosts) - len(lacking)) + under_way

    def drop(self, cargo: Cargo) -> None:
        members = [member for host in cargo.holders for member, _ in cargo.on(host)]
        for move in self._moves.pop(cargo, {}).values():
            move.future.cancel()
            members.append(move.target)
        cargo.holders.clear()
        if cargo.own is not None:
            cargo.own.close()
            self._loaded.discard(cargo)
        self._drop_on(members, cargo.name)

    def close(self) -> None:
        """Free the caller's copies. The workers' go with their stations."""
        for cargo in self._loaded:
            assert cargo.own is not None
            cargo.own.close()

    def _drop_on(self, members: list[Member], name: str) -> None:
        if members := [member for member in members if not member.gone]:
            stations = [member.profile.station for member in members]
            addresses = [member.address for member in members]
            self._wire.start(self._wire.aside(addresses, drop_parcel, stations, name))

    def _sources(self, cargo: Cargo) -> list[_Source]:
        """Those that are free to send."""
        firsts = (next(iter(cargo.on(host)), None) for host in cargo.holders)
        sources = [_Source(*first) for first in firsts if first]
        if not sources and cargo.own is not None:
            sources = [_Source(None, cargo.own.ticket)]
        if not sources and cargo.remake is not None:
            cargo.remake(cargo)
            return []
        busy = {move.source.host for move in self._moves[cargo].values()}
        return [source for source in sources if source.host not in busy]

    def _follow(self, cargo: Cargo, host: str) -> None:
        move = self._moves[cargo][host]
        broken = move.target.gone or (move.source.member is not None and move.source.member.gone)
        if not broken and not move.future.done():
            return
        del self._moves[cargo][host]
        if move.future.cancel() or broken:
            return
        error = move.future.exception()
        if error is None:
            cargo.held(move.target, move.future.result())
            cargo.failures = 0
        elif not is_loss(error) and not isinstance(error, OSError):
            error.add_note(f"That was on worker {move.target.name}, while the data was sent to it.")
            raise error
        else:
            # The census has yet to tell which of the two has gone.
            cargo.failures += 1
            if cargo.failures > MOST_FAILURES:
                raise ConnectionError(
                    f"The data cannot reach worker {move.target.name}."
                ) from error
            self._roster.recount()


async def _copy(wire: Wire, name: str, move: _Move) -> Ticket:
    (sender, ticket), target = move.source, move.target
    if sender is None:
        sizes = chunks.sizes_of(ticket)
    else:
        await wire.aside([sender.address], chunks.expect_reads, sender.profile.station)
        sizes = await wire.ask(sender.address, "size", partial(chunks.sizes_of, ticket))
    station = target.profile.station
    handles = await wire.ask(target.address, "room", partial(chunks.reserve, station, name, sizes))
    pieces = (
        (source, handle, offset, min(CHUNK, size - offset))
        for source, handle, size in zip(ticket.handles, handles, sizes, strict=True)
        for offset in range(0, size, CHUNK)
    )

    async def lane() -> None:
        for piece in pieces:
            await _copy_chunk(wire, move, *piece)

    await together([asyncio.ensure_future(lane()) for _ in range(LANES)])
    return await wire.ask(target.address, "hold", partial(chunks.complete, station, name, ticket))


async def _copy_chunk(
    wire: Wire, move: _Move, source: Handle, handle: Handle, offset: int, nbytes: int
) -> None:
    sender, address = move.source.member, move.target.address
    if sender is None:
        chunk = await wire.scatter([address], chunks.read(None, source, offset, nbytes))
    else:
        read = partial(chunks.read, sender.profile.station, source, offset, nbytes)
        chunk = wire.submit([sender.address], "read", read)
    try:
        await wire.ask(address, "write", partial(chunks.write, handle, offset), chunk)
    finally:
        chunk.release()
    move.done += nbytes
