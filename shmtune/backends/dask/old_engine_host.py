"""Runs a scheduler's jobs on the slots of one host, whose Dask workers may come and go."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from shmtune.engine import causes, global_random
from shmtune.engine.budget import Budget
from shmtune.engine.cache import Entry
from shmtune.engine.cluster import serving as abroad
from shmtune.engine.crew import FALSE_STARTS
from shmtune.engine.jobs import Job, StageJob
from shmtune.engine.messages import Drew, Ended, Made, Raised
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge
from shmtune.engine.scheduler import Scheduler
from shmtune.engine.serving import Brief
from shmtune.engine.shipping import pickling
from shmtune.memory import Ticket
from shmtune.records import Trial
from shmtune.workers.cluster.calls import Call
from shmtune.workers.cluster.depot import Cargo, Depot
from shmtune.workers.cluster.relay import Ending, News
from shmtune.workers.cluster.roster import Member
from shmtune.workers.cluster.sealed import Claim, Keep, seal
from shmtune.workers.cluster.session import Session
from shmtune.workers.endings import WorkerTraceback
from shmtune.workers.surroundings import Warned


@dataclass
class Orders:
    """What all hosts are told, and what they have found out together."""

    brief: Brief
    cargos: Sequence[Cargo]  # that the brief names
    drew: bool = False
    n_stages: int = 0
    stage_seconds: float = 0.0


@dataclass(eq=False)
class _Seat:
    index: int
    member: Member
    call: Call | None = None
    jobs: deque[tuple[int, Job]] = field(default_factory=deque)  # the first is running or next
    begun: bool = False  # whether the first has been reported as started
    private: int = 0
    peak: int = 0
    false_starts: int = 0

    @property
    def job(self) -> Job | None:
        return self.jobs[0][1] if self.jobs else None


class _Stage(NamedTuple):
    """The cache's hold on a parcel of this host."""

    depot: Depot
    cargo: Cargo

    @property
    def ticket(self) -> Claim:
        return self.cargo.ticket

    @property
    def nbytes(self) -> int:
        return self.cargo.nbytes

    def close(self) -> None:
        self.depot.drop(self.cargo)


