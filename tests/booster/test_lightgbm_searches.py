"""What a search adds to LightGBM's fits on the booster: stopping, continuing and the refit."""

import copy
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm_problems import QUIET, holes, problem
from numpy.testing import assert_array_equal
from one_fold import OneFold
from sklearn.base import clone

import shmtune
from shmtune.booster.lightgbm import export, loading, recipe
from shmtune.booster.lightgbm.rounds import run_trees
from shmtune.records import no_progress
from shmtune.shortcuts import first_use
from shmtune.shortcuts.booster.lightgbm import planning, refit
from shmtune.shortcuts.contract import Declined

ON_LIGHTGBM = {"excluded": frozenset({"booster"})}
SAMPLING = {"subsample": 0.6, "subsample_freq": 3, "colsample_bytree": 0.6}


def assert_stops_alike(one, n_rounds):
    ours, theirs = (one.fit({"n_estimators": n_rounds}, **which) for which in ({}, ON_LIGHTGBM))
    assert (ours.method, theirs.method, ours.n_rounds) == ("booster", "plain", theirs.n_rounds)
    assert_array_equal(ours.predictions, theirs.predictions)
    return ours


@pytest.mark.parametrize(
    ("objective", "metric"),
    [
        *((name, None) for name in ("regression", "regression_l1", "poisson", "tweedie")),
        *(("binary", name) for name in (None, "auc,binary", ["binary_error"])),
        *(("multiclass", name) for name in (None, "multi_error")),
        ("regression", "rmse"),
    ],
)
def test_a_fit_stops_at_lightgbms_round(objective, metric):
    model, X, y, fit_params = problem("holes", objective, seed=len(str(metric)), n_rows=400)
    model.set_params(learning_rate=0.4, min_child_weight=1e-3, min_split_gain=0, max_delta_step=0)
    model.set_params(**{"metric": metric} if metric else {})
    assert assert_stops_alike(OneFold(model, X, y, fit_params, patience=3), 60).n_rounds < 57


def test_a_metric_of_none_overrules_its_aliases():
    _, X, y, _ = problem("holes", "binary", 0, n_rows=400)
    model = LGBMClassifier(learning_rate=0.3, metrics="binary_error", **QUIET)
    by_errors = assert_stops_alike(OneFold(model, X, y, patience=3), 40)
    by_loss = assert_stops_alike(OneFold(model.set_params(metric=None), X, y, patience=3), 40)
    assert by_errors.n_rounds != by_loss.n_rounds


@pytest.mark.parametrize("form", [partial(pd.Series, dtype="category"), pd.Index, pd.array])
@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_targets_and_weights_that_lightgbm_rejects_beside_a_frame_get_no_score(name, form):
    _, X, y, _ = problem("frame", "poisson", 0, n_rows=200)
    search = shmtune.GridSearchCV(LGBMRegressor(n_estimators=2, **QUIET), {}, cv=2, n_jobs=1)
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        search.set_params(refit=False, progress=False).fit(X, **{"y": y, name: form(y + 1)})


def test_an_idle_subsample_is_noted_beside_all_that_the_booster_covers():
    X, y = holes(np.random.default_rng(0), 100)
    values = {name: default for name, (default, *_) in recipe._NUMBERS.items()} | recipe._FLAGS
    values |= {name: neutral[0] for name, neutral in recipe._NEUTRAL.items()}
    values |= {"metric": "l2", "num_class": 1, "num_iterations": 2}
    del values["bagging_fraction"], values["bagging_freq"]
    named = {alias: value for name, value in values.items() for alias in recipe.names_of(name)}
    plan = shmtune.GridSearchCV(LGBMRegressor(**named), {"subsample": [0.5, 0.7]}).plan(X, y)
    assert "booster" in plan.shortcuts
    assert "subsample does nothing while subsample_freq is 0." in plan.reasons


def test_rounds_without_a_split_shift_the_best_round_as_in_lightgbm():
    X, y = holes(np.random.default_rng(0), 500)
    model = LGBMRegressor(learning_rate=0.7, min_split_gain=9, colsample_bytree=0.1, **QUIET)
    assert_stops_alike(OneFold(model, X, y, patience=8), 50)


