"""Searches over `LogisticRegression`: what they share, which solver they use, and their refit."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from logistic_problems import assert_same_model, both_penalties, counting_warnings, penalty, rows_of
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import shmtune
from shmtune.backends.local import ON_THREADS
from shmtune.folds.fitting import Builder
from shmtune.logistic import fitting, own, probe
from shmtune.logistic.sklearn_private import HAS_MULTI_CLASS
from shmtune.logistic.table import Problem, read_table
from shmtune.records import no_progress
from shmtune.shortcuts.logistic import fit
from shmtune.shortcuts.logistic.refit import refit
from shmtune.workers.process import PROCESSES

X, Y = rows_of(0, "sparse")
SEEDED = LogisticRegression(random_state=0, max_iter=40)
GRID = {"C": [0.1, 1, 10], **both_penalties(), "solver": ["saga", "liblinear"]}
SPELT = "penalty" in SEEDED.get_params()

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """Makes the kernels free to load, and counts the runs of our solvers and of the estimator's."""
    counts, solve, fit_copy = Counter(), fitting.solve, own.fit_copy

    def ours(problem, paths, *rest):
        counts["ours"] += len(paths) * (problem.model.max_iter != 10_000)  # as in the probe
        return solve(problem, paths, *rest)

    def theirs(model, *rest):
        counts["own"] += model.max_iter != 10_000
        return fit_copy(model, *rest)

    monkeypatch.setattr(fit, "loading_seconds", lambda: 0.0)
    monkeypatch.setattr(fitting, "solve", ours)
    monkeypatch.setattr(own, "fit_copy", theirs)
    with threadpool_limits(1):
        yield counts


def searched(model, grid, library=shmtune, **options):
    options = {"cv": 2, "scoring": "neg_log_loss", "refit": False, "n_jobs": 1} | options
    quiet = {"progress": False} if library is shmtune else {}
    return library.GridSearchCV(model, grid, **options, **quiet).fit(X, Y)


def scores(search):
    return [search.cv_results_[f"split{split}_test_score"] for split in range(2)]


def assert_as_sklearn(model, grid, **options):
    with counting_warnings() as warned:
        ours = searched(model, grid, **options)
    with counting_warnings() as expected:
        theirs = searched(model, grid, model_selection)
    assert_array_equal(scores(ours), scores(theirs))
    assert all("logistic" in method for method in ours.trials_["method"])
    return warned, expected


@pytest.mark.parametrize("solver", ["lbfgs", "saga", "liblinear", "newton-cg", "newton-cholesky"])
def test_one_run_serves_every_max_iter_and_each_fit_warns(solver, runs):
    model = clone(SEEDED).set_params(solver=solver, tol=1e-3)
    probe.agrees(Problem(read_table(X, Y), None, model))  # liblinear itself may be deprecated
    warned, expected = assert_as_sklearn(model, {"max_iter": [2, 3000, 4000, 5000]})
    assert warned == expected
    assert +runs == ({"own": 4} if solver.startswith("newton") else {"ours": 2})


@pytest.mark.skipif(not SPELT, reason="this scikit-learn has no penalty")
def test_both_spellings_of_a_penalty_share_a_run_and_keep_their_warnings(runs):
    penalties = ["l1", "l2", "elasticnet", None, *["deprecated"] * (not HAS_MULTI_CLASS)]
    grid = {"penalty": penalties, "l1_ratio": [0, 0.5, 1]}
    warned, expected = assert_as_sklearn(clone(SEEDED).set_params(solver="saga"), grid)
    assert warned == expected
    assert +runs == {"ours": 2 * 4}


@pytest.mark.skipif(not SPELT, reason="this scikit-learn has no penalty")
@pytest.mark.filterwarnings("ignore")
def test_the_plan_says_that_c_does_nothing_without_a_penalty():
    search = searched(SEEDED, {"penalty": ["l2", None], "C": [0.1, 1, 10]})
    assert "C does nothing while penalty is None" in str(search.plan_)


@pytest.mark.skipif(not HAS_MULTI_CLASS, reason="this scikit-learn has no multi_class")
def test_each_value_of_multi_class_gets_its_own_model_and_warning(runs):
    grid = {"multi_class": ["deprecated", "auto", "ovr", "multinomial"], "max_iter": [200, 300]}
    warned, expected = assert_as_sklearn(SEEDED, grid)
    assert warned == expected
    assert +runs == {"ours": 6, "own": 2}


@pytest.mark.skipif(SPELT, reason="this scikit-learn has no alpha")
def test_alpha_and_the_automatic_solver_are_served(runs):
    grid = {"alpha": [0.5, 2], "l1_ratio": [0, 0.5], "max_iter": [300, 400]}
    warned, expected = assert_as_sklearn(SEEDED, grid)
    assert warned == expected
    assert +runs == {"ours": 4, "own": 4}


def test_spare_cores_do_not_become_a_deprecated_n_jobs():
    assert vars(Builder(SEEDED).build({}, n_threads=4)).get("n_jobs") is None


