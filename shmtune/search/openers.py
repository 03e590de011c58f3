"""Candidates that do well on most tables, with which a Bayesian search begins."""

from typing import Any

from shmtune.folds.shape import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params
from shmtune.search.spaces import known_name, last_step

_ROUNDS = {"XGB": "n_estimators", "LGBM": "n_estimators", "HistGradientBoosting": "max_iter"}
_STEP = 30  # learning rate × rounds, for a fit that does not stop by itself


def rounds_parameter(estimator: Any) -> str | None:
    prefix, model = last_step(estimator)
    name = _ROUNDS.get(_family(model))
    return name and prefix + name


def openers(estimator: Any, X: Any, y: Any, stops_early: bool) -> list[Params]:
    """Values by parameter name. A space takes those that it has, or its nearest."""
    prefix, model = last_step(estimator)
    if _family(model) not in _ROUNDS:
        return []
    found = [_booster(*each) for each in _shapes(count_rows(X), count_columns(X))]
    return [{prefix + name: value for name, value in each.items()} for each in found]


def _shapes(n_rows: int, n_columns: int) -> list[tuple[float, int, float, float]]:
    columns = min(0.8, max(0.05, 3 / n_columns**0.5))
    return [
        (0.1, 6, 0.1, columns),
        (0.1, 11, 0.1, columns),
        (0.1, 3, 0.1, columns),
        (0.05, 8, 1, columns / 2),
    ]


def _booster(rate: float, depth: int, weight: float, columns: float) -> Params:
    """Under the names that each library uses."""
    return {
        "learning_rate": rate,
        **dict.fromkeys(("n_estimators", "max_iter"), _STEP / rate),
        "max_depth": depth,
        **dict.fromkeys(("num_leaves", "max_leaf_nodes"), 2 ** (0.7 * depth + 0.8)),
        "min_child_weight": weight,
        **dict.fromkeys(("min_child_samples", "min_samples_leaf"), 20 * weight**0.5),
        **dict.fromkeys(("colsample_bytree", "max_features"), columns),
        "subsample": 0.9,
        "reg_alpha": 0.01,
        **dict.fromkeys(("reg_lambda", "l2_regularization"), 0.5),
    }


def _family(model: Any) -> str:
    name = known_name(model) or ""
    return name.removeprefix("Dask").removesuffix("Classifier").removesuffix("Regressor")
