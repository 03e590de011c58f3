"""Deals a search's jobs to a cluster's hosts, and moves them when a host idles, joins or leaves."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from shmtune.engine.cluster.dealing import deal
from shmtune.engine.cluster.host import Host, Orders
from shmtune.engine.cluster.seats import Seats
from shmtune.engine.cluster.serving import Filters, Whole
from shmtune.engine.global_random import callers_seed
from shmtune.engine.jobs import FitJob
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Pair
from shmtune.engine.scheduler import Scheduler
from shmtune.engine.serving import Brief
from shmtune.engine.waves import chain
from shmtune.folds.problem import Problem
from shmtune.memory import Parcel
from shmtune.memory.usage import format_bytes
from shmtune.records import Activity, Listener, Work
from shmtune.workers.cluster.depot import Cargo
from shmtune.workers.cluster.session import Session
from shmtune.workers.surroundings import Surroundings

Shipment = Callable[[Problem], tuple[Whole, list[Cargo]]]


class ClusterRunner:
    """Nothing moves before the first job: a checkpoint may hold every fit."""

    def __init__(
        self, charge: Charge, plan: Plan, session: Session, seats: Seats, shipment: Shipment
    ) -> None:
        self._listener = _Overall(charge.listener, plan.n_workers)
        self._charge = replace(charge, listener=cast(Listener, self._listener))
        self._plan, self._session, self._seats, self._shipment = plan, session, seats, shipment
        self._maker = Scheduler(self._charge, plan)  # of jobs; it runs none
        self._undealt: list[FitJob] = []
        self._hosts: dict[str, Host] = {}
        self._orders: Orders | None = None
        self._version = -1  # of the roster
        self._sharing = True

    @property
    def plan(self) -> Plan:
        setbacks = [self._maker.setbacks, *(h.scheduler.setbacks for h in self._hosts.values())]
        return self._plan.with_reasons(list({why: None for each in setbacks for why in each}))

    @property
    def busy(self) -> bool:
        return self._n_waiting > 0 or any(host.n_running for host in self._hosts.values())

    @property
    def hungry(self) -> bool:
        if self._listener.n_workers == 1:  # waiting for each answer makes a search repeatable
            return not self.busy
        return self._n_waiting < self._listener.n_workers

    @property
    def _n_waiting(self) -> int:
        return len(self._undealt) + sum(host.scheduler.n_waiting for host in self._hosts.values())

    def queue(self, pairs: Sequence[Pair]) -> None:
        if pairs and self._orders is None:
            self._orders = self._start()
        self._undealt += self._maker.jobs_for(pairs)

    def step(self) -> None:
        assert self._orders is not None
        self._follow_roster(self._orders)
        self._supply(self._orders)
        self._deal()
        self._even_out(self._orders)
        for host in self._hosts.values():
            if host.ready:
                host.dispatch()
        self._session.roster.look()
        for host in self._hosts.values():
            host.attend()
        self._charge.peaks.look_at_caller()

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
        if self._orders is not None:
            self._session.depot.drop(self._orders.cargos[-1])

    def _start(self) -> Orders:
        charge = self._charge
        if charge.grouper.data_bytes > charge.limit:
            raise MemoryError(
                f"The data takes {format_bytes(charge.grouper.data_bytes)}, and a host may use "
                f"only {format_bytes(charge.limit)}. Use larger hosts, a higher memory_limit or "
                "float32, or search over an xgboost.dask estimator, which leaves X in partitions."
            )
        charge.listener.phase("sharing")
        whole, cargos = self._shipment(charge.problem)
        rows = self._session.depot.load(Parcel(list(charge.splits)))
        claims: list[Any] = [Filters(tuple(Surroundings.here().filters)), whole, rows.ticket]
        return Orders(Brief(claims[0], claims[1], claims[2], callers_seed()), [*cargos, rows])

    def _follow_roster(self, orders: Orders) -> None:
        roster = self._session.roster
        while self._version != roster.version:  # attending to a host can dismiss a member
            self._version, self._members = roster.version, roster.hosts
            for key in self._members.keys() - self._hosts.keys():
                self._hosts[key] = Host(self._charge, self._plan, self._session, orders)
            for key, host in list(self._hosts.items()):
                seats = {member: self._seats.of(member) for member in self._members.get(key, ())}
                n_slots = sum(map(len, seats.values()))
                n_threads = max(1, min(self._plan.n_threads, n_slots))
                size = max(1, n_slots // n_threads)
                host.seat(seats, replace(self._plan, n_workers=size, n_threads=n_threads))
                if not seats:
                    self._abandon(self._hosts.pop(key))
            self._listener.n_workers = max(1, sum(host.size for host in self._hosts.values()))
            self._listener.expect([], 0, 0)

    def _abandon(self, host: Host) -> None:
        self._undealt[:0] = host.scheduler.surrender(host.scheduler.n_waiting)
        self._maker.setbacks |= host.scheduler.setbacks
        host.close()

    def _supply(self, orders: Orders) -> None:
        """A host begins as soon as it has the data, while the others still get theirs."""
        depot = self._session.depot
        done = sum(depot.bring(cargo, self._members) for cargo in orders.cargos)
        for key, host in self._hosts.items():
            host.ready = all(depot.has(cargo, key) for cargo in orders.cargos)
        if self._sharing:
            total = len(self._hosts) * sum(cargo.nbytes for cargo in orders.cargos)
            self._listener.beat(-1, Activity.BYTES, done, total)
            if done >= total or self._charge.ledger.means:
                self._sharing = False
                self._listener.phase("fitting")

    def _deal(self) -> None:
        if not self._undealt or not self._hosts:
            return
        jobs, self._undealt, hosts = self._undealt, [], list(self._hosts.values())
        hands = [(job.split, chain(job.group), job.group.cost) for job in jobs]
        dealt: list[list[FitJob]] = [[] for _ in hosts]
        places = deal(hands, len(self._charge.splits), [host.size for host in hosts])
        for job, place in zip(jobs, places, strict=True):
            dealt[place].append(job)
        for host, its in zip(hosts, dealt, strict=True):
            host.scheduler.take_over(its)

    def _even_out(self, orders: Orders) -> None:
        """Hosts with idle slots take jobs from those with the longest queues."""
        givers = [host for host in self._hosts.values() if _surplus(host) > 0]
        if not givers:
            return
        givers.sort(key=lambda host: -_surplus(host) / host.size)
        stage_seconds = orders.stage_seconds / orders.n_stages if orders.n_stages else math.inf
        for taker in self._hosts.values():
            if taker.starved:
                _relieve(taker, givers, stage_seconds)


def _surplus(host: Host) -> int:
    """The jobs that wait, less those that are about to start."""
    return host.scheduler.n_waiting - (host.size - host.n_running if host.ready else 0)


def _relieve(taker: Host, givers: Sequence[Host], stage_seconds: float) -> None:
    """Jobs whose fold the taker has come first. Any other costs it the making of that fold."""

    def share(giver: Host) -> int:
        return math.ceil(_surplus(giver) * taker.size / (taker.size + giver.size))

    def is_at_hand(job: FitJob) -> bool:
        return not taker.scheduler.lacks(job)

    givers = [giver for giver in givers if _surplus(giver) > 0]
    for giver in givers:
        if jobs := giver.scheduler.surrender(share(giver), is_at_hand):
            return taker.scheduler.take_over(jobs)
    # A short queue may be gone before the fold is made: wait as long as the making would take.
    has_waited = time.monotonic() - taker.active > stage_seconds / taker.size
    if givers and (has_waited or not givers[0].ready or _surplus(givers[0]) > givers[0].size):
        last = givers[0].scheduler.surrender(1)
        more = share(givers[0]) - 1
        alike = givers[0].scheduler.surrender(more, lambda job: job.split == last[0].split)
        taker.scheduler.take_over([*alike, *last])


class _Overall:
    """A listener that hears of the whole cluster's slots, where a scheduler knows only its own."""

    def __init__(self, listener: Listener, n_workers: int) -> None:
        self._listener, self.n_workers = listener, n_workers

    def expect(self, works: Sequence[Work], n_fits: int, n_workers: int) -> None:
        self._listener.expect(works, n_fits, self.n_workers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)
