"""The booster under scikit-learn's rules leaves what `HistGradientBoosting*.fit` leaves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hist_problems import first_difference, random_problem
from hist_twin import twin_margins
from numpy.testing import assert_array_equal
from shortcut_cases import table
from sklearn import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import make_scorer, max_error

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.sklearn import draws, probe, sklearn_private, thresholds, training
from shmtune.booster.sklearn.binning import Part, bin_rows
from shmtune.booster.sklearn.training import Training, fit_estimator
from shmtune.compiled.jit import entry
from shmtune.records import no_progress
from shmtune.shortcuts.booster.sklearn.refit import refit
from shmtune.shortcuts.contract import Declined

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.usefixtures("one_thread"),
]


def on_booster(estimator, X, y, **params):
    model = clone(estimator)
    fit_estimator(model, X, y, params, model.random_state, no_progress)
    return model


def assert_equal_fits(estimator, X, y, **params):
    ours, theirs = on_booster(estimator, X, y, **params), clone(estimator).fit(X, y, **params)
    assert first_difference(ours, theirs) is None
    return theirs


def trained(problem):
    """Train as a search does, which keeps no tree and scans fewer columns."""
    estimator, X, y, params, X_test = problem
    seeds = sklearn_private.draw_seeds(estimator.random_state)
    fit = Training(
        estimator, bin_rows(estimator, Part(X), y, params, seeds[0], Part(X_test)), seeds
    )
    fit.advance(estimator.max_iter, no_progress)
    return fit


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_fit_is_scikit_learns_in_every_attribute_and_margin(seed):
    problem = random_problem(seed)
    theirs = assert_equal_fits(problem.estimator, problem.X, problem.y, **problem.params)
    fit = trained(problem)
    assert_array_equal(fit.test_margins(), theirs._raw_predict(problem.X_test))
    assert_array_equal(fit.given_margins(), theirs._raw_predict(problem.X))


@pytest.mark.parametrize("since_1_10", [False, True])
@pytest.mark.parametrize("seed", range(101, 110))
def test_the_kernels_equal_their_plain_twin(seed, since_1_10, monkeypatch):
    monkeypatch.setattr(sklearn_private, "SINCE_1_10", since_1_10)
    problem = random_problem(seed)
    weights = problem.params.get("sample_weight")
    problem = problem._replace(params={"sample_weight": weights})
    problem.estimator.set_params(early_stopping=False, max_iter=2, max_bins=18, max_leaf_nodes=9)
    theirs = clone(problem.estimator).fit(problem.X, problem.y, weights)
    expected = twin_margins(theirs, problem.X, problem.y, weights)
    assert_array_equal(trained(problem).given_margins(), expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_rows", [10_000, 10_001, 200_001])
def test_many_rows_turn_early_stopping_on_and_are_sampled_for_the_bins(n_rows, weighted):
    X, y = table(target="binary", rows=n_rows, columns=4)()
    stopping = "auto" if n_rows < 200_000 else False
    settings = {"max_iter": 2, "max_bins": 5, "early_stopping": stopping, "random_state": 0}
    model = HistGradientBoostingClassifier(**settings)
    weights = np.arange(n_rows) % 3 / 1.7 if weighted else None
    theirs = assert_equal_fits(model, X[:, :2], y, sample_weight=weights)
    assert theirs.do_early_stopping_ == (n_rows == 10_001)


def test_a_scorer_sees_the_same_sample_of_many_training_rows():
    scoring = make_scorer(max_error, greater_is_better=False)
    model = HistGradientBoostingRegressor(max_iter=2, scoring=scoring, random_state=0)
    assert_equal_fits(model, *table(rows=12_000, columns=4)())


@pytest.mark.parametrize("max_features", [1.0, 0.9])
@pytest.mark.parametrize("max_leaf_nodes", [6, 11, 23])
def test_leaves_with_equal_gains_are_split_in_scikit_learns_order(max_leaf_nodes, max_features):
    X = np.tile(np.arange(32)[:, None] >> np.arange(5) & 1, 2).repeat(2, axis=0)
    settings = {"max_leaf_nodes": max_leaf_nodes, "max_features": max_features, "random_state": 1}
    model = HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1, **settings)
    assert_equal_fits(model, X, X[:, :5] @ 2.0 ** np.arange(5))


@entry
def choose(stream, n_chosen, flags, shuffled):
    draws.choose(stream, n_chosen, flags, shuffled)


@pytest.mark.parametrize(
    ("n", "n_chosen"), [(1, 1), (9, 4), (10_000, 900), (10_001, 200), (10_001, 201), (10_001,) * 2]
)
def test_columns_are_chosen_as_numpy_chooses_them(n, n_chosen):
    generator, flags = np.random.default_rng(3), np.ones(n, bool)
    stream = draws.stream_of(generator)
    for _ in range(3):
        choose(stream, n_chosen, flags, np.zeros(n, np.int64))
        assert_array_equal(flags.nonzero()[0], np.sort(generator.choice(n, n_chosen, False)))
    assert_array_equal(stream, draws.stream_of(generator))


def test_a_column_may_have_as_many_categories_as_bins_and_missing_values_too():
    random = np.random.default_rng(0)
    codes = np.arange(4000) % 256 - 1
    X = pd.DataFrame({"x": random.random(4000), "c": pd.Categorical.from_codes(codes, range(255))})
    model = HistGradientBoostingRegressor(max_iter=3, random_state=0)
    assert_equal_fits(model, X, random.normal(size=256)[codes] + X["x"])


@pytest.mark.parametrize("seed", range(20))
def test_thresholds_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    n_rows, max_bins = random.choice([2, 256, 510, 1000]), random.choice([2, 10, 30])
    values = random.standard_normal(n_rows).round(random.choice([1, 2, 9]))
    values[2:][random.random(n_rows - 2) < random.choice([0, 0.3])] = np.nan
    for weights in (None, np.ones(n_rows), np.arange(1, n_rows + 1) % 4 / 3):
        own_bins = 255 if weights is None and seed % 2 else max_bins
        expected = sklearn_private.find_thresholds(values, own_bins, weights)
        assert_array_equal(thresholds.find_thresholds(values, weights, own_bins), expected)


@pytest.mark.skipif(sklearn_private.BINS_BY_WEIGHT, reason="from 1.9, equal thresholds are merged")
def test_empty_bins_and_a_column_without_values_are_kept():
    X, y = table()()
    X[:, 0], X[:, 1] = np.nan, X[:, 1].clip(-0.3, 0.3)
    model = HistGradientBoostingRegressor(max_iter=3, max_bins=20, random_state=0)
    assert 0 in np.diff(assert_equal_fits(model, X, y)._bin_mapper.bin_thresholds_[1])


def test_a_weighted_median_adds_the_weights_of_equal_residuals_in_scikit_learns_order():
    random = np.random.default_rng(0)
    loss = HistGradientBoostingRegressor(loss="absolute_error")._get_loss(None)
    for _ in range(50):
        residuals = random.permutation(np.repeat([0.0, 1.0], 20))
        weights, half = np.empty(40), random.random(20)
        weights[residuals == 0], weights[residuals == 1] = half, half[::-1]
        expected = loss.fit_intercept_only(residuals, weights)
        assert training.leaf_value(residuals, weights, None) == expected


def test_a_refit_of_a_large_table_is_left_to_scikit_learns_many_threads():
    X = np.broadcast_to(0.0, (10**6, 50))
    with pytest.raises(Declined, match="faster on all the cores"):
        refit(HistGradientBoostingRegressor(), X, X[:, 0], {}, 32, no_progress)


def test_a_stream_gives_back_the_generator_that_it_came_from():
    generator = np.random.default_rng(5)
    generator.shuffle(np.zeros(4))
    again = draws.generator_of(draws.stream_of(generator), 5)
    assert again.bit_generator.state == generator.bit_generator.state


def test_a_refit_pickles_without_shmtune_and_can_be_warm_started():
    X, y = table("nan", "names")()
    ours = HistGradientBoostingClassifier(max_iter=3, max_features=0.5, early_stopping=True)
    theirs = clone(ours)
    np.random.seed(0)
    refit(ours, X, y, {}, 1, no_progress)
    after = np.random.random()
    np.random.seed(0)
    theirs.fit(X, y)
    assert np.random.random() == after
    stored = pickle.dumps(ours)
    assert b"shmtune" not in stored
    both = pickle.loads(stored), theirs
    longer = [each.set_params(warm_start=True, max_iter=5).fit(X, y) for each in both]
    assert first_difference(*longer) is None


def test_a_declined_refit_leaves_the_estimator_and_its_generator_alone():
    X, y = table()()
    X[:, 0] = np.where(X[:, 0] > 0, 1, np.nan)
    generator = np.random.RandomState(0)
    model = HistGradientBoostingRegressor(categorical_features=[0], random_state=generator)
    before = dict(vars(model))
    with pytest.raises(Declined, match="one category"):
        refit(model, X, y, {}, 1, no_progress)
    assert vars(model) == before
    assert generator.random() == np.random.RandomState(0).random()


def test_the_probe_notices_a_leaf_that_is_rounded_otherwise(monkeypatch):
    model, (X, y) = HistGradientBoostingRegressor(loss="absolute_error"), table()()
    binned, right = bin_rows(model, Part(X), y, {}, 0), training.leaf_value
    probe.check(model, binned)
    monkeypatch.setattr(probe, "agrees", probe.agrees.__wrapped__)
    monkeypatch.setattr(training, "leaf_value", lambda *given: np.nextafter(right(*given), 0))
    with pytest.raises(UnsupportedFit, match="gave other trees"):
        probe.check(model, binned)
