"""Keeps an estimator to its worker's threads, and gives spare ones only where scores stay equal."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from shmtune.folds.fitting import final_step, is_xgboost

# Trees of a forest are grown apart. (Their predictions are summed in any order, hence `n_jobs=1`
# while scoring.)
FORESTS = (
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
)
HISTOGRAM_BOOSTERS = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
THREAD_NAMES = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")  # in boosters


def may_use_threads(base: Any) -> bool:
    """False if no parameters can make `can_use_threads` true."""
    return isinstance(base, Pipeline) or is_xgboost(base) or _is_threaded_ensemble(base)


def can_use_threads(estimator: Any, y: Any) -> bool:
    """Whether the fit is sooner with more threads, and gives the same model."""
    model = final_step(estimator)
    if is_xgboost(model):
        # Its multiclass intercept is summed per thread in float32, and `gblinear` races by design.
        multiclass = is_classifier(model) and len(np.unique(np.asarray(y, str))) > 2
        return model.booster != "gblinear" and not multiclass
    return _is_threaded_ensemble(model)


def _is_threaded_ensemble(model: Any) -> bool:
    is_sklearn = type(model).__module__.startswith("sklearn.")
    return is_sklearn and type(model).__name__ in FORESTS + HISTOGRAM_BOOSTERS


def limit_threads(estimator: Any, n_threads: int) -> None:
    """Keep every part of the estimator to one thread, and give its last step `n_threads`."""
    if not hasattr(estimator, "get_params"):
        return
    model = final_step(estimator)
    if model is not estimator or not is_xgboost(model):  # XGBoost's get_params takes a millisecond
        params = estimator.get_params()
        greedy = {
            name: 1
            for name, value in params.items()
            if name.rpartition("__")[2] == "n_jobs"
            and isinstance(value, int | np.integer)
            and value not in (0, 1)
        }
        if greedy:
            estimator.set_params(**greedy)
        for part in params.values():
            if part is not model and _is_booster(part):
                _limit_booster(part, 1)
    if _is_booster(model):
        _limit_booster(model, n_threads)
    elif hasattr(model, "n_jobs") and n_threads > 1:
        model.n_jobs = n_threads


def _is_booster(model: Any) -> bool:
    """Whether it is an estimator of XGBoost or LightGBM, or derived from one."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    return hasattr(model, "n_jobs") and not {"xgboost", "lightgbm"}.isdisjoint(libraries)


def _limit_booster(model: Any, n_threads: int) -> None:
    """Set each name for its threads. `n_jobs=None` means every core, and an alias overrides it."""
    model.n_jobs = n_threads
    # LightGBM remembers what `set_params` was given, and prefers that to the attribute.
    given = (getattr(model, "kwargs", None) or {}) if is_xgboost(model) else model.get_params()
    if names := [name for name in THREAD_NAMES if name in given]:
        model.set_params(**dict.fromkeys(names, n_threads))


def openmp_threads(n_threads: int) -> AbstractContextManager[Any]:
    """Jobs start from one thread in every pool. BLAS stays there, as its sums depend on threads."""
    return threadpool_limits(n_threads, "openmp") if n_threads > 1 else nullcontext()


def predict_on_one_thread(estimator: Any) -> None:
    model = final_step(estimator)
    if type(model).__name__ in FORESTS and getattr(model, "n_jobs", None) not in (None, 1):
        model.n_jobs = 1
