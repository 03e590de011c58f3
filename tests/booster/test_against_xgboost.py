"""The booster's predictions are XGBoost's, bit for bit."""

from contextlib import nullcontext

import numpy as np
import pytest
from boosting import (
    OBJECTIVES,
    Problem,
    awkward_table,
    estimator_for,
    hanging_on_order,
    needs_pandas_frames,
    random_problem,
    with_categories,
    with_extras,
)
from numpy.testing import assert_array_equal
from sklearn.utils import resample
from xgboost import XGBClassifier, XGBRegressor

from shmtune.booster import layout, pacing
from shmtune.booster.xgboost import workspace
from shmtune.booster.xgboost.intercepts import intercept
from shmtune.booster.xgboost.labels import read_labels
from shmtune.booster.xgboost.recipe import read_recipe, xgboost_version
from shmtune.shortcuts.contract import Declined

SAMPLING = {"subsample": 0.8, "colsample_bytree": 0.8, "learning_rate": 0.1}


def problem(objective="binary:logistic", rows=600, columns=9, **params):
    X, signal = awkward_table(np.random.default_rng(0), rows, columns)
    estimator, y = estimator_for(objective, signal, **{"n_estimators": 6} | params)
    return Problem(estimator, X, y)


@pytest.mark.parametrize("seed", range(100))
def test_random_parameters_on_awkward_tables(seed):
    random_problem(seed).assert_equal()


@pytest.mark.parametrize("seed", range(200, 212))
def test_long_runs(seed):
    random_problem(seed, n_rounds=80).assert_equal()


@pytest.mark.parametrize("seed", range(300, 350))
def test_every_objective_with_targets_base_margins_and_eval_sets(seed):
    problem = with_extras(seed, n_rounds=5)
    problem.assert_equal()
    problem.assert_equal_models()


@pytest.mark.parametrize("seed", [76, 80, *range(400, 420)])
def test_fits_that_hang_on_the_order_of_sums(seed):
    hanging_on_order(seed, n_rounds=5).assert_equal_models()


def test_a_price_table_without_a_penalty():
    """Many rows are alike, so many nodes have no split that gains anything."""
    random = np.random.default_rng(0)
    X = random.integers(6, size=(3000, 4))
    y = np.round(300 * 2.0 ** (X[:, 0] + X[:, 1] / 3) + 50 * random.integers(2, size=3000))
    estimator = XGBRegressor(n_estimators=8, max_depth=10, reg_lambda=0, n_jobs=1)
    Problem(estimator, X, y).assert_equal_models()
    Problem(estimator, X, y, {"sample_weight": 1 / y**2}).assert_equal_models()


def test_where_the_order_of_sums_depends_on_the_cpu_they_are_not_guessed(monkeypatch):
    monkeypatch.setattr(workspace, "_has_known_order", lambda bins: False)
    monkeypatch.setattr("shmtune.booster.xgboost.probe.check", lambda *_: None)
    X, y = awkward_table(np.random.default_rng(0), 600, 5)
    weights = 10 ** np.random.default_rng(0).uniform(-12, 0, 600)
    estimator = XGBRegressor(n_estimators=30, reg_lambda=0, min_child_weight=0, max_depth=9)
    declined = pytest.raises(Declined, match="rounding decides")
    with nullcontext() if xgboost_version() == (3, 4) else declined:
        list(Problem(estimator, X, y, {"sample_weight": weights}).boost())


@pytest.mark.parametrize("name", ["adult", "housing", "casp", "letter", "isolet", "a9a"])
def test_real_tables(name, real_table):
    X, y = resample(*real_table(name), n_samples=1500, replace=False, random_state=0)
    kind = XGBRegressor if name in ("housing", "casp") else XGBClassifier
    Problem(kind(n_estimators=1 if name == "isolet" else 15, **SAMPLING), X, y).assert_equal()


@needs_pandas_frames
@pytest.mark.parametrize("name", ["adult", "bank"])
def test_real_frames_with_categories(name, real_frame):
    estimator = XGBClassifier(n_estimators=15, max_depth=8, enable_categorical=True, **SAMPLING)
    Problem(estimator, *real_frame(name)).assert_equal()


@pytest.mark.parametrize("objective", sorted(set(OBJECTIVES)))
def test_starting_margins_for_many_class_shares_and_means(objective):
    for seed in range(30):
        random = np.random.default_rng(seed)
        estimator, y = estimator_for(
            objective, random.standard_normal(400), n_estimators=1, n_jobs=1
        )
        if objective.startswith("multi"):
            y = np.r_[:40, random.integers(40, size=360)]
        weights, recipe = random.exponential(size=400), read_recipe(estimator)
        estimator.set_params(learning_rate=0).fit(np.zeros((400, 1)), y, sample_weight=weights)
        ours = intercept(recipe, read_labels(recipe, y, weights, 400)).margins
        assert_array_equal(ours, estimator.predict(np.zeros((1, 1)), output_margin=True).ravel())


def test_one_fit_serves_every_size():
    problem(**SAMPLING).assert_equal([{"n_estimators": n} for n in (7, 2, None, 7)])


