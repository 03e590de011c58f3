"""Decides which job may start now, given the stages that are ready and the memory that is free.

It knows nothing of processes, clocks or backends. A fit job reads a chain of stages, such as a
fold's gathered rows and then its bins. Where one is missing, the job that makes it goes first.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from shmtune.engine.plan import WORKER_BYTES
from shmtune.folds.fold import Stage
from shmtune.records import Work
from shmtune.shortcuts.contract import Group


@dataclass(eq=False)
class StageEntry:
    """One stage on one fold, or on all: whether it is made, and who wants or reads it."""

    stage: Stage
    split: int
    before: tuple[StageEntry, ...]  # the earlier links of its chain
    wanted: int = 0  # unfinished fit jobs with it in their chain
    readers: int = 0  # running jobs
    begun: bool = False
    made: Any = None  # a `SharedObject`, or the caller's record of one that another host holds
    unfilled: int = 0
    parts: list[int] = field(default_factory=list)  # that no worker has been given
    alone: bool = False  # as a fit job's
    suspicion: int = 0
    failed: bool = False  # until its last reader leaves; then it may be tried afresh

    @property
    def ready(self) -> bool:
        return self.made is not None and not self.unfilled and not self.failed

    @property
    def nbytes(self) -> int:
        return self.stage.nbytes if self.made is None else self.made.nbytes


Chain = tuple[StageEntry, ...]


def read_by(chain: Chain) -> Chain:
    """Return the links that work at the end of a chain needs: none before the last to replace X."""
    return chain[max((i for i, entry in enumerate(chain) if entry.stage.replaces_X), default=0) :]


@dataclass(eq=False, slots=True)
class FitJob:
    """Fits and scores one group of candidates on one split."""

    group: Group
    split: int
    work: Work
    guess: int  # private bytes
    planning: int  # jobs that were planned together have the same number
    excluded: frozenset[str] = frozenset()  # the shortcuts that have failed on its members
    chain: Chain = ()
    reads: Chain = ()
    alone: bool = False  # it was killed once, perhaps for memory
    suspicion: int = 0  # grows when a cluster's worker leaves while it has the job


@dataclass(eq=False, slots=True)
class StageJob:
    """Makes a stage, or fills one part of it."""

    entry: StageEntry
    part: int | None  # None makes the stage
    work: Work

    @property
    def reads(self) -> Chain:
        return read_by(self.entry.before)

    @property
    def split(self) -> int:
        return self.entry.split

    @property
    def alone(self) -> bool:
        return self.entry.alone

    @property
    def guess(self) -> int:
        return self.entry.stage.scratch


Job = FitJob | StageJob


class Load(NamedTuple):
    """One worker, as far as memory goes."""

    job: Job | None
    private: int  # bytes that it holds now


class MemoryBudget:
    """What jobs have been seen to need, and so whether one more fits under the limit.

    If `cautious`, no second job of a kind starts before the first has been measured. Without
    `measures`, jobs run in the calling process, where only their guesses can be told apart.
    """

    def __init__(self, limit: int, cautious: bool = False, measures: bool = True) -> None:
        self.limit, self._cautious, self._measures = limit, cautious, measures
        self._by_work: dict[Work, int] = {}
        self._by_label: dict[str, int] = {}
        self._measured: set[str] = set()

    def need(self, job: Job) -> int:
        """Return the private bytes of a worker at the job's peak."""
        if not self._measures:
            return job.guess
        guess = 0 if job.work.label in self._measured else WORKER_BYTES + job.guess
        return self._by_work.get(job.work) or max(guess, self._by_label.get(job.work.label, 0))

    def must_wait(self, job: Job, running: Collection[Job]) -> bool:
        """Whether the job may not start beside these, however much memory is free."""
        is_unknown = self._cautious and job.work.label not in self._measured
        return any(
            job.alone or other.alone or (is_unknown and other.work.label == job.work.label)
            for other in running
        )

    def observe(self, job: Job, private: int) -> None:
        """A running job's worker has held this much."""
        self._by_label[job.work.label] = max(private, self._by_label.get(job.work.label, 0))

    def finish(self, job: Job, peak: int) -> None:
        """Note a finished job's peak, which is 0 if it was over before anyone looked."""
        self.observe(job, peak)
        self._measured.add(job.work.label)
        self._by_work[job.work] = max(peak, self._by_work.get(job.work, 0))


