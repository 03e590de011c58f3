"""`keep_predictions` and `cv_predictions`, against scikit-learn's `cross_val_predict`."""

import pickle
import sqlite3
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from shortcut_cases import table
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    KFold,
    RepeatedKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import shmtune
from shmtune.checkpoint.values import decode_held_out, encode_held_out
from shmtune.records import HeldOut
from shmtune.search.predictions import mean, most_frequent

KEEPING = {"keep_predictions": True, "progress": False, "n_jobs": 1, "cv": KFold(3)}
TREE, DEPTHS = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3]}
FOREST, SIZES = RandomForestClassifier(random_state=0), {"n_estimators": [2, 4]}
ALPHAS, SMOOTHING = {"alpha": [0.01, 0.1, 1]}, {"var_smoothing": [1e-9, 0.1]}
SCALED = make_pipeline(StandardScaler(), KNeighborsClassifier())
WRITING = make_pipeline(StandardScaler(copy=False), GaussianNB())


def searched(estimator, grid, X, y, **options):
    return shmtune.GridSearchCV(estimator, grid, **KEEPING | options).fit(X, y)


def expected(search, row, X, y):
    model = clone(search.estimator).set_params(**search.cv_results_["params"][row])
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    return cross_val_predict(model, X, y, cv=search.cv, method=method)


def assert_same(found, wanted):
    if isinstance(wanted, list):
        return [assert_same(*pair) for pair in zip(found, wanted, strict=True)]
    compare = assert_array_equal if wanted.dtype.kind != "f" else assert_allclose
    compare(found, wanted, strict=True, **({"atol": 1e-9} if wanted.dtype.kind == "f" else {}))


