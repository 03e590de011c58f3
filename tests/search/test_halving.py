import os
import pickle

import numpy as np
import pytest
from comparing import assert_same_results, both
from numpy.testing import assert_array_equal
from scipy.stats import uniform
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import HalvingGridSearchCV, HalvingRandomSearchCV
from shmtune.workers.process import PROCESSES

X, y = make_classification(400, n_informative=6, random_state=0)
TREE = DecisionTreeClassifier(random_state=0)
GRID = {"max_depth": [1, 2, 3, 5], "min_samples_leaf": [1, 5, 20]}
ROUNDS = {"resource": "n_estimators", "max_resources": 18, "min_resources": 2, "cv": 3}
ATTRIBUTES = "n_resources_", "n_candidates_", "n_iterations_", "n_remaining_candidates_"


class WhereAmI(Trouble):
    """Predicts the process that fitted it, but not in the first iteration, which must repeat."""

    def fit(self, X, y):
        self.pid_ = os.getpid() if self.seconds > 1 else 0
        return self

    def predict(self, X):
        return np.full(len(X), self.pid_)


@pytest.mark.parametrize(
    ("kind", "estimator", "space", "options"),
    [
        ("Grid", TREE, GRID, {}),
        ("Grid", TREE, GRID, {"factor": 2, "aggressive_elimination": True, "max_resources": 90}),
        ("Random", TREE, {"ccp_alpha": uniform(0, 0.1)}, {}),
        ("Grid", RandomForestClassifier(random_state=0), GRID, ROUNDS),
        ("Grid", XGBClassifier(subsample=0.7), {"max_depth": range(1, 10)}, ROUNDS),
    ],
)
def test_halving_equals_scikit_learns(kind, estimator, space, options):
    kind = f"Halving{kind}SearchCV"
    ours, theirs = both(estimator, space, X, y, kind=kind, random_state=0, **options)
    assert_same_results(ours, theirs)
    for name in (*ATTRIBUTES, "best_params_", "best_score_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert hasattr(ours, "all_cv_results_") == hasattr(theirs, "all_cv_results_")
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert list(np.bincount(ours.trials_["iter"]) // ours.n_splits_) == ours.n_candidates_


@pytest.mark.parametrize(("n_results", "iteration"), [(2, 0), (9, 0), (11, 0), (12, 1)])
def test_a_search_that_ends_early_picks_from_its_last_finished_iteration(n_results, iteration):
    heard = []

    def enough(result):
        heard.append(result)
        return len(heard) == n_results

    search = HalvingGridSearchCV(Trouble(), {"value": range(9)}, on_result=enough, n_jobs=1)
    results = search.fit(*table(300)).cv_results_
    assert results["iter"][search.best_index_] == iteration
    assert search.best_params_ == results["params"][search.best_index_]
    assert search.best_params_ == {"value": min(n_results - 1, 8)}
    assert search.best_estimator_.value == search.best_params_["value"]


def test_an_unseeded_search_resumes(tmp_path):
    def run():
        space = {"alpha": uniform(0, 9)}
        return HalvingRandomSearchCV(Ridge(), space, checkpoint=tmp_path / "a.db").fit(*table(200))

    first, again = run(), run()
    assert set(again.trials_["method"]) == {"resumed"}
    assert (again.best_params_, again.random_state) == (first.best_params_, None)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_after_an_iteration_from_the_checkpoint_fits_still_get_their_workers(n_jobs, tmp_path):
    def run(**options):
        options |= {"resource": "seconds", "min_resources": 1, "max_resources": 3, "cv": 2}
        options |= {"scoring": "neg_max_error", "checkpoint": tmp_path / "a.db"}
        search = HalvingGridSearchCV(WhereAmI(), {"value": range(6)}, **options)
        return search.fit(table()[0], np.zeros(20))

    run(n_jobs=1, on_result=lambda result: result.index == 5)
    PROCESSES.close()  # so that a head start is possible
    search = run(n_jobs=n_jobs)
    later = search.trials_["iter"] == 1
    assert set(search.trials_["method"][~later]) == {"resumed"}
    assert -os.getpid() not in search.trials_["test_score"][later]
    assert search.plan_.n_workers == 2 or n_jobs is None


def test_the_plan_numbers_candidates_as_the_trials_do():
    search = HalvingGridSearchCV(TREE, GRID, n_jobs=1).fit(X, y)
    assert search.plan_.shortcuts == {"trees": list(range(sum(search.n_candidates_)))}


def test_a_plan_leaves_the_search_unfitted():
    search = HalvingGridSearchCV(XGBClassifier(), {"max_depth": [1, 2, 3]}, **ROUNDS)
    before = dict(vars(search))
    assert search.plan(X, y).shortcuts == {"booster": [0, 1, 2]}
    assert vars(search) == before


def test_a_resource_that_the_estimator_lacks_is_refused():
    with pytest.raises(ValueError, match="Cannot use resource=n_estimators"):
        HalvingGridSearchCV(Trouble("hang"), {"value": [1]}, **ROUNDS).fit(X, y)