@pytest.mark.parametrize("max_bin", [255, 256])
def test_codes_in_tiles(max_bin, monkeypatch):
    monkeypatch.setattr(layout, "CACHED_CELLS", 1000)
    monkeypatch.setattr("shmtune.booster.xgboost.probe.check", lambda *_: None)
    problem(rows=7000, columns=150, max_bin=max_bin, n_estimators=2, **SAMPLING).assert_equal()


@pytest.mark.parametrize("seed", range(500, 530))
def test_packed_codes_of_held_out_rows(seed, monkeypatch):
    packed = property(lambda shape: layout.PACKED_BITS if shape.code_bytes == 1 else 16)
    monkeypatch.setattr(layout.BinsShape, "held_bits", packed)
    (with_extras if seed % 2 else random_problem)(seed, n_rounds=5).assert_equal()


def test_the_bins_of_a_large_table_take_little_over_a_byte_a_cell():
    assert 300e6 < layout.BinsShape(80_000, 20_000, 3000, 1).nbytes < 310e6


def test_with_too_few_histograms_to_keep(monkeypatch):
    monkeypatch.setattr(workspace, "HISTOGRAM_BYTES", 0)
    problem(rows=6000, max_bin=16, max_depth=8, colsample_bynode=0.9).assert_equal()


@pytest.mark.parametrize("n_threads", [2, 3])
@pytest.mark.parametrize("params", [SAMPLING, {"colsample_bynode": 0.3, "colsample_bytree": 0.1}])
def test_threads_change_nothing(n_threads, params):
    problem(
        "multi:softprob", columns=100, n_jobs=n_threads, n_estimators=2, **params
    ).assert_equal()


@pytest.mark.parametrize("n_columns", [3000, 3001])
def test_sampling_among_many_columns(n_columns):
    X = np.random.default_rng(0).standard_normal((12, n_columns))
    estimator = XGBRegressor(n_estimators=2, colsample_bytree=0.01, max_depth=1, max_bin=4)
    Problem(estimator, X, X[:, 0], {"sample_weight": np.arange(12.0)}).assert_equal()


def test_a_batch_that_accepts_no_node_ends_the_tree():
    X = np.repeat(np.indices([2] * 11).reshape(11, -1).T, 4, 0).astype(float)
    y = X[:, :9] @ 1.2 ** np.arange(9, 0, -1) + X[:, 9:] @ [1, 0.8] * (1 - 0.9 * X[:, 0])
    Problem(
        XGBRegressor(n_estimators=6, max_depth=12, gamma=0.5, reg_lambda=0), X, y
    ).assert_equal()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e9])
def test_gains_that_drown_in_rounding(scale):
    X = np.random.default_rng(0).standard_normal((500, 6))
    y = scale * (300 + X[:, 0] + X[:, 1] ** 2)
    Problem(XGBRegressor(n_estimators=10, base_score=0, reg_lambda=0), X, y).assert_equal()


@pytest.mark.parametrize(
    "constraints",
    ["(1,0,-1)", (0, 0), pytest.param({"x3": -1, "x0": 1}, marks=needs_pandas_frames)],
)
def test_every_way_to_write_monotone_constraints(constraints):
    random = np.random.default_rng(1)
    X, y = with_categories(random, *awkward_table(random, 400, 5))
    params = {"monotone_constraints": constraints, "enable_categorical": True}
    Problem(XGBRegressor(n_estimators=5, **params), X, y).assert_equal()


@pytest.mark.parametrize(
    ("objective", "metric"),
    [
        ("binary:logistic", None),
        ("binary:logistic", ["logloss", "auc"]),
        ("binary:logistic", "error"),
        ("multi:softprob", None),
        ("multi:softmax", "merror"),
        ("reg:squarederror", None),
        ("reg:squarederror", "mae"),
        ("count:poisson", None),
        ("reg:tweedie", None),
    ],
)
@pytest.mark.parametrize("patience", [None, 3])
def test_the_estimators_own_early_stopping(objective, metric, patience):
    random = np.random.default_rng(2)
    X, signal = with_categories(random, *awkward_table(random, 700, 7))
    params = {"eval_metric": metric, "early_stopping_rounds": patience, "learning_rate": 0.5}
    estimator, y = estimator_for(objective, signal, enable_categorical=True, **params)
    fit_params = {
        "eval_set": [(X[:100], y[:100]), (X[500:], y[500:])],
        "sample_weight_eval_set": [np.ones(100), random.random(200)],
        "verbose": False,
    }
    sizes = [{"n_estimators": n} for n in (2, 6, 30)]
    stopping = Problem(estimator.set_params(n_jobs=1), X[:500], y[:500], fit_params)
    stopping.assert_equal(sizes)
    stopping.assert_equal_models(sizes[1:])


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_a_fit_stops_where_a_slice_of_its_work_ends(objective, monkeypatch):
    monkeypatch.setattr(pacing, "_BEAT", 0)  # so each tree is a slice
    stopping = problem(objective, n_estimators=30, learning_rate=0.9, early_stopping_rounds=1)
    stopping.fit_params = {"eval_set": [(stopping.X[::4], stopping.y[::4])], "verbose": False}
    stopping.assert_equal()
