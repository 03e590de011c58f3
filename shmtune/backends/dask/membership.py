"""The Dask workers on which a search has an agent, as they join and leave the cluster."""

import logging
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pkgutil import resolve_name
from typing import Any, TypeVar

from shmtune.backends.dask import agent, relay
from shmtune.backends.dask.agent import VERSIONS, Gone, Profile
from shmtune.backends.dask.connection import Connection, is_lost, result
from shmtune.backends.dask.dask_private import workers_of
from shmtune.records import Activity, ProgressCallback, no_progress
from shmtune.workers.supervisor import TICK

T = TypeVar("T")

FIRST_WORKER = 3.0  # seconds that a search waits for a cluster to have a worker at all
STRAGGLERS = 3.0  # seconds that it waits for the others, once one has answered
RETURN = 60.0  # seconds that it waits when all its workers have left
ATTEMPTS = 3  # at moving data while workers leave, as Dask allows a task by default

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Member:
    """One Dask worker. `profile`, `lease` and `indices` are set by the time that it has joined."""

    address: str
    name: str  # as messages call it
    n_processes: int
    n_threads: int
    profile: Profile = field(init=False)
    lease: Any = None  # the Dask future that keeps its agent open
    indices: Sequence[int] = ()  # by which progress and `trials_` know its worker processes
    gone: bool = False
    running: bool = True  # a paused or retiring worker starts no task


class Host(list[Member]):
    """The members that can share memory with each other."""

    @property
    def n_processes(self) -> int:
        return sum(member.n_processes for member in self)

    @property
    def n_threads(self) -> int:
        """The most threads that one fit may use."""
        return min(self.n_processes, self[0].profile.cores)

    @property
    def memory(self) -> int:
        """The bytes that were free when its workers joined."""
        return max(member.profile.memory for member in self)


@dataclass
class ByteCount:
    """How far a coroutine has come with some data."""

    done: int = 0
    total: int = 0


class _Mismatch(Exception):
    """Says how a worker differs from the caller."""


