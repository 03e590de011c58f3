"""Runs jobs on this machine: in the calling process, on its threads, or on workers."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from shmtune.engine.budget import Budget
from shmtune.engine.caller_threads import CallerThreads
from shmtune.engine.crew import Crew
from shmtune.engine.global_random import callers_seed
from shmtune.engine.head_start import count_threads, time_for_workers
from shmtune.engine.inline import Inline
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Pair
from shmtune.engine.scheduler import Scheduler
from shmtune.engine.serving import Brief
from shmtune.engine.shipping import share_problem
from shmtune.memory import Parcel
from shmtune.memory.usage import format_bytes
from shmtune.workers.surroundings import Surroundings


class LocalRunner:
    """Nothing starts before the first job: a checkpoint may hold every fit."""

    def __init__(self, charge: Charge, plan: Plan) -> None:
        self._charge, self._plan = charge, plan
        self._scheduler = Scheduler(charge, plan)
        self._hands: Inline | CallerThreads | Crew | None = None
        self._resources = ExitStack()

    @property
    def plan(self) -> Plan:
        return self._plan.with_reasons(list(self._scheduler.setbacks))

    @property
    def busy(self) -> bool:
        return self._scheduler.n_waiting > 0 or (self._hands is not None and self._hands.busy)

    @property
    def hungry(self) -> bool:
        if self._plan.n_workers == 1:  # waiting for each answer makes a search repeatable
            return not self.busy
        return self._scheduler.n_waiting < self._plan.n_workers

    def queue(self, pairs: Sequence[Pair]) -> None:
        if pairs and self._hands is None:
            self._hands = self._start()
        self._scheduler.queue(pairs)

    def step(self) -> None:
        if isinstance(self._hands, CallerThreads) and self._hands.finished:
            self._resources.close()
            self._hands = self._start_workers()
        if self._hands is not None:
            self._hands.step()

    def close(self) -> None:
        try:
            self._resources.close()
        finally:
            self._scheduler.cache.close()

    def _start(self) -> Inline | CallerThreads | Crew:
        charge, plan, scheduler = self._charge, self._plan, self._scheduler
        if not plan.in_process and not plan.head_start:
            return self._start_workers()
        charge.listener.phase("fitting")
        if plan.in_process:
            return self._resources.enter_context(closing(Inline(charge, scheduler)))
        n_threads, until = count_threads(plan.n_workers), time_for_workers(scheduler.setbacks)
        threads = CallerThreads(charge, scheduler, n_threads, until)
        return self._resources.enter_context(closing(threads))

    def _start_workers(self) -> Crew:
        charge, options, stack = self._charge, self._charge.options, self._resources
        self._check_room()
        budget = Budget(charge.limit, cautious=options.memory_limit is not None)
        # Workers first: they import their libraries while the data is copied.
        crew = Crew(charge, self._scheduler, self._plan.n_workers, budget)
        stack.enter_context(closing(crew))
        shared = charge.holdings.once("problem", self._share)
        surroundings = stack.enter_context(Parcel(Surroundings.here()))
        rows = stack.enter_context(Parcel(list(charge.splits)))
        brief = Brief(surroundings.ticket, shared.ticket, rows.ticket, callers_seed())
        crew.brief(brief, shared.nbytes + rows.nbytes)
        charge.listener.phase("fitting")
        return crew

    def _share(self) -> Parcel:
        listener = self._charge.listener
        listener.phase("sharing")
        return share_problem(self._charge.problem, partial(listener.beat, -1))

    def _check_room(self) -> None:
        data_bytes, limit = self._charge.grouper.data_bytes, self._charge.limit
        if self._charge.options.memory_limit is not None and data_bytes > limit:
            raise MemoryError(
                f"The data takes {format_bytes(data_bytes)}, more than the memory_limit of "
                f"{format_bytes(limit)}. Raise the limit, or use fewer rows or float32."
            )