@pytest.mark.parametrize(
    ("method", "estimator", "grid", "target"),
    [
        ("plain", GaussianNB(), SMOOTHING, "names"),
        ("duplicates", GaussianNB(), {"var_smoothing": [0.1, 0.1]}, "binary"),
        ("booster", XGBClassifier(), SIZES, "classes"),
        ("booster", LGBMClassifier(verbose=-1), SIZES, "names"),
        ("booster", HistGradientBoostingClassifier(random_state=0), {"max_iter": [2, 4]}, "binary"),
        ("trees", FOREST, SIZES, "names"),
        (None, FOREST, SIZES, "labels"),
        ("rounds", XGBClassifier(tree_method="exact"), SIZES, "classes"),
        ("ridge", Ridge(), ALPHAS, "numbers"),
        ("ridge", RidgeClassifier(), ALPHAS, "names"),
        ("gram", Lasso(), ALPHAS, "number"),
        (None, SVC(), {"C": [0.1, 1, 10]}, "classes"),
        ("neighbours", SCALED, {"kneighborsclassifier__n_neighbors": [3, 5, 9]}, "names"),
        (None, WRITING, {"gaussiannb__var_smoothing": [1e-9, 0.1]}, "classes"),
        ("wrapper", OneVsRestClassifier(FOREST), {"estimator__n_estimators": [5, 10, 20]}, "names"),
        (None, OneVsRestClassifier(LogisticRegression()), {"estimator__C": [1, 2]}, "labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_method_keeps_what_cross_val_predict_gives(method, estimator, grid, target):
    X, y = table(target=target)()
    search = searched(estimator, grid, X, y, refit=False)
    assert method is None or all(method in each.split("+") for each in search.trials_["method"])
    for row in range(len(search.cv_results_["params"])):
        assert_same(search.cv_predictions(row), expected(search, row, X, y))


def test_a_model_that_writes_into_its_rows_is_scored_and_asked_on_fresh_ones():
    X, y = table("scales", "classes")()
    grid = {"gaussiannb__var_smoothing": [1e-9]}
    search = searched(WRITING, grid, X, y, shortcuts=False)
    assert_same(search.cv_predictions(), expected(search, 0, X, y))
    without = searched(WRITING, grid, X, y, shortcuts=False, keep_predictions=False)
    assert search.best_score_ == without.best_score_


def test_workers_send_them_back_and_a_pickle_keeps_them():
    X, y = table("frame", "names")()
    cv = StratifiedKFold(3, shuffle=True, random_state=0)
    search = pickle.loads(pickle.dumps(searched(TREE, DEPTHS, X, y, n_jobs=2, cv=cv)))
    assert not search.plan_.in_process
    assert_same(search.cv_predictions(), expected(search, search.best_index_, X, y))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RandomizedSearchCV", {"n_iter": 3}),
        ("BayesSearchCV", {"n_iter": 3}),
        ("HalvingGridSearchCV", {"resource": "n_estimators", "max_resources": 6}),
        ("HalvingRandomSearchCV", {"resource": "n_estimators", "max_resources": 3}),
        ("HyperbandSearchCV", {"resource": "n_estimators", "max_resources": 3}),
    ],
)
def test_every_search_class_keeps_them_and_blends_them(kind, options):
    X, y = table(target="classes")()
    search = getattr(shmtune, kind)(FOREST, {"max_depth": [1, 2, 4]}, **KEEPING, **options)
    search.set_params(random_state=0).fit(X, y)
    assert_same(search.cv_predictions(), expected(search, search.best_index_, X, y))
    assert_same(search.cv_predictions(0), expected(search, 0, X, y))
    assert search.ensemble(X, y, size=3).predict_proba(X).shape == (len(X), 3)


def test_a_class_that_a_fold_lacks_gets_zeros():
    X, y = table(target="names")()
    y[:5] = "aa"
    with warnings.catch_warnings(action="ignore"):
        search = searched(TREE, DEPTHS, X, y)
        assert_same(search.cv_predictions(1), expected(search, 1, X, y))
    assert not search.cv_predictions(1)[:80, 1].any()


@pytest.mark.parametrize(
    ("estimator", "target"), [(Ridge(), "number"), (RidgeClassifier(), "names")]
)
def test_rows_that_no_split_tests_are_nan(estimator, target):
    (X, y), cv = table(target=target)(), TimeSeriesSplit(3)
    found = searched(estimator, {"alpha": [1.0]}, X, y, cv=cv).cv_predictions()
    assert pd.isna(found).tolist() == [True] * 60 + [False] * 180
    for train, test in cv.split(X):
        assert_array_equal(found[test], estimator.fit(X[train], y[train]).predict(X[test]))


def test_rows_that_are_tested_twice_get_the_mean():
    (X, y), cv = table(target="classes")(), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    splits = list(cv.split(X))
    halves = [
        cross_val_predict(GaussianNB(), X, y, cv=each, method="predict_proba")
        for each in (splits[:2], splits[2:])
    ]
    found = searched(GaussianNB(), SMOOTHING, X, y, cv=cv).cv_predictions(0)
    assert_allclose(found, np.mean(halves, axis=0))


def test_a_regressor_with_empty_classes_gets_means_too():
    class LikeCatBoost(DummyRegressor):
        classes_ = np.array([])

    X, y, cv = np.zeros((3, 1)), [0.0, 1.0, 2.0], [([0], [2]), ([1], [2])]
    search = searched(LikeCatBoost(), {}, X, y, cv=cv, scoring="neg_mean_absolute_error")
    assert_array_equal(search.cv_predictions(), [np.nan, np.nan, 0.5])


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 2)), min_size=1, max_size=12))
def test_means_and_votes_are_those_of_each_row_alone(pairs):
    rows, values = np.transpose(pairs)
    own = [sorted(values[rows == row].tolist()) for row in range(5)]
    assert_allclose(mean(values, rows, 5), [np.mean(each) if each else np.nan for each in own])
    votes = [max(each, key=each.count) if each else np.nan for each in own]
    assert_array_equal(most_frequent(values, rows, 5), votes)


