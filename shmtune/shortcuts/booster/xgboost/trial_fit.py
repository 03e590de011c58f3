"""Checks an XGBoost that is newer than the booster, by a short fit to a few of the user's rows.

The probe compares how trees grow. A new release may also change a default, or how its estimators
read their input and predict. So this fits the candidate itself both ways, once for each kind.
"""

import json
from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.base import clone

from shmtune.booster.xgboost import probe
from shmtune.booster.xgboost.models import telling_rows
from shmtune.booster.xgboost.recipe import (
    NEWEST_KNOWN,
    BinSpec,
    Recipe,
    read_recipe,
    xgboost_version,
)
from shmtune.folds.fold import Data, Fold, take
from shmtune.records import ProgressCallback, no_progress
from shmtune.shortcuts.booster.xgboost.bins import declining, fill_bins, make_bins, training_labels
from shmtune.shortcuts.booster.xgboost.fit import fit_together
from shmtune.shortcuts.cached_predictor import Side

_N_TRAIN, _N_TEST, _N_ROUNDS = 256, 64, 4
_UNLIMITED = 2**30
_ROW_PARAMS = ("sample_weight", "base_margin")

_passed: set[Hashable] = set()


def check_unknown_version(estimator: Any, fold: Fold, on_progress: ProgressCallback) -> None:
    """Raise `Declined` if XGBoost is newer than the booster, and fits in another way."""
    if xgboost_version() <= NEWEST_KNOWN:
        return
    with declining(on_progress):
        recipe = read_recipe(estimator, fold.stopping.patience if fold.stopping else None)
        X, rows = (fold.data.X, fold.train) if fold.whole else (fold.X_train, None)
        rows = np.arange(X.shape[0]) if rows is None else rows
        labels = training_labels(recipe, fold, len(rows))
        given = {k: v for k in _ROW_PARAMS if (v := fold.fit_params.get(k)) is not None}
        kind = (*_kind_of(estimator, recipe, X), labels.objective, labels.n_outputs, *given)
        if kind in _passed:
            return
        spread = np.linspace(0, len(rows) - 1, _N_TRAIN + _N_TEST).astype(np.intp)
        train = np.union1d(np.delete(spread, np.s_[::5]), telling_rows(labels))
        few = np.concatenate([train, spread[::5]])
        params = {name: take(values, few) for name, values in given.items()}
        data = Data(take(X, rows[few]), take(fold.y_train, few), params, {})
        small = Fold(data, np.arange(len(train)), np.arange(len(train), len(few)), estimator)
        probe.require(lambda: _agrees(estimator, recipe, small), "this estimator and X")
    _passed.add(kind)


def _kind_of(estimator: Any, recipe: Recipe, X: Any) -> tuple[Any, ...]:
    """Return which parameters are set, the values of those that are no numbers, and X's types."""
    given = vars(estimator) | getattr(estimator, "kwargs", {})
    names = frozenset(k for k, v in given.items() if v is not None and not k.startswith("_"))
    choices = recipe.classifier, recipe.grow_policy, recipe.eval_metric, recipe.missing
    dtypes = frozenset(map(str, X.dtypes if hasattr(X, "dtypes") else [X.dtype]))
    return names, choices, recipe.early_stopping_rounds > 0, type(X), dtypes


def _agrees(estimator: Any, recipe: Recipe, fold: Fold) -> bool:
    short = clone(estimator).set_params(n_estimators=_N_ROUNDS, n_jobs=1, verbosity=0)
    if recipe.early_stopping_rounds:
        short.set_params(early_stopping_rounds=1)
        fold.fit_params.update(eval_set=[(fold.X_test, fold.y_test)], verbose=False)
    recipe = read_recipe(short)
    spec = BinSpec.of(recipe, train_scores=False, models=False)
    fold.derived = make_bins(spec, recipe, lambda n: np.zeros(n, np.uint8), fold, no_progress)
    fill_bins(spec, fold.derived, 0, 1, fold, no_progress)
    (ours,) = fit_together([short], fold, False, no_progress)
    short.fit(fold.X_train, fold.y_train, **fold.fit_params)
    methods = ("predict", "predict_proba") if recipe.classifier else ("predict",)
    return _has_same_settings(recipe, short) and all(
        np.array_equal(getattr(ours.model, name)(Side.TEST), getattr(short, name)(fold.X_test))
        for name in methods
    )


def _has_same_settings(recipe: Recipe, fitted: Any) -> bool:
    """Compare each number that XGBoost has used, as a small fit does not show all of them."""
    learner = json.loads(fitted.get_booster().save_config())["learner"]
    used = dict(learner["gradient_booster"]["tree_train_param"])
    used["random_state"] = learner["generic_param"]["seed"]
    for section in learner["objective"].values():
        used |= section if isinstance(section, dict) else {}
    return all(
        np.float32(min(float(used[name]), _UNLIMITED)) == np.float32(min(value, _UNLIMITED))
        for name, value in vars(recipe).items()
        if name in used and isinstance(value, int | float)
    )
