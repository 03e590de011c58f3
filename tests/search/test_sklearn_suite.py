"""scikit-learn's own tests and checks, run on our classes."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

import shmtune


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("name", "n_tests"), [("search", 115), ("successive_halving", 90)])
def test_the_shipped_search_tests_pass(tmp_path, name, n_tests):
    module = f"sklearn.model_selection.tests.test_{name}"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap_searches", "--pyargs", module]
    command += ["-p", "no:cacheprovider", "--disable-warnings", "--tb=short"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > n_tests


@pytest.mark.parametrize(
    ("kind", "estimator", "grid"),
    [
        ("GridSearchCV", Ridge(), {"alpha": [0.1, 1.0]}),
        ("RandomizedSearchCV", LogisticRegression(), {"C": [0.1, 1.0]}),
    ],
)
def test_check_estimator_passes_as_it_does_for_scikit_learn(kind, estimator, grid):
    def failed(module):
        search = getattr(module, kind)(estimator, grid, cv=2, error_score="raise")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = check_estimator(search, on_fail=None, on_skip=None)
        assert len(results) > 40
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    ours, theirs = failed(shmtune), failed(model_selection)
    assert {name: error for name, error in ours.items() if name not in theirs} == {}


@pytest.mark.parametrize(
    "search",
    [
        shmtune.BayesSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, random_state=0),
        shmtune.HyperbandSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, random_state=0),
    ],
    ids=lambda search: type(search).__name__,
)
def test_our_own_searches_pass_the_checks_that_a_random_search_passes(search):
    def failed(search):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            search.set_params(cv=2, error_score="raise", n_jobs=1)
            results = check_estimator(search, on_fail=None, on_skip=None)
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    theirs = failed(model_selection.RandomizedSearchCV(Ridge(), {"alpha": [0.1, 1.0]}))
    assert {name: error for name, error in failed(search).items() if name not in theirs} == {}
