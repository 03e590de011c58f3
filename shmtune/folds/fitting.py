"""Calls an estimator's own `fit`, and reports its rounds where it has a way to tell them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.pipeline import Pipeline

from shmtune.records import Activity, Params, Pulse


def fit_estimator(estimator: Any, X: Any, y: Any, params: Params, pulse: Pulse) -> int | None:
    """Fit, and return the number of boosting rounds if they could be counted."""
    with _counting_rounds(final_step(estimator), pulse) as rounds:
        if y is None:
            estimator.fit(X, **params)
        else:
            estimator.fit(X, y, **params)
    return len(rounds) or None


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
