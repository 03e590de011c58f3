"""The backend for this machine's cores. Fits run in worker processes, or in the calling process.

Shortcuts can finish a search sooner than workers start. Such a search gets a head start: it begins
on threads of the calling process, and workers take over only if it turns out long.
"""

import logging
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import ThreadpoolController

from shmtune.engine import execution
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import Brief, Executor, Order
from shmtune.engine.grouping import Pair, stage_keys
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.plan import Demand, Plan, Size, size
from shmtune.engine.scheduler import MemoryBudget
from shmtune.folds.sklearn_private import runs_no_user_code
from shmtune.memory.usage import format_bytes
from shmtune.records import Link
from shmtune.shortcuts.contract import Choice, Group
from shmtune.usercode.snapshot import NeedsCaller, NotSent
from shmtune.workers.machine import Machine
from shmtune.workers.process import PROCESSES, ProcessWorker
from shmtune.workers.supervisor import Worker
from shmtune.workers.surroundings import Surroundings
from shmtune.workers.thread import CallerWorker, ThreadWorker

WORKER_START = 2.0  # seconds; about what a worker takes to import its libraries
LONGEST = 60.0  # seconds that a search may be expected to run without the safety of workers
PATIENCE = 15.0  # seconds, after which the guess that a search is brief was wrong
MAX_RESTARTS = 20  # for things that fits find by a computed name, one at a time
MAX_THREADS = 4  # more would mostly wait for the GIL

HEAD_START = (
    "The search is too brief to wait for workers, so its shortcuts begin in the calling "
    "process, on threads. Workers take over if that takes longer, or if a shortcut declines."
)

log = logging.getLogger(__name__)


class LocalBackend(Backend):
    """The data is in this process, and the workers are on this machine."""

    def pool(self, context: RunContext) -> WorkerPool:
        return LocalPool(context)


