import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from leaks import eventually
from numpy.testing import assert_allclose
from shortcut_cases import table
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics import make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from threadpoolctl import threadpool_info
from troubles import Trouble
from xgboost import XGBRegressor

from shmtune import GridSearchCV, HalvingGridSearchCV
from shmtune.backends import local
from shmtune.workers.process import PROCESSES

GRID = {"alpha": [0.01, 0.1, 1]}


@pytest.fixture(autouse=True)
def no_warm_workers():
    PROCESSES.close()


def searched(estimator, X, y):
    search = GridSearchCV(estimator, GRID, progress=False).fit(X, y)
    expected = model_selection.GridSearchCV(estimator, GRID).fit(X, y).cv_results_
    assert search.plan_.head_start
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], 1e-8)
    return search


def test_a_brief_search_starts_no_worker():
    search = searched(Ridge(), *table()())
    assert "begin in the calling process" in str(search.plan_)
    assert len(PROCESSES.idle) == 0


def test_asking_for_all_cores_is_no_demand_for_workers():
    assert GridSearchCV(Ridge(), GRID, n_jobs=-1).plan(*table()()).head_start


def test_only_settings_that_threads_would_lack_rule_a_head_start_out():
    search = GridSearchCV(Ridge(), GRID)
    with pd.option_context("compute.use_bottleneck", False):
        assert search.plan(*table()()).head_start
    with np.errstate(all="raise"):
        assert not search.plan(*table()()).head_start


def test_a_brief_xgboost_search_runs_on_threads_and_leaves_the_caller_as_it_was(monkeypatch):
    monkeypatch.setattr(local, "PATIENCE", 1000)  # the kernels may have to compile
    X, y = table()()
    grid = {"max_depth": [2, 3, 4], "n_estimators": [5, 10]}
    expected = model_selection.GridSearchCV(XGBRegressor(n_jobs=1), grid).fit(X, y).cv_results_
    before = list(warnings.filters), threadpool_info()
    search = GridSearchCV(XGBRegressor(), grid, refit=False).fit(X, y)
    assert set(search.trials_["method"]) == {"booster"}
    assert len(PROCESSES.idle) == 0
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], 1e-8)
    assert (warnings.filters, threadpool_info()) == before


def test_on_result_ends_a_head_start_and_its_threads():
    before = threading.active_count()
    search = GridSearchCV(XGBRegressor(), {"max_depth": range(1, 9)}, on_result=lambda _: True)
    assert "skipped" in search.fit(*table()()).trials_["status"]
    assert search.plan_.head_start
    PROCESSES.close()
    assert eventually(lambda: threading.active_count() <= before)


def test_a_long_xgboost_search_begins_on_workers():
    assert not GridSearchCV(XGBRegressor(), {"n_estimators": [10**8]}).plan(*table()()).head_start


@pytest.mark.parametrize(
    ("last", "grid"),
    [(XGBRegressor(), {"last__max_depth": [1, 2]}), (Ridge(), {"last__alpha": GRID["alpha"]})],
)
def test_a_transformer_of_the_users_begins_on_workers(last, grid):
    pipeline = Pipeline([("own", FunctionTransformer(lambda X: X)), ("last", last)])
    plan = GridSearchCV(pipeline, grid).plan(*table()())
    assert list(plan.shortcuts) in (["pipeline+booster"], ["pipeline+ridge"])
    assert not plan.head_start


def test_an_estimator_of_the_users_is_not_hidden_by_an_equal_step_on_another_branch():
    pipeline = Pipeline([("first", None), ("pca", PCA()), ("last", GaussianNB())])
    fork = {"pca__n_components": [2, 3]}
    own = {"first": [StandardScaler()], "last": [Trouble()], "last__value": [0, 1], **fork}
    known = {"first": [MinMaxScaler()], "last__var_smoothing": [1e-9, 1e-8], **fork}
    assert GridSearchCV(pipeline, known).plan(*table()()).head_start
    assert not GridSearchCV(pipeline, [own, known]).plan(*table()()).head_start


def test_workers_take_over_for_a_later_iteration_that_is_not_brief(monkeypatch):
    monkeypatch.setattr(local, "PATIENCE", 1000)
    options = {"resource": "n_estimators", "min_resources": 1, "max_resources": 2, "cv": 2}
    search = HalvingGridSearchCV(XGBRegressor(), {"max_depth": [1, 2]}, factor=2, **options)
    answers = iter([True])  # for the plan
    monkeypatch.setattr(local, "is_brief", lambda *_: next(answers, False))
    assert "skipped" not in search.fit(*table()()).trials_["status"]
    assert search.plan_.head_start
    assert len(PROCESSES.idle) > 0


def test_workers_take_over_when_a_shortcut_declines():
    search = searched(Lasso(), *table("timestamp")())
    assert "plain" in search.trials_["method"]
    assert len(PROCESSES.idle) > 0


def test_workers_take_over_a_search_that_turns_out_long(monkeypatch):
    monkeypatch.setattr(local, "PATIENCE", 0.002)
    searched(Ridge(), *table()())
    assert len(PROCESSES.idle) > 0


@pytest.mark.parametrize(
    "options",
    [
        {"n_jobs": 2},
        {"fit_timeout": 60},
        {"shortcuts": False},
        {"cv": model_selection.ShuffleSplit(2000)},
        {"scoring": make_scorer(lambda y, predicted: 0.0)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_searches_begin_on_workers(options):
    assert not GridSearchCV(Ridge(), GRID, **options).plan(*table()()).head_start
