"""No test here reads a clock: a fit that hangs for ever shows that the budget ended the search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from troubles import Trouble, table
from xgboost import XGBRegressor

from shmtune import BayesSearchCV, GridSearchCV, HalvingGridSearchCV, HyperbandSearchCV

KINDS = [GridSearchCV, HalvingGridSearchCV, HyperbandSearchCV, BayesSearchCV]


@pytest.mark.parametrize("options", [{}, {"n_jobs": 1}, {"racing": True}], ids=str)
def test_the_budget_stops_a_fit_that_never_returns(options):
    grid = {"act": [None, "hang", "hang"]}
    search = GridSearchCV(Trouble(), grid, cv=3, time_budget=0.5, **options).fit(*table())
    assert list(search.trials_["status"]) == ["ok"] * 3 + ["skipped"] * 6
    assert search.best_params_ == {"act": None}
    assert search.best_estimator_.mean_ == table()[0].mean()


@pytest.mark.parametrize("kind", KINDS)
def test_one_candidate_finishes_however_small_the_budget(kind):
    space = {"value": list(range(200))}
    search = kind(Trouble(seconds=0.05), space, cv=3, time_budget=1e-6).fit(*table(200))
    assert np.isfinite(search.best_score_)
    assert 3 <= (search.trials_["status"] == "ok").sum() < 30


@pytest.mark.parametrize("racing", [False, True])
def test_a_short_candidate_does_not_wait_for_the_long_one_that_shares_its_rounds(racing):
    grid = {"n_estimators": [10**9, 2]}
    search = GridSearchCV(XGBRegressor(), grid, time_budget=0.1, racing=racing).fit(*table())
    assert search.best_params_ == {"n_estimators": 2}


def test_a_shortcut_goes_before_a_plain_fit_of_unknown_cost():
    grid = [{"booster": ["dart"], "n_estimators": [10**9]}, {"n_estimators": [2]}]
    search = GridSearchCV(XGBRegressor(), grid, time_budget=0.1).fit(*table())
    assert search.best_params_ == {"n_estimators": 2}


@pytest.mark.parametrize("error_score", [np.nan, -9])
def test_a_candidate_that_fails_is_not_the_one_that_finishes(error_score):
    grid = {"act": ["raise", None]}
    with pytest.warns(Warning, match="fits failed"):
        options = {"time_budget": 1e-6, "error_score": error_score, "n_jobs": 1}
        search = GridSearchCV(Trouble(seconds=0.05), grid, **options).fit(*table())
    assert search.best_params_ == {"act": None}


def test_a_late_search_whose_fits_all_fail_gives_up():
    search = BayesSearchCV(Trouble("raise"), {"value": range(10**5)}, n_iter=10**5, time_budget=0.1)
    with pytest.raises(ValueError, match="fits failed"):
        search.fit(*table())
    assert len(search.cv_results_["params"]) < 1000


def test_a_budget_that_is_not_used_up_changes_nothing():
    grid = {"alpha": [0.1, 1, 10]}
    free, bound = (GridSearchCV(Ridge(), grid, time_budget=b).fit(*table()) for b in (None, 100))
    # The first candidate is fitted alone, which differs from the shortcut by rounding.
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (free, bound)), 1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("budget", [0, -1, "1m", np.nan])
def test_a_budget_must_be_a_positive_number(kind, budget):
    with pytest.raises(ValueError, match="'time_budget' parameter"):
        kind(Trouble("hang"), {"value": [0]}, time_budget=budget).fit(*table())
