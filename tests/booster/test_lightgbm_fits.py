"""Single fits under LightGBM's rules equal LightGBM's own, and the plain twin's, bit for bit."""

import pickle
import pickletools

import lightgbm
import lightgbm_twin as twin
import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm_problems import (
    QUIET,
    TABLES,
    clashing,
    exported,
    extreme_problem,
    holes,
    mostly_constant,
    problem,
    start,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from shmtune.booster import layout
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.leafwise import layout as leafwise_layout
from shmtune.booster.leafwise import workspace
from shmtune.booster.lightgbm import probe, recipe
from shmtune.booster.lightgbm.binning import bin_rows
from shmtune.booster.lightgbm.bundles import are_same
from shmtune.booster.lightgbm.labels import Labels, read_labels, read_targets
from shmtune.booster.lightgbm.mappers import find_mappers, read_mappers
from shmtune.booster.lightgbm.recipe import OBJECTIVES, read_estimator
from shmtune.booster.lightgbm.tables import Table
from shmtune.folds.fold import take
from shmtune.records import no_progress


def assert_equal_fits(estimator, X, y, fit_params=None):
    """Train on three rows in four, and compare the margins of all."""
    train, test = np.split(np.arange(len(y)), [len(y) * 3 // 4])
    fit_params = {name: value[train] for name, value in (fit_params or {}).items()}
    theirs = clone(estimator).fit(take(X, train), y[train], **fit_params)
    ours = start(estimator, take(X, train), y[train], fit_params, [take(X, test)])
    ours.advance(estimator.n_estimators, no_progress, 0)
    assert_array_equal(ours.margins().T.squeeze(), theirs.predict(X, raw_score=True))
    assert ours.n_stored == theirs.n_iter_
    return ours


def recipe_of(estimator, n_rows=1000, weighted=False):
    return read_estimator(estimator, n_rows, weighted, None)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("table", [name for name in TABLES if name != "clashing"])
def test_drawn_fits_equal_lightgbms(table, objective):
    assert_equal_fits(*problem(table, objective, seed=list(TABLES).index(table), n_rounds=5))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(17, id="a bundle of categories that clash in few rows"),
        pytest.param(195, id="a bundle of numbers that clash in few rows"),
        pytest.param(175, id="a gain of zero over zero keeps its column open"),
    ],
)
def test_extreme_fits_equal_lightgbms(seed):
    assert_equal_fits(*extreme_problem(seed))


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("seed", range(2))
def test_drawn_fits_equal_the_twins(objective, seed):
    estimator, X, y, fit_params = problem("holes", objective, seed, n_rows=300)
    estimator.set_params(max_delta_step=0, is_unbalance=False, subsample_for_bin=300, num_leaves=9)
    own = recipe_of(estimator, len(y), bool(fit_params))
    targets = read_targets(y, fit_params.get("sample_weight"), len(y), own.classifier)
    ours = start(estimator, X, y, fit_params)
    ours.advance(2, no_progress, 0)
    mappers, labels = find_mappers(X, own.bins, {}), read_labels(own, targets)
    assert_array_equal(ours.margins(), twin.fit(X, labels, mappers, own, ours.first_scores, 2))


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_a_narrow_table_needs_no_screen(objective):
    estimator, X, y, fit_params = problem("holes", objective, 0, n_rows=6000, n_rounds=4)
    estimator.set_params(max_bin=63, num_leaves=24, max_depth=-1, min_child_samples=90)
    assert assert_equal_fits(estimator, X, y, fit_params)._grower.unscreened.all()


@pytest.mark.parametrize("table", ["one_hot", "mostly_constant"])
@pytest.mark.parametrize(("n_rows", "is_listed"), [(400, False), (9000, True)])
def test_a_sparse_table_is_screened_or_summed_by_entries(table, n_rows, is_listed):
    _, X, y, _ = problem(table, "binary", 1, n_rows)
    model = LGBMClassifier(n_estimators=3, colsample_bytree=0.8, min_child_samples=5, **QUIET)
    ours = assert_equal_fits(model, X, y)
    assert (ours._fit["sparse"], len(ours._grower.entries) > 0) == (not is_listed, is_listed)


def test_large_nodes_are_screened_in_blocks_of_rows():
    _, X, y, _ = problem("wide", "binary", 0, 12_000)
    model = LGBMClassifier(n_estimators=2, num_leaves=60, **QUIET)
    assert not assert_equal_fits(model, X, y)._grower.unscreened.any()


@pytest.mark.parametrize("n_rows", [900, 5000])
def test_fits_are_equal_in_tiles_and_with_little_room_for_histograms(n_rows, monkeypatch):
    monkeypatch.setattr(layout, "CACHED_CELLS", 0)
    monkeypatch.setattr(leafwise_layout, "EXACT_BYTES", 0)
    monkeypatch.setattr(workspace, "SCREEN_BYTES", 0)
    _, X, y, _ = problem("wide", "binary", 0, n_rows)
    model = LGBMClassifier(n_estimators=3, min_child_samples=5, num_leaves=20, **QUIET)
    assert assert_equal_fits(model, X, y)._rows.bins.shape.tile > 1


def test_saturated_margins_give_lightgbms_gradients():
    X, signal = holes(np.random.default_rng(0), 400)
    settings = {"learning_rate": 4.0, "min_child_weight": 1e-12, "max_delta_step": 3.0}
    model = LGBMClassifier(n_estimators=12, num_leaves=4, **settings, **QUIET)
    assert (
        abs(assert_equal_fits(model, X, (np.nan_to_num(signal) > 1).astype(int)).margins()).max()
        > 30
    )


def test_rounds_without_a_split_are_dropped_but_use_their_draws():
    X, y = holes(np.random.default_rng(0), 400)
    sampling = {"colsample_bytree": 0.1, "subsample": 0.6, "subsample_freq": 2}
    model = LGBMRegressor(n_estimators=20, min_split_gain=25, **sampling, **QUIET)
    assert 1 < assert_equal_fits(model, X, y).n_stored < 20


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        (np.asarray, {"min_child_samples": 60}),
        (sparse.csc_matrix, {"min_child_samples": 1}),
        (sparse.csr_matrix, {"subsample_for_bin": 20_000, "random_state": 5}),
    ],
)
def test_rows_that_lose_a_value_in_a_bundle_train_without_it(form, settings):
    X, y = clashing(np.random.default_rng(0), None)
    model = LGBMRegressor(n_estimators=2, **settings, **QUIET)
    assert len(assert_equal_fits(model, form(X), y)._rows.altered)


