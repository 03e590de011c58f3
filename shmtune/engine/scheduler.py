"""Decides what each free worker does next, and what follows from each answer or death."""

import signal
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from shmtune.engine import causes
from shmtune.engine.backlog import Backlog, Excess
from shmtune.engine.cache import Cache, Entry, Held, inputs, read_by
from shmtune.engine.jobs import FitJob, Job, StageJob
from shmtune.engine.messages import Ended, FitOrder, Kept, Made, Order, Read, StageOrder
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Pair
from shmtune.memory import Parcel, Ticket
from shmtune.records import Status, Trial, Work
from shmtune.shortcuts.plain import Plain
from shmtune.workers.endings import death

BATCH_SECONDS = 0.1
MAX_BATCH = 256
KEPT_STAGES = 4  # per split, that no job wants now
DEPARTURES = 3  # of workers that run one job, after which the job is taken for the cause


class MakerGone(Exception):
    """A worker died between making a stage and the caller's adopting it."""


class Scheduler:
    """The jobs and stages of workers that have one memory in common."""

    def __init__(
        self, charge: Charge, plan: Plan, adopt: Callable[[Ticket], Held] = Parcel.adopt
    ) -> None:
        self._charge, self._adopt = charge, adopt
        self._grouper, self._ledger, self._listener = charge.grouper, charge.ledger, charge.listener
        n_kept = min(KEPT_STAGES * len(charge.splits), 100) if charge.options.open_ended else 0
        self.cache = Cache(n_kept)
        self.setbacks: dict[str, None] = {}  # why shortcuts gave up, for the plan
        self._backlog = Backlog(self.cache, self._listener)
        self._pace: float | None = None  # recent seconds per fit job
        self._plannings = count()
        self.resize(plan)

    @property
    def n_waiting(self) -> int:
        return len(self._backlog)

    @property
    def nbytes(self) -> int:
        return self.cache.nbytes + self._charge.carries.nbytes

    def resize(self, plan: Plan) -> None:
        self._plan = plan
        self._backlog.resize(plan.n_workers, len(self._ledger.candidates))

    def queue(self, pairs: Sequence[Pair]) -> None:
        self._backlog.add(self.jobs_for(pairs))

    def jobs_for(self, pairs: Sequence[Pair]) -> list[FitJob]:
        """Announced to the listener, but not queued."""
        return list(self._jobs(pairs, next(self._plannings)))

    def take_over(self, jobs: Iterable[FitJob]) -> None:
        """Queue jobs that another scheduler has made or given up."""
        self._backlog.add(replace(job, chain=self._chain(job)) for job in jobs)

    def surrender(self, n_jobs: int, suits: Callable[[FitJob], bool] = bool) -> list[FitJob]:
        """Give up the last jobs that wait and suit."""
        jobs = self._backlog.take_last(n_jobs, suits)
        for job in jobs:
            self._backlog.done(job)
        return jobs

    def lacks(self, job: FitJob) -> list[Entry]:
        """The stages that would have to be made here for another scheduler's job."""
        return [entry for entry in read_by(self._chain(job)) if not entry.begun]

    def _chain(self, job: FitJob) -> tuple[Entry, ...]:
        return self.cache.chain(job.group.stages, job.split, job.planning)

    def take(self, excess: Excess, idle: bool, batched: bool = True) -> list[Job]:
        batch = int(BATCH_SECONDS / max(self._pace, 1e-6)) if batched and self._pace else 1
        jobs = self._backlog.take(excess, min(max(batch, 1), MAX_BATCH), idle)
        assert jobs or not (idle and self.n_waiting), "jobs wait for a stage that nobody makes"
        return jobs

    def order(self, job: Job, number: int) -> Order:
        records = self._charge.options.checkpoint is not None
        if isinstance(job, StageJob):
            made = job.entry.parcel.ticket if job.entry.parcel else None
            stage, part = job.entry.stage, job.part or 0
            return StageOrder(number, job.split, inputs(job.reads), stage, made, part, records)
        group, threads = job.group, self._plan.n_threads
        carries, first = self._charge.carries, self._ledger.candidates[group.members[0]]
        lone = len(group.members) == 1
        return FitOrder(
            job=number,
            split=job.split,
            inputs=inputs(job.reads),
            method=group.method,
            members=tuple((member, self._ledger.candidates[member]) for member in group.members),
            n_threads=threads if threads > 1 and self._grouper.takes_threads(group) else 1,
            hook=self._charge.hook(group.members[0], job.split),
            keeps=lone and carries.wants(first),
            carried=carries.get(first, job.split) if lone else None,
            records=records,
        )

    def started(self, job: Job, worker: int) -> None:
        self._listener.begin(worker, job.work, job.split)
        if isinstance(job, FitJob):
            for member in job.members:
                self._ledger.starting(member, job.split)

    def hear(self, job: Job, message: object, worker: int) -> None:
        """Act on one of the answers to a job's order."""
        if isinstance(message, Trial) and isinstance(job, FitJob):
            job.answered += (message.candidate,)
            self.enter(message, worker)
        elif isinstance(message, Kept) and isinstance(job, FitJob):
            with suppress(OSError):  # the worker has died since, or is on another host
                params = self._ledger.candidates[job.group.members[0]]
                self._charge.carries.put(params, job.split, message.ticket.open().tobytes())
        elif isinstance(message, Made) and isinstance(job, StageJob):
            try:
                self.cache.made(job.entry, self._adopt(message.ticket))
            except (FileNotFoundError, ProcessLookupError, PermissionError) as error:
                raise MakerGone from error
        elif isinstance(message, Read):
            self._ledger.note_reads(message.reads)
        elif isinstance(message, Ended):
            self._ended(job, message, worker)

    def enter(self, trial: Trial, worker: int) -> None:
        self._ledger.enter(trial, worker)

    def _ended(self, job: Job, ended: Ended, worker: int) -> None:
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
        elif isinstance(job, FitJob) and isinstance(job.group.method, Plain):
            self._lose(
                job, "crashed", worker, lambda who: causes.crash(who, job.split, exit_code, held)
            )
        else:
            self._fall_back(job, f"its worker {death(exit_code)}")

    def deserted(self, jobs: Sequence[Job], begun: bool, worker: int) -> None:
        """Their worker has left the cluster, most likely through no fault of theirs."""
        if begun:
            self._listener.end(worker, None)
            jobs[0].work = replace(jobs[0].work, n_jobs=1)
            self._listener.expect([jobs[0].work], 0, self._plan.n_workers)
        for job in reversed(jobs):
            self._release(job)
            # One that was not heard to begin may still have done so.
            suspect = job if isinstance(job, FitJob) else job.entry
            suspect.suspicion += DEPARTURES if begun and job is jobs[0] else 1
            if suspect.suspicion < DEPARTURES**2:
                self._again([job])
            elif isinstance(job, FitJob):
                why = partial(causes.desertion, split=job.split, n_workers=DEPARTURES)
                self._lose(job, "crashed", worker, why)
            else:
                self._fall_back(job, "workers left the cluster while they made it")

    def vanished(self, entry: Entry) -> None:
        """No worker holds the stage any more. It is made again once its readers have gone."""
        entry.failed, entry.parts = True, []
        self.cache.tidy((entry,))

    def timed_out(self, job: Job, worker: int, limit: float) -> None:
        self._listener.end(worker, None)
        self._release(job)
        # Shared rounds wait for their longest member, and the short ones may well be in time.
        if isinstance(job, FitJob) and not job.group.method.answers_late:
            self._lose(job, "timeout", worker, lambda who: causes.timeout(who, job.split, limit))
        else:
            self._fall_back(job, "it ran past fit_timeout")

    def _jobs(
        self, pairs: Sequence[Pair], planning: int, excluded: frozenset[str] = frozenset()
    ) -> Iterable[FitJob]:
        counts = Counter(id(group) for group, _ in pairs)
        works: dict[int, Work] = {}
        for group, split in pairs:
            if id(group) not in works:
                params = self._ledger.candidates[group.members[-1]]
                works[id(group)] = Work(group.method.name, counts[id(group)], group.cost, params)
            chain = self.cache.chain(group.stages, split, planning)
            guess = self._grouper.job_bytes(group)
            yield FitJob(group, split, chain, works[id(group)], guess, planning, excluded)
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
            self.cache.tidy(tuple(entry for entry in job.reads if entry.failed))

    def _lose(self, job: FitJob, status: Status, worker: int, why: Callable[[str], str]) -> None:
        for member in job.members:
            error = why(causes.named(member, self._ledger.candidates[member]))
            method = job.group.method.name
            self.enter(Trial(member, job.split, status, error=error, method=method), worker)
            if self._charge.problem.error_score == "raise":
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
            pairs = [(group, orphan.split) for group in groups]
            self._backlog.add(self._jobs(pairs, orphan.planning, excluded), first=True)
            self._backlog.done(orphan)
        if failed:
            self.cache.tidy((failed, *job.reads))


def _culprit(job: FitJob) -> str:
    """Of a method such as "pipeline+ridge", the innermost shortcut."""
    return [name for name in job.group.method.name.split("+") if name != Plain.name][-1]
