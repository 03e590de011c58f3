"""Candidates on one set of splits, and the runner that fits them. Strategies drive it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from shmtune.engine.carries import Carries
from shmtune.engine.deadline import Deadline
from shmtune.engine.grouping import Grouper
from shmtune.engine.ledger import Ledger
from shmtune.engine.options import Options
from shmtune.engine.peaks import Peaks
from shmtune.engine.plan import Plan
from shmtune.engine.resume import Resumption
from shmtune.engine.runner import Charge, Holdings, Runner
from shmtune.engine.runners import open_runner, plan_for
from shmtune.engine.waves import job_order, one_by_one
from shmtune.folds.problem import Hook, Problem, Split
from shmtune.memory.usage import free_bytes
from shmtune.records import Listener, Params
from shmtune.shortcuts.contract import Choice, Group

Hooks = Callable[[int, int], Hook]  # of a candidate's place among those added with it, and a split

N_COMPARED = 20
CARRIED_SHARE = 0.25  # of the memory limit


class Lasting:
    """What all the sessions of a search have in common."""

    def __init__(self, problem: Problem, options: Options, listener: Listener) -> None:
        self.problem, self.options, self.listener = problem, options, listener
        self.limit = options.memory_limit or (options.site.memory if options.site else free_bytes())
        self.peaks, self.holdings, self.deadline = Peaks(), Holdings(), Deadline(options)
        self.resumption: Resumption | None = None


class Session:
    def __init__(self, search: Lasting, splits: Sequence[Split], first: int) -> None:
        problem, options, listener = search.problem, search.options, search.listener
        self.splits, self._search = splits, search
        self.ledger = ledger = Ledger(problem, len(splits), options, listener, first)
        self._hooks: dict[int, tuple[Hooks, int]] = {}
        self._charge = Charge(
            problem=problem,
            splits=splits,
            options=options,
            limit=search.limit,
            grouper=Grouper(problem, ledger.candidates, splits, options, search.limit),
            ledger=ledger,
            listener=listener,
            peaks=search.peaks,
            holdings=search.holdings,
            carries=Carries(options.resource, int(CARRIED_SHARE * search.limit)),
            hook=self._hook,
            settle=self._settle,
        )
        self._runner: Runner | None = None
        self._served: dict[str, set[int]] = {}
        if search.resumption:
            search.resumption.turn_to(splits)

    @property
    def plan(self) -> Plan | None:
        if self._runner is None:
            return None
        served = {name: sorted(members) for name, members in self._served.items()}
        return replace(self._runner.plan, shortcuts=served)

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
        search, members = self._search, self.ledger.add(candidates, iteration)
        self._charge.carries.keep_only(candidates)
        if hooks:
            self._hooks.update((member, (hooks, place)) for place, member in enumerate(members))
        if not search.options.n_later:
            search.listener.expect([], len(members) * len(self.splits), 1)
        if search.resumption and (
            count := search.resumption.restore(self.ledger, members, n_resources)
        ):
            search.listener.note(f"{count} fits come from the checkpoint.")
        return members

    def group(self, members: Iterable[int]) -> list[Group]:
        """Plan the candidates that lack a trial. The first to be planned size the runner."""
        choice: Choice = self._charge.grouper.group(self.ledger.unfinished(members))
        if self._runner is None:
            self._runner = open_runner(self._charge, plan_for(self._charge, choice))
        for group in choice.groups:
            self._served.setdefault(group.method.name, set()).update(group.members)
        self._settle()
        return choice.groups

    def quickest(self, groups: Sequence[Group]) -> int | None:
        """The candidate that should take the least time alone, among those of the cheapest job."""
        if not groups:
            return None
        members = min(groups, key=lambda group: group.cost).members[:N_COMPARED]
        return min(members, key=lambda m: self._charge.grouper.group([m]).groups[0].cost)

    def queue(self, groups: Sequence[Group], splits: range | None = None) -> None:
        """Queue each group on each of the splits where a member lacks a trial."""
        assert self._runner is not None
        splits, has = range(len(self.splits)) if splits is None else splits, self.ledger.has
        if self._search.options.time_budget is None:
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

    def _hook(self, candidate: int, split: int) -> Hook | None:
        if candidate not in self._hooks:
            return None
        hooks, place = self._hooks[candidate]
        return hooks(place, split)

    def _settle(self) -> None:
        self._save()
        self.ledger.announce()
        self._search.deadline.check(self.ledger)

    def _save(self) -> None:
        fresh = self.ledger.take_fresh()
        if self._search.resumption:
            self._search.resumption.save(self.ledger, fresh)
