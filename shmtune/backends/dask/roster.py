"""The workers that a search has a station on, as they join and leave the cluster."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar

from distributed import CancelledError, KilledWorker
from distributed.comm.core import CommClosedError

from shmtune.workers.cluster import relay, versions
from shmtune.workers.cluster.station import Gone, Profile, Staffing, open_station
from shmtune.workers.cluster.wire import Wire, result

T = TypeVar("T")

TICK = 0.05  # seconds that a wait lasts at most
FIRST_WORKER = 3.0  # seconds that a search waits for a cluster to have a worker at all
STRAGGLERS = 3.0  # seconds that it waits for the others, once one has answered
RETURN = 60.0  # seconds that it waits when all its workers have left


@dataclass(eq=False)
class Member:
    address: str
    name: str  # as messages call it
    n_slots: int
    n_threads: int
    profile: Profile
    lease: Any  # the Dask future that keeps its station open
    gone: bool = False
    running: bool = True  # a paused or retiring worker starts no task

    @property
    def host(self) -> str:
        return self.profile.host


class _Misfit(Exception):
    """How a worker differs from the caller."""


class Roster:
    """Changes only in `look`, on the searching thread."""

    def __init__(
        self, wire: Wire, staffing: Staffing, most_slots: int | None, note: Callable[[str], None]
    ) -> None:
        """Each of a worker's threads gets `staffing.n_slots` slots, up to `most_slots` in all."""
        self.wire, self._staffing, self._most, self.note = wire, staffing, most_slots, note
        self.members: dict[str, Member] = {}  # by address
        self.version = 0  # counts the joins and departures
        self._joining: dict[str, tuple[Future[Member], str, int]] = {}  # with name and slots
        self._misfits: dict[str, tuple[str, str]] = {}  # name and reason
        self._census: Future[dict[str, Any]] | None = None
        self._asked = self._counted = self._next_census = 0.0  # `_counted` is the answer's age
        self._peopled = time.monotonic()  # when the cluster last had a worker that might serve
        self._open = False

    @property
    def hosts(self) -> dict[str, list[Member]]:
        hosts = defaultdict(list)
        for member in self.members.values():
            hosts[member.host].append(member)
        return dict(hosts)

    def open(self) -> None:
        """Check the cluster, and wait for its workers' stations."""
        self._check_scheduler()
        began, answered = time.monotonic(), None
        while not self.members or self._joining:
            self.look()
            now = time.monotonic()
            answered = answered or (now if self.members or self._misfits else None)
            if answered and (now - answered > STRAGGLERS or not self._joining):
                break
            if not answered and now - began > FIRST_WORKER and self._joining:
                self.note("Waiting for the cluster's workers, which are busy with other tasks.")
                began = float("inf")
        if self._misfits:
            raise RuntimeError(_complaint(self._misfits.values()))
        self._open = True

    def look(self, seconds: float = TICK) -> None:
        """Wait that long at most for news, and bring the members up to date."""
        self.wire.wait(seconds if self._asked else 0)
        self._count()
        for address in [address for address, each in self._joining.items() if each[0].done()]:
            self._admit(address)
        now = time.monotonic()
        if self.members or self._joining:
            self._peopled = now
        elif now - self._peopled > (RETURN if self._open else FIRST_WORKER):
            raise RuntimeError(self._deserted())

    def finish(
        self, future: Future[T], needs: Iterable[Member] = (), tick: Callable[[], object] = int
    ) -> T:
        """Wait for a coroutine. Raises Gone if a member that it needs leaves first."""
        needs = list(needs)
        try:
            while not future.done():
                self.look()
                tick()
                if any(member.gone for member in needs):
                    raise Gone
            return future.result()
        finally:
            future.cancel()

    def recount(self) -> None:
        """After a task has failed: wait until the scheduler has said who is still there."""
        asked = time.monotonic()
        while self._counted < asked:
            self.look()

    def dismiss(self, member: Member) -> None:
        """If it is still in the cluster, it joins afresh."""
        if not member.gone:
            member.gone = True
            member.lease.release()
            del self.members[member.address]
            self.version += 1
            others = "the others" if self.members else "the next to join"
            self.note(f"Worker {member.name} has left. Its work goes to {others}.")

    def close(self) -> None:
        self.wire.close()
        self.members.clear()

    def _count(self) -> None:
        if self._census is None and time.monotonic() >= self._next_census:
            self._census, self._asked = self.wire.start(self._ask_scheduler()), time.monotonic()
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
        for address in self._joining.keys() - workers.keys():
            self._joining.pop(address)[0].cancel()
        self._invite(workers)

    async def _ask_scheduler(self) -> dict[str, Any]:
        client = self.wire.client
        if client.status != "running":
            raise ConnectionError(f"The client has lost its scheduler: it is {client.status}.")
        return (await client.scheduler.identity(n_workers=-1))["workers"]

    def _invite(self, workers: dict[str, Any]) -> None:
        taken = sum(member.n_slots for member in self.members.values())
        taken += sum(n_slots for _, _, n_slots in self._joining.values())
        for address, facts in workers.items():
            known = address in self.members or address in self._joining or address in self._misfits
            room = facts["nthreads"] if self._most is None else self._most - taken
            if known or room <= 0 or facts["status"] != "running":
                continue
            n_slots = min(facts["nthreads"], room)
            name = address if facts["name"] == address else f"{facts['name']} ({address})"
            joining = self.wire.start(self._join(address, name, n_slots, facts["nthreads"]))
            self._joining[address] = (joining, name, n_slots)
            taken += n_slots

    async def _join(self, address: str, name: str, n_slots: int, n_threads: int) -> Member:
        # A function of the standard library, as the worker may know none of ours.
        read = partial(resolve_name, f"{versions.__name__}:VERSIONS")
        try:
            theirs = await self.wire.ask(address, "check", read)
        except (ImportError, AttributeError) as error:
            raise _Misfit(f"cannot import shmtune ({error})") from None
        if found := versions.differences(versions.VERSIONS, theirs):
            raise _Misfit(", and ".join(found))
        staffing = self._staffing._replace(n_slots=n_slots * self._staffing.n_slots)
        lease = self.wire.submit([address], "station", partial(open_station, staffing))
        return Member(address, name, n_slots, n_threads, await result(lease), lease)

    def _admit(self, address: str) -> None:
        joining, name, _ = self._joining.pop(address)
        error = None if joining.cancelled() else joining.exception()
        if joining.cancelled() or is_loss(error):
            return
        if error is None:
            self.members[address] = joining.result()
            self.version += 1
            return
        reason = str(error) if isinstance(error, _Misfit) else f"cannot start slots ({error!r})"
        self._misfits[address] = (name, reason)
        if self._open:
            self.note(f"Worker {name} gets no work: it {reason}.")

    def _check_scheduler(self) -> None:
        client = self.wire.client
        try:
            client.run_on_scheduler(resolve_name, f"{relay.__name__}:__name__")
        except ImportError as error:
            raise RuntimeError(
                f"The scheduler at {client.scheduler.address} cannot import shmtune ({error}), "
                "which it needs to read the tasks. Install shmtune[dask] there and restart it."
            ) from None

    def _deserted(self) -> str:
        address = self.wire.client.scheduler.address
        if self._open:
            return (
                f"All workers have left the cluster at {address}, and none has joined in "
                f"{RETURN:g} s. With checkpoint=, a new search goes on from where this one ends."
            )
        return (
            f"The cluster at {address} has no running workers. Start some with `dask worker "
            f"{address}`, or call client.wait_for_workers(1) first if they are on their way."
        )


def is_loss(error: BaseException | None) -> bool:
    """Whether a task failed because a worker went, and not because of what it was to do."""
    return isinstance(error, Gone | CancelledError | KilledWorker | CommClosedError)


def _complaint(misfits: Iterable[tuple[str, str]]) -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for name, reason in sorted(misfits):
        names[reason].append(name)
    lines = []
    for reason, all_names in names.items():
        more = f" The same holds for {len(all_names) - 3} more." if len(all_names) > 3 else ""
        lines += [f"Worker {name} {reason}." for name in all_names[:3]]
        lines[-1] += more
    fix = "Give every worker the caller's versions, shmtune[dask] among them, and restart it."
    return "\n".join([*lines, fix])
