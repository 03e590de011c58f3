"""With early stopping, `best_params_` builds the winner, and `cv_results_` keeps the proposals."""

import json
import pickle
import warnings

import numpy as np
import pytest
from commands import orders, shmtune
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import shmtune as st

X, y = make_regression(240, 4, noise=60, random_state=0)
OPTIONS = {"cv": 2, "n_jobs": 1, "early_stopping_rounds": 3, "shortcuts": False}
RATES = {"learning_rate": [0.3, 0.5]}
BY_ROUNDS = {"resource": "n_estimators", "min_resources": 100, "max_resources": 300}
QUIET = {"verbose": -1, "n_jobs": 1}


def assert_builds_the_winner(search):
    built = clone(search.estimator).set_params(**search.best_params_)
    assert repr(built) == repr(search.best_estimator_)
    assert_array_equal(built.fit(X, y).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (st.GridSearchCV, {}),
        (st.GridSearchCV, {"racing": True}),
        (st.RandomizedSearchCV, {"n_iter": 2}),
        (st.BayesSearchCV, {}),
        (st.HalvingGridSearchCV, {"factor": 2}),
        (st.HalvingGridSearchCV, {"factor": 2, **BY_ROUNDS}),
        (st.HalvingRandomSearchCV, {"n_candidates": 2, **BY_ROUNDS}),
        (st.HyperbandSearchCV, {"min_resources": 80}),
        (st.HyperbandSearchCV, BY_ROUNDS),
    ],
)
def test_every_strategy_gives_the_rounds_of_the_refit(kind, options):
    space = RATES if "resource" in options else RATES | {"n_estimators": [300]}
    search = kind(XGBRegressor(max_depth=2, n_jobs=1), space, **OPTIONS, **options).fit(X, y)
    assert search.best_params_["n_estimators"] < 60
    assert min(params["n_estimators"] for params in search.cv_results_["params"]) >= 100
    assert_builds_the_winner(search)


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(early_stopping_rounds=1, n_jobs=1),
        LGBMRegressor(num_iterations=90, early_stopping_rounds=1, **QUIET),
        HistGradientBoostingRegressor(early_stopping=True, n_iter_no_change=1, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:Found `num_iterations`")
def test_a_model_that_the_space_puts_into_nested_pipelines_gets_its_own_names(model):
    whole = make_pipeline(StandardScaler(), Pipeline([("model", XGBRegressor())]))
    space = {"pipeline__model": [clone(model)], "pipeline__model__learning_rate": [0.3]}
    search = st.GridSearchCV(whole, space, **OPTIONS).fit(X, y)
    assert search.cv_results_["params"][0].keys() == space.keys()
    unfitted = clone(search).set_params(refit=False).fit(X, y)
    assert repr(unfitted.best_params_) == repr(search.best_params_)
    assert_builds_the_winner(search)


@pytest.mark.parametrize("more", [(), ("--validation", "other.csv")])
def test_the_command_lines_best_params_are_those_of_its_model(tmp_path, more):
    for seed, name in enumerate(("t.csv", "other.csv")):
        orders(seed=seed).to_csv(tmp_path / name, index=False)
    (tmp_path / "space.json").write_text('{"max_depth": [2]}')
    argv = ("--target", "paid", "--space", "space.json", "--workers", 1, "--json")
    told = json.loads(shmtune(tmp_path, "run", "t.csv", *argv, *more).out)
    model = pickle.loads((tmp_path / "t-tuned/model.pkl").read_bytes())
    n_rounds = model.estimator_.get_booster().num_boosted_rounds()
    assert told["best"]["params"] == {"max_depth": 2, "n_estimators": n_rounds}
    assert told["candidates"][0]["params"]["n_estimators"] == 2000 > n_rounds


class Mended(LGBMClassifier):
    """LightGBM's classifier with its bug 7400 fixed: it encodes `eval_y` as it does `y`."""

    def fit(self, X, y, eval_y=None, **params):
        if eval_y is not None:
            codes = {label: code for code, label in enumerate(np.unique(y))}
            params["eval_y"] = np.array([codes[label] for label in eval_y])
        return super().fit(X, y, **params)


@pytest.mark.parametrize("kind", [LGBMClassifier, Mended])
@pytest.mark.parametrize("names", [["a", "b", "c"], [1, 2, 3], [-1, 0, 1], [0.0, 1.0, 2.0]])
def test_lightgbm_stops_at_the_same_round_whatever_the_classes_are_called(kind, names):
    rows, codes = make_classification(300, n_informative=4, n_classes=3, random_state=0)

    def trials(model, labels):
        search = st.GridSearchCV(model, {}, error_score="raise", refit=False, **OPTIONS)
        found = search.fit(rows, labels).trials_
        return found["n_rounds"], found["test_score"]

    expected = trials(LGBMClassifier(**QUIET), codes)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*deprecated")
        assert_array_equal(trials(kind(**QUIET), np.array(names)[codes]), expected)
    assert expected[0].min() > 3
