"""The jobs that wait, and which of them can start now. Knows nothing of processes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from shmtune.engine.cache import Cache, Entry, read_by
from shmtune.engine.jobs import FitJob, Job, StageJob
from shmtune.records import Listener, Work


@dataclass(eq=False)
class _Run:
    """Neighbouring jobs that read the same stages."""

    chain: tuple[Entry, ...]
    jobs: deque[FitJob]


# Given a job and the shared bytes that it adds, the bytes by which the limit would be passed; None
# if it has to wait whatever is evicted.
Excess = Callable[[Job, int], int | None]


class Backlog:
    def __init__(self, cache: Cache, listener: Listener) -> None:
        self._cache, self._listener = cache, listener
        self._n_workers, self._max_cheap = 1, 2
        self._runs: deque[_Run] = deque()
        self._announced: dict[Entry, tuple[Work, Work]] = {}  # to make and to fill, not yet begun
        self._filling: dict[Entry, Work] = {}
        self._n_jobs = 0

    def __len__(self) -> int:
        return self._n_jobs

    def resize(self, n_workers: int, n_candidates: int) -> None:
        self._n_workers = n_workers
        # Two raw folds, unless so few candidates read one that workers would idle.
        self._max_cheap = max(2, -(-n_workers // n_candidates))

    def add(self, jobs: Iterable[FitJob], *, first: bool = False) -> None:
        """Queue new jobs, and hold on to their stages until `done`."""
        jobs = list(jobs)
        for job in jobs:
            for entry in job.chain:
                entry.wanted += 1
                if not entry.begun:
                    self._announce(entry)
        self.put_back(jobs) if first else self._append(self._runs, jobs)

    def put_back(self, jobs: Sequence[FitJob]) -> None:
        runs: deque[_Run] = deque()
        self._append(runs, jobs)
        self._runs.extendleft(reversed(runs))

    def done(self, job: FitJob) -> None:
        for entry in job.chain:
            entry.wanted -= 1
            if not entry.wanted and entry in self._announced:
                for work in self._announced.pop(entry):
                    self._listener.forget(work, work.n_jobs)
        self._cache.tidy(job.chain)

    def withdraw(self, entry: Entry) -> list[FitJob]:
        """Remove the jobs that depend on a stage."""
        jobs = [job for run in self._runs if entry in run.chain for job in run.jobs]
        self._runs = deque(run for run in self._runs if entry not in run.chain)
        self._n_jobs -= len(jobs)
        if entry.parts:
            self._listener.forget(self._filling[entry], len(entry.parts))
        return jobs

    def take_last(self, n_jobs: int, suits: Callable[[FitJob], bool]) -> list[FitJob]:
        """`suits` is asked about one job for all its neighbours that read the same stages."""
        jobs: deque[FitJob] = deque()
        for run in reversed(self._runs):
            if len(jobs) < n_jobs and suits(run.jobs[-1]):
                for _ in range(min(n_jobs - len(jobs), len(run.jobs))):
                    jobs.appendleft(run.jobs.pop())
        self._runs = deque(run for run in self._runs if run.jobs)
        self._n_jobs -= len(jobs)
        return list(jobs)

    def take(self, excess: Excess, batch: int, idle: bool) -> list[Job]:
        """The next stage job, or up to `batch` fit jobs; nothing if all must wait.

        If nothing runs (`idle`), the first job starts whatever it needs.
        """
        pinned: set[Entry] = set()
        for run in islice(self._runs, 2 * self._n_workers):
            job = self._next_for(run, pinned)
            if job is None:
                continue
            if not self._make_room(job, excess, pinned) and not idle:
                return []  # later jobs must not starve this one
            return [self._start(job)] if isinstance(job, StageJob) else self._pop(run, batch)
        return []

    def _append(self, runs: deque[_Run], jobs: Sequence[FitJob]) -> None:
        for job in jobs:
            if not runs or runs[-1].chain != job.chain:
                runs.append(_Run(job.chain, deque()))
            runs[-1].jobs.append(job)
        self._n_jobs += len(jobs)

    def _announce(self, entry: Entry) -> tuple[Work, Work]:
        if entry not in self._announced:
            stage = entry.stage
            make = Work("preparing" if stage.n_parts else stage.label, 1)
            fill = Work(stage.label, stage.n_parts)
            self._announced[entry] = (make, fill)
            self._listener.expect([make, fill] if stage.n_parts else [make], 0, self._n_workers)
        return self._announced[entry]

    def _next_for(self, run: _Run, pinned: set[Entry]) -> Job | None:
        """The run's first job, or else the stage job that brings it nearer."""
        chain, lacking = run.chain, None
        while True:
            reads = read_by(chain)
            pinned.update(reads)
            earlier = next((entry for entry in reads if not entry.ready), None)
            if earlier is None:
                break
            lacking, chain = earlier, earlier.before
        if lacking is None:
            return run.jobs[0]
        if not lacking.begun:
            return StageJob(lacking, None, self._announce(lacking)[0])
        if lacking.parts:
            return StageJob(lacking, lacking.parts[-1], self._filling[lacking])
        return None

    def _make_room(self, job: Job, excess: Excess, pinned: set[Entry]) -> bool:
        new = job.entry.stage if isinstance(job, StageJob) and job.part is None else None
        if excess(job, 0) is None:
            return False

        def crowded() -> bool:
            return new is not None and new.cheap and self._cache.n_cheap >= self._max_cheap

        def over() -> bool:
            return (excess(job, new.nbytes if new else 0) or 0) > 0

        if crowded() or over():
            for entry in self._cache.evictable(pinned):
                if over() or (entry.stage.cheap and crowded()):
                    self._cache.evict(entry)
        return not crowded() and not over()

    def _start(self, job: StageJob) -> StageJob:
        if job.part is None:
            self._filling[job.entry] = self._announced.pop(job.entry)[1]
            self._cache.begin(job.entry)
        else:
            job.entry.parts.pop()
        self._cache.read((*job.reads, job.entry))
        return job

    def _pop(self, run: _Run, batch: int) -> list[Job]:
        share = max(1, self._n_jobs // (2 * self._n_workers))  # leave some for the others
        jobs = [run.jobs.popleft()]
        while run.jobs and len(jobs) < min(batch, share) and _alike(jobs[0], run.jobs[0]):
            jobs.append(run.jobs.popleft())
        if not run.jobs:
            self._runs.remove(run)
        self._n_jobs -= len(jobs)
        for job in jobs:
            self._cache.read(job.reads)
        return list(jobs)


def _alike(first: FitJob, other: FitJob) -> bool:
    apart = first.alone or other.alone or first.suspicion or other.suspicion
    return not apart and first.work.label == other.work.label
