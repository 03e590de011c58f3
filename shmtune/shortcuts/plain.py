"""No shortcut: the estimator's own `fit`."""

from collections.abc import Iterator, Sequence
from typing import Any

from shmtune.folds.fitting import detour_of, fit_estimator
from shmtune.folds.fold import Fold
from shmtune.folds.passes import Passes
from shmtune.folds.stopping import fit_stopping
from shmtune.records import Pulse
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method


class Plain(Method):
    name = "plain"

    def fit(self, estimators: Sequence[Any], fold: Fold, pulse: Pulse) -> Iterator[Fitted]:
        comes_again = fold.keeps or fold.carried is not None
        for position, estimator in enumerate(estimators):
            detour = detour_of(estimator)
            passes = detour if comes_again and isinstance(detour, Passes) else None
            if passes:
                passes.go_on_from(fold.carried, transformed=passes.model is not estimator)
            rounds = _fit(estimator, fold, pulse)
            carry = passes.carry() if passes and fold.keeps else None
            yield Fitted(position, estimator, n_rounds=rounds, carry=carry)


def _fit(estimator: Any, fold: Fold, pulse: Pulse) -> int | None:
    if fold.stopping:
        return fit_stopping(estimator, fold, pulse)
    return fit_estimator(estimator, fold.X_train, fold.y_train, fold.fit_params, pulse)


PLAIN = Plain()


def plain_groups(candidates: Sequence[Candidate]) -> list[Group]:
    return [Group(PLAIN, (candidate.index,)) for candidate in candidates]
