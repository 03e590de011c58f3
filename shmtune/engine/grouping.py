"""Turns candidates into groups, each with a method and its stages, and puts their jobs in order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from sklearn.utils import get_tags

from shmtune.engine.context import RunContext
from shmtune.estimators import adapter_of, final_step
from shmtune.folds.fitting import can_use_threads, may_use_threads
from shmtune.folds.gather import LARGE, Gather
from shmtune.folds.problem import Problem, count_bytes, count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.shortcuts.choose import plain_groups
from shmtune.shortcuts.contract import Candidate, Choice, Choose, Group, Plain, Refusal, Setting

OWN_SLICES = "only some candidates take X as a precomputed kernel"
N_WAVES = 4
FREE_WAVE = 16  # groups in a wave, where no fold has to be gathered or kept for it
GOLDEN = 0.6180339887498949

Pair = tuple[Group, int]  # a group and a split


class Grouper:
    """Groups the candidates of one run. `choose` offers them to the backend's shortcuts.

    `excluded` names the shortcuts that cannot run on the backend. "gather" is one of them.
    """

    def __init__(self, context: RunContext, choose: Choose, excluded: frozenset[str]) -> None:
        problem, options, splits = context.problem, context.options, context.splits
        self.context, self._choose = context, choose
        self._excluded = excluded | problem.excluded_shortcuts
        self._base, self._candidates = problem.estimator, context.trials.candidates
        X = problem.data.X
        self.data_bytes = count_bytes(X)
        self.setting = Setting(
            X=X,
            y=problem.data.y,
            fit_params=problem.data.fit_params,
            n_train=max(len(split[0]) for split in splits),
            n_test=max(sum(map(len, split[1:])) for split in splits),
            n_columns=count_columns(X),
            n_splits=len(splits),
            needs_estimator=problem.needs_estimator,
            train_scores=problem.train_scores,
            memory=max(0, context.limit - self.data_bytes),
            patience=problem.patience,
            resource=options.resource.name if options.resource else None,
            open_ended=options.open_ended,
            per_class=problem.per_class,
            time_budget=options.time_budget,
        )
        self._fold_bytes = self.data_bytes * self.setting.n_train // max(1, count_rows(X))
        self._takes_threads: dict[int, bool] = {}
        self._gather = None
        if self.data_bytes >= LARGE and options.n_jobs != 1:
            gather = Gather(X, self.data_bytes, problem.estimator)
            if self.data_bytes + gather.nbytes + gather.scratch <= context.limit:
                self._gather = gather
        self._n_checked, self._own_slices = 0, False
        self._n_noted, self._notes = 0, dict[str, None]()

    def group(self, members: Iterable[int], excluded: frozenset[str] = frozenset()) -> Choice:
        """Put each of the candidates in one group, using none of the `excluded` shortcuts."""
        candidates = [Candidate(index, self._base, self._candidates[index]) for index in members]
        objection, excluded = self._objection_to_shortcuts(), excluded | self._excluded
        if objection is None:
            choice = self._choose(candidates, replace(self.setting, excluded=excluded))
        else:
            everyone = tuple(candidate.index for candidate in candidates)
            choice = Choice(plain_groups(candidates), [Refusal(everyone, objection)])
        if not self._n_noted and not self.context.trials.first:  # the search's first candidates
            self.context.listener.advise(partial(_advice, candidates, choice, self.context.problem))
        choice = replace(choice, notes=self._new_notes())
        # A single reader is better off with a private slice.
        is_alone = len(self._candidates) == 1 or self._own_slices or self.context.needs_caller
        if self._gather is None or is_alone or Gather.shortcut in excluded:
            return choice
        gather = self._gather
        groups = [
            replace(g, stages=(gather, *g.stages)) if g.slices_X else g for g in choice.groups
        ]
        return replace(choice, groups=groups)

    def job_bytes(self, group: Group) -> int:
        """Guess a job's private memory, which serves until one has been measured."""
        if group.scratch is not None:
            return group.scratch
        own_slice = 0 if group.stages else self.data_bytes
        return own_slice + self._fold_bytes * adapter_of(final_step(self._base)).memory_factor

    def takes_threads(self, group: Group) -> bool:
        """Whether the group's jobs are sooner on more threads, with the same scores."""
        if group.method.compiled:
            return True
        if not may_use_threads(self._base):  # so the user's estimator is built for fits only
            return False
        first = group.members[0]
        if first not in self._takes_threads:
            estimator = Candidate(first, self._base, self._candidates[first]).estimator
            self._takes_threads[first] = can_use_threads(estimator, self.setting.y)
        return self._takes_threads[first]

    def _new_notes(self) -> tuple[str, ...]:
        """Say which parameters of the run's newest candidates have no effect, each only once.

        The plan is written for the first candidates, so notes on later ones are added to it.
        """
        first, self._n_noted = self._n_noted, len(self._candidates)
        new, model = self._candidates[first:], final_step(self._base)
        conditional = adapter_of(model, exact=True).conditional
        names = {name for params in new for name in params} if conditional else ()
        if model is self._base and not any(name in conditional for name in names):
            return ()
        from shmtune.shortcuts.effects import Effects  # which a plain search does not load

        found = Effects(self.setting).notes(Candidate(0, self._base, params) for params in new)
        notes = tuple(note for note in dict.fromkeys(found) if note not in self._notes)
        self._notes |= dict.fromkeys(notes)
        for note in notes if first else ():
            self.context.note_setback(note)
        return () if first else notes

    def _objection_to_shortcuts(self) -> str | None:
        context, X, new = self.context, self.setting.X, self._candidates[self._n_checked :]
        self._n_checked += len(new)
        if new and count_rows(X) == count_columns(X):  # only a square can be a precomputed kernel
            candidates = (Candidate(0, self._base, params).estimator for params in new)
            tags = {get_tags(each).input_tags.pairwise for each in (self._base, *candidates)}
            self._own_slices |= len(tags) > 1
        objections = {
            OWN_SLICES: self._own_slices,
            "shortcuts=False": not context.options.shortcuts,
            "callbacks see every fit": context.options.callbacks,
            "the fits must run in your process": context.needs_caller,
            f"{context.findings.patch} has been replaced or added": context.findings.patch,
        }
        return next((reason for reason, holds in objections.items() if holds), None)


