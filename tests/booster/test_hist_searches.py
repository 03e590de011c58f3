"""Searches over `HistGradientBoosting*`: what candidates share, seeds, stopping and the refit."""

import numpy as np
import pytest
from hist_problems import first_difference
from numpy.testing import assert_array_equal
from one_fold import OneFold
from shortcut_cases import table
from sklearn import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import ParameterGrid

import shmtune
from shmtune.shortcuts.booster.sklearn import planning
from shmtune.shortcuts.choose import choose
from shmtune.shortcuts.contract import Candidate, Setting

pytestmark = pytest.mark.usefixtures("one_thread")

X, y = table("nan", "classes")()
SMALL = {"max_depth": 2, "max_features": 0.5, "min_samples_leaf": 5}
PLAIN = {"excluded": frozenset({"booster"})}


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    def pretend(n_cores):
        monkeypatch.setattr(planning, "cpu_count", lambda: n_cores)

    pretend(2)
    return pretend


def search(estimator, grid, **options):
    options = {"cv": 2, "n_jobs": 1, "scoring": "neg_log_loss", "progress": False} | options
    return shmtune.GridSearchCV(estimator, grid, **options).fit(X, y)


@pytest.mark.parametrize(
    ("grid", "n_rows", "n_fits", "n_binnings"),
    [
        ({"max_iter": [1, 2, 3], "max_depth": [1, 2]}, 20_000, 2, 1),
        ({"max_bins": [9, 20], "tol": [0, 1]}, 100, 4, 2),
        ({"random_state": [0, 1]}, 10_000, 2, 1),
        ({"random_state": [0, 1]}, 10_001, 2, 2),
        ({"validation_fraction": [0.1, 0.2]}, 10_001, 2, 2),
        ({"random_state": [0, 1], "early_stopping": [False]}, 200_001, 2, 2),
        ({"max_iter": [2, 2, 3]}, 10_001, 2, 2),  # equal unseeded candidates draw apart
    ],
)
def test_candidates_share_fits_and_bins_only_where_those_are_equal(
    grid, n_rows, n_fits, n_binnings
):
    base, setting = (
        HistGradientBoostingClassifier(),
        Setting(X, y, {}, n_rows, 9, 8, 2, False, False, 2**40),
    )
    candidates = [Candidate(at, base, params) for at, params in enumerate(ParameterGrid(grid))]
    groups = choose(candidates, setting).groups
    assert [group.method.name for group in groups] == ["booster"] * n_fits
    assert len({group.stages[0].key for group in groups}) == n_binnings


@pytest.mark.parametrize(("n_cores", "method"), [(4, "booster"), (64, "plain")])
def test_a_few_large_fits_are_left_to_scikit_learn_on_many_cores(n_cores, method, cores):
    cores(n_cores)
    setting = Setting(X, y, {}, 10**6, 9, 50, 2, False, False, 2**40)
    candidate = Candidate(0, HistGradientBoostingRegressor(random_state=0), {})
    (group,) = choose([candidate], setting).groups
    assert group.method.name == method


def test_an_unseeded_search_scores_alike_before_the_kernels_are_compiled(request):
    model = HistGradientBoostingClassifier(**SMALL, early_stopping=True, max_iter=3)
    np.random.seed(0)
    compiled = search(model, {"learning_rate": [0.1, 0.5]}, refit=False)
    wanted = request.getfixturevalue("uncompiled")
    np.random.seed(0)
    plain = search(model, {"learning_rate": [0.1, 0.5]}, refit=False)
    assert [set(each.trials_["method"]) for each in (compiled, plain)] == [{"booster"}, {"seeded"}]
    assert set(wanted) == {"shmtune.booster.sklearn.loading"}
    assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (compiled, plain)))


def test_the_winner_is_refitted_on_the_booster(caplog):
    model = HistGradientBoostingClassifier(**SMALL, early_stopping=True, random_state=0)
    with caplog.at_level("INFO", "shmtune.shortcuts.choose"):
        found = search(model, {"max_iter": [2, 4]})
    assert "The refit is the estimator's own" not in caplog.text
    expected = clone(model).set_params(**found.best_params_).fit(X, y)
    assert first_difference(found.best_estimator_, expected) is None


@pytest.mark.parametrize("needs_estimator", [False, True])
@pytest.mark.parametrize(
    ("settings", "patience"),
    [({}, None), ({"early_stopping": True, "n_iter_no_change": 3}, None), ({}, 3)],
)
def test_a_survivor_goes_on_to_what_a_plain_fit_gives(settings, patience, needs_estimator):
    model = HistGradientBoostingRegressor(**SMALL, **settings, learning_rate=0.9, random_state=0)
    one, state, done = OneFold(model, *table()(), patience=patience), None, 0
    for size in (2, 5, 30, 40):
        params = {"max_iter": size}
        ours = one.fit(params, state, resource="max_iter", needs_estimator=needs_estimator)
        theirs = one.fit(params, **PLAIN)
        assert (ours.method, theirs.method) == ("booster", "plain")
        assert_array_equal(ours.predictions, theirs.predictions)
        assert ours.beats == list(range(done + 1, done + 1 + len(ours.beats)))
        assert not patience or ours.n_rounds == theirs.n_rounds
        state, done = ours.warm_state, done + len(ours.beats)
    assert (done < 30) == bool(settings or patience)
