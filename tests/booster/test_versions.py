"""What XGBoost's versions do differently, and what becomes of one that is newer than all."""

from inspect import signature

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from boosting import (
    ONCE_FOR_ONE_TARGET,
    Problem,
    assert_same_model,
    awkward_table,
    estimator_for,
    needs_pandas_frames,
)
from comparing import assert_same_results, both
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier, XGBModel, XGBRegressor

from shmtune.booster.xgboost import cuts, loading, probe, recipe
from shmtune.booster.xgboost.recipe import xgboost_version
from shmtune.booster.xgboost.tables import knows_pandas_frames
from shmtune.estimators import fit_counting
from shmtune.estimators import xgboost as adapter
from shmtune.records import no_progress
from shmtune.shortcuts.booster.xgboost import bins, refit, trial_fit
from shmtune.shortcuts.contract import Declined

X, SIGNAL = awkward_table(np.random.default_rng(0), 600, 6)
Y = (np.quantile(SIGNAL, 0.7) < SIGNAL).astype(int)
FRAME = pd.DataFrame(X).add_prefix("x").assign(a=pd.Categorical(np.arange(600) % 7))
WEIGHTS = np.random.default_rng(1).exponential(size=600)
SMALL = {"n_estimators": 3, "n_jobs": 1}
CATEGORICAL = SMALL | {"enable_categorical": True}
QUANTILE = "reg:quantileerror"
GRID = {"n_estimators": [2, 5], "max_depth": [2, 4]}
OPTIONS = {"n_jobs": 1, "progress": False}


def assert_served(problem):
    problem.assert_equal()
    problem.assert_equal_models()


@pytest.mark.parametrize(
    "objective",
    ["binary:logistic", "multi:softprob", "reg:squarederror", "reg:gamma", *ONCE_FOR_ONE_TARGET],
)
@pytest.mark.parametrize("params", [{}, {"scale_pos_weight": 2.5, "max_delta_step": 0.3}])
def test_each_versions_intercept(objective, params):
    estimator, y = estimator_for(objective, SIGNAL, verbosity=0, **SMALL, **params)
    assert_served(Problem(estimator, X, y, {"sample_weight": WEIGHTS}))


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.parametrize("base_score", [-0.37, -1.8183829312644537, 7.3e-05, 1234.567, 0])
def test_a_base_score_is_read_as_the_version_reads_it(objective, base_score):
    estimator = XGBRegressor(objective=objective, base_score=base_score, **SMALL)
    assert_served(Problem(estimator, X, SIGNAL))


def test_a_tiny_probability_is_clipped_only_where_xgboost_clips_it():
    assert_served(Problem(XGBClassifier(base_score=1e-8, min_child_weight=0, **SMALL), X, Y))


@pytest.mark.parametrize("objective", ["reg:squarederror", *ONCE_FOR_ONE_TARGET])
def test_several_targets(objective):
    estimator, y = estimator_for(objective, SIGNAL, **SMALL)
    problem = Problem(estimator, X, np.column_stack([y, y[::-1] + 1]))
    if objective in ONCE_FOR_ONE_TARGET and xgboost_version() < (3, 2):
        with pytest.raises(Declined, match=r"needs XGBoost 3\.2"):
            list(problem.boost())
    else:
        assert_served(problem)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(XGBClassifier(eval_metric=("auc", "logloss"), **SMALL), X, Y),
        Problem(XGBRegressor(objective=QUANTILE, quantile_alpha=[0, 0.5], **SMALL), X, SIGNAL),
        Problem(XGBRegressor(objective=QUANTILE, quantile_alpha=1, **SMALL), X, SIGNAL),
        pytest.param(
            Problem(XGBClassifier(**CATEGORICAL), FRAME.assign(a=pd.Categorical(Y / 3)), Y),
            marks=needs_pandas_frames,
        ),
    ],
    ids=["a tuple of metrics", "whole quantiles", "a whole quantile", "float categories"],
)
def test_what_only_some_versions_accept(problem):
    try:
        problem.fit_plainly()
    except (ValueError, TypeError, AssertionError):
        with pytest.raises((Declined, ValueError, TypeError, AssertionError)):
            list(problem.boost())
    else:
        assert_served(problem)


def test_categories_that_xgboost_may_take_for_numbers():
    problem = Problem(XGBClassifier(**CATEGORICAL), FRAME, Y)
    if knows_pandas_frames():
        assert_served(problem)
    else:
        with pytest.raises(Declined, match=r"upgrade XGBoost to 3\.2"):
            list(problem.boost())


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_frame_that_xgboost_may_take_for_an_array(frame):
    """It then has no names, and the outliers of its `eval_set` stay beyond the bins."""
    random = np.random.default_rng(0)
    values = np.where(random.random((4000, 2)) < 0.4, np.nan, random.random((4000, 2)))
    y = np.isnan(values[:, 0]) + random.random(4000)
    given = {"eval_set": [(frame(values * 40 - 20), y)], "verbose": False}
    given["sample_weight"] = random.exponential(size=4000)
    estimator = XGBRegressor(early_stopping_rounds=2, n_estimators=8, max_bin=16, n_jobs=1)
    assert_served(Problem(estimator, frame(values), y, given))


def test_the_round_that_stops_a_plain_fit_is_counted():
    """Old versions call their callbacks in the order of a set, so it takes several fits to see."""
    given = {"eval_set": [(X, 1 - Y)], "verbose": False}
    models = [XGBClassifier(callbacks=[xgboost.callback.EarlyStopping(rounds=2)]) for _ in range(9)]
    assert [fit_counting(model, X, Y, given, no_progress) for model in models] == [3] * 9


