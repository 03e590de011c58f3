"""Gives scikit-learn's unseeded trees and ensembles one seed a fold, so they can share trees."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.sklearn import recipe as hist_recipe
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import PLAIN, Candidate, Choose, Fitted, Group, Refusal, Setting
from shmtune.shortcuts.draws import Seed, SeedSource
from shmtune.shortcuts.wrapper import Wrapper
from shmtune.trees import recipe

NAME = "seeded"


@dataclass(frozen=True)
class SeededCandidate(Candidate):
    """An unseeded candidate as it is offered again. A stage that draws must use its `seed`."""

    seed: Seed


class _Drawn(NamedTuple):
    """The inner method's warm state. It holds only for a fit with the same seed."""

    seed: int
    warm_state: Any


@dataclass(frozen=True)
class Seeded(Wrapper):
    """Runs another method with the fold's seed as every member's `random_state`."""

    seed: Seed
    shortcut = NAME

    @property
    def name(self) -> str:
        return NAME if self.inner.name == PLAIN.name else self.inner.name

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        seed, earlier = self.seed.on(fold), fold.earlier_state
        for estimator in estimators:
            estimator.random_state = seed
        if earlier is not None:  # which an equal candidate may have left
            is_own = isinstance(earlier, _Drawn) and earlier.seed == seed
            fold = fold.replace(earlier_state=earlier.warm_state if is_own else None)
        for fitted in self.inner.fit(estimators, fold, on_progress):
            warm_state = None if fitted.warm_state is None else _Drawn(seed, fitted.warm_state)
            yield replace(fitted, warm_state=warm_state)


def seeded_groups(
    choose: Choose, candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    """Plan the unseeded candidates that have one seed together, and apart from all others."""
    by_seed: dict[Seed, dict[int, Candidate]] = defaultdict(dict)
    source, inner = SeedSource.of(setting), replace(setting, excluded=setting.excluded | {NAME})
    for each in filter(_is_unseeded, candidates):
        seed = source.seed_of(each.index, each.base, each.params)
        by_seed[seed][each.index] = SeededCandidate(each.index, each.base, each.params, seed)
    for seed, sharing in by_seed.items():
        choice = choose(list(sharing.values()), inner)
        yield from choice.refusals
        for group in choice.groups:
            # Whether the kernels are compiled yet must not change a score.
            if group.method is PLAIN and not _is_covered(sharing[group.members[0]]):
                yield group
            else:
                source.move_on()
                yield replace(group, method=Seeded(group.method, seed))


def _is_unseeded(candidate: Candidate) -> bool:
    base = candidate.base
    if not (hist_recipe.is_hist(base) or recipe.family_of(base)):
        return False
    return candidate.params.get("random_state", base.random_state) is None


def _is_covered(candidate: Candidate) -> bool:
    rules = hist_recipe if hist_recipe.is_hist(candidate.base) else recipe
    try:
        rules.check_covered(candidate.estimator)
    except (recipe.Uncovered, UnsupportedFit, ValueError):
        return False
    return True
