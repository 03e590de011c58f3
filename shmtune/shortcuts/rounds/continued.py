"""A candidate that comes again with more trees keeps those that it has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shmtune.folds.fitting import fit_estimator
from shmtune.folds.fold import Fold
from shmtune.records import Pulse
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.rounds.families import Family, family_of, is_count, settings_of


class Grown(NamedTuple):
    model: Any
    size: int


@dataclass(frozen=True)
class Continued(Method):
    family: Family
    name = "continued"

    def fit(self, estimators: Sequence[Any], fold: Fold, pulse: Pulse) -> Iterator[Fitted]:
        (model,), earlier = estimators, fold.carried
        size = int(self.family.size(vars(model)))
        if (
            isinstance(earlier, Grown)
            and type(earlier.model) is type(model)
            and earlier.size < size
        ):
            self.family.extend(model, earlier.model, size - earlier.size, fold, pulse)
        else:
            fit_estimator(model, fold.X_train, fold.y_train, fold.fit_params, pulse)
        yield Fitted(0, model, n_rounds=size, carry=Grown(model, size) if fold.keeps else None)


def continued_groups(
    candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    refused: dict[str, list[int]] = defaultdict(list)
    for each in candidates if setting.resource else ():
        family = family_of(type(each.base))
        if family is None or family.counter != setting.resource:
            continue
        params = settings_of(each)
        if not is_count(size := family.size(params)):  # left to the estimator's own checks
            continue
        if reason := _objection(family, each.base, params, setting):
            refused[reason].append(each.index)
        else:
            yield Group(Continued(family), (each.index,), cost=float(size))
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())


def _objection(family: Family, base: Any, params: dict[str, Any], setting: Setting) -> str | None:
    if setting.patience:
        return "a warm start forgets its best round"
    return family.objection(base, params, setting) or family.objection_to_extending(params, setting)