class Host:
    def __init__(self, charge: Charge, plan: Plan, session: Session, orders: Orders) -> None:
        self._charge, self._session, self._orders = charge, session, orders
        self.scheduler = Scheduler(charge, plan, self._adopt)
        self._budget = Budget(charge.limit, cautious=charge.options.memory_limit is not None)
        self._seats: list[_Seat] = []
        self._numbers = count()
        self._made: Cargo | None = None  # between its `Keep` and the cache's adopting it
        self.size = 0  # how many calls may run at once
        self.ready = False  # whether it has the data
        self.active = time.monotonic()  # when it last had work for every slot

    @property
    def n_running(self) -> int:
        return sum(seat.call is not None for seat in self._seats)

    @property
    def starved(self) -> bool:
        return self.ready and not self.scheduler.n_waiting and self.n_running < self.size

    def seat(self, members: dict[Member, range], plan: Plan) -> None:
        """Bring the slots up to date. `plan` is this host's part of the whole."""
        self.attend()
        self._seats = [seat for seat in self._seats if seat.member in members]
        for member in members.keys() - {seat.member for seat in self._seats}:
            self._seats += [_Seat(index, member) for index in members[member]]
        self._seats.sort(key=lambda seat: seat.index)
        self.size = plan.n_workers
        self.scheduler.resize(plan)
        if members and self._charge.options.memory_limit is None:
            self._budget.limit = max(member.profile.memory for member in members)

    def dispatch(self) -> None:
        running = self.n_running
        for seat in self._seats:
            if running >= self.size:
                self.active = time.monotonic()
                return
            if seat.call is None and seat.member.running and not seat.member.gone:
                jobs = self.scheduler.take(lambda j, n: self._excess(seat, j, n), not running)  # noqa: B023
                if not jobs:
                    return
                self._call(seat, jobs)
                running += 1
        self.active = time.monotonic()

    def attend(self) -> None:
        for seat in self._seats:
            for news in seat.call.news() if seat.call else ():
                self._hear(seat, news)

    def close(self) -> None:
        """Stop what runs, and keep what is known of its scores."""
        try:
            for seat in self._seats:
                for message in seat.call.abandon() if seat.call else ():
                    if isinstance(message, Trial):
                        self.scheduler.enter(message, seat.index)
        finally:
            self.scheduler.cache.close()

    def _call(self, seat: _Seat, jobs: Sequence[Job]) -> None:
        seat.jobs.extend((next(self._numbers), job) for job in jobs)
        orders = [self.scheduler.order(job, number) for number, job in seat.jobs]
        with pickling("a candidate's parameters or a callback"):
            sealed = seal(abroad.serve, self._orders.brief, orders)
        timeout = self._charge.options.fit_timeout
        limits = {number: timeout * job.n_fits for number, job in seat.jobs} if timeout else {}
        cargos = [*self._orders.cargos, *_stages(jobs[0]).values()]
        seat.call = Call(self._session, seat.member, sealed, cargos, limits)

    def _excess(self, taker: _Seat, job: Job, adds: int) -> int | None:
        running = [seat.job for seat in self._seats if seat.job]
        exclusive = job.alone or any(other.alone for other in running)
        if (running and exclusive) or self._budget.must_wait(job, running):
            return None
        used = sum(cargo.nbytes for cargo in self._orders.cargos) + self.scheduler.cache.nbytes
        for seat in self._seats:
            its = job if seat is taker else seat.job
            used += max(seat.private, self._budget.need(its) if its else 0)
        return used + adds - self._budget.limit

    def _hear(self, seat: _Seat, news: News) -> None:
        self._charge.peaks.record(f"worker {seat.index}", news.peak)
        seat.private, seat.peak = news.private, max(seat.peak, news.peak.private)
        if seat.job:
            self._budget.observe(seat.job, news.peak.private)
        for message in news.messages:
            self._handle(seat, message)
        if news.beat and seat.jobs and news.beat.job == seat.jobs[0][0]:
            self._begin(seat)
            self._charge.listener.beat(seat.index, *news.beat[1:4])
        if news.ending:
            self._end(seat, news.ending)

    def _handle(self, seat: _Seat, message: object) -> None:
        if isinstance(message, Warned):
            message.replay()
        elif isinstance(message, Raised):
            trace = f"on worker {seat.member.name}\n\n{message.traceback}"
            raise message.error from WorkerTraceback(trace)
        elif isinstance(message, Drew):
            if not self._orders.drew:
                self._orders.drew = True
                global_random.move_on()
        elif isinstance(message, Keep):
            self._made = Cargo(message.name, message.nbytes)
            self._made.held(seat.member, message.ticket)
            self.scheduler.hear(self._begin(seat), Made(message.ticket), seat.index)
        elif isinstance(message, Ended):
            self._finish(seat, self._begin(seat), message)
        else:
            self.scheduler.hear(self._begin(seat), message, seat.index)

    def _adopt(self, _: Ticket) -> Any:
        assert self._made is not None
        return _Stage(self._session.depot, self._made)

    def _begin(self, seat: _Seat) -> Job:
        job = seat.jobs[0][1]
        if not seat.begun:
            seat.begun, seat.false_starts = True, 0
            self.scheduler.started(job, seat.index)
        return job

    def _finish(self, seat: _Seat, job: Job, ended: Ended) -> None:
        seat.jobs.popleft()
        seat.begun = False
        self._budget.finish(job, seat.peak)
        if isinstance(job, StageJob):
            self._orders.n_stages += job.part is None
            self._orders.stage_seconds += ended.seconds
        self.scheduler.hear(job, ended, seat.index)

    def _end(self, seat: _Seat, ending: Ending) -> None:
        jobs, begun, held = [job for _, job in seat.jobs], seat.begun, seat.peak
        seat.jobs.clear()
        seat.call, seat.begun, seat.peak = None, False, 0
        if ending.how == "left":
            return self.scheduler.deserted(jobs, begun, seat.index)
        stages = _stages(jobs[0]) if jobs else {}
        self.scheduler.unstarted(jobs[begun:])
        for entry, cargo in stages.items():
            if cargo.name in ending.missing and entry.parcel is not None:
                self.scheduler.vanished(entry)
        if begun and ending.how == "overdue":
            self.scheduler.timed_out(jobs[0], seat.index, self._charge.options.fit_timeout or 0)
        elif begun:
            self.scheduler.died(jobs[0], seat.index, ending.exit_code, held)
        elif jobs and ending.how == "died":
            seat.false_starts += 1
            if seat.false_starts >= FALSE_STARTS:
                raise RuntimeError(f"On {seat.member.name}: {causes.no_start(ending.exit_code)}")


def _stages(job: Job) -> dict[Entry, Cargo]:
    """Those that it reads or fills, as do all the jobs of its batch."""
    entries = (*job.reads, job.entry) if isinstance(job, StageJob) else job.reads
    return {entry: entry.parcel.cargo for entry in entries if isinstance(entry.parcel, _Stage)}
