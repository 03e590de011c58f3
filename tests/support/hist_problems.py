"""Seeded draws of a `HistGradientBoosting*` and of awkward rows for it."""

import types
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from shmtune.booster.sklearn.sklearn_private import TAKES_X_VAL

LOSSES = ["squared_error", "squared_error", "absolute_error", "quantile", "poisson", "gamma"]
SETTINGS = {
    "learning_rate": [0.37, 1.0, 0.9],
    "max_leaf_nodes": [2, 5, 12, 70, None],
    "max_depth": [1, 3, 6],
    "min_samples_leaf": [1, 1, 2, 5, 1000],
    "l2_regularization": [1e-3, 3.0],
    "max_features": [0.1, 0.5, 0.8],
    "max_bins": [2, 7, 20, 127, 128, 254],
    "early_stopping": [True, True, False],
    "n_iter_no_change": [1, 2],
    "tol": [0, 0.01],
    "validation_fraction": [0.3, 20, None],
}
COLUMNS = {
    "normal": lambda random, base: random.standard_normal(len(base)),
    "tied": lambda random, base: np.round(base * random.integers(1, 30)),
    "copy": lambda random, base: base,
    "mirror": lambda random, base: -base,
    "flag": lambda random, base: 1.0 * (random.random(len(base)) < 0.1),
    "constant": lambda random, base: np.full(len(base), 0.1),
    "close": lambda random, base: 1 + random.integers(400, size=len(base)) * 2.0**-52,
    "gaps": lambda random, base: np.where(random.random(len(base)) < 0.2, np.nan, base),
    "telling gaps": lambda random, base: np.where(base > 0.5, np.nan, np.round(base) > -1),
    "one gap": lambda random, base: np.where(np.arange(len(base)) == len(base) - 1, np.nan, base),
    "infinite": lambda random, base: np.where(base > 1.5, np.inf, np.round(base).clip(0)),
}


class Problem(NamedTuple):
    estimator: Any
    X: Any
    y: Any
    params: dict
    X_test: Any


def random_problem(seed):
    """Return an estimator, the arguments of its `fit`, and further rows."""
    random = np.random.default_rng(seed)

    def pick(values):
        return values[random.integers(len(values))]

    n_rows, n_columns = pick([60, 300, 300, 1200]), pick([1, 3, 6, 6, 11, 40])
    X, signal = _table(random, n_rows + 60, n_columns, pick)
    settings = {name: pick(values) for name, values in SETTINGS.items() if random.random() < 0.45}
    settings |= {"max_iter": pick([3, 6]), "random_state": seed}
    n_classes = pick([0, 0, 0, 2, 2, 3])
    if n_classes:
        y = np.array(["b", "c", "a"])[(signal[:, None] > [0, 1][: n_classes - 1]).sum(axis=1)]
        settings["class_weight"] = pick([None, None, None, "balanced"])
        settings["scoring"] = pick(["loss"] * 4 + [None, "neg_log_loss"])
    else:
        y = pick([np.exp(signal / 3), np.round(np.abs(signal)) + 1, np.exp(3 * signal)])
        settings |= {"loss": pick(LOSSES), "quantile": pick([0.1, 0.5, 0.57])}
        if settings["loss"] in ("poisson", "gamma"):  # or the gradients may overflow
            y = y.clip(0.1, 10)
        settings["scoring"] = pick(["loss"] * 4 + [None, "neg_median_absolute_error"])
    if n_classes < 3 and random.random() < 0.2:
        is_number = [not isinstance(each, pd.CategoricalDtype) for each in pd.DataFrame(X).dtypes]
        settings["monotonic_cst"] = random.integers(-1, 2, n_columns) * is_number
    if random.random() < 0.2:
        sets = [random.integers(n_columns, size=3).tolist() for _ in range(3)]
        settings["interaction_cst"] = pick(["pairwise", "no_interactions", sets, sets])
    params = {}
    if random.random() < 0.3:
        weights = pick([random.integers(0, 4, n_rows), random.exponential(size=n_rows) ** 4])
        params["sample_weight"] = weights / pick([1, 1.7])
        settings["max_bins"] = pick([7, 20])  # scikit-learn sorts a column again for each bin
    if isinstance(X, pd.DataFrame):  # each category needs a bin
        settings["max_bins"] = max(settings.get("max_bins", 255), 18)
    if settings.get("early_stopping", seed % 2) and random.random() < 0.3 * TAKES_X_VAL:
        params |= {"X_val": X[n_rows:], "y_val": y[n_rows:]}
        params["sample_weight_val"] = pick([None, random.random(60)])
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    return Problem(kind(**settings), X[:n_rows], y[:n_rows], params, X[n_rows:])


def _table(random, n_rows, n_columns, pick):
    bases = random.standard_normal((3, n_rows))
    kinds = pick([list(COLUMNS)] * 4 + [["flag"], ["normal"]])
    X = np.column_stack([COLUMNS[pick(kinds)](random, pick(bases)) for _ in range(n_columns)])
    signal = bases[0] + bases[1] * bases[2] + pick([0, 0.5]) * random.standard_normal(n_rows)
    if random.random() < 0.65:
        return pick([X, np.asfortranarray(X), X.astype(np.float32)]), signal
    frame = pd.DataFrame(X).add_prefix("x")
    for column in random.integers(n_columns, size=2):
        n_levels = pick([3, 7, 18])
        codes = pick([np.arange(n_rows), np.round(3 * pick(bases)).astype(int)]) % n_levels
        codes[random.random(n_rows) < pick([0, 0, 0.1])] = -1
        codes[-2] = n_levels  # which training never sees
        levels = [f"level {number}" for number in range(n_levels + 1)]
        frame[f"x{column}"] = pd.Categorical.from_codes(codes, levels)
    return frame, signal


def first_difference(ours, theirs, seen=()):
    """Return the path to the first thing in which two fitted estimators differ, if any."""
    if type(ours) is not type(theirs):
        return f": {type(ours).__name__} is not {type(theirs).__name__}"
    if any(ours is each for each in seen) or isinstance(ours, type | types.FunctionType):
        return None
    if isinstance(ours, np.ndarray):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return ": another shape or dtype"
        if ours.dtype.names:
            return first_difference(*({n: a[n] for n in a.dtype.names} for a in (ours, theirs)))
        return first_difference(ours.tolist(), theirs.tolist())
    if isinstance(ours, list | tuple):
        return first_difference(dict(enumerate(ours)), dict(enumerate(theirs)), seen)
    if isinstance(ours, dict):
        if ours.keys() != theirs.keys():
            return f": only one has {ours.keys() ^ theirs.keys()}"
        found = ((key, first_difference(ours[key], theirs[key], seen)) for key in ours)
        return next((f".{key}{rest}" for key, rest in found if rest), None)
    if ours is None or np.isscalar(ours) or isinstance(ours, np.dtype | slice | pd.Index):
        is_same = np.all(ours == theirs) or (ours != ours and theirs != theirs)
        return None if is_same else f": {ours!r} is not {theirs!r}"
    return first_difference(ours.__reduce_ex__(2)[1:3], theirs.__reduce_ex__(2)[1:3], (*seen, ours))
