"""Searches in which shared rows could be spoilt, or rounding could decide a score."""

import numpy as np
from shortcut_cases import Case, table
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBRegressor

ALPHAS, SIZES = {"alpha": [0.1, 1, 10]}, {"n_estimators": [2, 4, 6]}


def binary_columns():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(200, 4)).astype(float)
    return X, (random.random(200) < 0.2 + 0.05 * X[:, 0]).astype(int)


def gram(rows):
    X, y = table(target="binary", rows=rows)()
    return X @ X.T, y


def levels():
    random = np.random.default_rng(0)
    return random.integers(190, size=(900, 8)), random.random(900)


def scribbling_metric(true, predicted):
    true += 1
    predicted *= 2
    return np.mean((true - predicted) ** 2)


def scribbling_scorer(model, X, y):
    X *= 2
    return model.score(X, y)


METRIC = make_scorer(scribbling_metric)
CASES = [
    *(
        Case(
            f"{kernel} decisions that tie",
            make_pipeline(StandardScaler(), SVC(kernel=kernel)),
            {"svc__C": [0.001, 0.01, 0.1, 1]},
            binary_columns,
            None,
            scoring="roc_auc",
        )
        for kernel in ("rbf", "linear")
    ),
    Case(
        "steps that work in place",
        make_pipeline(SimpleImputer(copy=False), StandardScaler(copy=False), Ridge()),
        {"standardscaler__with_mean": [True, False]},
        table("scales"),
        None,
    ),
    Case("a metric that writes, ridge", Ridge(), ALPHAS, table(), "ridge", scoring=METRIC),
    Case(
        "a metric that writes, booster", XGBRegressor(), SIZES, table(), "booster", scoring=METRIC
    ),
    Case(
        "a scorer that writes",
        RandomForestRegressor(random_state=0),
        SIZES,
        table(),
        "rounds",
        scoring=scribbling_scorer,
        without=("trees",),
    ),
    Case(
        "a scorer that writes, trees",
        RandomForestRegressor(random_state=0),
        SIZES,
        table(),
        "trees",
        scoring=scribbling_scorer,
    ),
    Case(
        "the grid makes the kernel precomputed",
        SVC(),
        {"kernel": ["precomputed"], "C": [1, 2]},
        lambda: gram(750),
        "plain",
        on_workers=True,
    ),
    Case(
        "training rows behind a scaler",
        make_pipeline(StandardScaler(), KNeighborsRegressor(metric="cosine", weights="distance")),
        {"kneighborsregressor__n_neighbors": [3, 5, 7]},
        table("float32"),
        None,
        scoring="neg_mean_absolute_error",
    ),
    Case("missing=None", XGBRegressor(missing=None), SIZES, table(), None),
    Case("old arguments", XGBRegressor(nthread=1), SIZES, table(), "booster"),
    Case(
        "bins that outgrow the limit behind an encoder",
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), XGBRegressor()),
        {"xgbregressor__n_estimators": [2, 3]},
        levels,
        None,
        reason="would not fit in memory",
        options={"memory_limit": 1_500_000},
    ),
]
