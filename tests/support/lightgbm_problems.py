"""Draws awkward tables and parameters for LightGBM, and fits them on the booster."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.base import clone

from shmtune.booster.lightgbm.binning import bin_rows
from shmtune.booster.lightgbm.labels import read_labels, read_targets
from shmtune.booster.lightgbm.mappers import find_mappers
from shmtune.booster.lightgbm.recipe import OBJECTIVES, read_estimator
from shmtune.booster.lightgbm.tables import Table
from shmtune.booster.lightgbm.training import Training
from shmtune.records import no_progress
from shmtune.shortcuts.booster.lightgbm.refit import fit_on_booster

QUIET = {"verbose": -1, "n_jobs": 1, "force_col_wise": True}
RANGES = {
    "num_leaves": (2, 80),
    "max_depth": (1, 9),
    "min_child_samples": (1, 60),
    "max_bin": (3, 600),
    "min_data_in_bin": (1, 9),
    "learning_rate": (0.01, 0.6),
    "min_child_weight": (1e-5, 20.0),
    "min_split_gain": (1e-3, 5.0),
    "reg_alpha": (1e-8, 10.0),
    "reg_lambda": (1e-8, 30.0),
    "max_delta_step": (0.1, 30.0),
    "subsample": (0.3, 1.0),
    "subsample_freq": (1, 6),
    "subsample_for_bin": (200, 3000),
    "colsample_bytree": (0.15, 1.0),
    "random_state": (1, 2**32),
    "scale_pos_weight": (0.5, 5.0),
    "tweedie_variance_power": (1.0, 1.9),
    "min_data_per_group": (5, 100),
    "max_cat_to_onehot": (1, 16),
    "max_cat_threshold": (1, 32),
    "cat_smooth": (1.0, 20.0),
    "cat_l2": (0.1, 20.0),
}


def holes(random, n):
    """Ties within and between columns, constants, and missing values in every arrangement."""
    X = random.standard_normal((n, 11))
    X[:, 1], X[:, 2], X[:, 3], X[:, 9] = X[:, 1].round(), 7, X[:, 0], abs(X[:, 9])
    signal = X[:, 0] + X[:, 1] * X[:, 5] + X[:, 4] + X[:, 9]
    X[:, 4], X[:, 8] = np.where(X[:, 4] < 0.8, 5, X[:, 4]), 0
    X[X[:, 10] > 2, 10] = np.inf
    missing = random.random(X.shape) < [0, 0, 0, 0, 0, 0.2, 0.8, 1, 0.3, 0.2, 0]
    X[missing] = np.nan
    return X, signal + missing[:, 6] - missing[:, 8] + 2 * missing[:, 9]


def narrow(random, n):
    X, signal = holes(random, n)
    return np.asfortranarray(X, np.float32), signal


def wide(random, n):
    X = random.standard_normal((n, 40))
    return X, X[:, :20] @ random.standard_normal(20) / 3


def _categories(random, n):
    ids = np.column_stack(
        [random.zipf(1.4, n) % 45, *(random.integers(k, size=n) for k in (3, 12))]
    )
    return ids, 2 * random.standard_normal(45)[ids].sum(axis=1)


def frame(random, n):
    (ids, signal), x = _categories(random, n), random.standard_normal(n)
    names = pd.Series(ids[:, 0].astype(str), dtype="category").mask(random.random(n) < 0.1)
    columns = {"name": names, "few": pd.Categorical(ids[:, 1]), "flag": x > 1, "an x": x}
    columns["rank"] = pd.Categorical(ids[:, 2], ordered=True)
    columns["count"] = pd.Series(ids[:, 2], dtype="Int64").mask(x < -1)
    return pd.DataFrame(columns), signal + x


def one_hot(random, n):
    (ids, signal), x = _categories(random, n), random.standard_normal(n)
    X = np.column_stack([np.eye(45)[ids[:, 0]], np.eye(3)[ids[:, 1]], x])
    return (sparse.csr_matrix if random.random() < 0.5 else sparse.csc_matrix)(X), signal + x


def clashing(random, _):
    """Rare columns in enough rows that LightGBM bundles some which share a row."""
    n, shares = 28_000, random.uniform(0.0005, 0.008, 12)
    X = random.standard_normal((n, 12)) * (random.random((n, 12)) < shares)
    X[:, :2], X[:2, :2] = np.eye(2)[random.integers(2, size=n)], 1
    return X, X @ np.arange(12)


def mostly_constant(random, n):
    """Columns whose common value is zero, another number or NaN, which LightGBM bundles."""
    usual = random.choice([0, 5, -1, np.nan], 14)
    rare = random.random((n, 14)) < random.uniform(0.01, 0.25, 14)
    values = random.choice([0, 1, 2, 7, -3, np.nan], rare.shape)
    return np.where(rare, values, usual), rare @ np.arange(14.0) / 3


TABLES = {
    each.__name__: each for each in (holes, narrow, wide, frame, one_hot, mostly_constant, clashing)
}
EXTREMES = {
    "min_child_weight": [0, 1e-20, 1e-9, 1e-3],
    "min_child_samples": [0, 1, 2, 3],
    "reg_lambda": [0, 1e-12, 1e4],
    "learning_rate": [1.0, 1.9, 0.5, 1e-9],
    "cat_smooth": [0.0, 0.5],
    "cat_l2": [0.0],
    "max_bin": [2, 3, 256, 257],
    "min_data_per_group": [1],
    "num_leaves": [300, 2],
    "min_split_gain": [0],
    "max_depth": [-1],
    "feature_pre_filter": [False],
    "boost_from_average": [False],
    "subsample": [0.05, 0.999],
}


def problem(table, objective, seed, n_rows=600, n_rounds=8):
    """An estimator with drawn parameters, X, y and the parameters of `fit`."""
    random = np.random.default_rng([seed, OBJECTIVES.index(objective)])
    X, signal = TABLES[table](random, n_rows)
    y = signal + random.standard_normal(len(signal))
    drawn = {
        name: type(ends[0])(np.exp(random.uniform(*np.log(ends)))) for name, ends in RANGES.items()
    }
    params = {name: value for name, value in drawn.items() if random.random() < 0.5}
    params |= QUIET | {"objective": objective, "n_estimators": n_rounds}
    if table == "clashing":  # at which the bins must see enough rows
        params["subsample_for_bin"] = int(random.choice([200_000, 20_000]))
    weights = random.exponential(size=len(y)) * (random.random(len(y)) > 0.1)
    fit_params = {"sample_weight": weights} if random.random() < 0.4 else {}
    if objective in ("binary", "multiclass"):
        y = np.digitize(y, np.quantile(y, [0.7] if objective == "binary" else [0.2, 0.7]))
        if random.random() < 0.3:
            params["class_weight"] = "balanced" if random.random() < 0.5 else {1: 2.5}
        params["is_unbalance"] = "scale_pos_weight" not in params and random.random() < 0.5
        return LGBMClassifier(**params), X, y, fit_params
    y = np.abs(y).round() if objective in ("poisson", "tweedie") else y
    return LGBMRegressor(**params), X, y, fit_params


def extreme_problem(seed):
    """As `problem`, with parameters at their limits, few rows, and targets of any scale."""
    random = np.random.default_rng(seed)
    table = random.choice(["holes", "narrow", "wide", "frame", "one_hot"])
    objective = OBJECTIVES[random.integers(6)]
    n_rows = int(random.choice([20, 60, 200, 800, 5000], p=[0.1, 0.2, 0.3, 0.3, 0.1]))
    n_rounds = int(random.choice([10, 60, 200])) if n_rows < 500 else 15
    estimator, X, y, fit_params = problem(table, objective, seed, n_rows, n_rounds)
    for name, values in EXTREMES.items():
        if random.random() < (0.7 if name.startswith("min_child") else 0.3):
            estimator.set_params(**{name: values[random.integers(len(values))]})
    if objective.startswith("regression"):
        scaled = y, y.round(), y * 1e12, y * 1e-12, y + 1e6, np.exp(3 * y.clip(-9, 9))
        y = scaled[random.integers(6)]
    if fit_params and random.random() < 0.4:
        fit_params["sample_weight"] **= 8
    return estimator, X, y, fit_params


def start(estimator, X, y, fit_params, others=(), **options):
    """A `Training` as a search makes it, with the rows of `others` held out."""
    train, weights = Table(X), fit_params.get("sample_weight")
    recipe = read_estimator(estimator, train.n_rows, weights is not None, None)
    labels = read_labels(recipe, read_targets(y, weights, train.n_rows, recipe.classifier))
    tables = [train, *(Table(each, like=train) for each in others)]
    mappers = find_mappers(X, recipe.bins, {})
    binned = bin_rows(tables, mappers, recipe.bins, lambda n: np.zeros(n, np.uint8), no_progress)
    return Training(recipe, labels, binned.for_fit(recipe.filter_rows), **options)


def exported(estimator, X, y, fit_params):
    """A real estimator with the booster's trees, however small the fit is."""
    recipe = read_estimator(estimator, X.shape[0], "sample_weight" in fit_params, None)
    return fit_on_booster(clone(estimator), recipe, Table(X), y, fit_params, no_progress)