def _advice(candidates: Sequence[Candidate], choice: Choice, problem: Problem) -> str | None:
    from shmtune.shortcuts.advice import advise  # which a short search does not load

    return advise(candidates, choice, problem)


def served_by(choice: Choice) -> dict[str, list[int]]:
    """Return the candidates that each method serves."""
    served: dict[str, list[int]] = defaultdict(list)
    for group in choice.groups:
        served[group.method.name].extend(group.members)
    return {name: sorted(members) for name, members in served.items()}


def describe_methods(choice: Choice) -> list[str]:
    """Return the lines of a plan that say which shortcuts serve or decline, and its notes."""
    jobs, refused = Counter(group.method.name for group in choice.groups), Counter[str]()
    for refusal in choice.refusals:
        refused[refusal.reason] += len(refusal.members)
    lines = [
        f"{name}: {len(members)} candidate(s) in {jobs[name]} job(s) a fold."
        for name, members in served_by(choice).items()
    ]
    lines += [f"Declined for {count} candidate(s): {why}." for why, count in refused.items()]
    if list(jobs) == [Plain.name] and not refused:
        lines.append("No shortcut knows this estimator.")
    return [*lines, *choice.notes]


def job_order(groups: Sequence[Group], n_splits: int, n_workers: int) -> Iterator[Pair]:
    """Yield every group and split once, in a few waves of groups that each go fold by fold.

    Few folds are then alive at a time, and whole candidates still finish from the first wave on.
    """
    staged = any(group.stages for group in groups)
    if n_workers == 1 and not staged:
        # One process keeps scikit-learn's order, on which the global random state depends.
        yield from ((group, split) for group in groups for split in range(n_splits))
        return
    count = N_WAVES if staged else max(N_WAVES, len(groups) // FREE_WAVE)
    waves = _waves(groups, max(1, min(count, len(groups) // n_workers)))
    for wave in waves:
        keeps_folds = not any(stage.cheap for group in wave for stage in group.stages)
        if wave is waves[-1] and len(waves) > 1 and keeps_folds:
            # The search should end on short jobs, or workers idle beside the last long one.
            yield from ((group, split) for group in wave for split in range(n_splits))
        else:
            yield from ((group, split) for split in range(n_splits) for group in wave)


def one_by_one(groups: Sequence[Group], n_splits: int) -> Iterator[Pair]:
    """Yield the jobs in the order for a time budget, whose end leaves few candidates half done.

    After the cheapest group comes an even sample of the rest, wherever it is cut off.
    """
    spread = _spread(groups)
    first = cheapest(spread) if spread else None
    ordered = sorted(spread, key=lambda group: group is not first)
    return ((group, split) for group in ordered for split in range(n_splits))


def cheapest(groups: Sequence[Group]) -> Group:
    """Return the group that should be soonest. A plain fit's cost is unknown, so it is last."""
    return min(groups, key=lambda group: (isinstance(group.method, Plain), group.cost))


def stage_keys(group: Group) -> tuple[Hashable, ...]:
    """Return a value that is equal for groups that read the same stages."""
    return tuple(stage.key for stage in group.stages)


def _waves(groups: Sequence[Group], count: int) -> list[list[Group]]:
    """Groups with the same stages stay together, so that what is derived is soon done with."""
    by_stages: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        by_stages[stage_keys(group)].append(group)
    ordered = [group for alike in by_stages.values() for group in _spread(alike)]
    edges = [len(groups) * wave // count for wave in range(count + 1)]
    place = {key: position for position, key in enumerate(by_stages)}
    return [
        sorted(ordered[first:end], key=lambda group: (place[stage_keys(group)], -group.cost))
        for first, end in pairwise(edges)
    ]


def _spread(groups: Sequence[Group]) -> list[Group]:
    """Return an order whose every beginning samples the whole grid, as the time left needs."""
    return [groups[i] for i in sorted(range(len(groups)), key=lambda i: i * GOLDEN % 1)]