class StageCache:
    """Owns the stages that are in shared memory, and knows those that are still to be made."""

    def __init__(self, n_kept: int = 0) -> None:
        """Up to `n_kept` lasting stages stay after their last reader, for jobs planned later."""
        self._n_kept = n_kept
        self._entries: dict[Hashable, StageEntry] = {}
        self.alive: dict[StageEntry, None] = {}  # least recently used first

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.alive)

    def chain(self, job: FitJob) -> Chain:
        """Return this cache's entries for the job's stages."""
        chain: Chain = ()
        for stage in job.group.stages:
            split = None if stage.for_all_folds else job.split
            key = (chain[-1] if chain else None, split, stage.key, stage.lasting or (job.planning,))
            if key not in self._entries:
                self._entries[key] = StageEntry(stage, job.split, chain)
            chain = (*chain, self._entries[key])
        return chain

    def read(self, entries: Chain) -> None:
        """Count one more reader of each entry, which makes it the most recently used."""
        for entry in entries:
            entry.readers += 1
            self.alive[entry] = self.alive.pop(entry, None)

    def tidy(self, entries: Chain) -> None:
        """Evict those of the entries that have failed, or that nobody needs any more."""
        for entry in entries:
            if entry.readers or (entry.wanted and not entry.failed):
                continue
            lasting = all(link.stage.lasting for link in (*entry.before, entry))
            if not (self._n_kept and entry.ready and lasting):
                self.evict(entry)
        if len(self.alive) > self._n_kept > 0:
            spare = [entry for entry in self.alive if not entry.wanted and not entry.readers]
            for entry in spare[: -self._n_kept]:
                self.evict(entry)

    def evictable(self, pinned: Collection[StageEntry]) -> Iterator[StageEntry]:
        """Yield the stages that nobody reads, in the order in which they should go.

        Cheap ones come first. Jobs go in cycles over the folds, so next are the most recently used.
        """
        idle = [e for e in self.alive if e.ready and not e.readers and e not in pinned]
        yield from (entry for entry in idle if entry.stage.cheap)
        costly = [entry for entry in reversed(idle) if not entry.stage.cheap]
        yield from sorted(costly, key=lambda entry: entry.wanted > 0)

    def evict(self, entry: StageEntry) -> None:
        """Free the stage's memory. It is made again if a job wants it."""
        if entry.made is not None:
            entry.made.close()
        entry.made, entry.begun, entry.unfilled, entry.parts = None, False, 0, []
        entry.failed = False
        self.alive.pop(entry, None)

    def lose(self, entry: StageEntry) -> None:
        """The stage's memory is gone. It is made again, once its readers have ended."""
        entry.failed, entry.parts = True, []
        self.tidy((entry,))

    def close(self) -> None:
        """Free every stage."""
        for entry in list(self.alive):
            self.evict(entry)


@dataclass(eq=False)
class _Stretch:
    """Neighbouring jobs that read the same stages."""

    chain: Chain
    jobs: deque[FitJob]


