"""The booster's stage and method for `HistGradientBoosting*`, in a worker."""

import copy
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sklearn.base import is_classifier

from shmtune.booster.sklearn import probe, recipe, sklearn_private
from shmtune.booster.sklearn.binning import Binned, Part, bin_rows
from shmtune.booster.sklearn.training import Snapshot, Training
from shmtune.booster.state import Array
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.booster.working import declining, shared_bins
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Fitted


def bin_fold(
    example: Any, random_state: Any, room: int, fold: Fold, on_progress: ProgressCallback
) -> Binned:
    """Bin the training, validation and test rows together, into shared memory."""
    example, params = _stopping_as_asked(copy.copy(example), fold), fold.fit_params
    if fold.stopping:
        weights = fold.stop_params.get("sample_weight")
        params = params | {"X_val": fold.X_stop, "y_val": fold.y_stop, "sample_weight_val": weights}
    if fold.whole and recipe.is_plain_array(example, fold.data.X):
        train, test = Part(fold.data.X, fold.train), Part(fold.data.X, fold.test)
    else:
        train, test = Part(fold.X_train), Part(fold.X_test)
    with declining("hist", on_progress):
        seed, _ = sklearn_private.draw_seeds(copy.deepcopy(random_state))
        allocate = partial(shared_bins, room)
        return bin_rows(example, train, fold.y_train, params, seed, test, allocate, on_progress)


def fit_together(
    estimators: Sequence[Any], fold: Fold, exports: bool, keeps: bool, on_progress: ProgressCallback
) -> Iterator[Fitted]:
    """Train once, and yield each member as soon as it has its rounds. They differ in no more."""
    members = [_stopping_as_asked(estimator, fold) for estimator in estimators]
    positions = sorted(range(len(members)), key=lambda position: members[position].max_iter)
    shortest, longest = members[positions[0]], members[positions[-1]]
    seconds, began = 0.0, time.perf_counter()
    with declining("hist", on_progress):
        probe.check(longest, fold.derived)
        # Each member has a generator of its own, if any, and all of them are in one state.
        seeds, *_ = [sklearn_private.draw_seeds(each.random_state) for each in members]
        training = Training(longest, fold.derived, seeds, exports, fold.stopping is not None)
        if isinstance(fold.earlier_state, Snapshot):
            training.go_on_from(fold.earlier_state, shortest.max_iter)
    for position in positions:
        model = members[position]
        with declining("hist", on_progress):
            training.advance(model.max_iter, on_progress)
            if exports:
                training.export(model)
        seconds += time.perf_counter() - began
        yield Fitted(
            position,
            model if exports else _cached_predictor(training),
            n_rounds=training.n_kept,
            seconds=seconds,
            warm_state=training.snapshot() if keeps else None,
        )
        began = time.perf_counter()


def _stopping_as_asked(model: Any, fold: Fold) -> Any:
    if fold.stopping:
        model.early_stopping, model.n_iter_no_change = True, fold.stopping.patience
    return model


def _cached_predictor(training: Training) -> CachedPredictor:
    def margins(side: Side) -> Array:
        return training.test_margins() if side is Side.TEST else training.given_margins()

    model = sklearn_private.answering(training.model, margins)
    if not is_classifier(model):
        return CachedRegressor(predict=model.predict)
    names = "predict", "predict_proba", "decision_function"
    return CachedClassifier(model.classes_, **{name: getattr(model, name) for name in names})
