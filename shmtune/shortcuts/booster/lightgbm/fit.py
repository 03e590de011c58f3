"""The booster's work in a worker: a fold becomes shared bins, and a fit on them serves a group."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shmtune.booster.lightgbm import export, objectives, probe
from shmtune.booster.lightgbm.binning import Binned, bin_rows
from shmtune.booster.lightgbm.labels import Labels, Targets, read_labels, read_targets
from shmtune.booster.lightgbm.mappers import find_mappers
from shmtune.booster.lightgbm.recipe import (
    DATASET_OPTIONS,
    BinSpec,
    Recipe,
    count_rounds,
    lightgbm_version,
    rounds_aliases,
)
from shmtune.booster.lightgbm.stopping import StoppingMetric
from shmtune.booster.lightgbm.tables import Table
from shmtune.booster.lightgbm.training import Training
from shmtune.booster.state import Array
from shmtune.folds.fold import Fold
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.booster.working import declining, shared_bins
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Fitted


@dataclass(frozen=True)
class Staged:
    """Holds a fold's codes and targets. Its rows are for training, then testing, then stopping."""

    binned: Binned
    n_test: int
    targets: Targets
    stop_targets: Targets | None

    def with_targets_of(self, fold: Fold) -> "Staged":
        """Return the same codes with the targets of a fold that has the same rows."""
        targets, others = _read_targets(fold, self.binned.n_train, self.targets.classes is not None)
        return replace(self, targets=targets, stop_targets=others)


def stage_fold(
    spec: BinSpec,
    classifier: bool,
    predicts: bool,
    room: int,
    fold: Fold,
    on_progress: ProgressCallback,
) -> Staged:
    """Bin a fold into at most `room` bytes, with its test rows if the booster `predicts` them."""
    allocate = partial(shared_bins, room)
    with declining("lightgbm", on_progress):
        train = Table(fold.X_train)
        others = [fold.X_test, fold.X_stop][: 2 if fold.stopping else 1] if predicts else []
        tables = [train, *(Table(X, like=train) for X in others)]
        targets = _read_targets(fold, train.n_rows, classifier)
        on_progress(Activity.COLUMNS, 0, train.n_columns)
        options = {name: fold.fit_params[name] for name in DATASET_OPTIONS & fold.fit_params.keys()}
        binned = bin_rows(tables, find_mappers(train.X, spec, options), spec, allocate, on_progress)
    return Staged(binned, tables[1].n_rows if predicts else 0, *targets)


def fit_together(
    recipe: Recipe,
    estimators: Sequence[Any],
    fold: Fold,
    exports: bool,
    keeps: bool,
    on_progress: ProgressCallback,
) -> Iterator[Fitted]:
    """Train once, and yield each member when its rounds are done, the shortest first."""
    staged: Staged = fold.derived
    binned, metric = staged.binned, None
    members = sorted((count_rounds(each), position) for position, each in enumerate(estimators))
    with declining("lightgbm", on_progress):
        labels = read_labels(recipe, staged.targets)
        probe.check(labels, recipe.max_delta_step)
        began = time.perf_counter()
        if staged.stop_targets:
            first_row = binned.n_train + staged.n_test
            metric = StoppingMetric(recipe, labels, staged.stop_targets, first_row)
        fit = Training(recipe, labels, binned.for_fit(recipe.filter_rows), metric, records=exports)
    fit.restore(fold.earlier_state, members[0][0])
    writer = export.TreeWriter(recipe, binned.mappers, fit.first_scores, binned.n_train)
    seconds = 0.0
    for n_rounds, position in members:
        model = estimators[position]
        with declining("lightgbm", on_progress):
            fit.advance(n_rounds, on_progress, members[-1][0])
            seconds += time.perf_counter() - began
            if fit.trees is not None:
                export.fit_first_round(model, fold.X_train, fold.y_train, fold.fit_params)
                export.give_trees(model, writer.write(fit.trees))
            else:
                _warn_of_aliases(model)
                model = _Answers(labels, staged, fit).model(hasattr(model, "decision_function"))
        yield Fitted(
            position,
            model,
            n_rounds=fit.best_round,
            seconds=seconds,
            warm_state=fit.snapshot() if keeps else None,
        )
        began = time.perf_counter()


def _read_targets(fold: Fold, n_train: int, classifier: bool) -> tuple[Targets, Targets | None]:
    targets = read_targets(fold.y_train, fold.fit_params.get("sample_weight"), n_train, classifier)
    if not fold.stopping:
        return targets, None
    weights, n_rows = fold.stop_params.get("sample_weight"), len(fold.stopping.rows)
    return targets, read_targets(fold.y_stop, weights, n_rows, classifier, like=targets)


def _warn_of_aliases(model: Any) -> None:
    """Give the warning that LightGBM's own fit gives before 4.6."""
    for alias in rounds_aliases(model) if lightgbm_version() < (4, 6) else ():
        warnings.warn(f"Found `{alias}` in params. Will use it instead of argument", stacklevel=1)


class _Answers:
    """What LightGBM's estimators make of margins, to the dtype."""

    def __init__(self, labels: Labels, staged: Staged, fit: Training) -> None:
        self._objective, self._classes = labels.objective, staged.targets.classes
        n_train = staged.binned.n_train
        margins = fit.margins()
        self._margins = {
            Side.TRAIN: margins[:, :n_train],
            Side.TEST: margins[:, n_train : n_train + staged.n_test],
        }

    def model(self, decides: bool) -> CachedPredictor:
        if self._classes is None:
            return CachedRegressor(predict=lambda side: self._values(side)[:, 0])
        answers = {"predict": self._labels, "predict_proba": self._probabilities}
        answers |= {"decision_function": self._decisions} if decides else {}
        return CachedClassifier(self._classes, **answers)

    def _values(self, side: Side) -> Array:
        return objectives.predictions(self._objective, self._margins[side])

    def _decisions(self, side: Side) -> Array:
        margins = self._margins[side]
        return margins[0] if len(margins) == 1 else np.ascontiguousarray(margins.T)

    def _probabilities(self, side: Side) -> Array:
        chances = self._values(side)
        return chances if chances.shape[1] > 1 else np.vstack((1 - chances.T, chances.T)).T

    def _labels(self, side: Side) -> Array:
        return np.asarray(self._classes)[self._probabilities(side).argmax(axis=1)]