@pytest.mark.parametrize("n_columns", [30, 160])
def test_bundles_of_the_columns_that_are_kept_equal_lightgbms(n_columns):
    random, spec = np.random.default_rng(n_columns), recipe.default_recipe().bins
    X = random.random((10_000, n_columns)) < np.geomspace(0.001, 0.5, n_columns)
    others = np.eye(9)[random.zipf(1.5, len(X)) % 9], mostly_constant(random, len(X))[0]
    X = np.hstack([X, *others])
    X = sparse.csc_matrix(X[:, random.permutation(X.shape[1])])
    mappers = find_mappers(X, spec, {})
    binned = bin_rows([Table(X)], mappers, spec, lambda n: np.zeros(n, np.uint8), no_progress)
    for min_rows in (20, 300):
        params = {"min_data_in_leaf": min_rows, "verbose": -1, "num_threads": 1}
        theirs, usable = (
            read_mappers(lightgbm.Dataset(X, params=params)),
            binned.for_fit(min_rows).usable,
        )
        assert_array_equal(mappers.records["column"][usable], theirs.records["column"])
        assert are_same(binned.occupancy.find_bundles(usable), theirs.records["bundle"])
        assert theirs.records["bundle"].max() >= 0


@pytest.mark.parametrize(
    ("table", "objective"),
    [*zip(("frame", "holes", "wide", "one_hot", "narrow", "frame"), OBJECTIVES, strict=True)],
)
def test_an_exported_estimator_equals_its_own_fit(table, objective):
    estimator, X, y, fit_params = problem(table, objective, seed=7, n_rounds=5)
    ours, theirs = exported(estimator, X, y, fit_params), clone(estimator).fit(X, y, **fit_params)
    assert ours.booster_.model_to_string() == theirs.booster_.model_to_string()
    assert pickle.dumps(ours) == pickle.dumps(theirs)
    assert not any("shmtune" in str(step[1]) for step in pickletools.genops(pickle.dumps(ours)))
    rows = take(X, np.arange(9))
    rows = rows.toarray() if sparse.issparse(rows) else rows
    assert_array_equal(*(each.predict(rows, pred_contrib=True) for each in (ours, theirs)))
    assert_array_equal(*(each.booster_.feature_importance("gain") for each in (ours, theirs)))


def test_an_exported_model_keeps_the_trees_without_a_split_that_lightgbm_keeps():
    estimator, X, y, _ = problem("holes", "multiclass", 0)
    estimator.set_params(min_split_gain=12, colsample_bytree=0.1, n_estimators=8)
    text = exported(estimator, X, y, {}).booster_.model_to_string()
    assert text == estimator.fit(X, y).booster_.model_to_string()
    assert "num_leaves=1\n" in text


