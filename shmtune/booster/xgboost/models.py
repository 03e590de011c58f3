"""Trains a fit whose result is a real `XGBClassifier` or `XGBRegressor`."""

import copy
import json
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from shmtune.booster.layout import Bins
from shmtune.booster.state import Array
from shmtune.booster.xgboost.export import write_trees
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import Recipe, xgboost_version
from shmtune.booster.xgboost.stopping import StoppingMetric
from shmtune.booster.xgboost.training import Training
from shmtune.records import ProgressCallback

_CHANGED_IN_OUTLINE = ("n_estimators", "early_stopping_rounds", "verbosity")


class ModelTraining:
    """Trains one recipe and keeps its trees, with each round's scores on the `watched` rows.

    Those are all the held-out rows. XGBoost's own callbacks stop it early, and print its scores
    every `period` rounds if that is above 0.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Labels,
        bins: Bins,
        names: tuple[str, ...] | None,
        n_threads: int,
        watched: Sequence[Labels],
        period: int = 0,
    ) -> None:
        self.training = Training(recipe, labels, bins, names, n_threads, None, watched, keeps=True)
        self._bins, self._has_stopped = bins, False
        self._metrics = [StoppingMetric(recipe, each) for each in watched]
        self._history: dict[str, Any] = {
            f"validation_{i}": OrderedDict() for i in range(len(watched))
        }
        self._callbacks: list[xgboost.callback.TrainingCallback] = []
        if period and watched:
            self._callbacks.append(xgboost.callback.EvaluationMonitor(period=period))
        if patience := recipe.early_stopping_rounds:
            self._callbacks.append(xgboost.callback.EarlyStopping(rounds=patience))

    def advance(self, n_rounds: int, on_progress: ProgressCallback, total: int) -> None:
        """Train until `n_rounds` are done or it stops early, reporting progress out of `total`."""
        if not self._metrics:
            self.training.advance(n_rounds, on_progress, total)
            return
        judge = self._metrics[-1].model  # the callbacks leave the best round in its attributes
        while (epoch := self.training.n_rounds) < n_rounds and not self._has_stopped:
            self.training.advance(epoch + 1, on_progress, total)
            margins = self.training.held_margins
            for metric, log in zip(self._metrics, self._history.values(), strict=True):
                own, margins = np.hsplit(margins, [metric.labels.n_rows])
                for name, score in metric.scores(own).items():
                    log.setdefault(name, []).append(score)
            calls = (each.after_iteration(judge, epoch, self._history) for each in self._callbacks)
            self._has_stopped = any(calls)
        for callback in self._callbacks:
            callback.after_training(judge)

    def fill(self, estimator: Any, outline: Any, edges: Array) -> None:
        """Leave the estimator as its own `fit` would. This uses up what `fit_outline` gave."""
        model = outline.get_booster()
        if self._metrics:
            model.set_attr(**self._metrics[-1].model.attributes())
            outline.evals_result_ = copy.deepcopy(self._history)
        write_trees(model, self.training, self._bins, edges)
        own = {name: getattr(estimator, name) for name in _CHANGED_IN_OUTLINE}
        vars(estimator).update(vars(outline) | own)


def telling_rows(labels: Labels) -> Array:
    """Return a few rows that have every class, and each target's lowest and highest value."""
    if labels.is_multiclass:
        return np.unique(labels.y[0], return_index=True)[1]
    return np.unique([labels.y.argmin(axis=1), labels.y.argmax(axis=1)])


def fit_outline(estimator: Any, X: Any, y: Any, is_watched: bool) -> Any:
    """Return a copy of the estimator that XGBoost has fitted for one round to the `telling_rows`.

    It has all that a fit leaves but the trees, and XGBoost has given its warnings and errors.
    """
    outline = copy.copy(estimator)
    outline.n_estimators, outline.early_stopping_rounds = 1, None
    outline.verbosity = warnings_only(estimator.verbosity)
    return outline.fit(X, y, eval_set=[(X, y)] if is_watched else None, verbose=False)


def warnings_only(verbosity: int | None) -> int:
    """Return the verbosity at which XGBoost warns if an estimator of this one would, and no more.

    Its other messages would describe the small problems that it is given here, not the user's.
    """
    return min(int(xgboost.get_config()["verbosity"] if verbosity is None else verbosity), 1)


def restore_stream(recipe: Recipe, model: xgboost.Booster) -> None:
    """Leave this thread's random stream where XGBoost's own fit of the model would.

    Before 3.3, further training goes on from that stream. Each tree that samples rows draws from
    it once, whatever the rows are, so as many trees are grown on a single row.
    """
    if xgboost_version() >= (3, 3) or recipe.subsample == 1:
        return
    settings = json.loads(model.save_config())["learner"]["gradient_booster"]
    n_trees = settings["gbtree_model_param"]["num_trees"]
    params = {"seed": recipe.random_state, "subsample": 0.5, "num_parallel_tree": n_trees}
    params |= {"max_depth": 1, "nthread": 1}
    with xgboost.config_context(verbosity=0):
        row = xgboost.DMatrix(np.zeros((1, 1)), np.zeros(1), nthread=1)
        xgboost.Booster(params, [row]).update(row, 0)
