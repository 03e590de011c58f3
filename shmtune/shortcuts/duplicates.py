"""Equal candidates of an estimator that always fits the same way are fitted and scored once.

Candidates are also equal if they differ only in parameters that have no effect, unless a scorer
may look at those.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Candidate, Choose, Fitted, Group, Refusal, Setting
from shmtune.shortcuts.effects import Effects
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.randomness import is_repeatable, parts
from shmtune.shortcuts.wrapper import Wrapper

NAME = "duplicates"


@dataclass(frozen=True)
class Duplicates(Wrapper):
    twins: tuple[tuple[int, ...], ...]  # for each of the first members, where its copies are
    shortcut = NAME

    @property
    def name(self) -> str:
        """The booster fits equal candidates once by itself, so that is part of its method."""
        return self.inner.name if self.inner.name == "booster" else super().name

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        for fitted in self.inner.fit(estimators[: len(self.twins)], fold, on_progress):
            copies = [
                twin for each in (fitted.position, *fitted.twins) for twin in self.twins[each]
            ]
            yield replace(fitted, twins=(*fitted.twins, *copies))


def duplicate_groups(
    choose: Choose, candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    copies: dict[int, list[int]] = {}  # by the first of their kind
    for first, *others in _equal(candidates, setting):
        if reason := _objection(first, setting):
            yield Refusal(tuple(each.index for each in (first, *others)), reason)
        else:
            copies[first.index] = [each.index for each in others]
    if not copies:
        return
    spare = {index for indices in copies.values() for index in indices}
    distinct = [each for each in candidates if each.index not in spare]
    choice = choose(distinct, replace(setting, excluded=setting.excluded | {NAME}))
    yield from choice.refusals
    yield from (_with_copies(group, copies) for group in choice.groups)


def _equal(candidates: Sequence[Candidate], setting: Setting) -> list[list[Candidate]]:
    equality = EqualityKeys()
    effects = None if setting.needs_estimator else Effects(setting, equality)
    found: dict[Hashable, list[Candidate]] = defaultdict(list)
    # Only where grids name different parameters can one spell out what another leaves as it is.
    mixed = len({tuple(each.params) for each in candidates}) > 1
    for each in candidates:
        if effects and (key := effects.key(each)) is not None:
            found[key].append(each)
            continue
        params = each.params
        changes = equality.of_changes(each.base, params) if mixed else equality.of_params(params)
        found[equality.of(each.base), changes].append(each)
    return [equal for equal in found.values() if len(equal) > 1]


def _objection(candidate: Candidate, setting: Setting) -> str | None:
    try:
        inside = list(parts(candidate.estimator))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    for part in inside:
        if not is_repeatable(part, setting.n_train):
            name = getattr(part, "__name__", type(part).__name__)
            return f"{name} has no seed, so equal candidates may differ; set its random_state"
    return None


def _with_copies(group: Group, copies: dict[int, list[int]]) -> Group:
    members, twins = list(group.members), []
    for member in group.members:
        start = len(members)
        members += copies.get(member, ())
        twins.append(tuple(range(start, len(members))))
    if not any(twins):
        return group
    return replace(group, method=Duplicates(group.method, tuple(twins)), members=tuple(members))
