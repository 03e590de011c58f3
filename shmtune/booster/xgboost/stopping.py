"""Scores a round on the stopping rows, as XGBoost's early stopping does."""

from typing import Any

import numpy as np
import xgboost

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
    if labels.n_outputs > 1:
        params["num_class"] = labels.n_outputs
    if labels.objective == "reg:tweedie":
        params["tweedie_variance_power"] = recipe.tweedie_variance_power
    if recipe.eval_metric:
        params["eval_metric"] = list(recipe.eval_metric)
    return params


class StoppingMetric:
    """Scores margins with XGBoost's own metrics, as those of a model that has no trees.

    Where it is `compiled`, the kernels have the metric and never ask it.
    """

    def __init__(self, recipe: Recipe, labels: Labels, y: Array, weights: Array | None) -> None:
        self.y, self.weights = y, np.ones_like(y) if weights is None else weights
        metric = _COMPILED.get(labels.objective)
        is_class = (y == np.clip(y.round(), 0, max(labels.n_outputs - 1, 1))).all()
        is_default = metric is not None and set(recipe.eval_metric) <= {metric}
        self.compiled = is_default and (metric == "rmse" or bool(is_class))
        if not self.compiled:
            self._matrix = xgboost.DMatrix(np.zeros((len(y), 1)), y, weight=weights, nthread=1)
            params = objective_params(recipe, labels) | {"base_score": 0.5}
            self._model = xgboost.train(params, self._matrix, 0)
            # This fails where XGBoost's first evaluation would.
            self.loss(np.zeros((labels.n_outputs, len(y)), np.float32))

    def loss(self, margins: Array) -> float:
        """The last metric on the last rows, with its sign set so that lower is better."""
        self._matrix.set_base_margin(np.ascontiguousarray(margins[:, -len(self.y) :].T))
        name, value = self._model.eval(self._matrix, "set").split()[-1].split(":")
        return -float(value) if name.startswith("set-auc") else float(value)
