"""Early stopping on the estimator's own `eval_set`, as XGBoost's callback does it."""

from typing import Any

import numpy as np
import xgboost

from shmtune.booster.labels import Labels
from shmtune.booster.recipe import Recipe
from shmtune.booster.state import Array
from shmtune.booster.training import Training
from shmtune.records import Pulse


def objective_params(recipe: Recipe, labels: Labels) -> dict[str, Any]:
    params: dict[str, Any] = {"objective": labels.objective, "nthread": 1, "verbosity": 0}
    if labels.n_outputs > 1:
        params["num_class"] = labels.n_outputs
    if labels.objective == "reg:tweedie":
        params["tweedie_variance_power"] = recipe.tweedie_variance_power
    if recipe.eval_metric:
        params["eval_metric"] = list(recipe.eval_metric)
    return params


class Judge:
    """Scores margins with XGBoost's own metrics, as those of a model that has no trees."""

    def __init__(self, recipe: Recipe, labels: Labels, y: Array, weights: Array | None) -> None:
        self.n_rows = len(y)
        self._matrix = xgboost.DMatrix(np.zeros((len(y), 1)), y, weight=weights, nthread=1)
        params = objective_params(recipe, labels) | {"base_score": 0.5}
        self._model = xgboost.Booster(params, [self._matrix])

    def loss(self, margins: Array) -> float:
        """The last metric, with its sign set so that lower is better."""
        self._matrix.set_base_margin(np.ascontiguousarray(margins.T))
        name, value = self._model.eval(self._matrix, "set").split()[-1].split(":")
        return -float(value) if name.startswith("set-auc") else float(value)


class Stopper:
    """Advances a fit round by round, and keeps the margins of its best round."""

    def __init__(self, training: Training, judge: Judge, patience: int) -> None:
        self._training, self._judge, self._patience = training, judge, patience
        self._best_loss, self._best_round = np.nan, 0
        self.train_margins, self.held_margins = training.train_margins, training.held_margins

    @property
    def n_rounds(self) -> int:
        return self._training.n_rounds

    def advance(self, n_rounds: int, pulse: Pulse, total: int) -> None:
        training = self._training
        while self.n_rounds < min(n_rounds, self._best_round + self._patience):
            training.advance(self.n_rounds + 1, pulse, total)
            loss = self._judge.loss(training.held_margins[:, -self._judge.n_rows :])
            if loss < self._best_loss or self.n_rounds == 1:
                self._best_loss, self._best_round = loss, self.n_rounds
                self.train_margins = training.train_margins.copy()
                self.held_margins = training.held_margins.copy()