class Fragile(DummyRegressor):
    """It scores without predicting, and cannot predict for a fold that begins with `constant`."""

    def score(self, X, y):
        return 1.0

    def predict(self, X):
        if X[0, 0] == self.constant:
            raise ValueError("not these rows")
        return super().predict(X)


def test_a_failed_prediction_warns_and_costs_no_score():
    X, y = np.arange(9.0)[:, None], np.arange(9.0)
    with pytest.warns(UserWarning, match="(?s)Predicting failed.*not these rows"):
        search = searched(Fragile(), {"constant": [3]}, X, y)
    assert search.best_score_ == 1
    assert_array_equal(search.cv_predictions(), [5.5] * 3 + [np.nan] * 3 + [2.5] * 3)
    with pytest.raises(ValueError, match="not these rows"):
        searched(Fragile(), {"constant": [3]}, X, y, error_score="raise")


def test_what_cannot_be_answered_says_why():
    X, y = table()()
    search = shmtune.GridSearchCV(Ridge(), {"alpha": [1, -1]}, **KEEPING)
    with pytest.raises(NotFittedError):
        search.cv_predictions()
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        pytest.warns(FitFailedWarning),
    ):
        search.fit(X, y)
    with pytest.raises(ValueError, match="Candidate 1 has no predictions"):
        search.cv_predictions(-1)
    with pytest.raises(IndexError, match="has 2 rows"):
        search.cv_predictions(2)
    with pytest.raises(TypeError, match="row number"):
        search.cv_predictions({"alpha": 1})
    with pytest.raises(ValueError, match="Set keep_predictions=True"):
        search.set_params(keep_predictions=False, param_grid=ALPHAS).fit(X, y).cv_predictions()
    several = searched(Ridge(), ALPHAS, X, y, scoring=["r2", "neg_max_error"], refit=False)
    with pytest.raises(ValueError, match="chose no winner"):
        several.cv_predictions()


def test_predictions_that_will_not_fit_end_the_search_at_once():
    X, y = np.zeros((30_000, 1)), np.arange(30_000.0)
    grid = {"constant": list(range(50))}  # 240 kB each
    search = shmtune.GridSearchCV(DummyRegressor(), grid, memory_limit="10MB", **KEEPING)
    with pytest.raises(MemoryError, match=r"would take 12(\.0)? MB"):
        search.fit(X, y)
    assert (search.trials_["status"] == "ok").sum() == 1
    assert search.set_params(memory_limit="13MB").fit(X, y).cv_predictions(49).shape == y.shape


@pytest.mark.parametrize(
    ("estimator", "grid", "target"),
    [
        (DecisionTreeClassifier(splitter="random"), DEPTHS, "names"),
        (RidgeClassifier(), ALPHAS, "names"),
    ],
)
def test_they_survive_a_resume(estimator, grid, target, tmp_path):
    (X, y), path = table(target=target)(), tmp_path / "search.db"
    searched(estimator, grid, X, y, checkpoint=path, keep_predictions=False)
    first = searched(estimator, grid, X, y, checkpoint=path)
    again = searched(estimator, grid, X, y, checkpoint=path)
    assert "resumed" not in first.trials_["method"]
    assert set(again.trials_["method"]) == {"resumed"}
    for row in range(2):
        assert_array_equal(again.cv_predictions(row), first.cv_predictions(row), strict=True)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)]


def test_a_checkpoint_stores_several_outputs_and_no_objects():
    names = np.array(["a", "b"], object)
    given = HeldOut("predict_proba", [np.eye(2, dtype="f4"), np.ones((2, 1))], [names, names[:1]])
    found = decode_held_out(encode_held_out(given))
    for ours, theirs in zip(
        found.values + found.classes, given.values + given.classes, strict=True
    ):
        assert_array_equal(ours, theirs, strict=True)
    for odd in ([1, "a"], [{}, {}]):
        with pytest.raises(ValueError):
            encode_held_out(HeldOut("predict", np.array(odd, object)))
