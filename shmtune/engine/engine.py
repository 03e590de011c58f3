"""One search's use of the machine, from its first candidate to its last score."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Self

from shmtune.engine.budget import Budget
from shmtune.engine.caller_threads import CallerThreads
from shmtune.engine.checkpoint import Checkpoint
from shmtune.engine.crew import Crew
from shmtune.engine.global_random import callers_seed
from shmtune.engine.grouping import Grouper
from shmtune.engine.head_start import count_threads, time_for_workers
from shmtune.engine.inline import Inline
from shmtune.engine.ledger import Ledger
from shmtune.engine.options import Options
from shmtune.engine.peaks import Peaks
from shmtune.engine.plan import Plan, make_plan
from shmtune.engine.resume import Resumption
from shmtune.engine.scheduler import Hooks, Scheduler
from shmtune.engine.serving import Brief
from shmtune.engine.shipping import share_problem
from shmtune.folds.problem import Problem, Split
from shmtune.memory import Parcel
from shmtune.memory.usage import format_bytes, free_bytes
from shmtune.records import Listener, Params
from shmtune.workers.surroundings import Surroundings


class Engine:
    """Whatever ends a search, `ledgers`, `plan` and `peaks` hold what was done."""

    def __init__(self, problem: Problem, options: Options, listener: Listener) -> None:
        self._problem, self._options, self._listener = problem, options, listener
        self._limit = options.memory_limit or free_bytes()
        self._resources = ExitStack()
        self._shared: Parcel | None = None
        self.resumption: Resumption | None = None
        self.ledgers: list[Ledger] = []
        self.plan: Plan | None = None
        self.peaks = Peaks()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._options.checkpoint is not None:
                checkpoint = stack.enter_context(Checkpoint(self._options.checkpoint))
                self.resumption = Resumption(checkpoint, self._problem, self._options.shortcuts)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def foresee(self, candidates: Sequence[Params], splits: Sequence[Split]) -> Plan:
        grouper = Grouper(self._problem, candidates, splits, self._options, self._limit)
        choice = grouper.group(range(len(candidates)))
        return make_plan(grouper, choice, len(splits), self._options, self._limit)

    def evaluate(
        self, candidates: Sequence[Params], splits: Sequence[Split], hooks: Hooks | None = None
    ) -> None:
        """Fill a new ledger with each candidate's trial on each split."""
        problem, options = self._problem, self._options
        grouper = Grouper(problem, candidates, splits, options, self._limit)
        ledger = self._open_ledger(candidates, splits)
        choice = grouper.group(ledger.unfinished())
        self.plan = plan = make_plan(grouper, choice, len(splits), options, self._limit)
        raises = problem.error_score == "raise"
        scheduler = Scheduler(grouper, ledger, plan, self._listener, hooks, raises)
        settle = partial(self._settle, ledger)
        try:
            settle()
            if plan.in_process or not choice.groups:
                self._listener.phase("fitting")
                scheduler.queue(choice.groups)
                inline = Inline(scheduler, self._listener, self.peaks, settle)
                inline.run(problem, splits, self._limit)
            elif plan.head_start:
                self._listener.phase("fitting")
                scheduler.queue(choice.groups)
                until, n_threads = (
                    time_for_workers(scheduler.setbacks),
                    count_threads(plan.n_workers),
                )
                threads = CallerThreads(scheduler, self._listener, self.peaks, settle)
                threads.run(problem, splits, self._limit, n_threads, until)
                if scheduler.waiting:
                    self._on_workers(scheduler, lambda: None, splits, settle)
            else:
                self._check_room(grouper.data_bytes)
                self._on_workers(scheduler, partial(scheduler.queue, choice.groups), splits, settle)
        finally:
            scheduler.cache.close()
            self.plan = plan.with_reasons(list(scheduler.setbacks))
            self._save(ledger)

    def _open_ledger(self, candidates: Sequence[Params], splits: Sequence[Split]) -> Ledger:
        first = sum(len(ledger.candidates) for ledger in self.ledgers)
        ledger = Ledger(
            self._problem, candidates, len(splits), self._options, self._listener, first
        )
        self.ledgers.append(ledger)
        self._listener.expect([], len(candidates) * len(splits), 1)
        if self.resumption and (count := self.resumption.restore(ledger, splits)):
            self._listener.note(f"{count} fits come from the checkpoint.")
        return ledger

    def _on_workers(
        self,
        scheduler: Scheduler,
        queue: Callable[[], None],
        splits: Sequence[Split],
        settle: Callable[[], None],
    ) -> None:
        assert self.plan is not None
        budget = Budget(self._limit, cautious=self._options.memory_limit is not None)
        timeout = self._options.fit_timeout
        with ExitStack() as stack:
            # Workers first: they import their libraries while the data is copied.
            crew = Crew(self.plan.n_workers, budget, self.peaks, self._listener, timeout)
            stack.enter_context(closing(crew))
            if self._shared is None:
                self._listener.phase("sharing")
                shared = share_problem(self._problem, partial(self._listener.beat, -1))
                self._shared = self._resources.enter_context(shared)
            surroundings = stack.enter_context(Parcel(Surroundings.here()))
            rows = stack.enter_context(Parcel(list(splits)))
            self._listener.phase("fitting")
            queue()
            brief = Brief(surroundings.ticket, self._shared.ticket, rows.ticket, callers_seed())
            crew.run(scheduler, brief, self._shared.nbytes + rows.nbytes, settle)

    def _check_room(self, data_bytes: int) -> None:
        if self._options.memory_limit is not None and data_bytes > self._limit:
            raise MemoryError(
                f"The data takes {format_bytes(data_bytes)}, more than the memory_limit of "
                f"{format_bytes(self._limit)}. Raise the limit, or use fewer rows or float32."
            )

    def _settle(self, ledger: Ledger) -> None:
        self._save(ledger)
        ledger.announce()

    def _save(self, ledger: Ledger) -> None:
        fresh = ledger.take_fresh()
        if self.resumption:
            self.resumption.save(fresh)
