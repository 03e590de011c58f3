"""Searches that are too large are refused before they are listed; large spaces are drawn from."""

import pytest
from scipy.stats import uniform
from sklearn.base import BaseEstimator
from troubles import table

import shmtune as st


class Wide(BaseEstimator):
    def __init__(self, a=0, b=0, c=0, rounds=1):
        self.a, self.b, self.c, self.rounds = a, b, c, rounds

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return self.a


CUBE, VAST = (dict.fromkeys("abc", range(size)) for size in (1000, 10**9))
DRAWN = {"a": uniform()}
ROUNDS = {"resource": "rounds", "min_resources": 1, "max_resources": 10**9}


@pytest.mark.parametrize("method", ["fit", "plan"])
@pytest.mark.parametrize(
    ("kind", "space", "options", "advice"),
    [
        (st.GridSearchCV, VAST, {}, "RandomizedSearchCV"),
        (st.HalvingGridSearchCV, CUBE, {}, "HalvingRandomSearchCV"),
        (st.HalvingGridSearchCV, VAST, ROUNDS, "HalvingRandomSearchCV"),
        (st.HalvingRandomSearchCV, DRAWN, {"n_candidates": 10**9}, "n_candidates"),
        (st.HalvingRandomSearchCV, CUBE, {"n_candidates": 10**30}, "n_candidates"),
        (st.HalvingRandomSearchCV, DRAWN, ROUNDS, "n_candidates"),
        (st.RandomizedSearchCV, DRAWN, {"n_iter": 10**30}, "n_iter"),
        (st.RandomizedSearchCV, VAST, {"n_iter": 10**9}, "n_iter"),
        (st.HyperbandSearchCV, DRAWN, ROUNDS, "min_resources"),
        (st.HyperbandSearchCV, VAST, ROUNDS | {"factor": 1 + 1e-9}, "factor"),
        (st.BayesSearchCV, VAST, {"n_iter": 10**9}, "n_iter"),
    ],
)
def test_too_many_fits_are_refused(kind, space, options, advice, method):
    with pytest.raises(ValueError, match=f"the limit is 10,000,000.*{advice}"):
        getattr(kind(Wide(), space, cv=2, **options), method)(*table())


@pytest.mark.parametrize("space", [CUBE, VAST], ids=["cube", "vast"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (st.RandomizedSearchCV, {}),
        (st.HalvingRandomSearchCV, ROUNDS | {"max_resources": 9}),
        (st.HyperbandSearchCV, ROUNDS | {"max_resources": 9}),
    ],
)
def test_a_few_candidates_are_drawn_from_any_number(kind, options, space):
    search = kind(Wide(), space, cv=2, n_jobs=1, random_state=0, **options).fit(*table())
    drawn = set(search.cv_results_["param_a"])
    assert len(drawn) > 5 and search.best_params_["a"] == max(drawn)


def test_only_the_candidates_that_a_small_space_has_are_counted():
    search = st.HyperbandSearchCV(Wide(), {"a": [1, 2]}, cv=2, n_jobs=1, **ROUNDS).fit(*table())
    assert search.best_params_ == {"a": 2, "rounds": 10**9}
