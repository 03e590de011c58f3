"""The backend for this machine's cores. Fits run in worker processes, or in the calling process.

Many a search ends sooner than workers start. So one without the user's own code gets a head start
on threads of the calling process, and workers come only if it turns out long: see `head_start.py`.
"""

import logging
import math
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shmtune.backends.endless import may_not_end
from shmtune.backends.gpu_access import gpu_access
from shmtune.backends.head_start import (
    FIRST_LOOK,
    LONGEST,
    MAX_THREADS,
    WORKER_START,
    BriefThread,
    StandIn,
    Turns,
    count_threads,
    has_company,
    is_brief,
    may_reseed,
)
from shmtune.engine import execution
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import Brief, Executor, Order
from shmtune.engine.grouping import Pair
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.plan import Demand, Plan, Size, size
from shmtune.engine.scheduler import MemoryBudget
from shmtune.folds.fitting import GLOBAL_GENERATORS
from shmtune.folds.sklearn_private import runs_no_user_code
from shmtune.memory.usage import format_bytes
from shmtune.records import Link
from shmtune.shortcuts.contract import Choice, Group
from shmtune.usercode.changes import handed_over
from shmtune.usercode.modules import is_own_module
from shmtune.usercode.settings import applied, connect_logs, thread_settings
from shmtune.usercode.snapshot import NeedsCaller, NotSent, known_modules
from shmtune.workers.machine import VISIBLE_GPUS, Machine, has_gpu_driver
from shmtune.workers.process import PROCESSES, GpuAccess, ProcessWorker
from shmtune.workers.supervisor import TICK, Worker
from shmtune.workers.surroundings import Surroundings
from shmtune.workers.thread import KEEPING_FILTERS, ONE_BLAS_THREAD, CallerWorker, thread_pools

PATIENCE = 15.0  # seconds, after which the guess that a search is brief was wrong
MAX_RESTARTS = 20  # for things that fits find by a computed name, one at a time
STARTS_AT_ONCE = 4  # of processes, between which the stand-in gets its next jobs
SPARE_MEMORY = 10  # times the guess for a fit, which the calling process must not die of
SWITCH_INTERVAL = 2e-4  # seconds that workers' answers wait for the GIL; Python's own is 5 ms

