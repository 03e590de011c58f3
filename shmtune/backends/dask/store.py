"""Knows which Dask workers hold each shared object, and brings it to the hosts that lack it.

The caller sends an object once. Each host that has it then serves one that has not, so the number
of copies doubles with each round.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shmtune.backends.dask import agent
from shmtune.backends.dask.connection import in_lanes, is_lost, new_name
from shmtune.backends.dask.hosts import join_host
from shmtune.backends.dask.membership import Member, Membership
from shmtune.backends.dask.sealed import ObjectReference
from shmtune.memory import Handle, SharedObject, Ticket

CHUNK = 16 << 20  # bytes
N_TICKETS = 4  # of other holders, that a worker may try
MOST_FAILURES = 5  # of one object's transfers in a row, between workers that stay


@dataclass(eq=False)
class _Transfer:
    sender: Member | None  # None is the caller
    ticket: Ticket
    target: Member
    done: int = 0  # bytes
    future: Future[Any] = field(init=False)


class StoredObject:
    """One shared object, wherever it is. `ticket` opens it in any call that lists it.

    `own` is the caller's copy, which this takes over. Without one, `remake` is called when the last
    holder has left. Closing the object frees every copy.
    """

    remake: Callable[[], None]

    def __init__(
        self, membership: Membership, nbytes: int, name: str = "", own: SharedObject | None = None
    ) -> None:
        self._membership, self._connection, self._own = membership, membership.connection, own
        self.name, self.nbytes = name or new_name("object"), nbytes
        self.ticket: Any = ObjectReference(self.name)
        self._here = join_host() if own else None
        self._holders: dict[str, dict[Member, Ticket]] = {}  # by host
        self._transfers: dict[str, _Transfer] = {}  # by the host that they go to
        self._failures = 0

    def tickets(self, host: str) -> list[Ticket]:
        """Return a few tickets that are good on a host, or none if it lacks the object."""
        if self._own is not None and host == self._here:
            return [self._own.ticket]
        return [ticket for _, ticket in self._on(host)[:N_TICKETS]]

    def held(self, member: Member, ticket: Ticket) -> None:
        """Record that a member holds the object."""
        self._holders.setdefault(member.profile.host, {})[member] = ticket

    def disbelieve(self, host: str, tried: Sequence[Ticket]) -> None:
        """Forget the holders whose tickets have failed."""
        self._holders[host] = {member: its for member, its in self._on(host) if its not in tried}

    def bring(self, hosts: Mapping[str, Sequence[Member]]) -> int:
        """Move the copying on, and return the bytes that those hosts have so far."""
        for host in list(self._transfers):
            self._follow(host)
        lacking = [host for host in hosts if not self.tickets(host)]
        waiting = [host for host in lacking if host not in self._transfers]
        for host, source in zip(waiting, self._free_sources() if waiting else (), strict=False):
            transfer = self._transfers[host] = _Transfer(*source, hosts[host][0])
            transfer.future = self._connection.start(self._copy(transfer))
        under_way = sum(self._transfers[host].done for host in lacking if host in self._transfers)
        return self.nbytes * (len(hosts) - len(lacking)) + under_way

    def close(self) -> None:
        members = [member for host in self._holders for member, _ in self._on(host)]
        for transfer in self._transfers.values():
            transfer.future.cancel()
            members.append(transfer.target)
        self._holders, self._transfers = {}, {}
        if self._own is not None:
            self._own.close()
        if agents := {each.address: each.profile.agent for each in members if not each.gone}:
            # Beside the tasks, so that memory is freed while they fit.
            drop = partial(agent.drop_object, list(agents.values()), self.name)
            self._connection.start(self._connection.aside(list(agents), drop))

    def _on(self, host: str) -> list[tuple[Member, Ticket]]:
        return [held for held in self._holders.get(host, {}).items() if not held[0].gone]

    def _free_sources(self) -> Sequence[tuple[Member | None, Ticket]]:
        sources: list[Any] = [first for host in self._holders for first in self._on(host)[:1]]
        if not sources and self._own is None:
            self.remake()
        elif not sources and self._own is not None:
            sources = [(None, self._own.ticket)]
        busy = {_host_of(transfer.sender) for transfer in self._transfers.values()}
        return [source for source in sources if _host_of(source[0]) not in busy]

    def _follow(self, host: str) -> None:
        transfer = self._transfers[host]
        future, target = transfer.future, transfer.target
        broken = target.gone or (transfer.sender is not None and transfer.sender.gone)
        if not broken and not future.done():
            return
        del self._transfers[host]
        if future.cancel() or broken:
            return
        if (error := future.exception()) is None:
            self.held(target, future.result())
            self._failures = 0
        elif not is_lost(future) and not isinstance(error, OSError):
            error.add_note(f"That was on worker {target.name}, while the data was sent to it.")
            raise error
        elif self._failures >= MOST_FAILURES:
            raise ConnectionError(
                f"Sending the data to worker {target.name} has failed {MOST_FAILURES + 1} times. "
                "Check that the workers can connect to each other, and see "
                "client.get_worker_logs()."
            ) from error
        else:  # the scheduler has yet to tell which of the two has gone
            self._failures += 1
            self._membership.recount()

    async def _copy(self, transfer: _Transfer) -> Ticket | None:
        connection, sender, ticket = self._connection, transfer.sender, transfer.ticket
        address, its_agent = transfer.target.address, transfer.target.profile.agent
        if sender is None:
            sizes = agent.sizes_of(ticket)
        else:
            expect = partial(agent.expect_reads, sender.profile.agent)
            await connection.aside([sender.address], expect)
            sizes = await connection.ask(sender.address, "size", partial(agent.sizes_of, ticket))
        reserve = partial(agent.reserve, its_agent, self.name, sizes)
        handles = await connection.ask(address, "room", reserve)
        await in_lanes(
            self._copy_chunk(transfer, source, handle, offset, min(CHUNK, size - offset))
            for source, handle, size in zip(ticket.handles, handles, sizes, strict=True)
            for offset in range(0, size, CHUNK)
        )
        complete = partial(agent.complete_copy, its_agent, self.name, ticket)
        return await connection.ask(address, "hold", complete)

    async def _copy_chunk(
        self, transfer: _Transfer, source: Handle, handle: Handle, offset: int, nbytes: int
    ) -> None:
        connection, sender, address = self._connection, transfer.sender, transfer.target.address
        if sender is None:
            chunk = await connection.scatter(
                address, agent.read_chunk(None, source, offset, nbytes)
            )
        else:
            read = partial(agent.read_chunk, sender.profile.agent, source, offset, nbytes)
            chunk = connection.submit(sender.address, "read", read)
        try:
            await connection.ask(
                address, "write", partial(agent.write_chunk, handle, offset), chunk
            )
        finally:
            chunk.release()
        transfer.done += nbytes


def store(membership: Membership, shared_object: SharedObject) -> closing[StoredObject]:
    """Take over an object that the caller has shared, until the context ends."""
    return closing(StoredObject(membership, shared_object.nbytes, own=shared_object))


def _host_of(member: Member | None) -> str | None:
    return member.profile.host if member else None
