"""Fits a `HistGradientBoosting*` on the booster, and leaves it as its own `fit` would."""

from typing import Any

from sklearn.utils import check_random_state

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.sklearn import recipe
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.booster.sklearn import costs
from shmtune.shortcuts.booster.working import declining
from shmtune.shortcuts.contract import Declined


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Fit the model, or raise and leave it and its source of random numbers as they were."""
    try:
        _check_gain(model, X, params, n_threads)
    except UnsupportedFit as reason:
        raise Declined(str(reason)) from reason
    with declining("hist", on_progress):
        _fit(model, X, y, params, on_progress)


def _check_gain(model: Any, X: Any, params: Params, n_threads: int) -> None:
    recipe.check_covered(model)
    recipe.check_fit_params(params)
    sizes = costs.Sizes(count_rows(X), 0, max(count_columns(X), 1))
    costs.check_threads([(model, sizes)], n_threads)
    seconds = costs.plain_seconds(model, sizes, n_threads)
    if seconds < first_use.loading_seconds():
        raise UnsupportedFit("the fit is so small that scikit-learn is faster")
    first_use.check_refit("hist", seconds)


def _fit(model: Any, X: Any, y: Any, params: Params, on_progress: ProgressCallback) -> None:
    from shmtune.booster.sklearn import probe
    from shmtune.booster.sklearn.training import fit_estimator

    generator = check_random_state(model.random_state)
    before = generator.get_state(legacy=False)
    try:
        fit_estimator(model, X, y, params, generator, on_progress, probe.check)
    except Exception:
        generator.set_state(before)
        raise