@pytest.mark.parametrize("load", [0.0, np.inf], ids=["kernels", "own solver"])
def test_liblinear_on_threads_draws_as_it_does_alone(load, monkeypatch):
    monkeypatch.setattr(fit, "loading_seconds", lambda: load)
    monkeypatch.setattr(PROCESSES, "idle", [])
    grid = {"solver": ["liblinear"], "C": [99], "random_state": range(8)}
    assert_as_sklearn(clone(SEEDED).set_params(**penalty(1)), grid, n_jobs=None)


@pytest.mark.parametrize(
    ("model", "prefix"),
    [
        (SEEDED, ""),
        (make_pipeline(StandardScaler(), SEEDED), "logisticregression__"),
        (OneVsRestClassifier(SEEDED), "estimator__"),
    ],
)
def test_a_solver_that_sets_warning_filters_shares_no_process(model, prefix, monkeypatch):
    monkeypatch.setattr(PROCESSES, "idle", [])

    def is_on_threads(*solvers):
        grid = {f"{prefix}solver": solvers, f"{prefix}C": GRID["C"]}
        return ON_THREADS in shmtune.GridSearchCV(model, grid, cv=2).plan(X.toarray(), Y).reasons

    assert is_on_threads("lbfgs", "newton-cg")
    assert not is_on_threads("lbfgs", "newton-cholesky")
    assert not is_on_threads("newton-cholesky", "lbfgs")


def test_a_build_that_fails_the_probe_gets_the_estimators_own_solver(runs, monkeypatch):
    monkeypatch.setattr(probe, "agrees", lambda problem: False)
    assert_as_sklearn(SEEDED, GRID)
    assert runs["own"] and not runs["ours"]


def test_a_brief_search_does_not_wait_for_the_compiler(runs, uncompiled):
    assert_as_sklearn(SEEDED, GRID)
    assert +runs == {"own": 24}
    assert set(uncompiled) == {"shmtune.logistic.loading"}


def test_unseeded_scores_follow_the_global_seed_whichever_solver_runs(runs, monkeypatch):
    model, grid = LogisticRegression(solver="saga", max_iter=3), {"C": [1, 1, 2]}
    np.random.seed(0)
    first, second = scores(searched(model, grid)), scores(searched(model, grid))
    monkeypatch.setattr(fit, "loading_seconds", lambda: np.inf)
    np.random.seed(0)
    assert_array_equal(scores(searched(model, grid)), first)
    assert runs["ours"] and runs["own"]
    assert first[0][0] != first[0][1] and first[0][0] != second[0][0]


def test_a_scorer_gets_the_model_of_a_plain_fit():
    frame, names = pd.DataFrame(X.toarray()).add_prefix("x"), np.array(["no", "yes"])[Y]
    rows = np.arange(100)

    def scorer(model, *_):
        assert_same_model(model, clone(model).fit(frame.iloc[rows], names[rows]))
        return 1.0

    options = {"scoring": scorer, "cv": [(rows, rows)], "n_jobs": 1, "error_score": "raise"}
    grid = [GRID, {"solver": ["lbfgs", "newton-cg"]}]
    search = shmtune.GridSearchCV(SEEDED, grid, progress=False, **options).fit(frame, names)
    assert set(search.trials_["method"]) == {"logistic"}


@pytest.mark.parametrize("solver", ["saga", "liblinear"])
@pytest.mark.parametrize("seeded", ["number", "generator", "globally"])
def test_the_refit_equals_the_estimators_own_and_draws_as_much(solver, seeded, runs):
    outcomes, weights = [], 1.0 + np.arange(len(Y)) % 3
    for is_ours in (True, False):
        np.random.seed(5)
        generator = np.random.RandomState(5)
        state = {"number": 5, "generator": generator, "globally": None}[seeded]
        model = LogisticRegression(solver=solver, **penalty(1), random_state=state)
        if is_ours:
            refit(model, X, Y, {"sample_weight": weights}, 1, no_progress)
        else:
            model.fit(X, Y, weights)
        outcomes.append((model, (np.random.random(), generator.random())))
    assert_same_model(outcomes[0][0], outcomes[1][0])
    assert outcomes[0][1] == outcomes[1][1]
    assert +runs == {"ours": 1}


def test_the_winner_is_refitted_on_the_kernels(runs):
    best = searched(SEEDED, GRID, refit=True).best_estimator_
    assert +runs == {"ours": 25}
    assert_same_model(best, clone(best).fit(X, Y))


def test_a_tiny_search_does_not_load_numba():
    script = f"""
import sys, shmtune
from sklearn import datasets, linear_model
model = linear_model.LogisticRegression(max_iter=5)
search = shmtune.GridSearchCV(model, {GRID}, cv=2, n_jobs=1, progress=False)
X, y = datasets.load_iris(return_X_y=True)
assert set(search.fit(X, y > 0).trials_["method"]) == {{"logistic"}}
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)
