"""Deals a search's jobs to a cluster's hosts, and moves them when a host idles, joins or leaves.

Every host has the whole data, and a queue of its own, because it makes its own stages.
"""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate, product
from typing import Any

from shmtune.backends.dask import serving
from shmtune.backends.dask.membership import Host, Membership
from shmtune.backends.dask.sealed import HostSurroundings
from shmtune.backends.dask.store import StoredObject, store
from shmtune.backends.dask.worker import DaskWorker, RemoteCall
from shmtune.engine.backend import WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import Brief, Order
from shmtune.engine.grouping import Pair, stage_keys
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.plan import Plan
from shmtune.engine.scheduler import FitJob, Job, MemoryBudget, StageJob, held_by, read_by
from shmtune.folds.problem import Problem
from shmtune.memory.usage import format_bytes
from shmtune.records import Activity, Ended
from shmtune.shortcuts.contract import Choice
from shmtune.usercode.snapshot import NeedsCaller, Snapshot
from shmtune.workers.supervisor import Worker
from shmtune.workers.surroundings import Surroundings

log = logging.getLogger(__name__)

Shared = tuple[Snapshot, list[StoredObject]]  # a snapshot, with its stored copy and then any of X


class HostQueue(JobQueue):
    """The jobs and stages of one host, whose Dask workers may come and go."""

    ready = False  # whether it has the data
    active = 0.0  # when it last had work enough
    n_stages, stage_seconds = 0, 0.0  # that it has made, and the time that they took

    @property
    def n_idle(self) -> int:
        """How many more jobs it could start now."""
        running = sum(worker.busy for worker in self._supervisor.workers(self))
        return self.n_workers - running if self.ready else 0

    @property
    def surplus(self) -> int:
        """The jobs that wait, less those that are about to start."""
        return self.scheduler.n_waiting - self.n_idle

    @property
    def starved(self) -> bool:
        return not self.scheduler.n_waiting and self.n_idle > 0

    def adopt(self, ticket: Any) -> Any:
        """The agent holds the stage already, and `ticket` is its `StoredObject`."""
        return ticket

    def ended(self, worker: Worker, job: Job, ended: Ended) -> None:
        if isinstance(job, StageJob):
            self.n_stages += job.part is None
            self.stage_seconds += ended.seconds
        super().ended(worker, job, ended)

    def has_stages_of(self, job: FitJob) -> bool:
        return all(entry.begun for entry in read_by(self.scheduler.cache.chain(job)))


