"""Runs jobs on this machine: in the calling process, on its threads, or on workers."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from shmtune.engine import head_start
from shmtune.engine.budget import Budget
from shmtune.engine.caller_threads import CallerThreads
from shmtune.engine.cards.absence import telling_of_no_gpu
from shmtune.engine.crew import TICK, Crew
from shmtune.engine.global_random import callers_seed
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
        self._head_start_ends = time.monotonic() + head_start.PATIENCE

    @property
    def plan(self) -> Plan:
        return self._plan.with_reasons(list(self._scheduler.setbacks))

    @property
    def busy(self) -> bool:
        return self._scheduler.n_waiting > 0 or (self._hands is not None and self._hands.busy)

    @property
    def hungry(self) -> bool:
        if self._plan.n_host_workers == 1:  # waiting for each answer makes a search repeatable
            return not self.busy
        return self._scheduler.n_waiting < self._plan.n_host_workers

    def queue(self, pairs: Sequence[Pair]) -> None:
        if why := self._charge.grouper.gpus.missing:
            self._charge.holdings.once("no GPU", partial(telling_of_no_gpu, why))
        if isinstance(self._hands, CallerThreads) and self._outgrows_head_start(pairs):
            self._head_start_ends = 0.0
        if pairs and self._hands is None:
            self._hands = self._start()
        self._scheduler.queue(pairs)

    def step(self, patience: float = TICK) -> None:
        if isinstance(self._hands, CallerThreads) and self._hands.finished:
            self._resources.close()
            self._hands = self._start_workers()
        if isinstance(self._hands, Crew):
            self._hands.step(patience)
        elif self._hands is not None:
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
        n_threads = head_start.count_threads(plan.n_workers)
        threads = CallerThreads(charge, scheduler, n_threads, self._time_for_workers)
        return self._resources.enter_context(closing(threads))

    def _outgrows_head_start(self, pairs: Sequence[Pair]) -> bool:
        """The plan saw only the first iteration. Later ones are longer, and may be of new kinds."""
        groups, n_splits = [group for group, _ in pairs], len(self._charge.splits)
        unplanned = bool(groups) and self._charge.options.resource is not None
        return unplanned and not head_start.is_brief(groups, n_splits, self._plan.n_workers)

    def _time_for_workers(self) -> bool:
        """True once the search turns out long, or has plain fits to make after all."""
        return bool(self._scheduler.setbacks) or time.monotonic() > self._head_start_ends

    def _start_workers(self) -> Crew:
        charge, options, stack = self._charge, self._charge.options, self._resources
        check_room(charge)
        budget = Budget(charge.limit, cautious=options.memory_limit is not None)
        # Workers first: they import their libraries while the data is copied.
        crew = Crew(charge, self._scheduler, self._plan.n_host_workers, budget)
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


def check_room(charge: Charge) -> None:
    data_bytes, limit = charge.grouper.data_bytes, charge.limit
    if charge.options.memory_limit is not None and data_bytes > limit:
        raise MemoryError(
            f"The data takes {format_bytes(data_bytes)}, more than the memory_limit of "
            f"{format_bytes(limit)}. Raise the limit, or use fewer rows or float32."
        )
