import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.stats import ttest_rel
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import GridSearchCV, HalvingGridSearchCV, RandomizedSearchCV, default_space
from shmtune.search.paired_test import LEVEL, beaten
from shmtune.search.reporting_checkpoint import history_in

X, y = make_classification(600, n_informative=8, random_state=0)
GRID = {"max_depth": [1, 2, 3, 5, 8], "min_samples_leaf": [1, 10, 100]}


def trees(**options):
    return GridSearchCV(DecisionTreeClassifier(random_state=0), GRID, cv=8, **options).fit(X, y)


@settings(derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 10))
def test_of_two_candidates_it_is_a_paired_t_test(seed, n_splits):
    scores = np.random.default_rng(seed).normal([[1], [0]], size=(2, n_splits))
    behind = int(scores.mean(axis=1).argmin())
    test = ttest_rel(scores[1 - behind], scores[behind], alternative="greater")
    assert beaten(dict(enumerate(scores.tolist())), 1) == [behind] * int(test.pvalue < LEVEL)


def test_two_equal_differences_prove_nothing():
    assert beaten({0: [0.75, 0.5], 1: [0.5, 0.25]}, 1) == []


def test_ties_and_the_best_few_stay_and_failures_go():
    scores = {0: [9, 9, 9], 1: [5, 5, 5], 2: [5, 5, 5], 3: [1, 1, 1], 4: [np.nan, 9, 9]}
    assert beaten(scores, 1) == [4, 1, 2, 3]
    assert beaten(scores, 2) == [4, 3]
    assert beaten({0: [np.nan] * 3, 1: [np.nan] * 3}, 1) == []
    assert beaten({0: [0, 0, 0], 1: [-np.inf, 0, 0]}, 1) == [1]


def test_racing_keeps_the_winner_and_the_scores_and_saves_fits():
    heard = []
    full, raced = trees(), trees(racing=True, on_result=heard.append)
    ran = raced.trials_["status"] == "ok"
    assert set(raced.trials_["status"]) == {"ok", "pruned"}
    assert ran.mean() < 0.8
    assert_array_equal(raced.trials_["test_score"][ran], full.trials_["test_score"][ran])
    assert (raced.best_index_, raced.best_score_) == (full.best_index_, full.best_score_)
    finished = ran.reshape(-1, 8).all(axis=1)
    assert_array_equal(np.isfinite(raced.cv_results_["mean_test_score"]), finished)
    assert sorted(result.index for result in heard) == list(np.flatnonzero(finished))


@pytest.mark.parametrize("budget", [None, 1000])
def test_the_outcome_does_not_depend_on_the_workers(budget):
    one, three = (trees(racing=True, n_jobs=n, time_budget=budget).trials_ for n in (1, 3))
    assert "pruned" in one["status"]
    assert_array_equal(one["status"], three["status"])


def test_a_pruned_candidate_never_wins_even_by_a_callable_refit():
    search = trees(racing=True, refit=lambda results: int(np.argmin(results["mean_test_score"])))
    assert np.isfinite(search.cv_results_["mean_test_score"][search.best_index_])


def test_an_error_score_does_not_stand_in_for_pruned_fits():
    search = GridSearchCV(Trouble(), {"value": [0, 1]}, cv=6, racing=True, error_score=9)
    assert search.fit(*table()).best_params_ == {"value": 1}
    assert np.isnan(search.cv_results_["mean_test_score"][0])


class Fickle(Trouble):
    """Those in `folder` fail, or score NaN, on the last split."""

    def fit(self, X, y):
        self.doomed_ = self.value in self.folder and y.max() < 19
        if self.doomed_ and self.seconds:
            raise ZeroDivisionError
        return super().fit(X, y)

    def score(self, X, y):
        return np.nan if self.doomed_ else super().score(X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"n_jobs": 1, "error_score": -99}, {"time_budget": 1000}], ids=str
)
@pytest.mark.parametrize("raises", [0, 1e-9])
def test_those_beaten_by_a_leader_that_later_fails_race_again(raises, options):
    model, grid = Fickle(folder=(4, 5), seconds=raises), {"value": [5, 4, 3, 2, 1]}
    search = GridSearchCV(model, grid, cv=6, racing=True, **options).fit(*table())
    assert search.best_params_ == {"value": 3}
    assert list(search.trials_["status"][-12:]) == (["ok"] * 3 + ["pruned"] * 3) * 2


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoints_report_forgets_the_prunings_that_were_taken_back(tmp_path):
    options = {"cv": 6, "racing": True, "n_jobs": 1, "checkpoint": tmp_path / "race.db"}
    search = GridSearchCV(Fickle(folder=(5,)), {"value": [5, 3, 1]}, **options).fit(*table())
    assert sorted(history_in(tmp_path / "race.db").fits.status) == sorted(search.trials_["status"])


def test_a_resumed_race_ends_as_an_unbroken_one(tmp_path):
    options = {"racing": True, "checkpoint": tmp_path / "race.db"}
    assert "skipped" in trees(on_result=lambda _: True, n_jobs=1, **options).trials_["status"]
    resumed = trees(**options).trials_
    assert "resumed" in resumed["method"]
    assert_array_equal(resumed["test_score"], trees(racing=True).trials_["test_score"])


def test_racing_in_halving_leaves_enough_survivors():
    space = {"value": list(range(27))}
    search = HalvingGridSearchCV(Trouble(), space, cv=6, racing=True, random_state=0)
    trials = search.fit(*table(900)).trials_
    first = (trials["status"][trials["iter"] == 0] == "ok").reshape(27, 6).all(axis=1)
    assert list(np.flatnonzero(first)) == list(range(18, 27))
    assert search.best_params_ == {"value": 26}


def test_racing_xgboost_on_a_real_table_halves_the_fits(real_table):
    X, y = (each[:4000] for each in real_table("adult"))
    space = default_space(XGBClassifier()) | {"n_estimators": [20, 40]}
    cv = StratifiedKFold(10, shuffle=True, random_state=0)
    options = {"n_iter": 30, "cv": cv, "scoring": "neg_log_loss", "random_state": 0}
    full, raced = (
        RandomizedSearchCV(XGBClassifier(), space, racing=racing, refit=False, **options).fit(X, y)
        for racing in (False, True)
    )
    assert (raced.trials_["status"] == "ok").mean() < 0.5
    assert raced.best_score_ >= full.best_score_ - 5e-4
