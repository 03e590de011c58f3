"""No shortcut: the estimator's own `fit`."""

from collections.abc import Iterator, Sequence
from typing import Any

from shmtune.folds.fitting import fit_estimator
from shmtune.folds.fold import Fold
from shmtune.folds.stopping import fit_stopping
from shmtune.records import Pulse
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method


class Plain(Method):
    name = "plain"

    def fit(self, estimators: Sequence[Any], fold: Fold, pulse: Pulse) -> Iterator[Fitted]:
        for position, estimator in enumerate(estimators):
            if fold.stopping:
                yield Fitted(position, estimator, n_rounds=fit_stopping(estimator, fold, pulse))
                continue
            rounds = fit_estimator(estimator, fold.X_train, fold.y_train, fold.fit_params, pulse)
            yield Fitted(position, estimator, n_rounds=rounds)


PLAIN = Plain()


def wrapping(name: str, inner: Method) -> str:
    """The name of a method that runs another."""
    return name if isinstance(inner, Plain) else f"{name}+{inner.name}"


def plain_groups(candidates: Sequence[Candidate]) -> list[Group]:
    return [Group(PLAIN, (candidate.index,)) for candidate in candidates]
