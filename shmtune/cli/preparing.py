"""Puts the steps before an estimator that it needs to read a table."""

from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

from shmtune.estimators import adapter_of
from shmtune.estimators.xgboost import is_xgboost
from shmtune.model.stored import check_xgboost_reads_frames

STEP = "model"  # the estimator's name in the pipeline that `prepared` puts around it

MAX_ONE_HOT = 50  # columns for one category
_MAX_HIST_LEVELS = 255
_TREES = ("RandomForest", "ExtraTree", "DecisionTree", "GradientBoosting")


def prepared(estimator: Any, X: Any) -> Any:
    """Return the estimator if it can read `X` itself, and else a pipeline that ends in it.

    The pipeline imputes missing values, encodes categories and scales, as the estimator needs.
    """
    adapter, kind = adapter_of(estimator, exact=True), type(estimator).__name__
    is_frame = isinstance(X, pd.DataFrame)
    levels = {name: len(X[name].cat.categories) for name in _categories(X)} if is_frame else {}
    if is_frame and is_xgboost(estimator):
        check_xgboost_reads_frames()
    if adapter.categories and is_frame:
        coded = {*levels, *_named_columns(estimator, adapter.categories, X)}
        if names := tuple(name for name in X.columns if name in coded):
            estimator.set_params(**{adapter.categories: names})
            return Pipeline([("prepare", _category_codes(X, coded)), (STEP, estimator)])
    if isinstance(estimator, Pipeline) or adapter.reads_raw_tables:
        return estimator
    if kind.startswith("HistGradientBoosting"):
        if sparse.issparse(X):
            raise ValueError(f"{kind} cannot read a sparse file. Use --estimator xgboost.")
        if max(levels.values(), default=0) <= _MAX_HIST_LEVELS:
            return estimator
    if sparse.issparse(X):
        return Pipeline([("prepare", MaxAbsScaler()), (STEP, estimator)])
    numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    if not kind.startswith(_TREES):
        numbers = make_pipeline(numbers, StandardScaler())
    if not levels:
        return Pipeline([("prepare", numbers), (STEP, estimator)])
    one_hot = OneHotEncoder(
        handle_unknown="ignore", max_categories=MAX_ONE_HOT, sparse_output=False, dtype=np.float32
    )
    others = [name for name in X.columns if name not in levels]
    columns = ColumnTransformer([("numbers", numbers, others), ("levels", one_hot, list(levels))])
    return Pipeline([("prepare", columns), (STEP, estimator)])


def _named_columns(estimator: Any, parameter: str, frame: pd.DataFrame) -> list[str]:
    """Return the columns that one of the estimator's parameters gives by name or by number."""
    known = {**dict(enumerate(frame.columns)), **{name: name for name in frame.columns}}
    given = estimator.get_params().get(parameter)
    given = [] if given is None else np.atleast_1d(np.array(given, object)).tolist()
    if unknown := [each for each in given if each not in known]:
        raise ValueError(
            f"{parameter} names {unknown[0]!r}, which is not among the model's columns. "
            f"Choose from {', '.join(frame.columns[:40])}."
        )
    return [known[each] for each in given]


def _category_codes(frame: pd.DataFrame, names: set[str]) -> ColumnTransformer:
    """Return a step that makes whole numbers of these columns, with one for all missing values.

    Each column keeps its place, since other parameters may give columns by number.
    """
    codes = OrdinalEncoder(
        dtype=np.int32,
        handle_unknown="use_encoded_value",
        unknown_value=-1,
        encoded_missing_value=-1,
    )
    branches = [
        (f"columns{number}", codes if is_coded else "passthrough", list(run))
        for number, (is_coded, run) in enumerate(groupby(frame.columns, names.__contains__))
    ]
    columns = ColumnTransformer(branches, verbose_feature_names_out=False)
    return columns.set_output(transform="pandas")


def _categories(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