class Scheduler:
    """The jobs that wait for workers which have one memory in common.

    Jobs start in the order in which they were added, as far as their stages and the budget allow.
    `expect` and `forget` are told of stage jobs that will come, and of those that will not after
    all.
    """

    def __init__(
        self,
        cache: StageCache,
        budget: MemoryBudget,
        expect: Callable[[Sequence[Work]], None],
        forget: Callable[[Work, int], None],
    ) -> None:
        self.cache, self.budget, self._expect, self._forget = cache, budget, expect, forget
        self.n_waiting = 0  # fit jobs
        self._n_workers, self._max_cheap = 1, 2
        self._stretches: deque[_Stretch] = deque()
        self._announced: dict[StageEntry, list[Work]] = {}  # to make and to fill, not yet begun
        self._filling: dict[StageEntry, Work] = {}

    def resize(self, n_workers: int, n_candidates: int) -> None:
        """Set how many workers take jobs, and so how many cheap stages are kept at a time."""
        self._n_workers = n_workers
        # Two raw folds, unless so few candidates read one that workers would idle.
        self._max_cheap = max(2, -(-n_workers // n_candidates))

    def add(self, jobs: Sequence[FitJob], *, first: bool = False) -> None:
        """Queue new jobs, and hold on to their stages until they are `done`."""
        for job in jobs:
            job.chain = self.cache.chain(job)
            job.reads = read_by(job.chain)
            for entry in job.chain:
                entry.wanted += 1
                if not entry.begun:
                    self._announce(entry)
        self.put_back(jobs) if first else self._append(self._stretches, jobs)

    def put_back(self, jobs: Sequence[Job]) -> None:
        """Have jobs that were taken and released start again, before all others."""
        stretches: deque[_Stretch] = deque()
        self._append(stretches, [job for job in jobs if isinstance(job, FitJob)])
        self._stretches.extendleft(reversed(stretches))
        for job in jobs:
            if isinstance(job, StageJob) and job.entry.made is None:
                self.cache.evict(job.entry)
            elif isinstance(job, StageJob) and job.part is None:
                self.done(job)  # its stage was adopted, and other jobs may be using it already
            elif isinstance(job, StageJob) and job.part is not None and not job.entry.failed:
                job.entry.parts.append(job.part)
            self.cache.tidy(tuple(entry for entry in held_by(job) if entry.failed))

    def release(self, job: Job) -> None:
        """A job that was taken no longer runs."""
        for entry in held_by(job):
            entry.readers -= 1

    def done(self, job: Job) -> None:
        """The job will not run again, so its stages may go."""
        if isinstance(job, StageJob):
            job.entry.unfilled -= job.part is not None
            return self.cache.tidy(held_by(job))
        for entry in job.chain:
            entry.wanted -= 1
            for work in () if entry.wanted else self._announced.pop(entry, ()):
                self._forget(work, work.n_jobs)
        self.cache.tidy(job.chain)

    def withdraw(self, entry: StageEntry) -> list[FitJob]:
        """Remove and return the jobs that depend on a stage that has failed."""
        jobs = [job for each in self._stretches if entry in each.chain for job in each.jobs]
        self._stretches = deque(each for each in self._stretches if entry not in each.chain)
        self.n_waiting -= len(jobs)
        if entry.parts:
            self._forget(self._filling[entry], len(entry.parts))
        entry.failed, entry.parts = True, []
        return jobs

    def surrender(self, n_jobs: int, suits: Callable[[FitJob], bool] = bool) -> list[FitJob]:
        """Remove and return the last jobs that wait and suit. Only one of a stretch is asked."""
        jobs: deque[FitJob] = deque()
        for stretch in reversed(self._stretches):
            if len(jobs) < n_jobs and suits(stretch.jobs[-1]):
                for _ in range(min(n_jobs - len(jobs), len(stretch.jobs))):
                    jobs.appendleft(stretch.jobs.pop())
        self._stretches = deque(stretch for stretch in self._stretches if stretch.jobs)
        self.n_waiting -= len(jobs)
        for job in jobs:
            self.done(job)
        return list(jobs)

    def take(
        self,
        own: int = 0,
        others: Sequence[Load] = (),
        shared: int = 0,
        batch: int = 1,
        admits: Callable[[Job], bool] = bool,
    ) -> list[Job]:
        """Return the next stage job or up to `batch` fit jobs for a worker; none if all must wait.

        `own` is that worker's private bytes, and `shared` the bytes in use beside the stages. If no
        other worker has a job, the first job starts whatever it needs.
        """
        running, pinned = [load.job for load in others if load.job], set[StageEntry]()
        for stretch in islice(self._stretches, 2 * self._n_workers):
            if (job := self._next_for(stretch, pinned)) is None:
                continue
            if not admits(job) or self.budget.must_wait(job, running):
                return []  # later jobs must not starve this one
            loads = (*others, Load(job, own))
            used = sum(max(held, self.budget.need(its) if its else 0) for its, held in loads)
            if not self._make_room(job, self.budget.limit - shared - used, pinned) and running:
                return []
            return [self._start(job)] if isinstance(job, StageJob) else self._pop(stretch, batch)
        assert running or not self._stretches, "jobs wait for a stage that nobody makes"
        return []

    def _append(self, stretches: deque[_Stretch], jobs: Iterable[FitJob]) -> None:
        for job in jobs:
            if not stretches or stretches[-1].chain != job.chain:
                stretches.append(_Stretch(job.chain, deque()))
            stretches[-1].jobs.append(job)
            self.n_waiting += 1

    def _announce(self, entry: StageEntry) -> list[Work]:
        if entry not in self._announced:
            label, n_parts = entry.stage.label, entry.stage.n_parts
            works = [Work("preparing", 1), Work(label, n_parts)] if n_parts else [Work(label, 1)]
            self._announced[entry] = works
            self._expect(works)
        return self._announced[entry]

    def _next_for(self, stretch: _Stretch, pinned: set[StageEntry]) -> Job | None:
        """Return the stretch's first job, or else the stage job that brings it nearer."""
        chain, lacking = stretch.chain, None
        while True:
            reads = read_by(chain)
            pinned.update(reads)
            earlier = next((entry for entry in reads if not entry.ready), None)
            if earlier is None:
                break
            lacking, chain = earlier, earlier.before
        if lacking is None:
            return stretch.jobs[0]
        if not lacking.begun:
            return StageJob(lacking, None, self._announce(lacking)[0])
        if lacking.parts:
            return StageJob(lacking, lacking.parts[-1], self._filling[lacking])
        return None

    def _make_room(self, job: Job, room: int, pinned: set[StageEntry]) -> bool:
        """Evict stages until those that are left, and the one that the job makes, fit in `room`."""
        new = job.entry.stage if isinstance(job, StageJob) and job.part is None else None

        def crowded() -> bool:
            cheap = (entry.stage.cheap for entry in self.cache.alive)
            return new is not None and new.cheap and sum(cheap) >= self._max_cheap

        def over() -> bool:
            return self.cache.nbytes + (new.nbytes if new else 0) > room

        if crowded() or over():
            for entry in self.cache.evictable(pinned):
                if over() or (entry.stage.cheap and crowded()):
                    self.cache.evict(entry)
        return not crowded() and not over()

    def _start(self, job: StageJob) -> StageJob:
        if job.part is None:
            self._filling[job.entry] = self._announced.pop(job.entry)[-1]
            job.entry.begun = True
        else:
            job.entry.parts.pop()
        self.cache.read(held_by(job))
        return job

    def _pop(self, stretch: _Stretch, batch: int) -> list[Job]:
        share = max(1, self.n_waiting // (2 * self._n_workers))  # leave some for the others
        # A tenth of a batch ends too soon to keep them waiting, and a call costs as much.
        share = max(share, min(batch // 10, -(-self.n_waiting // self._n_workers)))
        jobs = [stretch.jobs.popleft()]
        while stretch.jobs and len(jobs) < min(batch, share) and _alike(jobs[0], stretch.jobs[0]):
            jobs.append(stretch.jobs.popleft())
        if not stretch.jobs:
            self._stretches.remove(stretch)
        self.n_waiting -= len(jobs)
        for job in jobs:
            self.cache.read(job.reads)
        return list(jobs)


def held_by(job: Job) -> Chain:
    """Return the stages that a running job reads, makes or fills."""
    return (*job.reads, job.entry) if isinstance(job, StageJob) else job.reads


def _alike(first: FitJob, other: FitJob) -> bool:
    apart = first.alone or other.alone or first.suspicion or other.suspicion
    return not apart and first.work.label == other.work.label
