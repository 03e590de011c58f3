"""A search's side of the supervisor: makes jobs and orders, and acts on each answer or mishap.

What follows a mishap depends on the job:

    mishap              a plain fit                  a shortcut or a stage
    raises              scores `error_score`         its fits are planned again without it
    killed by SIGKILL   runs again, alone, once      the same
    dies otherwise      "crashed"                    its fits are planned again without it
    runs out of time    "timeout"                    "timeout", or planned again if it is shared
    its host leaves     runs again, up to 3 times    the same
"""

import math
import reprlib
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from shmtune.engine.context import RunContext
from shmtune.engine.execution import Drew, FitOrder, Kept, Made, Order, StageOrder
from shmtune.engine.grouping import Grouper, Pair
from shmtune.engine.scheduler import (
    FitJob,
    Job,
    Load,
    MemoryBudget,
    Scheduler,
    StageCache,
    StageJob,
)
from shmtune.folds.fitting import move_generator_on
from shmtune.memory import SharedObject
from shmtune.memory.usage import format_bytes
from shmtune.records import Activity, Beat, Ended, Read, Status, Trial, Work
from shmtune.shortcuts.contract import Plain
from shmtune.workers.supervisor import (
    JobSource,
    Lost,
    Supervisor,
    Worker,
    describe_death,
    likely_cause,
)

BATCH_SECONDS = 0.1  # of work in one call, where jobs are tiny
MAX_BATCH = 256
KEPT_STAGES = 4  # per split, that no job wants now
DEPARTURES = 3  # of hosts while they run one job, after which the job is taken for the cause

Ship = Callable[[Worker, list[Order]], Any]  # makes the call that runs orders on a worker

_plannings = count()


def make_jobs(
    grouper: Grouper,
    pairs: Sequence[Pair],
    planning: int | None = None,
    excluded: frozenset[str] = frozenset(),
) -> list[FitJob]:
    """Return a job for each group and split, and tell the listener that they will come."""
    planning = next(_plannings) if planning is None else planning
    counts, works, jobs = Counter(id(group) for group, _ in pairs), dict[int, Work](), []
    for group, split in pairs:
        if id(group) not in works:
            params = grouper.context.trials.candidates[group.members[-1]]
            works[id(group)] = Work(group.method.name, counts[id(group)], group.cost, params)
        work, guess = works[id(group)], grouper.job_bytes(group)
        jobs.append(FitJob(group, split, work, guess, planning, excluded))
    grouper.context.expect(list(works.values()))
    return jobs


