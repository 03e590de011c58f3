"""The booster's method, in a worker: one fit on a fold's bins, read at each candidate's size."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.state import Array
from shmtune.booster.xgboost import objectives, probe
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.models import ModelTraining, fit_outline, telling_rows
from shmtune.booster.xgboost.recipe import Recipe, read_recipe
from shmtune.booster.xgboost.state import TrainingSnapshot
from shmtune.booster.xgboost.stopping import StoppingMetric
from shmtune.booster.xgboost.training import Training
from shmtune.folds.fold import Fold, take
from shmtune.records import ProgressCallback
from shmtune.shortcuts.booster.xgboost.bins import (
    Binned,
    declining,
    training_labels,
    watched_labels,
)
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Fitted

Members = Sequence[tuple[int, int]]  # each one's rounds and position, the shortest first


def fit_together(
    estimators: Sequence[Any], fold: Fold, keeps: bool, on_progress: ProgressCallback
) -> Iterator[Fitted]:
    """Yield each estimator's model: a real one if the fold's bins have edges, else its predictions.

    Recipes differ within a group only where each clone draws its seed from a generator.
    """
    sizes: dict[Recipe, list[tuple[int, int]]] = defaultdict(list)
    for position, estimator in enumerate(estimators):
        recipe = read_recipe(estimator, fold.stopping.patience if fold.stopping else None)
        sizes[recipe].append((estimator.get_num_boosting_rounds(), position))
    n_threads = estimators[0].n_jobs or 1
    for recipe, members in sizes.items():
        members.sort()
        if fold.derived.edges is None:
            fits = _predict(recipe, members, estimators, n_threads, fold, keeps, on_progress)
        else:
            fits = fit_models(recipe, members, estimators, n_threads, fold, on_progress)
        seconds, began = 0.0, time.perf_counter()
        for fitted in fits:
            seconds += time.perf_counter() - began
            yield replace(fitted, seconds=seconds)
            began = time.perf_counter()


def fit_models(
    recipe: Recipe,
    members: Members,
    estimators: Sequence[Any],
    n_threads: int,
    fold: Fold,
    on_progress: ProgressCallback,
    period: int = 0,
) -> Iterator[Fitted]:
    """Leave each member's estimator as its own `fit` would, printing every `period` rounds."""
    binned: Binned = fold.derived
    assert binned.edges is not None
    with declining(on_progress):
        labels = training_labels(recipe, fold, binned.bins.shape.n_train)
        probe.check(recipe, labels, binned.categorical, exported=True)
        watched = watched_labels(labels, fold)
        fit = ModelTraining(recipe, labels, binned.bins, binned.names, n_threads, watched, period)
    rows = telling_rows(labels)
    X = take(fold.data.X, fold.train[rows]) if fold.whole else take(fold.X_train, rows)
    for n_rounds, position in members:
        estimator = estimators[position]
        with declining(on_progress, estimators[position].verbosity):
            fit.advance(n_rounds, on_progress, members[-1][0])
            probe.check_order(fit.training)
        outline = fit_outline(estimator, X, take(fold.y_train, rows), bool(watched))
        with declining(on_progress):
            fit.fill(estimator, outline, binned.edges)
        if fold.stopping:
            estimator.early_stopping_rounds = fold.stopping.patience
        n_counted = estimator.best_iteration + 1 if fold.stopping else fit.training.n_rounds
        yield Fitted(position, estimator, n_rounds=n_counted)


def _predict(
    recipe: Recipe,
    members: Members,
    estimators: Sequence[Any],
    n_threads: int,
    fold: Fold,
    keeps: bool,
    on_progress: ProgressCallback,
) -> Iterator[Fitted]:
    binned: Binned = fold.derived
    with declining(on_progress):
        labels = training_labels(recipe, fold, binned.bins.shape.n_train)
        probe.check(recipe, labels, binned.categorical)
        if "quantile" in recipe.eval_metric and not recipe.quantile_alpha:  # even if it is unused
            raise UnsupportedFit("the metric quantile needs quantile_alpha")
        # Those that decide nothing are made too, since XGBoost may reject their metrics.
        metrics = [StoppingMetric(recipe, each) for each in watched_labels(labels, fold)]
        metric = metrics[-1] if recipe.early_stopping_rounds else None
        watched = [metric.labels] if metric else []
        fit = Training(recipe, labels, binned.bins, binned.names, n_threads, metric, watched)
    if _leads_to(fold.earlier_state, recipe, members[0][0]):
        fit.restore(fold.earlier_state)
    for n_rounds, position in members:
        with declining(on_progress, estimators[position].verbosity):
            fit.advance(n_rounds, on_progress, members[-1][0])
            probe.check_order(fit)
        yield Fitted(
            position,
            _Answers(labels, binned, fit.train_margins, fit.held_margins).model(recipe),
            n_rounds=fit.best_round if fold.stopping else fit.n_rounds,
            warm_state=fit.snapshot() if keeps else None,
        )


def _leads_to(earlier_state: Any, recipe: Recipe, n_rounds: int) -> bool:
    is_same = isinstance(earlier_state, TrainingSnapshot) and earlier_state.recipe == recipe
    return is_same and earlier_state.n_rounds <= n_rounds


class _Answers:
    """What XGBoost's estimators make of margins, to the dtype."""

    def __init__(self, labels: Labels, binned: Binned, train: Array, held: Array) -> None:
        self._objective, self._n_outputs = labels.objective, labels.n_outputs
        self._n_classes = labels.n_outputs if labels.is_multiclass else 2
        self._binned, self._train, self._held = binned, train, held

    def model(self, recipe: Recipe) -> CachedPredictor:
        if not recipe.classifier:
            return CachedRegressor(predict=self._values)
        classes = np.arange(self._n_classes)
        return CachedClassifier(classes, predict=self._classes, predict_proba=self._probabilities)

    def _margins(self, side: Side) -> Array:
        n_test, repeated = self._binned.n_test, self._binned.repeated
        if side is Side.TEST:
            return self._held[:, :n_test]
        margins = self._train.copy()
        margins[:, repeated] = self._held[:, n_test : n_test + len(repeated)]
        return margins

    def _values(self, side: Side) -> Array:
        values = objectives.predictions(self._objective, self._margins(side))
        return values if self._n_outputs > 1 else values[:, 0]

    def _probabilities(self, side: Side) -> Array:
        if self._objective == "multi:softmax":
            return softmax(np.ascontiguousarray(self._margins(side).T), axis=1)
        values = self._values(side)
        return values if self._n_outputs > 1 else np.vstack((1 - values, values)).T

    def _classes(self, side: Side) -> Array:
        if self._objective == "multi:softmax":
            return self._margins(side).argmax(axis=0).astype(np.int32)
        if self._n_classes > 2:
            return self._probabilities(side).argmax(axis=1)
        return (self._values(side) > 0.5).astype(np.float64 if self._n_outputs > 1 else np.int64)
