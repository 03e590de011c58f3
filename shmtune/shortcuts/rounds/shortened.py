"""Candidates that differ only in their number of trees: the longest fit serves the shorter."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from shmtune.estimators import EnsembleAdapter
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.rounds.families import family_of, is_count, settings_of


@dataclass(frozen=True)
class Rounds(Method):
    family: EnsembleAdapter
    name = "rounds"
    answers_late = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        sizes = [int(self.family.size(self.family.settings(estimator))) for estimator in estimators]
        start = time.perf_counter()
        cut = self.family.grow(estimators[sizes.index(max(sizes))], fold, on_progress)
        per_round = (time.perf_counter() - start) / max(sizes)
        for position, size in enumerate(sizes):
            yield Fitted(position, cut(size), n_rounds=size, seconds=per_round * size)


def rounds_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    for family, alike in _alike(candidates):
        base, params = alike[0].base, {each.index: settings_of(each) for each in alike}
        sizes = {index: family.size(params[index]) for index in params}
        # A size that is no count of trees is left to the estimator's own checks.
        members = sorted(filter(lambda i: is_count(sizes[i]), sizes), key=sizes.__getitem__)
        if len(members) < 2 or sizes[members[0]] == sizes[members[-1]]:
            continue
        if setting.patience:
            yield Refusal(
                tuple(members), "with early_stopping_rounds, each fit stops at a round of its own"
            )
        elif reason := family.objection_to_cutting(base, params[members[0]], setting):
            yield Refusal(tuple(members), reason)
        else:
            differences = {
                i: family.difference_from_longer(base, params[i], setting) for i in members
            }
            for difference, run in groupby(members, differences.__getitem__):
                together = tuple(run)
                if sizes[together[0]] < sizes[together[-1]]:
                    yield Group(Rounds(family), together, cost=float(sizes[together[-1]]))
                elif difference:
                    yield Refusal(together, difference)


def _alike(candidates: Sequence[Candidate]) -> Iterator[tuple[EnsembleAdapter, list[Candidate]]]:
    equality = EqualityKeys()
    found: dict[tuple[EnsembleAdapter, Hashable], list[Candidate]] = defaultdict(list)
    for each in candidates:
        if family := family_of(each.base):
            rest = {k: v for k, v in each.params.items() if k not in family.rounds_aliases}
            found[family, equality.of_estimator(each.base, rest, but=family.rounds)].append(each)
    return ((family, alike) for (family, _), alike in found.items() if len(alike) > 1)
