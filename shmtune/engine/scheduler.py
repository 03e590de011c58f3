"""Decides what each free worker does next, and what follows from each answer or death."""

import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from shmtune.engine import causes
from shmtune.engine.backlog import Backlog, Excess
from shmtune.engine.cache import Cache, Entry, inputs
from shmtune.engine.grouping import Grouper
from shmtune.engine.jobs import FitJob, Job, StageJob
from shmtune.engine.ledger import Ledger
from shmtune.engine.messages import Ended, FitOrder, Order, StageOrder
from shmtune.engine.plan import Plan
from shmtune.engine.waves import job_order
from shmtune.folds.problem import Hook
from shmtune.memory import Parcel, Ticket
from shmtune.records import Listener, Status, Trial, Work
from shmtune.shortcuts.contract import Group

Hooks = Callable[[int, int], Hook]  # of a candidate and a split

BATCH_SECONDS = 0.1
MAX_BATCH = 256


class Scheduler:
    def __init__(
        self,
        grouper: Grouper,
        ledger: Ledger,
        plan: Plan,
        listener: Listener,
        hooks: Hooks | None,
        raises: bool,
    ) -> None:
        """If `raises`, a crash or a timeout ends the search, as error_score="raise" asks."""
        self._grouper, self._ledger, self._plan, self._listener = grouper, ledger, plan, listener
        self._hooks, self._raises = hooks, raises
        self.cache = Cache()
        self.setbacks: dict[str, None] = {}  # why shortcuts gave up, for the plan
        # Two raw folds, unless so few candidates read one that workers would idle.
        max_cheap = max(2, -(-plan.n_workers // len(ledger.candidates)))
        self._backlog = Backlog(self.cache, listener, plan.n_workers, max_cheap)
        self._pace: float | None = None  # recent seconds per fit job

    @property
    def waiting(self) -> bool:
        return len(self._backlog) > 0

    def queue(self, groups: Sequence[Group]) -> None:
        """Queue each group on each split where a member lacks a trial."""
        has = self._ledger.has
        order = job_order(groups, self._ledger.n_splits, self._plan.n_workers)
        self._backlog.add(
            self._jobs([(g, s) for g, s in order if not all(has(m, s) for m in g.members)])
        )

    def take(self, excess: Excess, idle: bool) -> list[Job]:
        batch = 1 if self._pace is None else int(BATCH_SECONDS / max(self._pace, 1e-6))
        jobs = self._backlog.take(excess, min(max(batch, 1), MAX_BATCH), idle)
        assert jobs or not (idle and self.waiting), "jobs wait for a stage that nobody makes"
        return jobs

    def order(self, job: Job, number: int) -> Order:
        if isinstance(job, StageJob):
            made = job.entry.parcel.ticket if job.entry.parcel else None
            stage, part = job.entry.stage, job.part or 0
            return StageOrder(number, job.split, inputs(job.reads), stage, made, part)
        group, threads = job.group, self._plan.n_threads
        return FitOrder(
            job=number,
            split=job.split,
            inputs=inputs(job.reads),
            method=group.method,
            members=tuple((member, self._ledger.candidates[member]) for member in group.members),
            n_threads=threads if threads > 1 and self._grouper.takes_threads(group) else 1,
            hook=self._hooks(group.members[0], job.split) if self._hooks else None,
        )

    def started(self, job: Job, worker: int) -> None:
        self._listener.begin(worker, job.work, job.split)
        if isinstance(job, FitJob):
            for member in job.members:
                self._ledger.starting(member, job.split)

    def answered(self, job: FitJob, trial: Trial, worker: int) -> None:
        job.answered += (trial.candidate,)
        self.enter(trial, worker)

    def enter(self, trial: Trial, worker: int) -> None:
        self._ledger.enter(replace(trial, worker=worker))

    def made(self, job: StageJob, ticket: Ticket) -> None:
        self.cache.made(job.entry, Parcel.adopt(ticket))

    def ended(self, job: Job, ended: Ended, worker: int) -> None:
        self._listener.end(worker, None if ended.failure else ended.seconds)
        self._release(job)
        if ended.failure is not None:
            self._fall_back(job, ended.failure)
        elif isinstance(job, FitJob):
            self._pace = ended.seconds if self._pace is None else (self._pace + ended.seconds) / 2
            self._backlog.done(job)
        else:
            job.entry.unfilled -= job.part is not None
            self.cache.tidy((job.entry, *job.reads))

    def unstarted(self, jobs: Sequence[Job]) -> None:
        """Take back jobs that a worker was given but never began."""
        for job in jobs:
            self._release(job)
        self._again(jobs)

    def died(self, job: Job, worker: int, exit_code: int | None, held: int) -> None:
        self._listener.end(worker, None)
        self._release(job)
        if exit_code == -signal.SIGKILL and not job.alone:
            self._listener.note(
                "A worker was killed, perhaps for memory. Its job runs again, alone."
            )
            self._listener.expect([again := replace(job.work, n_jobs=1)], 0, self._plan.n_workers)
            if isinstance(job, FitJob):
                job.alone, job.work = True, again
            else:
                self._listener.forget(again, 1)
                job.entry.kills += 1
            self._again([job])
        elif isinstance(job, FitJob) and job.group.method.name == "plain":
            self._lose(
                job, "crashed", worker, lambda who: causes.crash(who, job.split, exit_code, held)
            )
        else:
            self._fall_back(job, f"its worker {causes.death(exit_code)}")

    def timed_out(self, job: Job, worker: int, limit: float) -> None:
        self._listener.end(worker, None)
        self._release(job)
        # Shared rounds wait for their longest member, and the short ones may well be in time.
        if isinstance(job, FitJob) and not job.group.method.name.endswith("rounds"):
            self._lose(job, "timeout", worker, lambda who: causes.timeout(who, job.split, limit))
        else:
            self._fall_back(job, "it ran past fit_timeout")

    def _jobs(
        self, pairs: Sequence[tuple[Group, int]], excluded: frozenset[str] = frozenset()
    ) -> Iterable[FitJob]:
        counts: dict[int, int] = {}
        for group, _ in pairs:
            counts[id(group)] = counts.get(id(group), 0) + 1
        works: dict[int, Work] = {}
        for group, split in pairs:
            if id(group) not in works:
                params = self._ledger.candidates[group.members[-1]]
                works[id(group)] = Work(group.method.name, counts[id(group)], group.cost, params)
            chain, guess = self.cache.chain(group.stages, split), self._grouper.job_bytes(group)
            yield FitJob(group, split, chain, works[id(group)], guess, excluded)
        self._listener.expect(list(works.values()), 0, self._plan.n_workers)

    def _release(self, job: Job) -> None:
        for entry in (*job.reads, job.entry) if isinstance(job, StageJob) else job.reads:
            entry.readers -= 1

    def _again(self, jobs: Sequence[Job]) -> None:
        self._backlog.put_back([job for job in jobs if isinstance(job, FitJob)])
        for job in jobs:
            if isinstance(job, StageJob) and job.part is None:
                self.cache.evict(job.entry)
            elif isinstance(job, StageJob) and job.entry.failed:
                self.cache.tidy((job.entry,))
            elif isinstance(job, StageJob) and job.part is not None:
                job.entry.parts.append(job.part)

    def _lose(self, job: FitJob, status: Status, worker: int, why: Callable[[str], str]) -> None:
        for member in job.members:
            error = why(causes.named(member, self._ledger.candidates[member]))
            method = job.group.method.name
            trial = Trial(member, job.split, status, error=error, method=method, worker=worker)
            self._ledger.enter(trial)
            if self._raises:
                raise (TimeoutError if status == "timeout" else RuntimeError)(error)
            self._listener.note(error)
        self._backlog.done(job)

    def _fall_back(self, job: Job, reason: str) -> None:
        """Plan again, without the shortcut that failed, the fits that it leaves undone."""
        failed: Entry | None = None
        if isinstance(job, FitJob):
            orphans = [job]
        else:
            failed, orphans = job.entry, self._backlog.withdraw(job.entry)
            failed.failed, failed.parts = True, []
            for orphan in orphans:
                self._listener.forget(orphan.work, 1)
        for orphan in reversed(orphans):
            culprit = (failed.stage.shortcut if failed else None) or _culprit(orphan)
            self.setbacks[f"{culprit} gave way to another method: {reason}"] = None
            excluded = orphan.excluded | {culprit}
            groups = self._grouper.group(orphan.members, excluded).groups
            self._backlog.add(self._jobs([(g, orphan.split) for g in groups], excluded), first=True)
            self._backlog.done(orphan)
        if failed:
            self.cache.tidy((failed, *job.reads))


def _culprit(job: FitJob) -> str:
    """Of a method such as "pipeline+ridge", the innermost shortcut."""
    return [name for name in job.group.method.name.split("+") if name != "plain"][-1]
