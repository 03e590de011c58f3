"""Calls an estimator's own `fit`, and reports its rounds where it has a way to tell them."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.pipeline import Pipeline

from shmtune.records import Activity, Params, Pulse, no_pulse


class Detour(ABC):
    """Takes the place of a model's `fit` for one call, and leaves no trace on it.

    A pipeline around the model thus runs its own `fit`, with its caching and routing.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.pulse: Pulse = no_pulse
        self.n_rounds: int | None = None

    def install(self) -> None:
        self.model.fit = self

    def __call__(self, X: Any, y: Any = None, **params: Any) -> Any:
        del self.model.fit
        self.n_rounds = self.run(X, y, params)
        return self.model

    @abstractmethod
    def run(self, X: Any, y: Any, params: Params) -> int:
        """Fit the model, and return its number of rounds."""


def detour_of(estimator: Any) -> Detour | None:
    fit = getattr(final_step(estimator), "fit", None)
    return fit if isinstance(fit, Detour) else None


def fit_estimator(estimator: Any, X: Any, y: Any, params: Params, pulse: Pulse) -> int | None:
    """Fit, and return the number of boosting rounds if they could be counted."""
    if detour := detour_of(estimator):
        detour.pulse = pulse
    with _counting_rounds(None if detour else final_step(estimator), pulse) as rounds:
        if y is None:
            estimator.fit(X, **params)
        else:
            estimator.fit(X, y, **params)
    return detour.n_rounds if detour else len(rounds) or None


def final_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline) and estimator.steps:
        estimator = estimator.steps[-1][1]
    return estimator


def is_xgboost(estimator: Any) -> bool:
    """Whether this is exactly XGBoost's classifier or regressor, without importing XGBoost."""
    xgboost = sys.modules.get("xgboost")
    return xgboost is not None and type(estimator) in (xgboost.XGBClassifier, xgboost.XGBRegressor)


@contextmanager
def _counting_rounds(estimator: Any, pulse: Pulse) -> Iterator[list[int]]:
    rounds: list[int] = []
    if not is_xgboost(estimator):
        yield rounds
        return
    from xgboost.callback import TrainingCallback

    class Counter(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            rounds.append(epoch)
            pulse(Activity.ROUNDS, len(rounds), estimator.get_num_boosting_rounds())
            return False

    own = estimator.callbacks
    estimator.callbacks = [Counter(), *(own or ())]
    try:
        yield rounds
    finally:
        estimator.callbacks = own
