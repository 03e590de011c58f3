"""Candidates on one set of splits, and the runner that fits them. Strategies drive it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from shmtune.engine.carries import Carries
from shmtune.engine.checkpoint.sources import Reads
from shmtune.engine.grouping import Grouper
from shmtune.engine.ledger import Ledger
from shmtune.engine.placement import open_runner, plan_for
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Runner
from shmtune.engine.waves import cheapest, job_order, one_by_one
from shmtune.folds.problem import Hook, Split
from shmtune.records import Params, Trial
from shmtune.shortcuts.contract import Group

if TYPE_CHECKING:
    from shmtune.engine.engine import Engine

# Of a candidate's place among those added with it, and a split.
Hooks = Callable[[int, int], Hook | None]

N_COMPARED = 20
CARRIED_SHARE = 0.25  # of the memory limit


class Session:
    def __init__(self, engine: "Engine", splits: Sequence[Split], first: int) -> None:
        problem, options, listener = engine.problem, engine.options, engine.listener
        self.splits, self._engine = splits, engine
        self.ledger = ledger = Ledger(problem, len(splits), options, listener, first)
        self._hooks: dict[int, tuple[Hooks, int]] = {}
        self._charge = Charge(
            problem=problem,
            splits=splits,
            options=options,
            limit=engine.limit,
            grouper=Grouper(problem, ledger.candidates, splits, options, engine.limit),
            ledger=ledger,
            listener=listener,
            peaks=engine.peaks,
            holdings=engine.holdings,
            carries=Carries(options.resource, int(CARRIED_SHARE * engine.limit)),
            hook=self._hook,
            settle=self._settle,
        )
        self._plan: Plan | None = None
        self._runner: Runner | None = None
        if engine.resumption:
            engine.resumption.turn_to(splits)

    @property
    def plan(self) -> Plan | None:
        return self._plan if self._runner is None else self._runner.plan

    @property
    def busy(self) -> bool:
        return self._runner is not None and self._runner.busy

    @property
    def hungry(self) -> bool:
        return self._runner is None or self._runner.hungry

    @property
    def n_workers(self) -> int:
        return 0 if self._runner is None else self._runner.plan.n_workers

    def foresee(self, candidates: Sequence[Params]) -> Plan:
        members = self.ledger.add(candidates, 0)
        return plan_for(self._charge, self._charge.grouper.group(members))

    def add(
        self,
        candidates: Sequence[Params],
        iteration: int,
        hooks: Hooks | None = None,
        n_resources: float | None = None,
    ) -> range:
        """Enter the candidates, with whatever trials the checkpoint has of them."""
        engine, members = self._engine, self.ledger.add(candidates, iteration)
        self._charge.carries.keep_only(candidates)
        if hooks:
            self._hooks.update((member, (hooks, place)) for place, member in enumerate(members))
        if not engine.options.n_later:
            engine.listener.expect([], len(members) * len(self.splits), 1)
        if engine.resumption:
            hook = self._hook(members.start, 0)
            count = engine.resumption.restore(self.ledger, members, n_resources, hook, self._repeat)
            engine.n_resumed += count
            # One total, once the checkpoint runs out. A pursuit's pruned candidates have only some.
            if count < (1 if engine.options.n_later else len(members) * len(self.splits)):
                engine.tell_resumed()
        return members

    def group(self, members: Iterable[int]) -> list[Group]:
        """Plan the candidates that lack a trial. The first to need a fit size the runner."""
        choice = self._charge.grouper.group(self.ledger.unfinished(members))
        if self._plan is None or (self._runner is None and choice.groups):
            self._plan = plan_for(self._charge, choice)
        if self._runner is None and choice.groups:
            self._runner = open_runner(self._charge, self._plan)
        for group in choice.groups:
            served = self._engine.served[group.method.name]
            served.update(self.ledger.first + member for member in group.members)
        self._settle()
        return choice.groups

    def quickest(self, members: range, groups: Sequence[Group]) -> int:
        """The candidate that should take the least time alone, whatever the checkpoint has."""
        group = self._charge.grouper.group
        if sum(len(each.members) for each in groups) < len(members):
            groups = group(members).groups
        return min(cheapest(groups).members[:N_COMPARED], key=lambda m: group([m]).groups[0].cost)

    def queue(self, groups: Sequence[Group], splits: range | None = None) -> None:
        """Queue each group on each of the splits where a member lacks a trial."""
        if self._runner is None:  # so there are no groups
            return
        splits, has = range(len(self.splits)) if splits is None else splits, self.ledger.has
        if self._engine.options.time_budget is None:
            order = job_order(groups, len(splits), self.n_workers)
        else:
            order = one_by_one(groups, len(splits))
        pairs = ((group, splits[place]) for group, place in order)
        self._runner.queue([(g, s) for g, s in pairs if not all(has(m, s) for m in g.members)])

    def step(self) -> None:
        if self._runner is not None and self._runner.busy:
            self._runner.step()
        self._settle()

    def drain(self) -> None:
        while self.busy:
            self.step()

    def close(self) -> None:
        try:
            if self._runner is not None:
                self._runner.close()
        finally:
            self._save()

    def _repeat(self, fits: Sequence[tuple[int, int]]) -> tuple[list[Trial], Reads]:
        """Fit each (candidate, split) in a session of its own, which leaves no trace in this."""
        self.drain()
        with closing(Session(self._engine.aside(), self.splits, 0)) as aside:
            candidates = [self.ledger.candidates[member] for member, _ in fits]
            aside.add(candidates, 0, lambda place, split: self._hook(fits[place][0], split))
            for split in sorted({split for _, split in fits}):
                places = [place for place, fit in enumerate(fits) if fit[1] == split]
                aside.queue(aside.group(places), range(split, split + 1))
            aside.drain()
        trials = {(each.candidate, each.split): each for each in aside.ledger.trials()}
        return [trials[at, split] for at, (_, split) in enumerate(fits)], aside.ledger.reads or {}

    def _hook(self, candidate: int, split: int) -> Hook | None:
        if candidate not in self._hooks:
            return None
        hooks, place = self._hooks[candidate]
        return hooks(place, split)

    def _settle(self) -> None:
        self._save()
        self.ledger.announce()
        self._engine.deadline.check(self.ledger)

    def _save(self) -> None:
        fresh = self.ledger.take_fresh()
        if self._engine.resumption:
            self._engine.resumption.save(self.ledger, fresh)
