"""`search.ensemble`, against scikit-learn's own voting models."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shortcut_cases import table
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestClassifier, VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.metrics import log_loss, make_scorer, r2_score
from sklearn.model_selection import FixedThresholdClassifier, LeaveOneGroupOut, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

from shmtune import GridSearchCV, HalvingGridSearchCV
from shmtune.search.selection import select

KEEPING = {"keep_predictions": True, "progress": False, "n_jobs": 1, "cv": 3}
PIPELINE = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
FAMILIES = [
    {"model": [RidgeClassifier()]},
    {"model__C": [0.01, 1000]},
    {"model": [KNeighborsClassifier()], "model__n_neighbors": [3, 15]},
    {"model": [RandomForestClassifier(10, random_state=0)]},
]


class Column(RegressorMixin, BaseEstimator):
    """Predicts one column of X, so that a test decides each candidate's predictions."""

    def __init__(self, at=0):
        self.at = at

    def fit(self, X, y, sample_weight=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return X[:, self.at]


def columns(X, y, options=None, **params):
    grid = {"at": list(range(X.shape[1]))}
    return GridSearchCV(Column(), grid, **KEEPING | (options or {})).fit(X, y, **params)


def weights_of(model):
    return {
        int(n.split("_")[1]): w for (n, _), w in zip(model.estimators, model.weights, strict=True)
    }


def test_families_blend_into_the_voting_classifier_that_scikit_learn_would_fit():
    X, y = table("frame", "names")()
    search = GridSearchCV(PIPELINE, FAMILIES, **KEEPING).fit(X, y)
    model = search.ensemble(X, y, scoring="neg_log_loss")
    assert type(model) is VotingClassifier
    assert b"shmtune" not in pickle.dumps(model)
    weights = weights_of(model)
    assert len(weights) > 1 and 0 not in weights
    assert sum(weights.values()) == pytest.approx(1)
    blend = sum(weight * search.cv_predictions(row) for row, weight in weights.items())
    assert log_loss(y, blend) < min(log_loss(y, search.cv_predictions(row)) for row in range(1, 6))

    own = clone(model).fit(X, y)
    assert vars(model).keys() - vars(own).keys() == {"cv_scores_"}
    assert vars(own).keys() <= vars(model).keys()
    assert_allclose(model.predict_proba(X), own.predict_proba(X), atol=1e-12)
    assert_array_equal(model.predict(X), own.predict(X), strict=True)


def test_weights_undo_opposite_errors_on_the_tested_rows_only():
    y, error = np.random.default_rng(0).normal(size=(2, 120))
    X = np.column_stack([y + error, y - 2 * error, y + 9, np.full(120, np.nan)])
    X[:30, :2] = 1e6  # rows that are never tested
    with pytest.warns(UserWarning):
        search = columns(X, y, {"cv": TimeSeriesSplit(3)})
    model = search.ensemble(X, y)
    assert type(model) is VotingRegressor
    assert weights_of(model) == pytest.approx({0: 2 / 3, 1: 1 / 3})
    assert_allclose(model.predict(X[30:]), y[30:])
    assert model.cv_scores_["ensemble"] == pytest.approx(1)
    assert model.cv_scores_["single"] == pytest.approx(r2_score(y[30:], X[30:, 0]))
    assert weights_of(search.ensemble(X, y, size=1)) == {0: 1}


@pytest.mark.parametrize(
    ("cv", "half"),
    [(4, np.arange(40) < 20), ([(np.arange(5), np.arange(40))], np.arange(40) % 2)],
    ids=["folds", "one split"],
)
def test_the_reported_scores_come_from_rows_that_had_no_say(cv, half):
    y = np.arange(40.0)
    X = np.column_stack([y + 4 * half, y - 4 * (1 - half)])  # each is right on one half
    model = columns(X, y, {"cv": cv, "scoring": "neg_mean_squared_error"}).ensemble(X, y)
    assert weights_of(model) == {0: 0.5, 1: 0.5}  # whose squared error is 4
    assert model.cv_scores_ == {"ensemble": -16, "single": -16}


def test_the_ranking_metric_and_the_sample_weights_decide():
    y = np.arange(60.0)
    X = np.column_stack([y + 50 * (y % 2), y + 30])
    options = {"scoring": ["neg_mean_absolute_error", "r2"], "refit": "r2"}
    search = columns(X, y, options)
    assert weights_of(search.ensemble(X, y, size=1)) == {1: 1}
    assert weights_of(search.ensemble(X, y, size=1, scoring="neg_mean_absolute_error")) == {0: 1}
    pytest.importorskip("sklearn", "1.7")  # the first whose searches give weights to the scorer
    assert weights_of(search.ensemble(X, y, size=1, sample_weight=1.01 - y % 2)) == {0: 1}


def test_members_keep_the_labels_that_their_parameters_name():
    X, y = table(target="binary")()
    weighted = LogisticRegression(class_weight={1: 1, 2: 20})
    search = GridSearchCV(weighted, {"C": [1]}, **KEEPING).fit(X, y + 1)
    assert_array_equal(search.ensemble(X, y + 1).predict_proba(X), search.predict_proba(X))


def test_members_are_offered_to_the_fast_refit_with_the_round_where_they_stopped(monkeypatch):
    X, y = table()()
    booster, rows = XGBRegressor(n_estimators=200, learning_rate=0.5), []
    search = GridSearchCV(booster, {"max_depth": [3]}, early_stopping_rounds=3, **KEEPING).fit(X, y)
    from shmtune.shortcuts.booster.xgboost import refit

    own = refit.refit
    monkeypatch.setattr(refit, "refit", lambda m, X, *rest: (rows.append(len(X)), own(m, X, *rest)))
    (member,) = search.ensemble(X, y).estimators_
    assert rows == [len(X)]
    assert member.n_estimators == search.best_params_["n_estimators"] < 200
    assert_array_equal(member.predict(X), search.predict(X))


def test_halving_on_rows_blends_its_last_iteration():
    X, y = table(rows=300)()
    search = HalvingGridSearchCV(Ridge(), {"alpha": np.logspace(-2, 3, 6)}, factor=2, **KEEPING)
    model, trials = search.fit(X, y).ensemble(X, y), search.trials_
    assert weights_of(model).keys() <= set(trials["candidate"][trials["iter"] == 2])


def test_a_weak_candidate_is_found_behind_many_better_ones():
    errors = np.append(np.linspace(1, 1.1, 200), -2)

    def predict(candidate, rows):
        return np.full(len(rows), errors[candidate])

    found = select(range(201), predict, np.arange(3), lambda blend: -abs(blend[0]), 25)
    assert found == (Counter({0: 2, 200: 1}), 0)


def test_what_cannot_be_blended_says_why():
    X, y = table(target="classes")()
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, **KEEPING).fit(X, y)
    for rows, options, message in [
        ((X[:-1], y[:-1]), {}, "not the 240 rows"),
        ((X[::-1], y[::-1]), {}, "in their order"),
        ((X, y), {"size": 0}, "size == 0"),
        ((X, y), {"scoring": lambda model, X, y: 0}, "make_scorer"),
        ((X, y), {"scoring": ["accuracy", "f1_macro"]}, "one metric"),
    ]:
        with pytest.raises(ValueError, match=message):
            search.ensemble(*rows, **options)
    for estimator, target, options, message in [
        (RidgeClassifier(), y, {}, "no candidate has predict_proba"),
        (Ridge(), X[:, :2], {}, "one column"),
        (Ridge(), y, {"keep_predictions": False}, "Set keep_predictions=True"),
    ]:
        search = GridSearchCV(estimator, {"alpha": [1]}, **KEEPING | options).fit(X, target)
        with pytest.raises(ValueError, match=message):
            search.ensemble(X, target)


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_a_target_that_is_a_column_gives_a_model_that_predicts(kind):
    X, y = table()()
    column = kind(y[:, None])
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 30]}, **KEEPING).fit(X, column)
    model = search.ensemble(X, column)
    assert_allclose(model.predict(X), clone(model).fit(X, y).predict(X), strict=True)


