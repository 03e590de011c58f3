"""The booster's method, in a worker: one fit on a fold's bins, read at each candidate's size."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from shmtune.booster.state import Array
from shmtune.booster.xgboost import objectives, probe
from shmtune.booster.xgboost.labels import Labels, read_labels
from shmtune.booster.xgboost.recipe import Recipe, read_recipe
from shmtune.booster.xgboost.state import TrainingSnapshot
from shmtune.booster.xgboost.training import Training
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.booster.xgboost.bins import Binned, declining, judges
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Fitted


def fit_together(
    estimators: Sequence[Any], fold: Fold, keeps: bool, on_progress: ProgressCallback
) -> Iterator[Fitted]:
    """Recipes differ within a group only where each clone draws its seed from a generator."""
    sizes: dict[Recipe, list[tuple[int, int]]] = defaultdict(list)
    for position, estimator in enumerate(estimators):
        recipe = read_recipe(estimator, fold.stopping.patience if fold.stopping else None)
        sizes[recipe].append((estimator.get_num_boosting_rounds(), position))
    n_threads = estimators[0].n_jobs or 1
    for recipe, members in sizes.items():
        yield from _fit(recipe, sorted(members), n_threads, fold, keeps, on_progress)


def _fit(
    recipe: Recipe,
    members: list[tuple[int, int]],
    n_threads: int,
    fold: Fold,
    keeps: bool,
    on_progress: ProgressCallback,
) -> Iterator[Fitted]:
    binned: Binned = fold.derived
    with declining(on_progress):
        weights = fold.fit_params.get("sample_weight")
        labels = read_labels(recipe, fold.y_train, weights, binned.bins.shape.n_train)
        probe.check(recipe, labels, binned.categorical)
        began, watching = time.perf_counter(), judges(recipe, labels, fold)
        stopping_metric = watching[-1] if recipe.early_stopping_rounds else None
        fit = Training(recipe, labels, binned.bins, binned.names, n_threads, stopping_metric)
    if _leads_to(fold.earlier_state, recipe, members[0][0]):
        fit.restore(fold.earlier_state)
    seconds = 0.0
    for n_rounds, position in members:
        with declining(on_progress):
            fit.advance(n_rounds, on_progress, members[-1][0])
        seconds += time.perf_counter() - began
        yield Fitted(
            position,
            _Answers(labels, binned, fit.train_margins, fit.held_margins).model(recipe),
            n_rounds=fit.best_round if fold.stopping else fit.n_rounds,
            seconds=seconds,
            warm_state=fit.snapshot() if keeps else None,
        )
        began = time.perf_counter()


def _leads_to(earlier_state: Any, recipe: Recipe, n_rounds: int) -> bool:
    is_same = isinstance(earlier_state, TrainingSnapshot) and earlier_state.recipe == recipe
    return is_same and earlier_state.n_rounds <= n_rounds


class _Answers:
    """What XGBoost's estimators make of margins, to the dtype."""

    def __init__(self, labels: Labels, binned: Binned, train: Array, held: Array) -> None:
        self._objective, self._n_classes = labels.objective, max(labels.n_outputs, 2)
        self._binned, self._train, self._held = binned, train, held

    def model(self, recipe: Recipe) -> CachedPredictor:
        if not recipe.classifier:
            return CachedRegressor(predict=self._values)
        classes = np.arange(self._n_classes)
        return CachedClassifier(classes, predict=self._classes, predict_proba=self._probabilities)

    def _margins(self, side: Side) -> Array:
        n_test, weightless = self._binned.n_test, self._binned.weightless
        if side is Side.TEST:
            return self._held[:, :n_test]
        margins = self._train.copy()
        margins[:, weightless] = self._held[:, n_test : n_test + len(weightless)]
        return margins

    def _values(self, side: Side) -> Array:
        return objectives.predictions(self._objective, self._margins(side))[:, 0]

    def _probabilities(self, side: Side) -> Array:
        if self._objective == "multi:softmax":
            return softmax(np.ascontiguousarray(self._margins(side).T), axis=1)
        if self._n_classes > 2:
            return objectives.predictions(self._objective, self._margins(side))
        positive = self._values(side)
        return np.vstack((1 - positive, positive)).T

    def _classes(self, side: Side) -> Array:
        if self._objective == "multi:softmax":
            return self._margins(side).argmax(axis=0).astype(np.int32)
        if self._n_classes > 2:
            return self._probabilities(side).argmax(axis=1)
        return (self._values(side) > 0.5).astype(np.int64)
