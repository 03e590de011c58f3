"""The searches that `shmtune bench` knows by name. To add one, add an entry to `WORKLOADS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import Lasso, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from shmtune.cli.search_spec import SearchSpec

Table = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    summary: str
    table: Callable[[int, int], Table]  # from rows and columns; ValueError if it has no such size
    rows: int
    columns: int
    search: SearchSpec


def digits(rows: int, columns: int) -> Table:
    X, y = load_digits(return_X_y=True)
    if rows > X.shape[0] or columns > X.shape[1]:
        raise ValueError(
            f"the digits table has {X.shape[0]:,} rows and {X.shape[1]} columns; "
            "ask for no more, or name a generated workload such as wide"
        )
    return np.ascontiguousarray(X[:rows, :columns]), y[:rows]


def generated(rows: int, columns: int) -> Table:
    """Normal float32 columns. Twenty of them, one interaction and noise decide a binary label."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns), dtype=np.float32)
    signal = X[:, :20] @ random.standard_normal(min(columns, 20)) + 2 * X[:, :2].prod(axis=1)
    return X, (signal + 2 * random.standard_normal(rows) > 0).astype(np.int64)


def regression(rows: int, columns: int) -> Table:
    """Normal float64 columns. The target is noise plus a weighted sum of twenty of them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    signal = X[:, :20] @ random.standard_normal(min(columns, 20))
    return X, signal + 2 * random.standard_normal(rows)


def classification(rows: int, columns: int) -> Table:
    X, y = regression(rows, columns)
    return X, (y > 0).astype(np.int64)


def _sharing(estimator: Any, **grid: Any) -> SearchSpec:
    return SearchSpec(estimator, grid, cv=5, tolerance=1e-8, peer_jobs=2)


def _xgboost(grid: dict[str, list[Any]], **options: Any) -> SearchSpec:
    return SearchSpec(XGBClassifier(), grid, tolerance=1e-5, **options)


_GRID: dict[str, list[Any]] = {
    "learning_rate": [0.1],
    "max_depth": [4, 6, 8],
    "subsample": [0.8],
    "colsample_bytree": [0.8, 1.0],
    "n_estimators": [20, 30, 40],
}
_SPACE: dict[str, list[Any]] = {
    "learning_rate": [0.01, 0.1, 0.2],
    "max_depth": [4, 6, 8],
    "subsample": [0.7, 0.8, 0.9],
    "colsample_bytree": [0.8, 1.0],
    "n_estimators": [100, 150, 200],
}
_BAGGED: dict[str, list[Any]] = {
    "estimator__max_depth": [3, 6, 9, 12],
    "estimator__min_samples_leaf": [1, 10, 100],
}
FOREST_GRID: dict[str, list[Any]] = {
    "n_estimators": [50, 100, 200],
    "max_depth": [None, 10, 20, 30],
    "min_samples_split": [2, 5, 10],
    "min_samples_leaf": [1, 2, 4],
}

DEFAULT = {"cpu": ("digits", "wide"), "cuda": ("gpu",)}  # by device

WORKLOADS = {
    "digits": Workload(
        "an XGBoost grid on scikit-learn's digits, ten classes",
        digits,
        1797,
        64,
        _xgboost(_GRID, scoring="neg_log_loss"),
    ),
    "wide": Workload(
        "a small XGBoost grid on a generated table",
        generated,
        4000,
        300,
        _xgboost({**_GRID, "max_depth": [4, 6], "colsample_bytree": [0.8]}, scoring="neg_log_loss"),
    ),
    "grid": Workload(
        "an XGBoost grid in which candidates share rounds",
        generated,
        15_000,
        500,
        _xgboost(_GRID, scoring="neg_log_loss"),
    ),
    "random": Workload(
        "a random XGBoost search that shares almost no rounds, with its refit",
        generated,
        15_000,
        500,
        _xgboost(_SPACE, n_iter=10, cv=5, refit=True),
    ),
    "gpu": Workload(
        "two depths at three numbers of rounds of XGBoost, sized for a GPU",
        generated,
        100_000,
        3000,
        _xgboost({"max_depth": [4, 6], "n_estimators": [100, 150, 200]}, scoring="neg_log_loss"),
    ),
    "forest": Workload(
        "the usual grid of 108 random forests on scikit-learn's digits, with its refit",
        digits,
        1797,
        64,
        SearchSpec(
            RandomForestClassifier(random_state=0), FOREST_GRID, cv=5, refit=True, peer_jobs=2
        ),
    ),
    "ridge": Workload(
        "40 alphas of Ridge, which share the normal equations",
        regression,
        100_000,
        200,
        _sharing(Ridge(), alpha=np.logspace(-2, 5, 40)),
    ),
    "lasso": Workload(
        "30 alphas of Lasso, which share a Gram matrix",
        regression,
        100_000,
        200,
        _sharing(Lasso(), alpha=np.logspace(-4, 0, 30)),
    ),
    "neighbours": Workload(
        "15 values of k and two weightings, which share one query",
        classification,
        20_000,
        30,
        _sharing(
            KNeighborsClassifier(), n_neighbors=range(1, 30, 2), weights=["uniform", "distance"]
        ),
    ),
    "svc": Workload(
        "an SVC grid in which four values of C share each of three kernel matrices",
        classification,
        3000,
        300,
        _sharing(SVC(), C=[0.1, 1, 10, 100], gamma=[3e-4, 1e-3, 3e-3]),
    ),
    "pipeline": Workload(
        "12 values of a last step, behind three transformers that they share",
        classification,
        10_000,
        100,
        _sharing(
            make_pipeline(QuantileTransformer(), StandardScaler(), PCA(20), GaussianNB()),
            gaussiannb__var_smoothing=np.logspace(-9, 2, 12),
        ),
    ),
    "rounds": Workload(
        "five sizes of XGBoost outside the booster, which share the largest one's trees",
        classification,
        5000,
        30,
        _sharing(XGBClassifier(tree_method="approx", max_depth=3), n_estimators=range(8, 41, 8)),
    ),
    "tiny": Workload(
        "1,500 candidates of DummyClassifier, whose fits take next to no time",
        classification,
        700,
        20,
        _sharing(DummyClassifier(), random_state=range(1500)),
    ),
    "plain": Workload(
        "a grid of bagged decision trees, which no shortcut serves",
        generated,
        15_000,
        50,
        SearchSpec(
            BaggingClassifier(DecisionTreeClassifier(), 1, random_state=0),
            _BAGGED,
            cv=5,
            peer_jobs=-1,
        ),
    ),
}