class DaskPool(WorkerPool):
    """Has a queue for each host. `share` stores the problem, once for the whole search."""

    def __init__(
        self, context: RunContext, membership: Membership, share: Callable[[Problem, Any], Shared]
    ) -> None:
        super().__init__(context)
        self._membership, self._share = membership, share
        self._hosts: dict[str, HostQueue] = {}
        self._members: dict[str, Host] = {}  # by host, those that have workers here
        self._undealt: list[FitJob] = []
        self._objects: list[StoredObject] = []  # that every call reads
        self._is_sharing = True

    @property
    def n_waiting(self) -> int:
        return super().n_waiting + len(self._undealt)

    def make_plan(self, choice: Choice) -> Plan:
        context, grouper, groups = self.context, self.grouper, choice.groups
        hosts = self._membership.hosts().values()
        n_processes = sum(host.n_processes for host in hosts)
        n_parts = max((stage.n_parts for group in groups for stage in group.stages), default=0)
        n_jobs = max(len(groups) + context.options.n_later, n_parts, 1) * len(context.splits)
        n_threads, why = 1, "One thread each."
        if n_processes >= 2 * n_jobs and groups and grouper.takes_threads(groups[0]):
            n_threads = min(n_processes // n_jobs, *(host.n_threads for host in hosts))
            why = f"There are only {n_jobs} job(s), so each gets {n_threads} thread(s) of its host."
        cluster = (
            f"Cluster: {sum(map(len, hosts))} Dask worker(s) with {n_processes} worker process(es) "
            f"on {len(hosts)} host(s). Each host gets one copy of the data."
        )
        n_workers = n_processes // n_threads
        return self.plan_of(choice, n_workers, n_threads, [cluster, why], "Memory of a host")

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        if not self._objects:
            self._start()
        self._undealt += make_jobs(self.grouper, pairs)

    def update(self) -> None:
        self._membership.look(0)
        while (hosts := self._membership.hosts(wait=False)) != self._members:
            self._follow(hosts)  # which can dismiss another member
        self._supply()
        if self._undealt and self._hosts:
            self._deal()
        self._even_out()

    def _start(self) -> None:
        context, data_bytes = self.context, self.grouper.data_bytes
        if data_bytes > context.limit:
            raise MemoryError(
                f"The data takes {format_bytes(data_bytes)}, and a host may use only "
                f"{format_bytes(context.limit)}. Use larger hosts, a higher memory_limit or "
                "float32, or search over an xgboost.dask estimator, which leaves X in partitions."
            )
        if context.findings.unsendable:
            raise NeedsCaller(context.findings.unsendable)
        context.listener.phase("sharing")
        self._snapshot, data = self._share(context.problem, context.trials.objects())
        surroundings = HostSurroundings(Surroundings.here().filters)
        setup = self.share_setup(surroundings, self._snapshot, watches=False)
        self._objects = [self.resources.enter_context(store(self._membership, setup)), *data]

    def _ship(self, worker: Worker, orders: list[Order]) -> RemoteCall:
        """The jobs of one call all read the same stages."""
        brief = Brief(*(each.ticket for each in self._objects))
        pickled = self._snapshot.dumps(orders, "a candidate's parameters or a callback")
        stages = [entry.made for entry in held_by(worker.job) if entry.made]
        is_timed = self.context.options.fit_timeout is not None
        return RemoteCall(partial(serving.serve, brief, pickled), self._objects + stages, is_timed)

    def _follow(self, hosts: dict[str, Host]) -> None:
        """Bring the workers and the queues up to date with the members."""
        for key in {**self._members, **hosts}:
            if key not in self._hosts:
                self._hosts[key] = self.new_queue(HostQueue)
                self._hosts[key].ship = self._ship
                cautious = self.context.options.memory_limit is not None
                self._hosts[key].scheduler.budget = MemoryBudget(self.context.limit, cautious)
            host, members = self._hosts[key], hosts.get(key, Host())
            self._staff(host, members, before=self._members.get(key, Host()))
            if not members:
                self._undealt[:0] = host.scheduler.surrender(host.scheduler.n_waiting)
                host.scheduler.cache.close()
                self.queues.remove(self._hosts.pop(key))
        self._members = hosts
        self.context.n_workers = max(1, sum(host.n_workers for host in self._hosts.values()))
        self.context.expect([])

    def _staff(self, host: HostQueue, members: Host, before: Host) -> None:
        for worker in self.supervisor.workers(host):
            if isinstance(worker, DaskWorker) and worker.member not in members:
                self.supervisor.remove(worker)
        for member in members:
            for index in () if member in before else member.indices:
                worker = DaskWorker(index, self._membership, member, lambda: host.n_idle > 0)
                self.supervisor.add(worker, host)
        n_threads = max(1, min(self.plan.n_threads, members.n_processes))
        host.resize(max(1, members.n_processes // n_threads), n_threads)
        if members and self.context.options.memory_limit is None:
            host.scheduler.budget.limit = members.memory

    def _supply(self) -> None:
        """A host begins as soon as it has the data, while the others still get theirs."""
        done = sum(each.bring(self._members) for each in self._objects)
        nbytes, listener = sum(each.nbytes for each in self._objects), self.context.listener
        for key, host in self._hosts.items():
            host.ready, host.shared_bytes = all(each.tickets(key) for each in self._objects), nbytes
            for entry in list(host.scheduler.cache.alive):
                if entry.made and not entry.made.tickets(key):
                    host.scheduler.cache.lose(entry)
        if self._is_sharing:
            listener.beat(-1, Activity.BYTES, done, nbytes * len(self._hosts))
            if done >= nbytes * len(self._hosts) or self.context.trials.means:
                self._is_sharing = False
                listener.phase("fitting")

    def _deal(self) -> None:
        jobs, self._undealt, hosts = self._undealt, [], list(self._hosts.values())
        described = [(job.split, stage_keys(job.group), job.group.cost) for job in jobs]
        places = deal(described, len(self.context.splits), [host.n_workers for host in hosts])
        for job, place in zip(jobs, places, strict=True):
            hosts[place].scheduler.add([job])

    def _even_out(self) -> None:
        """Hosts with idle workers take jobs from those with the longest queues."""
        hosts = self._hosts.values()
        n_stages = sum(host.n_stages for host in hosts)
        seconds = sum(host.stage_seconds for host in hosts) / n_stages if n_stages else math.inf
        givers = [host for host in hosts if host.surplus > 0]
        givers.sort(key=lambda host: -host.surplus / host.n_workers)
        for host in hosts:
            if host.starved and (jobs := _spare_jobs(host, givers, seconds)):
                log.debug("%d job(s) move to a host that has none", len(jobs))
                host.scheduler.add(jobs)
            if not host.starved:
                host.active = time.monotonic()


def _spare_jobs(taker: HostQueue, givers: list[HostQueue], stage_seconds: float) -> list[FitJob]:
    """Jobs whose fold the taker has come first. Any other costs it the making of that fold."""

    def share(giver: HostQueue) -> int:
        return math.ceil(giver.surplus * taker.n_workers / (taker.n_workers + giver.n_workers))

    givers = [giver for giver in givers if giver.surplus > 0]
    for giver in givers:
        if jobs := giver.scheduler.surrender(share(giver), taker.has_stages_of):
            return jobs
    # A short queue may be gone before the fold is made: wait as long as the making would take.
    has_waited = time.monotonic() - taker.active > stage_seconds / taker.n_workers
    if givers and (has_waited or not givers[0].ready or givers[0].surplus > givers[0].n_workers):
        (last,) = givers[0].scheduler.surrender(1)
        alike = givers[0].scheduler.surrender(share(givers[0]) - 1, lambda j: j.split == last.split)
        return [*alike, last]
    return []


def homes(n_splits: int, sizes: Sequence[int]) -> list[dict[int, float]]:
    """Return for each split its hosts and their shares. Hosts and splits lie along one line."""
    total, edges = sum(sizes), [0, *accumulate(n_splits * size for size in sizes)]
    shares: list[dict[int, float]] = [{} for _ in range(n_splits)]
    for split, host in product(range(n_splits), range(len(sizes))):
        overlap = min(edges[host + 1], (split + 1) * total) - max(edges[host], split * total)
        if overlap > 0:
            shares[split][host] = overlap / total
    return shares


def deal(
    jobs: Sequence[tuple[int, Hashable, float]], n_splits: int, sizes: Sequence[int]
) -> list[int]:
    """Return the host of each job, so that each makes few folds and all finish together.

    A job is given as its split, its stages (empty if none) and its cost, and a host as its size.
    """
    shares, dealt = homes(n_splits, sizes), []
    n_kinds = Counter(split for split, _ in {job[:2] for job in jobs})
    loads: dict[tuple[int, int], float] = defaultdict(float)  # by split and host
    settled: dict[tuple[int, Hashable], int] = {}
    for split, stages, cost in jobs:
        share, host = shares[split], settled.get((split, stages))
        if host is None:
            host = min(share, key=lambda each: (loads[split, each] + cost / 2) / share[each])
        # With kinds enough to go round, each is made on one host alone.
        if stages and n_kinds[split] >= 2 * len(share):
            settled[split, stages] = host
        loads[split, host] += cost
        dealt.append(host)
    return dealt