def test_names_for_the_rounds_that_disagree_count_only_where_lightgbm_has_a_rule():
    estimator = LGBMRegressor(num_trees=2, num_iterations=3, **QUIET)
    if recipe.lightgbm_version() < (4, 6):
        with pytest.raises(UnsupportedFit, match="keep one"):
            recipe.count_rounds(estimator)
    else:
        fitted = clone(estimator).fit(*holes(np.random.default_rng(0), 400))
        assert recipe.count_rounds(estimator) == fitted.n_iter_ == 3


def test_of_several_names_for_a_parameter_the_same_one_counts_as_in_lightgbm():
    X, y = holes(np.random.default_rng(0), 400)
    names = {"eta": 0.5, "min_data": 3, "min_data_per_leaf": 50, "max_leaf": 5, "num_leaf": 9}
    names |= {"sub_feature": 0.5, "bagging": 0.7, "bagging_freq": 1, "lambda": 3, "max_bins": 20}
    names |= {"random_seed": -4, "random_state": 9, "bagging_seed": 8, "num_leaves": None}
    assert_equal_fits(LGBMRegressor(n_estimators=3, objective="mse", **names, **QUIET), X, y)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"subsample": 0.5}, {"subsample_freq": 3}),
        ({"random_state": 1}, {}),
        ({"max_depth": 3, "num_leaves": 8}, {"max_depth": 3, "num_leaves": 99}),
        ({"max_depth": 30}, {"max_depth": 0}),
        ({"min_child_weight": 5}, {"verbose": 0, "n_jobs": 3, "importance_type": "gain"}),
        ({"reg_alpha": 2}, {"lambda_l1": 2.0, "objective": "l2", "subsample_for_bin": 1000}),
    ],
)
def test_equal_fits_have_equal_recipes(one, other):
    assert recipe_of(LGBMRegressor(**one)) == recipe_of(LGBMRegressor(**other))


@pytest.mark.parametrize(
    ("settings", "facts"),
    [({"min_child_weight": 5}, {"weighted": True}), ({"random_state": 1}, {"n_rows": 200_001})],
)
def test_the_data_can_make_a_parameter_count(settings, facts):
    assert recipe_of(LGBMRegressor(**settings), **facts) != recipe_of(LGBMRegressor(), **facts)


def test_numbers_are_read_as_lightgbm_reads_them():
    X, y = np.arange(60.0)[:, None], np.arange(60) // 30 * 2.0 - 1
    rates = [*(10 ** np.random.default_rng(0).uniform(-30, 3, 12)).tolist(), np.float32(0.3), 7]
    rates.append(0.027775296103676277)  # which a build for Arm reads otherwise
    for rate in rates:
        params = {"learning_rate": rate, "verbose": -1, "num_threads": 1}
        value = lightgbm.train(params, lightgbm.Dataset(X, y), 1).get_leaf_output(0, 1)
        assert recipe.parse_float(f"{rate}") == value
    assert any(recipe.parse_float(f"{rate}") != rate for rate in rates)


def test_the_probe_refuses_a_lightgbm_that_fuses_otherwise_than_the_kernels(monkeypatch):
    labels = Labels(recipe.L2, 1, np.zeros(2, np.float32), None)
    probe.check(labels, 0)
    monkeypatch.setattr(probe, "FUSES", not probe.FUSES)
    with pytest.raises(UnsupportedFit, match="grows other trees"):
        probe.check(labels, 0)


def test_the_probe_refuses_a_lightgbm_that_differs_and_leaves_its_logging_alone(monkeypatch, capfd):
    labels, real = Labels(recipe.L2, 1, np.zeros(2, np.float32), None), lightgbm.train
    X, y = holes(np.random.default_rng(0), 100)
    LGBMRegressor(n_estimators=1, n_jobs=1, verbose=1).fit(X, y)
    monkeypatch.setattr(probe, "_agrees", probe._agrees.__wrapped__)
    capfd.readouterr()
    probe.check(labels, 0)
    assert capfd.readouterr() == ("", "")
    LGBMRegressor(n_estimators=1, n_jobs=1).fit(X, y)
    assert "[Info]" in capfd.readouterr().out
    monkeypatch.setattr(lightgbm, "train", lambda params, *rest: real(params | {"seed": 8}, *rest))
    with pytest.raises(UnsupportedFit, match="grows other trees"):
        probe.check(labels, 0)