@pytest.mark.parametrize(
    ("patience", "changes"), [(None, {}), (4, {}), (None, {"needs_estimator": True})]
)
def test_a_continued_fit_equals_lightgbms_from_scratch(patience, changes):
    _, X, y, _ = problem("frame", "multiclass", 0, n_rows=400)
    one, state = OneFold(LGBMClassifier(**SAMPLING, **QUIET), X, y, patience=patience), None
    for size in (2, 7):
        ours = one.fit({"n_estimators": size}, state, resource="n_estimators", **changes)
        state = copy.deepcopy(ours.warm_state)
    assert (ours.method, ours.beats[0] >= 2, ours.beats[-1]) == ("booster", True, 7)
    assert_array_equal(ours.predictions, one.fit({"n_estimators": 7}, **ON_LIGHTGBM).predictions)
    for other in ({"n_estimators": 5}, {"n_estimators": 9, "num_leaves": 3}):
        ours = one.fit(other, state, resource="n_estimators", **changes)
        assert_array_equal(ours.predictions, one.fit(other, **ON_LIGHTGBM).predictions)


def test_the_winner_is_refitted_on_the_booster_and_equals_its_own_fit(monkeypatch):
    _, X, y, _ = problem("frame", "binary", 0, n_rows=9000)
    given, real = [], export.give_trees
    monkeypatch.setattr(export, "give_trees", lambda *args: given.append(real(*args)))
    model, names = LGBMClassifier(n_estimators=30, **SAMPLING, **QUIET), np.array(["no", "yes"])
    search = shmtune.GridSearchCV(model, {"num_leaves": [20]}, cv=2, n_jobs=1, progress=False)
    ours, theirs = search.fit(X, names[y]).best_estimator_, model.set_params(num_leaves=20)
    theirs.fit(X, names[y])
    assert (len(given), type(ours)) == (1, LGBMClassifier)
    assert ours.booster_.model_to_string() == theirs.booster_.model_to_string()
    assert_array_equal(ours.feature_names_in_, theirs.feature_names_in_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_refit_that_fails_leaves_the_model_untouched(monkeypatch):
    X, y = holes(np.random.default_rng(0), 3000)
    model = LGBMRegressor(n_estimators=30, **QUIET)
    monkeypatch.setattr(first_use, "loading_seconds", lambda: 0)
    monkeypatch.setattr(export.TreeWriter, "write", lambda *_: ["Tree=0\nsplit_feature=3\n"])
    with pytest.raises(Declined, match="first round differs"):
        refit.refit(model, X, y, {}, 1, no_progress)
    assert vars(model) == vars(clone(model))


def test_lightgbm_does_the_work_where_its_own_threads_are_sooner(monkeypatch):
    X, y = np.zeros((100_000, 10), np.float32), np.zeros(100_000)
    for module in (refit, planning):
        monkeypatch.setattr(module, "cpu_count", lambda: 32)
    few, many = (
        shmtune.GridSearchCV(LGBMRegressor(), {"num_leaves": range(8, stop)}, cv=2).plan(X, y)
        for stop in (9, 20)
    )
    assert "on all the cores is faster" in str(few)
    assert list(many.shortcuts) == ["booster"]
    with pytest.raises(Declined, match="faster"):
        refit.refit(LGBMRegressor(), X, y, {}, 16, no_progress)


def test_another_major_version_is_planned_without_its_private_names(monkeypatch):
    caches = recipe.lightgbm_version, recipe.names_of, recipe._own_names
    monkeypatch.setattr("lightgbm.__version__", "5.0.0")
    monkeypatch.delattr("lightgbm.basic._ConfigAliases")
    search = shmtune.GridSearchCV(LGBMRegressor(), {"subsample": [0.5, 0.7]})
    for each in caches:
        each.cache_clear()
    try:
        assert "only version 4" in str(search.plan(*holes(np.random.default_rng(0), 100)))
    finally:
        recipe.lightgbm_version.cache_clear()


def test_the_kernels_compile_without_lightgbm(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    loading.compile_kernels()
    assert len(run_trees.signatures) == 1
    sources = Path(loading.__file__).parent.glob("*.py")
    assert not [
        each for each in sources if re.search(r"(?m)^(from|import) lightgbm", each.read_text())
    ]
