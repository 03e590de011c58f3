"""One search's use of the machine, from its first candidate to its last score.

A strategy drives the engine in four steps, as often as it likes:

    engine.turn_to(splits)                  begin a run, unless these splits have one
    members = engine.add(candidates, 0)     enter them, with what a checkpoint has of them
    engine.queue(engine.group(members))     choose their methods, and queue their jobs
    engine.drain()                          or `step`, to look at `engine.trials` in between
"""

import copy
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from shmtune.checkpoint.resume import Resumption, open_checkpoint
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import Hooks, RunContext
from shmtune.engine.grouping import cheapest, job_order, one_by_one
from shmtune.engine.plan import Plan
from shmtune.engine.recall import Recall
from shmtune.engine.trials import Stopped, TrialStore
from shmtune.folds.problem import Problem, Split
from shmtune.records import Listener, Options, Params, Trial
from shmtune.shortcuts.contract import Group
from shmtune.usercode.snapshot import examine

N_COMPARED = 20  # candidates among which the quickest is sought
HOPELESS = 10  # candidates that have all failed, after which a late search stops looking

OBSERVERS: list[Callable[["Engine"], None]] = []  # each is shown every engine that has ended

log = logging.getLogger(__name__)


class Engine:
    """Fits and scores candidates on a backend. Use it as a context manager.

    Whatever ends the search, `stores` holds every trial that had finished, one store for each run.
    If it `remembers`, it shares its copy of the data and its stages with other such engines.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        backend: Backend,
        listener: Listener,
        remembers: bool = False,
    ) -> None:
        self.problem, self.options, self.listener = problem, options, listener
        self.context = RunContext(
            problem, options, listener, options.memory_limit or backend.memory()
        )
        if remembers and backend.is_local:
            self.context.recall = Recall(problem, self.context.limit)
        self.resumption: Resumption | None = None
        self.stores: list[TrialStore] = []
        self.plan: Plan | None = None  # of the latest run, once that is over
        self._backend, self._resources = backend, ExitStack()
        self._pool: WorkerPool | None = None
        self._served: dict[str, set[int]] = defaultdict(set)  # candidates, by method
        self._is_planned = self._is_sized = self._has_result = False

    def __enter__(self) -> Self:
        problem, options, backend = self.problem, self.options, self._backend
        with ExitStack() as stack:
            if options.checkpoint is not None:
                peaks = self.context.peaks.by_process
                opening = open_checkpoint(problem, options, backend, self.listener, peaks)
                self.resumption = stack.enter_context(opening)
            stack.enter_context(self.context.resources)
            stack.callback(self.end_run)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        for observe in OBSERVERS:
            observe(self)

    @property
    def trials(self) -> TrialStore:
        """The trials of the current run."""
        return self.context.trials

    @property
    def pool(self) -> WorkerPool:
        """The workers of the current run."""
        assert self._pool is not None
        return self._pool

    def random_state(self, given: Any, key: object) -> Any:
        """Return `given`, or else a seed that the checkpoint keeps for every rerun."""
        return self.resumption.seed(key) if given is None and self.resumption else given

    def turn_to(self, splits: Sequence[Split]) -> bool:
        """Begin a run and return True, unless these very splits have one, with its workers."""
        if self._pool is not None and self.context.splits is splits:
            return False
        self.end_run()
        self.context.begin_run(splits, sum(len(store.candidates) for store in self.stores))
        self.context.settle = self._settle
        self.stores.append(self.trials)
        self._pool = self._backend.pool(self.context)
        self._is_planned = self._is_sized = False
        if self.resumption:
            self.resumption.turn_to(splits, self.trials.first)
        return True

    def add(
        self,
        candidates: Sequence[Params],
        iteration: int,
        hooks: Hooks | None = None,
        n_resources: float | None = None,
    ) -> range:
        """Enter the candidates, with whatever trials the checkpoint has. Return their numbers."""
        context, members = self.context, self.trials.add(candidates, iteration)
        if self.trials.first + members.start == 0:
            self._examine()
        context.warm_starts.keep_only(candidates)
        if hooks:
            context.hooks.update((member, (hooks, place)) for place, member in enumerate(members))
        if not self.options.n_later:
            self.listener.expect([], len(members) * len(context.splits), 1)
        if self.resumption:
            for trial in self.resumption.add(candidates, iteration, n_resources, self._repeat):
                self.trials.enter(trial)
        return members

    def group(self, members: Iterable[int]) -> list[Group]:
        """Choose methods for the candidates that lack a trial.

        The run's plan, with its number of workers, is made for the first groups that it has.
        """
        pool, choice = self.pool, self.pool.grouper.group(self.trials.unfinished(members))
        if not self._is_planned or (choice.groups and not self._is_sized):
            pool.plan = pool.make_plan(choice)
            self._is_planned, self._is_sized = True, bool(choice.groups)
            self.context.n_workers = pool.plan.n_workers
            log.info("Plan: %r", pool.plan)
        for refusal in choice.refusals:
            log.debug("Declined for %d candidate(s): %s", len(refusal.members), refusal.reason)
        for group in choice.groups:
            self._served[group.method.name].update(self.trials.first + m for m in group.members)
        self._settle()
        return choice.groups

    def quickest(self, members: range, groups: Sequence[Group]) -> int:
        """Return the candidate that should take the least time alone, whatever is stored of it."""
        group = self.pool.grouper.group
        if sum(len(each.members) for each in groups) < len(members):
            groups = group(members).groups
        return min(cheapest(groups).members[:N_COMPARED], key=lambda m: group([m]).groups[0].cost)

    def queue(self, groups: Sequence[Group], splits: range | None = None) -> None:
        """Queue each group on each of the splits, by default all, where a member lacks a trial."""
        splits, has = range(self.trials.n_splits) if splits is None else splits, self.trials.has
        if self.options.time_budget is None:
            order = job_order(groups, len(splits), self.context.n_workers)
        else:
            order = one_by_one(groups, len(splits))
        pairs = [(group, splits[place]) for group, place in order]
        if pairs := [(g, split) for g, split in pairs if not all(has(m, split) for m in g.members)]:
            self.pool.queue(pairs)

    def step(self) -> None:
        """Wait a moment for trials. Raises `Stopped` if `on_result` or the time budget says so."""
        if self.pool.busy:
            self.pool.step()
        self._settle()

    def drain(self) -> None:
        """Step until no job waits or runs."""
        while self.pool.busy:
            self.step()

    def end_run(self) -> None:
        """Stop all fits, store what they had scored, and give the workers back."""
        pool, self._pool = self._pool, None
        if pool is None:
            return
        if self._is_planned:
            served = {name: sorted(members) for name, members in self._served.items()}
            if self.context.needs_caller:  # which may have come to light after the grouping
                served = {"plain": sorted(set().union(*served.values()))}
            reasons = (*pool.plan.reasons, *self.context.setbacks)
            self.plan = replace(pool.plan, shortcuts=served, reasons=reasons)
        try:
            pool.close()
        finally:
            self._save()
            # Cycles would hold the data until a full collection, while more calls bring more.
            self.context.settle = lambda: None
            if self._backend.is_local:
                vars(pool).clear()

    def _examine(self) -> None:
        """Look at the user's code before any of it runs."""
        problem, data = self.problem, self.problem.data
        objects = {
            "the estimator": problem.estimator,
            "the scorer": problem.scorer,
            "a fit parameter": (data.fit_params, data.score_params),
            "a candidate's parameters": self.trials.objects(),
        }
        self.context.findings = found = examine(objects, self.options.callbacks)
        if not self.pool.must_use_workers and not self.context.needs_caller:
            self.context.needs_caller = found.unsendable or found.side_effect

    def _repeat(self, fits: Sequence[tuple[int, int]]) -> tuple[list[Trial], dict[str, str]]:
        """Fit each (candidate, split) for the checkpoint to compare, and return what they read.

        An engine of their own does it, on the same shared data, and leaves no trace in this one.
        """
        self.drain()
        quiet = replace(self.options, on_result=None, time_budget=None, is_over=None)
        options = replace(quiet, racing=False, resource=None, n_later=0)
        aside = Engine(replace(self.problem, verbose=0), options, self._backend, Listener())
        aside.context = context = copy.copy(self.context)
        context.problem, context.options, context.listener = aside.problem, options, aside.listener
        candidates = [self.trials.candidates[member] for member, _ in fits]
        aside.turn_to(self.context.splits)
        try:
            aside.add(candidates, 0, lambda place, split: self.context.hook(fits[place][0], split))
            for split in sorted({split for _, split in fits}):
                places = [place for place, fit in enumerate(fits) if fit[1] == split]
                aside.queue(aside.group(places), range(split, split + 1))
            aside.drain()
        finally:
            aside.end_run()
        trials = {(each.candidate, each.split): each for each in aside.trials.all()}
        return [trials[at, split] for at, (_, split) in enumerate(fits)], aside.trials.reads or {}

    def _settle(self) -> None:
        self._save()
        if self._pool is None or not self._pool.fits_in_caller:  # `on_result` may draw numbers
            self.trials.announce()
        deadline = self.options.began + (self.options.time_budget or math.inf)
        if math.isfinite(deadline):  # but the search goes on until it has something to show
            finished = self.trials.means.keys()
            self._has_result = self._has_result or (
                len(finished) >= HOPELESS or not all(map(self.trials.has_failed, finished))
            )
            if self._has_result and time.monotonic() > deadline:
                raise Stopped
        if self.options.is_over and self.options.is_over(self.trials):
            raise Stopped

    def _save(self) -> None:
        fresh = self.trials.take_fresh()
        if self.resumption:
            self.resumption.save(fresh, self.trials.reads)
