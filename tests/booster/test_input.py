"""Which input the booster takes, and that it takes none that XGBoost would reject."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from boosting import Problem, needs_pandas_frames
from scipy import sparse
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from shmtune.shortcuts.contract import Declined

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((400, 4)) * 30
Y = (X[:, 0] + X[:, 1] * np.sign(X[:, 2]) > 0).astype(int)
FRAME = pd.DataFrame(X, index=RANDOM.permutation(400)).add_prefix("x")
WITH_MISSING = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
SPARSE = sparse.csr_matrix(np.where(abs(X) > 20, X, 0))


def changed(array, value):
    array = np.array(array, np.result_type(array, value))
    array[5] = value
    return array


def names_of(cases, *about_frames):
    return [pytest.param(n, marks=[needs_pandas_frames] * (n in about_frames)) for n in cases]


def stored_zeros():
    matrix = SPARSE.copy()
    matrix.data[::3] = 0
    return matrix


def mixed():
    whole = pd.Series(WITH_MISSING[:, 0].round(), FRAME.index)
    columns = {"a": whole.astype("Int32"), "b": whole.astype("Float64"), "c": FRAME.x1 > 0}
    return FRAME.assign(**columns, d=(whole > 5).astype("boolean"), e=FRAME.x2.astype("int8"))


TABLES = {
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[::-1, ::2],
    "float16": X.astype(np.float16),
    "large integers": (X * 2**50).astype(np.int64),
    "unsigned": abs(X).astype(np.uint8),
    "bool": X > 0,
    "frame": FRAME,
    "frame with gaps": pd.DataFrame(WITH_MISSING),
    "nullable": mixed(),
    "polars": pl.DataFrame(WITH_MISSING).fill_nan(None).with_columns(n=pl.nth(0).cast(pl.Int32)),
    "polars bool": pl.DataFrame(WITH_MISSING).fill_nan(None).with_columns(b=pl.nth(0) > 0),
    "csr": SPARSE,
    "csc": SPARSE.tocsc(),
    "sparse array": sparse.csr_array(SPARSE),
    "sparse integers": SPARSE.astype(np.int32),
    "stored zeros": stored_zeros(),
}


@pytest.mark.parametrize("name", names_of(TABLES, "nullable"))
def test_tables_of_every_type(name):
    problem = Problem(XGBClassifier(n_estimators=4, n_jobs=1), TABLES[name], Y)
    problem.assert_equal()
    problem.assert_equal_models()


@pytest.mark.parametrize("table", [X.round(-1), stored_zeros()], ids=["dense", "sparse"])
def test_another_value_for_missing(table):
    Problem(XGBClassifier(n_estimators=4, missing=0), table, Y).assert_equal()


LABELS = {
    "bool": Y > 0,
    "float": Y * 1.0,
    "column": Y[:, None],
    "series": pd.Series(Y),
    "list": Y.tolist(),
    "polars": pl.Series(Y),
    "category": pd.Series(Y, dtype=pd.CategoricalDtype([7, 1, 0])),
    "categorical": pd.Categorical(Y, [1, 0]),
    "several labels": pd.DataFrame({"a": Y, "b": Y[::-1]}),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_of_every_type(name):
    problem = Problem(XGBClassifier(n_estimators=2, n_jobs=1), X, LABELS[name])
    problem.assert_equal()
    problem.assert_equal_models()


def test_native_names_for_parameters():
    params = {"eta": np.float32(0.07), "lambda": 3, "seed": np.int64(4), "subsample": 0.5}
    Problem(XGBClassifier(n_estimators=3, **params), X, Y).assert_equal()


REJECTED = {
    "inf": Problem(XGBClassifier(), changed(X, np.inf), Y),
    "overflow": Problem(XGBClassifier(), changed(X, 1e300), Y),
    "text": Problem(XGBClassifier(), FRAME.assign(a="word"), Y),
    "dates": Problem(XGBClassifier(), FRAME.assign(a=pd.Timestamp(0)), Y),
    "brackets": Problem(XGBClassifier(), FRAME.rename(columns={"x0": "x[0]"}), Y),
    "one name twice": Problem(XGBClassifier(), FRAME.rename(columns={"x0": "x1"}), Y),
    "categories off": Problem(
        XGBClassifier(enable_categorical=False), FRAME.assign(a=pd.Categorical(Y)), Y
    ),
    "classes from 1": Problem(XGBClassifier(), X, Y + 1),
    "named classes": Problem(XGBClassifier(), X, np.array(["a", "b"])[Y]),
    "nan label": Problem(XGBRegressor(), X, changed(Y, np.nan)),
    "negative count": Problem(XGBRegressor(objective="count:poisson"), X, Y - 0.1),
    "probability over 1": Problem(XGBRegressor(objective="reg:logistic"), X, Y * 1.1),
    "gamma of 0": Problem(XGBRegressor(objective="reg:gamma"), X, Y),
    "log of 0": Problem(XGBRegressor(objective="reg:squaredlogerror"), X, Y - 1),
    "no quantile": Problem(XGBRegressor(objective="reg:quantileerror"), X, Y),
    "percentile": Problem(XGBRegressor(objective="reg:quantileerror", quantile_alpha=90), X, Y),
    "quantiles of targets": Problem(
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.5), X, X[:, :2]
    ),
    "flat slope": Problem(XGBRegressor(objective="reg:pseudohubererror", huber_slope=0), X, Y),
    "classes of targets": Problem(XGBClassifier(), X, np.c_[Y, 2 * Y]),
    "wide base_margin": Problem(XGBRegressor(), X, Y, {"base_margin": X}),
    "frame of categories": Problem(XGBClassifier(), X, pd.DataFrame({"y": pd.Categorical(Y)})),
    "negative weight": Problem(XGBClassifier(), X, Y, {"sample_weight": changed(Y, -1)}),
    "too few weights": Problem(XGBClassifier(), X, Y, {"sample_weight": Y[:7]}),
    "base score": Problem(XGBClassifier(base_score=1.5), X, Y),
    "subsample": Problem(XGBClassifier(subsample=1.5), X, Y),
    "negative depth": Problem(XGBClassifier(max_depth=-1), X, Y),
    "fractional depth": Problem(XGBClassifier(max_depth=2.5), X, Y),
    "one bin": Problem(XGBClassifier(max_bin=1), X, Y),
    "unknown metric": Problem(XGBClassifier(eval_metric="best"), X, Y),
    "no quantile for the metric": Problem(XGBRegressor(eval_metric="quantile"), X, Y),
    "old fit parameter": Problem(XGBClassifier(), X, Y, {"callbacks": None}),
    "long constraints": Problem(XGBClassifier(monotone_constraints=(1,) * 5), X, Y),
    "unknown constraint": Problem(XGBClassifier(monotone_constraints={"z": 1}), FRAME, Y),
    "nothing to stop on": Problem(XGBClassifier(early_stopping_rounds=2), X, Y),
    "narrow eval_set": Problem(XGBClassifier(), X, Y, {"eval_set": [(X[:, :2], Y)]}),
    "inf in eval_set": Problem(XGBClassifier(), X, Y, {"eval_set": [(changed(X, np.inf), Y)]}),
    "wrong metric": Problem(XGBClassifier(eval_metric="mlogloss"), X, Y, {"eval_set": [(X, Y)]}),
}


@pytest.mark.parametrize(
    "name",
    names_of(REJECTED, "brackets", "one name twice", "categories off", "frame of categories"),
)
def test_what_xgboost_rejects_is_never_scored(name):
    with pytest.raises((ValueError, TypeError, AssertionError, AttributeError)):
        REJECTED[name].fit_plainly()
    with pytest.raises((Declined, ValueError, TypeError, AssertionError)):
        list(REJECTED[name].boost())


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (Problem(XGBClassifier(booster="dart"), X, Y), "booster='dart'"),
        (Problem(XGBClassifier(tree_method="exact"), X, Y), "tree_method"),
        (Problem(XGBClassifier(num_parallel_tree=2), X, Y), "num_parallel_tree"),
        (Problem(XGBClassifier(rate_drop=0.1), X, Y), "rate_drop"),
        (Problem(XGBClassifier(eta=0.1, learning_rate=0.2), X, Y), "twice"),
        (Problem(XGBRegressor(objective="survival:cox"), X, Y), "objective"),
        (Problem(XGBRegressor(multi_strategy="multi_output_tree"), X, X[:, :2]), "multi_strategy"),
        (Problem(XGBRegressor(), X, Y, {"xgb_model": "model.json"}), "xgb_model"),
        (Problem(XGBRegressor(), sparse.eye(400, 50_000, format="csr"), Y), "too sparse"),
        (Problem(XGBRegressor(), X, Y * 1e37), "overflow"),
    ],
)
def test_what_is_not_covered_says_why(problem, reason):
    with pytest.raises(Declined, match=reason):
        list(problem.boost())


def test_other_estimators_get_no_answer():
    assert Problem(XGBRFClassifier(), X, Y).plan()[1] == []
