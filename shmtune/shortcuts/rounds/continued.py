"""A candidate that comes again with more trees keeps those that it has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shmtune.estimators import EnsembleAdapter, Grown
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.rounds.families import family_of, is_count, settings_of


@dataclass(frozen=True)
class Continued(Method):
    family: EnsembleAdapter
    name = "continued"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        (model,), earlier = estimators, fold.earlier_state
        size = int(self.family.size(self.family.settings(model)))
        is_start = (
            isinstance(earlier, Grown)
            and type(earlier.model) is type(model)
            and earlier.size < size
        )
        grown = self.family.extend(model, earlier if is_start else None, fold, on_progress)
        yield Fitted(0, model, n_rounds=size, warm_state=grown if fold.keeps else None)


def continued_groups(
    candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    refused: dict[str, list[int]] = defaultdict(list)
    for each in candidates if setting.resource else ():
        family = family_of(each.base)
        if family is None or family.rounds != setting.resource:
            continue
        params = settings_of(each)
        if not is_count(size := family.size(params)):  # left to the estimator's own checks
            continue
        if reason := _objection(family, each.base, params, setting):
            refused[reason].append(each.index)
        else:
            yield Group(Continued(family), (each.index,), cost=float(size))
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())


def _objection(
    family: EnsembleAdapter, base: Any, params: dict[str, Any], setting: Setting
) -> str | None:
    if setting.patience:
        return "a fit cannot be continued with early_stopping_rounds"
    reason = family.objection_to_cutting(base, params, setting)
    return reason or family.objection_to_extending(params, setting)
