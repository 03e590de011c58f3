"""Scores a round on watched rows, as XGBoost's evaluation and early stopping do."""

from functools import cached_property
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from shmtune.booster.state import Array
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import MULTICLASS, Recipe

# By objective: its default metric, where `losses` has it compiled.
_COMPILED = {
    "reg:squarederror": "rmse",
    "binary:logistic": "logloss",
    **dict.fromkeys(MULTICLASS, "mlogloss"),
}


def objective_params(recipe: Recipe, labels: Labels) -> dict[str, Any]:
    """Return the parameters that give XGBoost this recipe's objective and metrics."""
    params: dict[str, Any] = {"objective": labels.objective, "nthread": 1, "verbosity": 0}
    params |= {name: recipe.written(name) for name in ("tweedie_variance_power", "huber_slope")}
    if labels.is_multiclass:
        params["num_class"] = labels.n_outputs
    if recipe.quantile_alpha:
        params["quantile_alpha"] = list(recipe.quantile_alpha)
    if recipe.eval_metric:
        params["eval_metric"] = list(recipe.eval_metric)
    return params


def as_matrix(labels: Labels) -> xgboost.DMatrix:
    """Return the labels in a matrix of one column without values."""
    blank = sparse.csr_matrix((labels.n_rows, 1), dtype=np.float32)
    weights = labels.weights if labels.weighted else None
    margins = None if labels.base_margin is None else labels.base_margin.T
    return xgboost.DMatrix(blank, labels.y.T, weight=weights, base_margin=margins, nthread=1)


class StoppingMetric:
    """Scores margins with XGBoost's own metrics, as those of a model that has no trees.

    Where it is `compiled`, the kernels have the metric and need not ask it.
    """

    def __init__(self, recipe: Recipe, labels: Labels) -> None:
        self._recipe, self.labels = recipe, labels
        metric, y = _COMPILED.get(labels.objective), labels.y
        is_class = (y == np.clip(y.round(), 0, max(labels.n_outputs - 1, 1))).all()
        is_default = metric is not None and set(recipe.eval_metric) <= {metric} and len(y) == 1
        self.compiled = is_default and (metric == "rmse" or bool(is_class))
        if not self.compiled:  # this fails where XGBoost's first evaluation would
            self.scores(np.zeros((labels.n_outputs, labels.n_rows), np.float32))

    @cached_property
    def _matrix(self) -> xgboost.DMatrix:
        return as_matrix(self.labels)

    @cached_property
    def model(self) -> xgboost.Booster:
        params = objective_params(self._recipe, self.labels) | {"base_score": 0.5}
        return xgboost.train(params, self._matrix, 0)

    def scores(self, margins: Array) -> dict[str, float]:
        """Return each metric by its name, for margins shaped (outputs, rows)."""
        self._matrix.set_base_margin(np.ascontiguousarray(margins.T))
        pairs = (part.split(":") for part in self.model.eval(self._matrix, "set").split()[1:])
        return {name.removeprefix("set-"): float(value) for name, value in pairs}

    def loss(self, margins: Array) -> float:
        """Return the last metric, with its sign set so that lower is better."""
        name, value = self.scores(margins).popitem()
        return -value if name.startswith("auc") else value
