"""Puts the steps before an estimator that it needs to read a table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from shmtune.estimators import adapter_of

STEP = "model"  # the estimator's name in the pipeline that `prepared` puts around it

_MAX_ONE_HOT = 50  # columns for one category
_MAX_HIST_LEVELS = 255
_TREES = ("RandomForest", "ExtraTree", "DecisionTree", "GradientBoosting")


def prepared(estimator: Any, X: Any) -> Any:
    """Return the estimator if it can read `X` itself, and else a pipeline that ends in it.

    The pipeline imputes missing values, encodes categories and scales, as the estimator needs.
    """
    if isinstance(estimator, Pipeline) or adapter_of(estimator, exact=True).reads_raw_tables:
        return estimator
    kind = type(estimator).__name__
    is_frame = isinstance(X, pd.DataFrame)
    levels = {name: len(X[name].cat.categories) for name in _categories(X)} if is_frame else {}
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
        handle_unknown="ignore", max_categories=_MAX_ONE_HOT, sparse_output=False, dtype=np.float32
    )
    others = [name for name in X.columns if name not in levels]
    columns = ColumnTransformer([("numbers", numbers, others), ("levels", one_hot, list(levels))])
    return Pipeline([("prepare", columns), (STEP, estimator)])


def _categories(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