class Membership:
    """One search's, or one load's, hold on a cluster. Closing it releases all that it has there.

    Each thread of a Dask worker gets a worker process, up to `most` in all. They start at once if
    `warm`. The members change only in `look` and `dismiss`, on the searching thread.
    """

    def __init__(
        self, client: Any, note: Callable[[str], None], warm: bool = False, most: int | None = None
    ) -> None:
        self.connection, self._note, self._warm = Connection(client), note, warm
        self._most = most or sys.maxsize
        self.members: dict[str, Member] = {}  # by address
        self._joining: dict[Member, Future[None]] = {}
        self._refused: dict[Member, str] = {}  # with the reason
        self._indices, self._is_open = count(), False
        self._census: Future[dict[str, Any]] | None = None
        self._asked = self._counted = self._next_census = 0.0  # `_counted` is the answer's age
        self._peopled = time.monotonic()  # when the cluster last had a worker that might serve

    def open(self) -> None:
        """Check the cluster, and wait for its workers' agents."""
        self._check_scheduler()
        began, answered = time.monotonic(), None
        while not self.members or self._joining:
            self.look()
            now = time.monotonic()
            answered = answered or (now if self.members or self._refused else None)
            if answered and (now - answered > STRAGGLERS or not self._joining):
                break
            if not answered and now - began > FIRST_WORKER and self._joining:
                self._note("Waiting for the cluster's workers, which are busy with other tasks.")
                began = math.inf
        if self._refused:
            raise RuntimeError(_complaint(self._refused))
        self._is_open = True

    def close(self) -> None:
        self.connection.close()

    def everyone(self) -> list[Member]:
        """Return the members, once there is at least one."""
        while not self.members:
            self.look()
        return list(self.members.values())

    def hosts(self, wait: bool = True) -> dict[str, Host]:
        """Return the members by their host's key. With `wait`, there is at least one."""
        hosts = defaultdict[str, Host](Host)
        for member in self.everyone() if wait else self.members.values():
            hosts[member.profile.host].append(member)
        return dict(hosts)

    def largest_host(self, prefer: Callable[[str], bool] = bool) -> Host:
        """Return the host with the most worker processes, among those preferred if any is."""
        hosts = self.hosts()
        return hosts[max(hosts, key=lambda key: (prefer(key), hosts[key].n_processes))]

    def look(self, seconds: float = TICK) -> None:
        """Wait that long at most for a coroutine to end, and bring the members up to date."""
        self.connection.woken.wait(seconds if self._asked else 0)
        self.connection.woken.clear()
        self._count()
        for member in [member for member, joining in self._joining.items() if joining.done()]:
            self._admit(member, self._joining.pop(member))
        if self.members or self._joining:
            self._peopled = time.monotonic()
        elif time.monotonic() - self._peopled > (RETURN if self._is_open else FIRST_WORKER):
            raise RuntimeError(self._deserted())

    def finish(
        self,
        work: Callable[[ByteCount], Coroutine[Any, Any, T]],
        needs: Sequence[Member],
        on_progress: ProgressCallback = no_progress,
    ) -> T:
        """Run a coroutine and show its count. Raises Gone if a worker's leaving has spoilt it."""
        future = self.connection.start(work(counted := ByteCount()))
        try:
            while not future.done() and not any(member.gone for member in needs):
                self.look()
                if counted.total:
                    on_progress(Activity.BYTES, counted.done, counted.total)
        finally:
            future.cancel()
        if is_lost(future) or any(member.gone for member in needs):
            self.recount()
            raise Gone
        return future.result()

    def recount(self) -> None:
        """Wait until the scheduler has said who is still there, as after a failed task."""
        asked = time.monotonic()
        while self._counted < asked:
            self.look()

    def dismiss(self, member: Member) -> None:
        """Count a member as gone. If it is still in the cluster, it joins afresh."""
        if not member.gone:
            member.gone = True
            member.lease.release()
            del self.members[member.address]
            log.warning("Dask worker %s has left", member.name)
            others = "the others" if self.members else "the next to join"
            self._note(f"Worker {member.name} has left. Its work goes to {others}.")

    def _count(self) -> None:
        if self._census is None and time.monotonic() >= self._next_census:
            self._asked = time.monotonic()
            self._census = self.connection.start(self._ask_scheduler())
        if self._census is None or not self._census.done():
            return
        workers, self._census, self._counted = self._census.result(), None, self._asked
        # The answer grows with the cluster, and the scheduler has better things to do.
        self._next_census = time.monotonic() + max(0.5, len(workers) / 200)
        for member in list(self.members.values()):
            if member.address in workers and member.lease.status == "finished":
                member.running = workers[member.address]["status"] == "running"
            else:
                self.dismiss(member)
        for member in [member for member in self._joining if member.address not in workers]:
            self._joining.pop(member).cancel()
        self._invite(workers)

    async def _ask_scheduler(self) -> dict[str, Any]:
        client = self.connection.client
        if client.status != "running":
            raise ConnectionError(
                f"The Dask client has lost its scheduler, and is {client.status}. Connect a new "
                "Client. With checkpoint=, a new search goes on from where this one ends."
            )
        return await workers_of(client)

    def _invite(self, workers: dict[str, Any]) -> None:
        known = {*self.members, *(member.address for member in (*self._joining, *self._refused))}
        room = self._most - sum(
            each.n_processes for each in (*self.members.values(), *self._joining)
        )
        for address, facts in workers.items():
            if address not in known and room > 0 and facts["status"] == "running":
                name = address if facts["name"] == address else f"{facts['name']} ({address})"
                member = Member(address, name, min(facts["nthreads"], room), facts["nthreads"])
                self._joining[member] = self.connection.start(self._join(member))
                room -= member.n_processes

    async def _join(self, member: Member) -> None:
        # A function of the standard library, as the worker may know none of ours.
        read = partial(resolve_name, f"{agent.__name__}:VERSIONS")
        try:
            theirs = await self.connection.ask(member.address, "check", read)
        except (ImportError, AttributeError) as error:
            raise _Mismatch(f"cannot import shmtune ({error})") from None
        if found := differences(VERSIONS, theirs):
            raise _Mismatch(", and ".join(found))
        opening = partial(agent.open_agent, member.n_processes if self._warm else 0)
        lease = self.connection.submit(member.address, "agent", opening)
        member.profile, member.lease = await result(lease), lease

    def _admit(self, member: Member, joining: Future[None]) -> None:
        if is_lost(joining):
            return
        if (error := joining.exception()) is None:
            member.indices = list(islice(self._indices, member.n_processes))
            self.members[member.address] = member
            return log.info("Dask worker %s has joined", member.name)
        is_known = isinstance(error, _Mismatch)
        self._refused[member] = str(error) if is_known else f"cannot start processes ({error!r})"
        if self._is_open:
            self._note(f"Worker {member.name} gets no work: it {self._refused[member]}.")

    def _check_scheduler(self) -> None:
        client = self.connection.client
        try:
            client.run_on_scheduler(resolve_name, f"{relay.__name__}:__name__")
        except ImportError as error:
            raise RuntimeError(
                f"The scheduler at {client.scheduler.address} cannot import shmtune ({error}), "
                "which it needs to read the tasks. Install shmtune[dask] there and restart it."
            ) from None

    def _deserted(self) -> str:
        address = self.connection.client.scheduler.address
        if self._is_open:
            return (
                f"All workers have left the cluster at {address}, and none has joined in "
                f"{RETURN:g} s. With checkpoint=, a new search goes on from where this one ends."
            )
        return (
            f"The cluster at {address} has no running workers. Start some with `dask worker "
            f"{address}`, or call client.wait_for_workers(1) first if they are on their way."
        )


def persevere(work: Callable[[], T], doing: str) -> T:
    """Repeat work that raises Gone. Dask repeats a lost task, but not what one worker held."""
    for _ in range(ATTEMPTS):
        try:
            return work()
        except Gone:
            continue
    raise RuntimeError(
        f"Workers left the cluster {ATTEMPTS} times while {doing}. Their logs say why; the usual "
        "cause is a worker's memory limit."
    )


def differences(ours: Mapping[str, str | None], theirs: Mapping[str, str | None]) -> list[str]:
    """Say how a worker's versions differ from the caller's."""
    # Whoever answers has shmtune. It has no version where it runs from a checkout.
    unknown = {"shmtune"} if None in (ours["shmtune"], theirs.get("shmtune")) else set()
    return [
        f"has {name} {theirs[name]}, not {version}" if theirs.get(name) else f"lacks {name}"
        for name, version in ours.items()
        if name not in unknown and theirs.get(name) != version
    ]


def _complaint(refused: Mapping[Member, str]) -> str:
    lines = []
    for reason in sorted(set(refused.values())):
        names = sorted(member.name for member, why in refused.items() if why == reason)
        lines += [f"Worker {name} {reason}." for name in names[:3]]
        lines[-1] += f" The same holds for {len(names) - 3} more." if len(names) > 3 else ""
    fix = "Give every worker the caller's versions, shmtune[dask] among them, and restart it."
    return "\n".join([*lines, fix])