ON_THREADS = (
    "The search is too brief to wait for workers, so its shortcuts begin in the calling "
    "process, on threads. Workers may come if that takes longer, or if a shortcut declines."
)
ON_STAND_IN = (
    "None of the code is your own, so fits begin in the calling process, on one thread. "
    "Workers join it if enough work is left."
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
        self._brief_until: float | None = None  # while brief shortcuts run on threads
        self._brief_began = 0.0
        self._is_compiled = True  # whether all jobs so far leave the GIL alone
        self._is_brief = self._has_room = False  # for threads; for a stand-in
        self._most_threads = MAX_THREADS
        self._stand_in: StandIn | None = None
        self._starting: list[ProcessWorker] = []  # that will join the stand-in once they are ready
        self._modules: set[str] = set()  # that those import meanwhile
        self._known = -1, False  # a number of candidates, and whether all their code is known
        self._filters: list[Any] | None = None  # of warnings, before a fit on a thread set its own
        self._shared: tuple[Brief, Callable[[list[Order]], bytes]] | None = None
        self._gpu_access: GpuAccess | None = None  # of its processes, once it has any

    @property
    def fits_in_caller(self) -> bool:
        return self._stand_in is not None and self._stand_in.busy

    def make_plan(self, choice: Choice) -> Plan:
        machine = Machine.here()
        if self.context.options.n_jobs is None and PROCESSES.lent:  # to other searches
            machine = replace(machine, affinity=max(1, machine.cores - len(PROCESSES.lent)))
        sized = self.size(machine, choice.groups)
        head_start = not sized.in_process and self.suits_head_start(choice.groups, sized.n_workers)
        why = [machine.describe(), *sized.reasons]
        if head_start:
            why.append(ON_THREADS if self._is_brief else ON_STAND_IN)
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
        """Whether threads or a stand-in may begin, as nothing in the search needs a process."""
        context, options = self.context, self.context.options
        is_free = options.n_jobs in (None, -1) and not (options.fit_timeout or options.n_later)
        calls_back = np.geterrcall() is not None  # into the user's code
        if not groups or not is_free or calls_back or not runs_no_user_code(context.problem.scorer):
            return False
        fit_bytes = max(self.grouper.data_bytes, *map(self.grouper.job_bytes, groups))
        self._has_room = SPARE_MEMORY * fit_bytes < context.limit
        # Warm workers share no GIL, but would have to load the kernels.
        suits_threads = not PROCESSES.idle or all(group.method.compiled for group in groups)
        self._is_brief = suits_threads and is_brief(groups, len(context.splits), n_workers)
        if self._is_brief and has_company():
            self._is_brief = not may_reseed(
                groups, context.problem.estimator, context.trials.candidates
            )
        if not options.resource:  # or else later iterations may be longer
            self._most_threads = count_threads(groups, len(context.splits))
        return self._is_brief or (self._suits_stand_in() and not has_company())

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        context = self.context
        if context.needs_caller:  # the groups may have been made before that was known
            pairs = self._plain_jobs([(m, split) for group, split in pairs for m in group.members])
        groups = list({id(group): group for group, _ in pairs}.values())
        self._is_compiled &= all(group.method.compiled for group in groups)
        self._modules.update(
            type(part).__module__ for g in groups for part in (g.method, *g.stages)
        )
        # The plan saw only the first iteration. Later ones are longer, and may be of new kinds.
        is_later = self._brief_until and context.options.resource
        if is_later and not is_brief(groups, len(context.splits), self.plan.n_workers):
            self._brief_until = -math.inf
        if self._stand_in and not self._suits_stand_in():
            self._dismiss_workers()
        if self._gpu_access in ("unused", "hidden") and gpu_access(context) == "needed":
            self._dismiss_workers()
        self.jobs.scheduler.add(make_jobs(self.grouper, pairs))

    def update(self) -> None:
        if self._stand_in:
            self._reinforce(self._stand_in)
        elif self._brief_until and not self._is_still_brief():
            self._relieve_threads()
        elif self.jobs.scheduler.n_waiting and not self.supervisor.workers(self.jobs):
            self.start(self.plan.n_workers)

    def start(self, n_workers: int) -> None:
        """Start the workers of `jobs`, of the kind that the plan says."""
        self.jobs.resize(n_workers, self.plan.n_threads)
        if self.plan.in_process:
            self._start_in_caller([CallerWorker(0)])
        elif self._is_brief:
            # Compiled code loses no time on threads, so a wrong guess may last longer there.
            patience = PATIENCE + 2 * LONGEST * self._is_compiled
            self._brief_began = time.monotonic()
            self._brief_until = self._brief_began + patience
            self._start_in_caller(self._brief_threads(min(n_workers, self._most_threads)))
        elif self._suits_stand_in() and not has_company() and (stand_in := StandIn.hire()):
            self._start_stand_in(stand_in)
        else:
            self.start_processes(n_workers)

    def start_processes(self, count: int) -> None:
        """Start worker processes for `jobs`, and share the search with them."""
        # Workers first: they import their libraries while the data is copied.
        self.check_room()
        for index in range(count):
            self.supervisor.add(self._new_process(index), self.jobs)
        self._shared, self.jobs.ship = self.share(self.jobs), self._ship_to_process

    def share(self, queue: JobQueue) -> tuple[Brief, Callable[[list[Order]], bytes]]:
        """Share the search with a queue's processes. Return their brief and a pickler."""
        context, (snapshot, problem) = self.context, self.share_problem()
        surroundings = Surroundings.here(self._filters)
        setup = self.share_setup(surroundings, snapshot, watches=not self.must_use_workers)
        queue.shared_bytes = problem.nbytes + setup.nbytes
        queue.scheduler.budget = MemoryBudget(context.limit, bool(context.options.memory_limit))
        context.listener.phase("fitting")
        dumps = partial(snapshot.dumps, what="a candidate's parameters or a callback")
        variables = ((VISIBLE_GPUS, ""),) if self._settle_gpu_access() == "hidden" else ()
        return Brief(setup.ticket, problem.ticket, variables=variables), dumps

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
            for worker in self.supervisor.workers(queue):
                self.supervisor.remove(worker)
            for job in queue.scheduler.surrender(queue.scheduler.n_waiting):
                self.context.listener.forget(job.work, 1)
                fits += [(member, job.split) for member in job.group.members]
        self.context.needs_caller, self.context.n_workers = reason, 1
        self.plan = self.make_plan(self.grouper.group(range(len(self.context.trials.candidates))))
        self.jobs.scheduler.add(make_jobs(self.grouper, self._plain_jobs(fits)))

    def _new_process(self, index: int) -> ProcessWorker:
        return ProcessWorker(index, execution.leave, self._settle_gpu_access())

    def _settle_gpu_access(self) -> GpuAccess:
        if self._gpu_access is None:
            self._gpu_access = gpu_access(self.context) if has_gpu_driver() else "needed"
        return self._gpu_access

    def _plain_jobs(self, fits: Sequence[tuple[int, int]]) -> list[Pair]:
        """Return a job for each (candidate, split) that has no trial, in scikit-learn's order."""
        fits = sorted({fit for fit in fits if not self.context.trials.has(*fit)})
        groups = self.grouper.group(dict.fromkeys(member for member, _ in fits)).groups
        by_member = {group.members[0]: group for group in groups}
        return [(by_member[member], split) for member, split in fits]

    def _start_in_caller(self, workers: Sequence[Worker], seed: int | None = None) -> None:
        context, stack, openmp = self.context, self._in_caller, thread_pools("openmp")
        for worker in workers:
            self.supervisor.add(worker, self.jobs)
        if on_threads := not self.plan.in_process:
            self._filters = list(warnings.filters)
        stack.enter_context(KEEPING_FILTERS if on_threads else openmp.limit(limits=1))
        stack.enter_context(ONE_BLAS_THREAD)
        executors, records = {}, context.options.checkpoint is not None
        for worker in workers:
            executor = Executor(context.problem, context.splits, records, seed)
            executors[worker] = stack.enter_context(closing(executor))
        modules = (*self._modules, *(context.findings.known_modules or ()))
        packages = {name.partition(".")[0] for name in modules}
        settings = thread_settings(packages) if on_threads else {}

        def run(worker: Worker, orders: list[Order], link: Link) -> None:
            for library in openmp.lib_controllers:  # unlike BLAS's, this limit belongs to a thread
                library.set_num_threads(1)
            connect_logs(packages)
            with applied(settings):
                executors[worker].run(link, orders)

        def ship(worker: Worker, orders: list[Order]) -> Callable[[Link], None]:
            is_here = worker.in_caller
            return (
                partial(run, worker, orders) if is_here else self._ship_to_process(worker, orders)
            )

        self.jobs.ship, self.jobs.shared_bytes = ship, 0
        self.jobs.scheduler.budget = MemoryBudget(context.limit, measures=False)
        context.listener.phase("fitting")

    def _ship_to_process(self, _: Worker, orders: list[Order]) -> Callable[[Link], None]:
        assert self._shared is not None
        brief, dumps = self._shared
        return partial(execution.serve, brief=brief, orders=dumps(orders))

    def _brief_threads(self, count: int) -> list[BriefThread]:
        """Return `count` threads, and more to share their cores for a lone candidate."""
        n_jobs, turns = self.jobs.scheduler.n_waiting, Turns(count)
        is_lone = len(self.context.trials.candidates) == 1 and not self.context.options.open_ended
        n_odd = n_jobs % count if is_lone and self._is_compiled else 0

        def at_the_end() -> bool:
            return self.jobs.scheduler.n_waiting <= n_odd and self._is_still_brief()

        lasts = [self._is_still_brief] * count + [at_the_end] * n_odd
        return [BriefThread(index, each, turns) for index, each in enumerate(lasts)]

    def _is_still_brief(self) -> bool:
        """False once the search turns out long, or has plain fits to make after all."""
        return not self.context.setbacks and time.monotonic() < (self._brief_until or 0)

    def _relieve_threads(self) -> None:
        """Give the cores of threads that take no more jobs to others, as each thread's job ends."""
        workers = self.supervisor.workers(self.jobs)
        if not self._shared and not self.supervisor.busy:
            self._dismiss_workers()
            self.start(self.jobs.n_workers)
            return
        is_early = time.monotonic() - self._brief_began < WORKER_START  # a stand-in may yet do
        if not self._shared and (is_early or not self.jobs.scheduler.n_waiting):
            return
        if not self._shared:
            self.check_room()
            with GLOBAL_GENERATORS:  # the jobs' seeds follow from them
                self._shared = self.share(self.jobs)
        for worker in [each for each in workers if each.in_caller and not each.busy]:
            self.supervisor.remove(worker)
            workers.remove(worker)
        free = sorted(set(range(self.jobs.n_workers)) - {each.index for each in workers})
        for index in free[: max(0, self.jobs.n_workers - len(workers))]:
            self.supervisor.add(self._new_process(index), self.jobs)
        if not any(each.in_caller for each in workers):
            self._in_caller.close()
            self._is_brief, self._brief_until = False, None

    def _suits_stand_in(self) -> bool:
        """Whether fits run only known libraries' code, and none has to be stopped or measured."""
        context, options, data = self.context, self.context.options, self.context.problem.data
        if not self._has_room or options.time_budget or options.memory_limit:
            return False
        if self._known[0] != len(context.trials.candidates):  # the findings are of the first ones
            modules, later = context.findings.known_modules, known_modules(context.trials.objects())
            homes = {type(each).__module__ for each in (data.X, data.y)}
            may_change = any(map(handed_over, {**data.fit_params, **data.score_params}.values()))
            is_known = None not in (modules, later) and not any(map(is_own_module, homes))
            self._modules.update(modules or (), later or (), homes)
            suits = is_known and not may_change
            if suits and any(name.startswith("sklearn.svm.") for name in self._modules):
                suits = not may_not_end(
                    context.problem.estimator, context.trials.candidates, data.X
                )
            self._known = len(context.trials.candidates), suits
        return self._known[1]

    def _start_stand_in(self, stand_in: StandIn) -> None:
        self._stand_in = stand_in
        self._start_in_caller([stand_in], self.seed)
        self._in_caller.callback(self._end_stand_in, sys.getswitchinterval())
        self.supervisor.tick, self.jobs.move_generator_on = FIRST_LOOK, stand_in.move_generator_on

    def _end_stand_in(self, switch_interval: float) -> None:
        self._stand_in, self.supervisor.tick = None, TICK
        if switch_interval != sys.getswitchinterval():
            sys.setswitchinterval(switch_interval)
        while self._starting:  # which go on starting, for the next search
            self._starting.pop().close()

    def _reinforce(self, stand_in: StandIn) -> None:
        """Start the processes that the work left is worth, and let in those that are ready."""
        outlook = stand_in.outlook(self.jobs.scheduler.n_waiting)
        n_workers, n_joined = self.jobs.n_workers, len(self.supervisor.workers(self.jobs)) - 1
        n_had, n_idle = n_joined + len(self._starting), len(PROCESSES.idle)
        n_wanted = outlook.n_joining(n_workers, n_had + n_idle)
        for index in range(n_had, min(n_wanted, n_had + n_idle + STARTS_AT_ONCE)):
            sys.setswitchinterval(min(SWITCH_INTERVAL, sys.getswitchinterval()))
            self._starting.append(worker := self._new_process(1 + index))
            worker.preload(self._modules)
        if not stand_in.busy and outlook.hands_over(n_workers, n_joined + PROCESSES.n_ready):
            self._hand_over(stand_in)
        for worker in [each for each in self._starting if each.future.done()]:
            self._let_in(worker)

    def _let_in(self, worker: ProcessWorker) -> None:
        self._shared = self._shared or self.share(self.jobs)
        self.supervisor.add(worker, self.jobs)
        self._starting.remove(worker)
        StandIn.earlier = 0.0

    def _hand_over(self, stand_in: StandIn) -> None:
        """Leave the rest of the search to processes, one of which gets the stand-in's number."""
        n_had = len(self.supervisor.workers(self.jobs)) + len(self._starting)
        for index in (0, *range(n_had, self.jobs.n_workers)):
            self._starting.append(self._new_process(index))
        for worker in list(self._starting):
            self._let_in(worker)
        self.supervisor.remove(stand_in)
        self._in_caller.close()

    def _dismiss_workers(self) -> None:
        if self._stand_in:  # no other fit may begin here before its own has ended
            self._stand_in.cancel()
            wait([self._stand_in.future])
        self.supervisor.cancel(requeue=True)
        for worker in self.supervisor.workers(self.jobs):
            self.supervisor.remove(worker)
        self._in_caller.close()
        self._gpu_access = None
        self._is_brief, self._brief_until, self._shared = False, None, None