class JobQueue(JobSource):
    """The jobs of workers that have one memory in common. Each fit ends as exactly one trial.

    A backend sets `ship`, `scheduler.budget` and `shared_bytes` when it starts the workers.
    """

    ship: Ship

    def __init__(self, grouper: Grouper, supervisor: Supervisor) -> None:
        self._grouper, self._supervisor = grouper, supervisor
        self._context = context = grouper.context
        self._trials, self._listener = context.trials, context.listener
        n_kept = min(KEPT_STAGES * len(context.splits), 100) if context.options.open_ended else 0
        budget = MemoryBudget(context.limit, measures=False)
        self.scheduler = Scheduler(
            StageCache(n_kept), budget, context.expect, self._listener.forget
        )
        self.shared_bytes = 0  # of the data, which counts against the budget
        self.n_workers = self.n_threads = 1
        self.move_generator_on: Callable[[], None] = move_generator_on  # the caller's global one
        self._pace: float | None = None  # recent seconds per fit job

    def resize(self, n_workers: int, n_threads: int) -> None:
        """Set how many workers share the jobs, and the threads that each may use."""
        self.n_workers, self.n_threads = n_workers, n_threads
        self.scheduler.resize(n_workers, len(self._trials.candidates))

    def adopt(self, ticket: Any) -> Any:
        """Become an owner of a stage that a worker has made, so that its death loses nothing."""
        return SharedObject.adopt(ticket)

    def unanswered(self, job: FitJob) -> list[int]:
        """Return the job's members that have no trial on its split yet."""
        return [member for member in job.group.members if not self._trials.has(member, job.split)]

    def take(self, worker: Worker) -> list[Job]:
        if not self.scheduler.n_waiting:
            return []
        context = self._context
        others = [each for each in self._supervisor.workers(self) if each is not worker]
        for other in others:
            if other.job:
                self.scheduler.budget.observe(other.job, other.peak)
        batch = int(BATCH_SECONDS / max(self._pace, 1e-6)) if worker.batches and self._pace else 1
        return self.scheduler.take(
            own=worker.private,
            others=[Load(other.job, other.private) for other in others],
            shared=self.shared_bytes + context.warm_starts.nbytes + context.predictions.nbytes,
            batch=min(max(batch, 1), MAX_BATCH),
            admits=worker.admits,
        )

    def call(self, worker: Worker) -> Any:
        return self.ship(worker, [self._order(number, job) for number, job in worker.jobs])

    def time_limit(self, job: Job) -> float | None:
        """Allow `fit_timeout` for each member, and once for a stage, which a plain fit would make.

        A cheap stage, such as a gathered fold, is our own work and has no limit.
        """
        limit = self._context.options.fit_timeout or math.inf
        if isinstance(job, FitJob):
            return limit * len(job.group.members)
        return None if job.entry.stage.cheap else limit

    def started(self, worker: Worker, job: Job) -> None:
        self._listener.begin(worker.index, job.work, job.split)
        for member in self.unanswered(job) if isinstance(job, FitJob) else ():
            self._trials.starting(member, job.split)

    def progress(self, worker: Worker, beat: Beat) -> None:
        if beat.activity != Activity.WAITING:
            self._listener.beat(worker.index, beat.activity, beat.done, beat.total)
        if worker.in_caller and self._context.options.time_budget:
            self._context.settle()

    def answer(self, worker: Worker, job: Job, message: object) -> None:
        if isinstance(message, Made) and isinstance(job, StageJob):
            entry, n_parts = job.entry, job.entry.stage.n_parts
            entry.made, entry.unfilled = self.adopt(message.ticket), n_parts
            entry.parts = list(reversed(range(n_parts)))
        elif isinstance(message, Kept) and isinstance(job, FitJob):
            params = self._trials.candidates[job.group.members[0]]
            self._context.warm_starts.put(params, job.split, message.ticket.open().tobytes())
        elif isinstance(message, Drew):
            # Jobs derive their seeds from this generator, so a second search would repeat them.
            if not self._context.drew:
                self.move_generator_on()
            self._context.drew = True
        else:
            self.salvage(worker, message)
            if worker.in_caller:  # which may go on for long before the engine's next step
                self._context.settle()

    def salvage(self, worker: Worker, message: object) -> None:
        if isinstance(message, Trial):
            self._trials.enter(message, worker.index)
        elif isinstance(message, Read):
            self._trials.note_reads(message.reads)

    def ended(self, worker: Worker, job: Job, ended: Ended) -> None:
        if not worker.in_caller:  # where nothing is measured
            self.scheduler.budget.finish(job, worker.peak)
        self._listener.end(worker.index, None if ended.failure else ended.seconds)
        self.scheduler.release(job)
        if ended.failure is not None:
            return self._fall_back(job, ended.failure)
        if isinstance(job, FitJob):
            self._pace = ended.seconds if self._pace is None else (self._pace + ended.seconds) / 2
        self.scheduler.done(job)

    def returned(self, jobs: Sequence[Job], lost: Lost | None) -> None:
        for job in reversed(jobs):
            self.scheduler.release(job)
            # On a host that has left, it may have begun unheard.
            if lost is None or lost.cause != "left" or self._forgives(job, 1, -1):
                self.scheduler.put_back([job])

    def lost(self, worker: Worker, job: Job, lost: Lost) -> None:
        self.scheduler.budget.observe(job, worker.peak)
        self._listener.end(worker.index, None)
        self.scheduler.release(job)
        if lost.cause == "displaced":
            self._run_again(job)
        elif lost.cause == "left":
            if self._forgives(job, DEPARTURES, worker.index):
                self._run_again(job)
        elif lost.cause == "timeout":
            # Shared rounds wait for their longest member, and the short ones may well be in time.
            if isinstance(job, FitJob) and not job.group.method.answers_late:
                self._give_up(job, "timeout", worker.index, _timeout(job, self._context))
            else:
                self._fall_back(job, "it ran past fit_timeout")
        elif lost.exit_code == -signal.SIGKILL and not job.alone:
            self._listener.note(
                "A worker was killed, perhaps for memory. Its job runs again, alone."
            )
            (job if isinstance(job, FitJob) else job.entry).alone = True
            self._run_again(job)
        elif isinstance(job, FitJob) and isinstance(job.group.method, Plain):
            self._give_up(job, "crashed", worker.index, _crash(job, lost.exit_code, worker.peak))
        else:
            self._fall_back(job, f"its worker {describe_death(lost.exit_code)}")

    def _order(self, number: int, job: Job) -> Order:
        context, candidates = self._context, self._trials.candidates
        inputs = tuple((entry.stage, entry.made.ticket) for entry in job.reads if entry.made)
        if isinstance(job, StageJob):
            made = job.entry.made.ticket if job.entry.made else None
            return StageOrder(number, job.split, inputs, job.entry.stage, made, job.part or 0)
        group, first = job.group, candidates[job.group.members[0]]
        is_lone, has_threads = len(group.members) == 1, self.n_threads > 1
        return FitOrder(
            job=number,
            split=job.split,
            inputs=inputs,
            method=group.method,
            members=tuple((member, candidates[member]) for member in group.members),
            n_threads=self.n_threads if has_threads and self._grouper.takes_threads(group) else 1,
            hook=context.hook(group.members[0], job.split),
            keeps=is_lone and context.warm_starts.wants(first),
            warm_start=context.warm_starts.get(first, job.split) if is_lone else None,
        )

    def _run_again(self, job: Job) -> None:
        if isinstance(job, FitJob):  # the scheduler announces a stage again by itself
            job.work = replace(job.work, n_jobs=1)
            self._context.expect([job.work])
        self.scheduler.put_back([job])

    def _forgives(self, job: Job, suspicion: int, worker: int) -> bool:
        """Count a host's leaving against the job, and give the job up if that is once too often.

        `suspicion` is `DEPARTURES` for a job that had begun, and 1 for one that may have.
        """
        suspect = job if isinstance(job, FitJob) else job.entry
        suspect.suspicion += suspicion
        if suspect.suspicion < DEPARTURES**2:
            return True
        if isinstance(job, FitJob):
            self._give_up(job, "crashed", worker, _desertion(job))
        else:
            self._fall_back(job, "the workers that prepared its data left the cluster")
        return False

    def _give_up(self, job: FitJob, status: Status, worker: int, what: str) -> None:
        for member in self.unanswered(job):
            params = self._trials.candidates[member].items()
            listed = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in params)
            error, method = f"Candidate {member} ({listed}) {what}", job.group.method.name
            self._trials.enter(Trial(member, job.split, status, error=error, method=method), worker)
            if self._context.problem.error_score == "raise":
                raise (TimeoutError if status == "timeout" else RuntimeError)(error)
            self._listener.note(error)
        self.scheduler.done(job)

    def _fall_back(self, job: Job, reason: str) -> None:
        """Plan again, without the shortcut that failed, the fits that it leaves undone."""
        orphans = [job] if isinstance(job, FitJob) else self.scheduler.withdraw(job.entry)
        for orphan in reversed(orphans):
            culprit = job.entry.stage.shortcut if isinstance(job, StageJob) else None
            # Of a method such as "pipeline+ridge", the innermost shortcut.
            names = orphan.group.method.name.split("+")
            culprit = culprit or [name for name in names if name != Plain.name][-1]
            self._context.note_setback(f"{culprit} gave way to another method: {reason}")
            if orphan is not job:
                self._listener.forget(orphan.work, 1)
            excluded = orphan.excluded | {culprit}
            groups = self._grouper.group(self.unanswered(orphan), excluded).groups
            pairs = [(group, orphan.split) for group in groups]
            self.scheduler.add(
                make_jobs(self._grouper, pairs, orphan.planning, excluded), first=True
            )
            self.scheduler.done(orphan)
        if isinstance(job, StageJob):
            self.scheduler.cache.tidy((job.entry, *job.reads))


def _crash(job: FitJob, exit_code: int | None, held: int) -> str:
    room = "It happened again when the fit ran alone. Free some memory, or drop this candidate."
    likely = likely_cause(exit_code, "candidate", room)
    holding = f" while holding {format_bytes(held)}" if held else ""
    return f"{describe_death(exit_code)} on split {job.split}{holding}. {likely}"


def _timeout(job: FitJob, context: RunContext) -> str:
    return (
        f"was stopped on split {job.split}: it ran past fit_timeout="
        f"{context.options.fit_timeout:g} s. Raise fit_timeout, or leave out such candidates."
    )


def _desertion(job: FitJob) -> str:
    return (
        f"was given up on split {job.split}: {DEPARTURES} times, a worker left the cluster while "
        "it ran. It may be using up their hosts' memory; the workers' logs say more."
    )