def test_a_version_that_is_too_old_says_so(monkeypatch):
    monkeypatch.setattr(recipe, "xgboost_version", lambda: (2, 0))
    with pytest.raises(Declined, match=r"upgrade to 2\.1\.4"):
        list(Problem(XGBClassifier(), X, Y).boost())


def test_a_later_version_is_planned_for(monkeypatch):
    monkeypatch.setattr(recipe, "xgboost_version", lambda: (4, 0))
    _, (group,) = Problem(XGBClassifier(), X, Y).plan()
    assert group.method.name == "booster"


@pytest.fixture
def unknown(monkeypatch):
    """Makes the installed XGBoost one that is newer than the booster."""
    for module in (adapter, bins, trial_fit):
        monkeypatch.setattr(module, "NEWEST_KNOWN", (0, 0))
    monkeypatch.setattr(trial_fit, "_passed", set())
    monkeypatch.setattr(refit, "_check_gain", lambda *_: None)


def search(estimator, X=X, y=Y, grid=GRID, **options):
    """Return the methods of a search whose results are scikit-learn's."""
    ours, theirs = both(estimator, grid, X, y, ours=OPTIONS, cv=2, **options)
    assert_same_results(ours, theirs)
    return ours, theirs, set(ours.trials_["method"])


@pytest.mark.parametrize(
    ("objective", "table", "params"),
    [
        pytest.param(
            "binary:logistic", FRAME, {"enable_categorical": True}, marks=needs_pandas_frames
        ),
        ("multi:softprob", sparse.csr_matrix(np.nan_to_num(X)), {"colsample_bytree": 0.5}),
        ("count:poisson", X, {"random_state": 2**40, "reg_alpha": 1e-5}),
        ("reg:quantileerror", X, {"quantile_alpha": 0.2}),
    ],
)
def test_an_unknown_version_that_agrees_is_served(unknown, objective, table, params):
    estimator, y = estimator_for(objective, SIGNAL, n_jobs=1, **params)
    ours, theirs, methods = search(estimator, table, y)
    assert methods == {"booster"}
    assert len(trial_fit._passed) == 1
    assert_same_model(ours.best_estimator_, theirs.best_estimator_)


def test_an_unknown_version_is_served_with_fit_parameters_and_in_a_pipeline(unknown):
    given = {"sample_weight": WEIGHTS, "base_margin": SIGNAL / 9, "eval_set": [(X, Y)]}
    estimator = XGBClassifier(early_stopping_rounds=2, **SMALL)
    Problem(estimator, X, Y, given | {"verbose": False}).assert_equal()
    pipeline = make_pipeline(FunctionTransformer(np.negative), XGBClassifier(n_jobs=1))
    methods = search(pipeline, grid={f"xgbclassifier__{k}": v for k, v in GRID.items()})[2]
    assert all("booster" in method for method in methods)
    assert len(trial_fit._passed) == 2


def with_default(name, value):
    def change(monkeypatch):
        own = XGBModel.get_xgb_params
        monkeypatch.setattr(XGBModel, "get_xgb_params", lambda self: own(self) | {name: value})

    return change


def reading_nan_as_zero(monkeypatch):
    own = XGBModel._create_dmatrix

    def create(self, data, **given):
        return own(self, data=np.nan_to_num(data), **given)

    monkeypatch.setattr(XGBModel, "_create_dmatrix", create)


def with_another_threshold(monkeypatch):
    monkeypatch.setattr(XGBClassifier, "predict", lambda self, X: self.predict_proba(X)[:, 1] > 0.3)


@pytest.mark.parametrize(
    "change",
    [
        with_default("learning_rate", 0.1),
        with_default("max_cat_threshold", 32),
        reading_nan_as_zero,
        with_another_threshold,
    ],
    ids=["a default", "a default that a few rows do not show", "input", "predictions"],
)
def test_an_unknown_version_that_differs_does_its_own_fits(unknown, monkeypatch, change):
    change(monkeypatch)
    assert "booster" not in search(XGBClassifier(n_jobs=1))[2]
    with pytest.raises(Declined, match="grows other trees"):
        refit.refit(XGBClassifier(**SMALL), X, Y, {}, 1, no_progress)


def test_an_unknown_version_that_sketches_large_tables_otherwise_makes_the_cuts(
    unknown, monkeypatch
):
    own = cuts.own_edges

    def other_edges(block, max_bin):
        return own(block + (block.shape[1] > 2500), max_bin)

    monkeypatch.setattr(cuts, "own_edges", other_edges)
    table, y = awkward_table(np.random.default_rng(0), 4000, 3)
    Problem(XGBRegressor(**SMALL), table, y).assert_equal()


def test_a_new_parameter_rules_out_the_booster_and_shared_rounds(unknown, monkeypatch):
    own = XGBClassifier.__init__

    def init(self, **params):
        own(self, **params)
        self.schedule = "cosine"

    init.__signature__ = signature(own)
    monkeypatch.setattr(XGBClassifier, "__init__", init)
    with pytest.raises(Declined, match="schedule='cosine' is not covered"):
        list(Problem(XGBClassifier(), X, Y).boost())
    assert search(XGBClassifier(n_jobs=1))[2] == {"plain"}


def test_an_unknown_version_still_shares_rounds(unknown):
    assert search(XGBClassifier(n_jobs=1, tree_method="exact"))[2] == {"rounds"}


def test_a_probe_that_raises_declines(monkeypatch):
    def renamed(*_, **__):
        raise TypeError("unexpected keyword argument 'feature_types'")

    monkeypatch.setattr(probe, "_agrees", renamed)
    loading.compile_kernels()
    with pytest.raises(Declined, match=r"trial fit .* failed .*TypeError: unexpected keyword"):
        list(Problem(XGBClassifier(), X, Y).boost())
    assert "booster" not in search(XGBClassifier(n_jobs=1))[2]