def test_no_other_metric_silently_stands_in_for_the_one_that_ranked():
    X, y = table(target="binary")()
    for estimator, grid, ranking, message, fix in [
        (PoissonRegressor(), {"alpha": [0.1]}, None, "own score", "neg_mean_poisson_deviance"),
        (FixedThresholdClassifier(PIPELINE), {"threshold": [0.1]}, "f1", "threshold", "roc_auc"),
    ]:
        search = GridSearchCV(estimator, grid, scoring=ranking, **KEEPING).fit(X, y)
        with pytest.raises(ValueError, match=message):
            search.ensemble(X, y)
        assert search.ensemble(X, y, scoring=fix).weights == [1]
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [4]}, **KEEPING).fit(X, y)
    assert search.ensemble(X, y).cv_scores_["single"] == pytest.approx(search.best_score_)


def test_the_members_are_not_fitted_without_the_weights_of_the_search():
    X, y = table()()
    search = columns(X, y, sample_weight=np.arange(240.0))
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        search.ensemble(X, y)


def test_groups_routed_weights_and_a_spent_iterator_of_splits_serve():
    pytest.importorskip("sklearn", "1.7")  # the first whose searches give weights to the scorer
    (X, y), groups = table()(), np.arange(240) % 3
    params, grid = {"sample_weight": 1.0 + groups}, {"alpha": [1, 500]}
    spent = KEEPING | {"cv": LeaveOneGroupOut().split(X, y, groups), "scoring": "r2"}
    plain = GridSearchCV(Ridge(), grid, **spent).fit(X, y, **params).ensemble(X, y, **params)
    with config_context(enable_metadata_routing=True):
        scoring = make_scorer(r2_score).set_score_request(sample_weight=True)
        options = KEEPING | {"cv": LeaveOneGroupOut(), "scoring": scoring}
        search = GridSearchCV(Ridge().set_fit_request(sample_weight=True), grid, **options)
        routed = search.fit(X, y, groups=groups, **params).ensemble(X, y, groups=groups, **params)
    assert routed.cv_scores_ == pytest.approx(plain.cv_scores_)
    assert_allclose(routed.predict(X), clone(plain).fit(X, y, **params).predict(X))
