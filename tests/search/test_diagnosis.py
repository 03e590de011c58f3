"""Searches that go wrong in scikit-learn end as they do there, and name the cause and the fix."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from recording_warnings import recorded_warnings
from sklearn import config_context, model_selection
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import shmtune as st
from shmtune.versions import version_of

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((90, 3)), np.arange(90) % 2
WORDS = np.array(["no", "yes"])[Y]
TOWNS = pd.DataFrame({"x": X[:, 0], "town": RANDOM.choice(["Bern", "Graz", "Lyon"], 90)})
RARE = np.where(np.isin(np.arange(90), [40, 41]), 1, 2 * Y)  # class 1 is all in the second third
XGB = XGBClassifier(n_estimators=2, n_jobs=1)
GRID = {"max_depth": [1, 2]}
STRATEGIES = [
    (st.GridSearchCV, {}),
    (st.GridSearchCV, {"racing": True}),
    (st.RandomizedSearchCV, {"n_iter": 2, "n_jobs": 2}),
    (st.BayesSearchCV, {}),
    (st.HalvingGridSearchCV, {"min_resources": 90}),
    (st.HalvingRandomSearchCV, {"min_resources": 90, "n_candidates": 2}),
    (st.HyperbandSearchCV, {"min_resources": 90}),
]
each_strategy = pytest.mark.parametrize(("kind", "options"), STRATEGIES)
each_error_score = pytest.mark.parametrize("error_score", [np.nan, "raise"])


def encoded(model):
    encoder = OneHotEncoder(sparse_output=False)
    columns = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    return Pipeline([("encode", columns), ("model", model)])


def message_of(model, X, y, error_score=np.nan, **params):
    """Our error's text, once it has shown to be of the type of scikit-learn's."""
    with pytest.raises(Exception) as theirs, warnings.catch_warnings(action="ignore"):
        model_selection.GridSearchCV(model, {}, cv=2, error_score=error_score).fit(X, y, **params)
    with pytest.raises(Exception) as ours, warnings.catch_warnings(action="ignore"):
        st.GridSearchCV(model, {}, cv=2, n_jobs=1, error_score=error_score).fit(X, y, **params)
    assert ours.type is theirs.type
    return str(ours.value)


def warnings_of(search, *data, **params):
    with recorded_warnings() as caught:
        search.fit(*data, **params)
    return [each for each in caught if "non-finite" not in str(each.message)]


@each_error_score
@pytest.mark.parametrize("dtype", ["str", "category", "codes"])
@pytest.mark.parametrize(
    "model",
    [XGB, LGBMClassifier(verbose=-1), HistGradientBoostingClassifier(early_stopping=True)],
    ids=lambda model: type(model).__name__,
)
def test_raw_evaluation_rows_point_to_early_stopping_rounds(model, dtype, error_score):
    town = TOWNS["town"].factorize()[0] if dtype == "codes" else TOWNS["town"].astype(dtype)
    rows = TOWNS.assign(town=town)
    params = {"model__eval_set": [(rows[:20], Y[:20])]}
    if hasattr(model, "max_iter"):
        if not (1, 7) <= version_of(sklearn) < (1, 10):
            pytest.skip("this scikit-learn has no X_val, or takes these rows without an error")
        params = {"model__X_val": rows[:20], "model__y_val": Y[:20]}
    message = message_of(encoded(model), rows, Y, error_score, **params)
    assert next(iter(params)) in message.splitlines()[0]
    assert message.count("early_stopping_rounds=") == 1


def test_raw_evaluation_rows_that_fail_no_fit_get_one_warning():
    model = Pipeline([("scale", StandardScaler()), ("model", XGB)])
    search = st.HalvingGridSearchCV(model, {"model__max_depth": [1, 2, 3]}, cv=2, n_jobs=1)
    (told,) = warnings_of(search, X, Y, model__eval_set=[(X, Y)], model__verbose=False)
    assert "early_stopping_rounds=" in str(told.message)


def test_evaluation_rows_that_are_encoded_or_need_no_encoding_get_none():
    rows = encoded(XGB)[0].fit_transform(TOWNS)
    for model, data in ((encoded(XGB), TOWNS), (Pipeline([("model", XGB)]), rows)):
        search = st.GridSearchCV(model, {}, cv=2, n_jobs=1)
        assert not warnings_of(search, data, Y, model__eval_set=[(rows, Y)], model__verbose=False)


def test_validation_rows_that_a_pipeline_transforms_get_no_warning():
    pytest.importorskip("sklearn", "1.7")  # the first with X_val
    booster = HistGradientBoostingClassifier(max_iter=2, early_stopping=True)
    with config_context(enable_metadata_routing=True):
        model = encoded(booster.set_fit_request(X_val=True, y_val=True))
        search = st.GridSearchCV(model.set_params(transform_input=["X_val"]), {}, cv=2, n_jobs=1)
        assert not warnings_of(search, TOWNS, Y, X_val=TOWNS[:20], y_val=Y[:20])


@each_error_score
@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (XGB, WORDS, "holds 'no', 'yes'. Encode them with y = sklearn.preprocessing.LabelEncoder"),
        (XGB, pd.Series(WORDS, dtype="category"), "LabelEncoder"),
        (XGB, 2 * Y - 1, "holds -1, 1. Encode"),
        (XGB, X[:, 0], "Use a regressor"),
        (LogisticRegression(), X[:, 0], "Use a regressor"),
        (LogisticRegression(), Y.astype(object), "y.astype(int)"),
        (LogisticRegression(), 0 * Y, "the one class 0"),
        (LogisticRegression(), pd.Series(["a", None, "b"] * 30), "no value in 30 row(s)"),
        (LogisticRegression(), np.array(["a", 1] * 45, object), "y.astype(str)"),
        (Ridge(), np.where(np.arange(90) % 50 == 7, np.nan, Y), "first at position 7"),
        (Ridge(), pd.Series(WORDS), "Use a classifier"),
        (XGBRegressor(n_estimators=2), WORDS, "Use a classifier"),
    ],
)
def test_refused_labels_get_their_fix(model, y, words, error_score):
    assert words in message_of(model, X, y, error_score).splitlines()[0]


def test_labels_that_only_the_scorer_refuses_get_their_fix_in_a_warning():
    search = st.GridSearchCV(XGB, GRID, cv=2, n_jobs=1)
    told = [str(each.message) for each in warnings_of(search, X, Y.astype(object))]
    assert sum("y.astype(int)" in message for message in told) == 1


@each_error_score
def test_another_failure_is_not_blamed_on_labels_or_evaluation_rows(error_score):
    unencoded = Pipeline([("scale", StandardScaler()), ("model", XGB)])
    for message in (
        message_of(LogisticRegression(C=-1), X, WORDS, error_score),
        message_of(LogisticRegression(), TOWNS, WORDS, error_score),
        message_of(unencoded, TOWNS, Y, error_score, model__eval_set=[(TOWNS, Y)]),
    ):
        assert "The error was" not in message


@each_strategy
@each_error_score
def test_every_strategy_names_the_cause(kind, options, error_score):
    options = {"cv": 3, "n_jobs": 1, "error_score": error_score} | options
    with pytest.raises(ValueError, match="LabelEncoder") as caught:
        kind(XGB, GRID, **options).fit(X, WORDS)
    assert "Traceback" not in str(caught.value)
    with pytest.raises(ValueError, match="early_stopping_rounds="):
        search = kind(encoded(XGB), {"model__max_depth": [1, 2]}, **options)
        search.fit(TOWNS, Y, model__eval_set=[(TOWNS, Y)])


@each_strategy
def test_a_fold_that_lacks_a_class_is_named_and_the_search_goes_on(kind, options):
    search = kind(XGB, GRID, **{"cv": KFold(3), "n_jobs": 1} | options)
    (told,) = warnings_of(search, X, RARE)
    assert told.category is FitFailedWarning
    assert "training rows of split 1 lack class 1. Use a cv" in str(told.message)
    assert list(search.trials_["status"][:2]) == ["ok", "failed"]
    with pytest.raises(ValueError, match="split 1 lack class 1"):
        search.set_params(error_score="raise").fit(X, RARE)


def test_a_lacking_class_is_named_even_if_the_estimator_does_not_mind():
    y, arguments = np.array(["a", "rare", "z"])[RARE], (LogisticRegression(), {"tol": [0.1, 0.01]})
    ours = st.GridSearchCV(*arguments, cv=KFold(3), n_jobs=1)
    (told,) = warnings_of(ours, X, y)
    assert "split 1 lack class 'rare'" in str(told.message)
    theirs = model_selection.GridSearchCV(*arguments, cv=KFold(3)).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_a_cause_is_named_among_other_failures():
    search = st.GridSearchCV(XGB, {"max_depth": [2, -1]}, cv=KFold(3), n_jobs=1)
    (told,) = warnings_of(search, X, RARE)
    assert "split 1 lack class 1" in str(told.message) and "max_depth" in str(told.message)


def test_a_sample_of_halvings_that_lacks_a_class_points_to_min_resources():
    y = np.where(np.arange(90) % 15 == 0, 1, 2 * Y)
    options = {"cv": 3, "n_jobs": 1, "min_resources": 18, "random_state": 0}
    with pytest.raises(ValueError, match=r"lack class 1.* raise min_resources"):
        st.HalvingGridSearchCV(XGB, GRID, **options).fit(X, y)
    assert not warnings_of(st.HalvingGridSearchCV(LogisticRegression(), {}, **options), X, y)
