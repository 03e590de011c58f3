"""Brief shortcuts run on threads of the calling process."""

import os
import threading
import warnings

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
from shmtune.backends import head_start, local
from shmtune.engine.jobs import JobQueue
from shmtune.workers.process import PROCESSES

GRID = {"alpha": [0.01, 0.1, 1]}


@pytest.fixture(autouse=True)
def no_warm_workers_and_no_haste(monkeypatch):
    monkeypatch.setattr(local, "PATIENCE", 1000)  # however slow this machine is
    PROCESSES.close()


def is_on_threads(plan):
    return plan.head_start and local.ON_THREADS in plan.reasons


def searched(estimator, X, y):
    search = GridSearchCV(estimator, GRID, progress=False).fit(X, y)
    expected = model_selection.GridSearchCV(estimator, GRID).fit(X, y).cv_results_
    assert is_on_threads(search.plan_)
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], 1e-8)
    return search


def test_a_brief_search_starts_no_worker():
    search = searched(Ridge(), *table()())
    assert "begin in the calling process" in str(search.plan_)
    assert len(PROCESSES.idle) == 0


def test_asking_for_all_cores_is_no_demand_for_workers():
    assert GridSearchCV(Ridge(), GRID, n_jobs=-1).plan(*table()()).head_start


def test_warm_workers_are_not_made_to_load_the_kernels(monkeypatch):
    monkeypatch.setattr(PROCESSES, "idle", [None])
    assert is_on_threads(GridSearchCV(XGBRegressor(), {"max_depth": [1, 2]}).plan(*table()()))
    assert local.ON_STAND_IN in GridSearchCV(Ridge(), GRID).plan(*table()()).reasons


def test_a_brief_xgboost_search_runs_on_threads_and_leaves_the_caller_as_it_was():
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


def test_a_long_search_is_not_kept_on_threads():
    long = GridSearchCV(XGBRegressor(), {"n_estimators": [10**8]})
    many = GridSearchCV(Ridge(), GRID, cv=model_selection.ShuffleSplit(2000))
    assert not any(is_on_threads(search.plan(*table()())) for search in (long, many))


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
    assert is_on_threads(GridSearchCV(pipeline, known).plan(*table()()))
    assert not GridSearchCV(pipeline, [own, known]).plan(*table()()).head_start


@pytest.fixture
def stand_ins(monkeypatch):
    """Lists the stand-ins that searches get. No process joins them."""
    hired, hire = [], head_start.StandIn.hire
    monkeypatch.setattr(head_start.StandIn, "hire", lambda: hired.append(hire()) or hired[-1])
    monkeypatch.setattr(head_start, "FIRST_LOOK", 1000)
    for module in (head_start, local):
        monkeypatch.setattr(module, "WORKER_START", 1000)
    return hired


def test_threads_give_way_at_a_later_iteration_that_is_not_brief(monkeypatch, stand_ins):
    options = {"resource": "n_estimators", "min_resources": 1, "max_resources": 2, "cv": 2}
    search = HalvingGridSearchCV(XGBRegressor(), {"max_depth": [1, 2]}, factor=2, **options)
    answers = iter([True])  # for the plan
    monkeypatch.setattr(local, "is_brief", lambda *_: next(answers, False))
    assert "skipped" not in search.fit(*table()()).trials_["status"]
    assert is_on_threads(search.plan_)
    assert len(stand_ins) == 1


def test_a_shortcut_that_declines_leaves_its_fits_to_a_stand_in(stand_ins):
    search = searched(Lasso(), *table("timestamp")())
    assert "plain" in search.trials_["method"]
    assert (len(stand_ins), len(PROCESSES.idle)) == (1, 0)


def test_workers_take_over_a_search_that_turns_out_long_and_has_a_limit(monkeypatch):
    monkeypatch.setattr(local, "PATIENCE", 0)
    search = GridSearchCV(Ridge(), GRID, cv=2, memory_limit="1TB").fit(*table()())
    assert is_on_threads(search.plan_)
    assert set(search.trials_["status"]) == {"ok"}
    assert "worker 0" in search.memory_


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")
def test_a_thread_that_is_still_at_work_keeps_no_other_core_idle(monkeypatch):
    results, run = threading.Event(), head_start.BriefThread._run

    def last_long(thread, call):
        monkeypatch.setattr(local.LocalPool, "_is_still_brief", lambda _: False)
        thread._lasts = lambda: False
        if thread.index == 0:
            assert results.wait(60)
        return run(thread, call)

    def ended(queue, worker, *more, ended=JobQueue.ended):
        ended(queue, worker, *more)
        if not worker.in_caller:
            results.set()

    monkeypatch.setattr(head_start.BriefThread, "_run", last_long)
    monkeypatch.setattr(JobQueue, "ended", ended)
    monkeypatch.setattr(local, "count_threads", lambda *_: 2)
    monkeypatch.setattr(local, "WORKER_START", 0)
    assert set(searched(Ridge(), *table()()).trials_["status"]) == {"ok"}
    assert results.is_set()


@pytest.mark.parametrize(
    "options",
    [
        {"n_jobs": 2},
        {"fit_timeout": 60},
        {"scoring": make_scorer(lambda y, predicted: 0.0)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_searches_begin_on_workers(options):
    assert not GridSearchCV(Ridge(), GRID, **options).plan(*table()()).head_start