class LocalPool(WorkerPool):
    """One queue, whose workers are processes, threads, or the caller's own thread.

    Unless the user has asked for workers, a search whose code they cannot run as the caller would
    moves to the calling process.
    """

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        options = context.options
        self.must_use_workers = options.n_jobs not in (None, 1) or options.fit_timeout is not None
        self.jobs: JobQueue = self.new_queue()
        self._in_caller = self.resources.enter_context(ExitStack())  # while jobs run there
        self._head_start_ends: float | None = None  # while there is a head start
        self._is_compiled = True  # whether all jobs so far leave the GIL alone

    def make_plan(self, choice: Choice) -> Plan:
        machine = Machine.here()
        if self.context.options.n_jobs is None and PROCESSES.lent:  # to other searches
            machine = replace(machine, affinity=max(1, machine.cores - len(PROCESSES.lent)))
        sized = self.size(machine, choice.groups)
        head_start = not sized.in_process and self.suits_head_start(choice.groups, sized.n_workers)
        why = [machine.describe(), *sized.reasons, *([HEAD_START] if head_start else [])]
        plan = self.plan_of(choice, sized.n_workers, sized.n_threads, why, "Memory")
        return replace(plan, in_process=sized.in_process, head_start=head_start)

    def size(self, machine: Machine, groups: Sequence[Group]) -> Size:
        """Decide how many workers and threads the groups get."""
        return size(machine, self.demand(groups))

    def demand(self, groups: Sequence[Group]) -> Demand:
        """Say what the groups' jobs could use."""
        context, options, grouper = self.context, self.context.options, self.grouper
        stages = {stage.key: stage for group in groups for stage in group.stages}.values()
        shared = grouper.data_bytes + max((stage.nbytes for stage in stages), default=0)
        n_parts = max((stage.n_parts for stage in stages), default=0)
        # A resumed iteration may have few fits left, and the same workers serve those after it.
        n_at_once = len(context.trials.candidates if options.resource else groups) + options.n_later
        return Demand(
            n_jobs=options.n_jobs,
            n_parallel=max(n_at_once, n_parts) * len(context.splits),
            job_bytes=max(map(grouper.job_bytes, groups), default=0),
            room=max(0, context.limit - shared),
            threads_help=bool(groups) and grouper.takes_threads(groups[0]),
            needs_worker=options.fit_timeout is not None,
            wants_worker=options.time_budget is not None,
            may_spawn=not multiprocessing.current_process().daemon,
            needs_caller=context.needs_caller,
        )

    def suits_head_start(self, groups: Sequence[Group], n_workers: int) -> bool:
        """Whether the search is brief, and nothing in it needs a process or the caller's thread."""
        context, options = self.context, self.context.options
        is_free = options.n_jobs in (None, -1) and not (options.fit_timeout or options.n_later)
        is_ours = runs_no_user_code(context.problem.scorer) and not context.findings.has_settings
        is_cold = not PROCESSES.idle
        return is_free and is_ours and is_cold and is_brief(groups, len(context.splits), n_workers)

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        context = self.context
        if context.needs_caller:  # the groups may have been made before that was known
            pairs = self._plain_jobs([(m, split) for group, split in pairs for m in group.members])
        self._is_compiled &= all(group.method.compiled for group, _ in pairs)
        # The plan saw only the first iteration. Later ones are longer, and may be of new kinds.
        if self._head_start_ends and context.options.resource:
            groups, n_splits = [group for group, _ in pairs], len(context.splits)
            if not is_brief(groups, n_splits, self.plan.n_workers):
                self._head_start_ends = -math.inf
        self.jobs.scheduler.add(make_jobs(self.grouper, pairs))

    def update(self) -> None:
        if self._head_start_ends and not self._has_head_start() and not self.supervisor.busy:
            self._dismiss_workers()
            self.start_processes(self.plan.n_workers)
        elif self.jobs.scheduler.n_waiting and not self.supervisor.workers(self.jobs):
            self.start(self.plan.n_workers)

    def start(self, n_workers: int) -> None:
        """Start the workers of `jobs`, of the kind that the plan says."""
        self.jobs.resize(n_workers, self.plan.n_threads)
        if self.plan.in_process:
            self._start_in_caller([CallerWorker(0)])
        elif self.plan.head_start:
            # Compiled code loses no time on threads, so a wrong guess may last longer there.
            patience = PATIENCE + 2 * LONGEST * self._is_compiled
            self._head_start_ends = time.monotonic() + patience
            count = min(n_workers, MAX_THREADS)
            self._start_in_caller([_HeadStarter(i, self._has_head_start) for i in range(count)])
        else:
            self.start_processes(n_workers)

    def start_processes(self, count: int) -> None:
        """Start worker processes for `jobs`, and share the search with them."""
        # Workers first: they import their libraries while the data is copied.
        self.check_room()
        for index in range(count):
            self.supervisor.add(ProcessWorker(index, execution.leave), self.jobs)
        brief, dumps = self.share(self.jobs)
        self.jobs.ship = lambda _, orders: partial(
            execution.serve, brief=brief, orders=dumps(orders)
        )

    def share(self, queue: JobQueue) -> tuple[Brief, Callable[[list[Order]], bytes]]:
        """Share the search with a queue's processes. Return their brief and a pickler."""
        context, (snapshot, problem) = self.context, self.share_problem()
        setup = self.share_setup(Surroundings.here(), snapshot, watches=not self.must_use_workers)
        queue.shared_bytes = problem.nbytes + setup.nbytes
        queue.scheduler.budget = MemoryBudget(context.limit, bool(context.options.memory_limit))
        context.listener.phase("fitting")
        dumps = partial(snapshot.dumps, what="a candidate's parameters or a callback")
        return Brief(setup.ticket, problem.ticket), dumps

    def check_room(self) -> None:
        """Raise if the data alone exceeds the user's `memory_limit`."""
        data_bytes, limit = self.grouper.data_bytes, self.context.options.memory_limit
        if limit is not None and data_bytes > limit:
            raise MemoryError(
                f"The data takes {format_bytes(data_bytes)}, more than the memory_limit of "
                f"{format_bytes(limit)}. Raise the limit, or use fewer rows or float32."
            )

    def shares_again(self, reason: NeedsCaller) -> bool:
        wanted = self.context.wanted
        is_new = isinstance(reason, NotSent) and reason.args not in wanted
        if not is_new or len(wanted) >= MAX_RESTARTS or len(self.queues) > 1:
            return False
        wanted.append(reason.args)
        self._dismiss_workers()  # the next step shares the search anew
        self.context.resources.release("problem")
        return True

    def move_to_caller(self, reason: str) -> None:
        if self.must_use_workers:
            return super().move_to_caller(reason)
        log.info("The fits move to the calling process. %s", reason)
        self._dismiss_workers()
        fits = []
        for queue in self.queues:
            for job in queue.scheduler.surrender(queue.scheduler.n_waiting):
                self.context.listener.forget(job.work, 1)
                fits += [(member, job.split) for member in job.group.members]
        self.context.needs_caller, self.context.n_workers = reason, 1
        self.plan = self.make_plan(self.grouper.group(range(len(self.context.trials.candidates))))
        self.jobs.scheduler.add(make_jobs(self.grouper, self._plain_jobs(fits)))

    def _plain_jobs(self, fits: Sequence[tuple[int, int]]) -> list[Pair]:
        """Return a job for each (candidate, split) that has no trial, in scikit-learn's order."""
        fits = sorted({fit for fit in fits if not self.context.trials.has(*fit)})
        groups = self.grouper.group(dict.fromkeys(member for member, _ in fits)).groups
        by_member = {group.members[0]: group for group in groups}
        return [(by_member[member], split) for member, split in fits]

    def _start_in_caller(self, workers: Sequence[Worker]) -> None:
        context, stack, pools = self.context, self._in_caller, ThreadpoolController()
        if not self.plan.in_process:
            # Libraries set warning filters for a moment, which overlapping threads could make last.
            stack.enter_context(warnings.catch_warnings())
        stack.enter_context(pools.limit(limits=1))
        executors, records = {}, context.options.checkpoint is not None
        for worker in workers:
            executor = Executor(context.problem, context.splits, records)
            executors[worker] = stack.enter_context(closing(executor))
            self.supervisor.add(worker, self.jobs)

        def run(worker: Worker, orders: list[Order], link: Link) -> None:
            # Unlike BLAS's, OpenMP's limit belongs to a thread.
            if isinstance(worker, ThreadWorker):
                pools.select(user_api="openmp").limit(limits=1)
            executors[worker].run(link, orders)

        self.jobs.ship = lambda worker, orders: partial(run, worker, orders)
        self.jobs.scheduler.budget = MemoryBudget(context.limit, measures=False)
        self.jobs.shared_bytes = 0
        context.listener.phase("fitting")

    def _has_head_start(self) -> bool:
        """False once the search turns out long, or has plain fits to make after all."""
        return not self.context.setbacks and time.monotonic() < (self._head_start_ends or 0)

    def _dismiss_workers(self) -> None:
        self.supervisor.cancel(requeue=True)
        for queue in self.queues:
            for worker in self.supervisor.workers(queue):
                self.supervisor.remove(worker)
        self._in_caller.close()
        self._head_start_ends = None


class _HeadStarter(ThreadWorker):
    """A thread that takes jobs only while the head start lasts."""

    def __init__(self, index: int, lasts: Callable[[], bool]) -> None:
        super().__init__(index)
        self._lasts = lasts

    def admits(self, job: Any) -> bool:
        return self._lasts()


def is_brief(groups: Sequence[Group], n_splits: int, n_workers: int) -> bool:
    """Whether threads should finish the groups' jobs before workers would.

    It is never true of the user's own code, whose stages take an infinite time by their guess.
    """
    if not groups or not all(group.stages for group in groups):
        return False
    # Equal stages after different earlier ones are made apart, and have readers of their own.
    stages = {
        stage_keys(group)[: place + 1]: stage
        for group in groups
        for place, stage in enumerate(group.stages)
    }
    work = n_splits * math.fsum(stage.seconds for stage in stages.values())
    if all(group.method.compiled for group in groups):
        return work / min(n_workers, MAX_THREADS) < min(WORKER_START + work / n_workers, LONGEST)
    return work < WORKER_START
