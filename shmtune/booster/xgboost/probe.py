"""Fits a tiny, awkward problem both ways, before the booster is trusted with a kind of recipe.

Another build of XGBoost may shuffle, round or cut otherwise. Any difference at all refuses.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import xgboost

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins
from shmtune.booster.state import Array
from shmtune.booster.xgboost import cuts, objectives
from shmtune.booster.xgboost.binning import FoldRows, RowSubset
from shmtune.booster.xgboost.export import write_trees
from shmtune.booster.xgboost.labels import Labels, read_labels, read_watched
from shmtune.booster.xgboost.recipe import (
    LOG_LINK,
    LOGISTIC,
    MULTICLASS,
    SQUARED_LOG,
    Recipe,
    parse_float,
    xgboost_version,
)
from shmtune.booster.xgboost.stopping import StoppingMetric, objective_params
from shmtune.booster.xgboost.tables import open_table
from shmtune.booster.xgboost.training import Training
from shmtune.records import no_progress

_N_TRAIN, _N_ROWS, _N_COLUMNS, _N_ROUNDS = 240, 320, 10, 4
_CATEGORIES = {8: 3, 9: 12}  # by column
_MAX_BIN = 32
_SUM_ORDER = 1e-13  # how far the order of float64 additions may move a loss

# What stands in for each parameter that is not at its default.
_PROBE_VALUES: dict[str, Any] = {
    "max_leaves": 9,
    "grow_policy": "lossguide",
    "gamma": 0.21,
    "reg_alpha": 0.37,
    "max_delta_step": 0.61,
    "scale_pos_weight": 2.3,
    "subsample": 0.83,
    "colsample_bytree": 0.81,
    "colsample_bylevel": 0.79,
    "colsample_bynode": 0.77,
    "base_score": 0.375,
    "huber_slope": 1.7,
    "max_cat_threshold": 5,
    "monotone_constraints": (1, 0, 0, -1, 0, 1),
}
_ALWAYS: dict[str, Any] = {
    "learning_rate": 0.4712854805089961,
    "reg_lambda": 1.8183829312644537,
    "min_child_weight": 7.3e-01,
    "max_depth": 5,
    "max_bin": _MAX_BIN,
    "max_cat_to_onehot": 4,
    "random_state": 7,
}
_ALPHAS = (0.25, 0.625, 0.875)


@dataclass(frozen=True)
class _ProbeCase:
    objective: str
    classifier: bool
    n_outputs: int
    changed: tuple[str, ...]
    weighted: bool
    categorical: bool
    watched: bool
    offset: bool  # there are base margins
    exported: bool


# A fused multiply-add in a gain shows only at a rare tie. In this loss it shows in most leaves.
_SHOWS_FUSING = _ProbeCase("reg:tweedie", False, 1, (), False, False, False, False, False)


def check(recipe: Recipe, labels: Labels, categorical: bool, exported: bool = False) -> None:
    """Raise `UnsupportedFit` unless the installed XGBoost agrees on fits of this kind.

    If the model is to be `exported`, its bytes and its configuration must be XGBoost's too.
    """
    changed = tuple(
        name for name in _PROBE_VALUES if getattr(recipe, name) != getattr(Recipe, name)
    )
    kind = _ProbeCase(
        labels.objective,
        recipe.classifier,
        min(labels.n_outputs, 3),
        changed,
        weighted=labels.weighted,
        categorical=categorical,
        watched=recipe.early_stopping_rounds > 0 and not exported,
        offset=labels.base_margin is not None,
        exported=exported,
    )
    shuffles = any(name.startswith("colsample") for name in changed)
    cases = (kind, _SHOWS_FUSING) if _gains_may_fuse(recipe) else (kind,)
    require(
        lambda: all(map(_agrees, cases)) and (not shuffles or _long_shuffles_agree()),
        ", ".join((labels.objective, *changed)),
    )


def _gains_may_fuse(recipe: Recipe) -> bool:
    """Tell whether the fit's gains come from the formula that has a product added to another."""
    return bool(recipe.max_delta_step or recipe.monotone_constraints) or xgboost_version() == (3, 4)


def require(agrees: Callable[[], bool], subject: str) -> None:
    """Raise `UnsupportedFit` if a comparison with XGBoost finds a difference, or cannot be made."""
    build = f"this build of XGBoost {xgboost.__version__}"
    try:
        if agrees():
            return
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnsupportedFit(f"a trial fit on {build} failed for {subject} ({cause})") from error
    raise UnsupportedFit(f"{build} grows other trees than the booster for {subject}")


def check_order(training: Training) -> None:
    """Raise `UnsupportedFit` if the fit relied on an order of addition that XGBoost lacks."""
    if training.n_replays and not _orders_agree():
        raise UnsupportedFit("rounding decides a split here, and only XGBoost itself can repeat it")


@cache
def own_cuts_agree() -> bool:
    """Tell whether our quantile sketch gives the installed XGBoost's edges.

    It tries one level and several, with ties, runs and missing values.
    """
    block = np.random.default_rng(0).standard_normal((6, 2500), np.float32)
    block[1], block[2] = block[1].round(1), np.sort(block[2].round(2))
    block[3, block[3] < 0.5] = block[4] = np.nan
    block[5] -= 7
    return all(own_cuts_agree_on(block, max_bin) for max_bin in (5, 32, 256))


def own_cuts_agree_on(block: Array, max_bin: int) -> bool:
    """Tell whether our sketch gives XGBoost's edges for a block shaped (columns, rows)."""
    theirs = cuts.xgboost_edges(block, None, max_bin)
    return all(map(np.array_equal, cuts.own_edges(block, max_bin), theirs))


@cache
def _agrees(kind: _ProbeCase) -> bool:
    X, y, weights = _problem(kind)
    params = _ALWAYS | {name: _PROBE_VALUES[name] for name in kind.changed}
    recipe = _recipe(kind, params)
    offsets = np.sin(np.arange(_N_TRAIN * kind.n_outputs)).reshape(_N_TRAIN, -1) / 3
    base_margin = offsets if kind.offset else None
    labels = read_labels(recipe, y[:_N_TRAIN], weights, _N_TRAIN, base_margin)
    bins, edges = _bins(X, _N_TRAIN, weights, kind.categorical)
    watched_weights = None if weights is None else weights[: _N_ROWS - _N_TRAIN]
    watched = read_watched(labels, y[_N_TRAIN:], watched_weights, _N_ROWS - _N_TRAIN, None)
    metric = StoppingMetric(recipe, watched) if kind.watched else None
    training = Training(recipe, labels, bins, metric=metric, keeps=kind.exported)
    training.advance(_N_ROUNDS, no_progress, _N_ROUNDS)
    margins = training.snapshot().margins[:, _N_TRAIN:][:, :_N_ROWS]

    types = ["c" if kind.categorical and j in _CATEGORIES else "q" for j in range(_N_COLUMNS)]
    shared: dict[str, Any] = {"max_bin": _MAX_BIN, "nthread": 1, "feature_types": types}
    shared["enable_categorical"] = True
    own = {"weight": weights, "base_margin": base_margin}
    train = xgboost.QuantileDMatrix(X[:_N_TRAIN], y[:_N_TRAIN], **own, **shared)
    params = objective_params(recipe, labels) | params
    model = xgboost.train(params, train, _N_ROUNDS)
    if kind.exported:
        few = xgboost.QuantileDMatrix(X[_N_TRAIN:], y[_N_TRAIN:], **shared)
        ours = xgboost.train(params, few, 1)
        write_trees(ours, training, bins, edges)
        return (ours.save_raw(), ours.save_config()) == (model.save_raw(), model.save_config())
    if kind.watched:
        shared |= {"ref": train, "weight": watched_weights}
        others = xgboost.QuantileDMatrix(X[_N_TRAIN:], y[_N_TRAIN:], **shared)
        loss = float(model[: training.best_round].eval(others).split(":")[-1])
        if not math.isclose(training.best_loss, loss, rel_tol=_SUM_ORDER):
            return False
    if labels.objective == "multi:softmax":
        return np.array_equal(margins.T, model.inplace_predict(X, predict_type="margin"))
    predicted = objectives.predictions(labels.objective, margins)
    return np.array_equal(predicted.ravel(), model.inplace_predict(X).ravel())


@cache
def _orders_agree() -> bool:
    """Weights that span many orders of magnitude leave residues, which nothing here damps.

    The root's sums are taken in one way if values are missing, and in another if none are.
    """
    random = np.random.default_rng(3)
    complete = random.integers(6, size=(_N_TRAIN, 3)).astype(np.float32)
    y, weights = random.standard_normal(_N_TRAIN), 10 ** random.uniform(-12, 0, _N_TRAIN)
    recipe = Recipe(reg_lambda=0, min_child_weight=0, max_bin=_MAX_BIN)
    params = {"lambda": 0, "min_child_weight": 0, "max_bin": _MAX_BIN, "nthread": 1}
    labels = read_labels(recipe, y, weights, _N_TRAIN)
    for X in (complete, np.where(complete == 2, np.nan, complete)):
        training = Training(recipe, labels, _bins(X, _N_TRAIN, labels.weights, False)[0])
        training.advance(_N_ROUNDS, no_progress, _N_ROUNDS)
        matrix = xgboost.QuantileDMatrix(X, y, weight=weights, max_bin=_MAX_BIN, nthread=1)
        theirs = xgboost.train(params, matrix, _N_ROUNDS).inplace_predict(X)
        if not np.array_equal(training.held_margins[0], theirs):
            return False
    return True


@cache
def _long_shuffles_agree() -> bool:
    """Ways to draw a bounded integer all but agree on small bounds, so this takes many columns.

    They are copies of a few, and share those columns' codes.
    """
    X = np.random.default_rng(2).standard_normal((12, _N_COLUMNS), np.float32)
    y, n_copies = X.sum(axis=1), 400
    few, _ = _bins(X, len(X), None, categorical=False)
    bins = Bins.private(replace(few.shape, n_columns=n_copies * _N_COLUMNS))
    bins.columns[:], bins.train[: len(few.train)] = np.tile(few.columns, n_copies), few.train
    labels = read_labels(Recipe(), y, None, len(y))
    training = Training(
        Recipe(colsample_bytree=2**-10, max_depth=2, max_bin=_MAX_BIN), labels, bins
    )
    training.advance(_N_ROUNDS, no_progress, _N_ROUNDS)
    matrix = xgboost.QuantileDMatrix(np.tile(X, n_copies), y, max_bin=_MAX_BIN, nthread=1)
    params = {"colsample_bytree": 2**-10, "max_depth": 2, "max_bin": _MAX_BIN, "nthread": 1}
    theirs = xgboost.train(params, matrix, _N_ROUNDS).predict(matrix)
    return np.array_equal(training.train_margins[0], theirs)


def _recipe(kind: _ProbeCase, params: dict[str, Any]) -> Recipe:
    read: dict[str, Any] = params | {"early_stopping_rounds": _N_ROUNDS * kind.watched}
    read.update((k, parse_float(v)) for k, v in params.items() if isinstance(v, float))
    read["monotone_constraints"] = tuple(enumerate(params.get("monotone_constraints", ())))
    if kind.objective == "reg:quantileerror":
        read["quantile_alpha"] = _ALPHAS[: kind.n_outputs]
    return replace(Recipe(kind.objective, kind.classifier), **read)


def _problem(kind: _ProbeCase) -> tuple[Array, Array, Array | None]:
    random = np.random.default_rng(1)
    X = random.standard_normal((_N_ROWS, _N_COLUMNS), np.float32)
    X[:, 1], X[:, 2], X[:, 4] = X[:, 1].round(), 7, X[:, 0]  # ties within and between columns
    X[:, 1] += 0  # of 0 and -0, XGBoost's unstable sort would pick the threshold
    for column, n_categories in _CATEGORIES.items():
        X[:, column] = random.integers(n_categories, size=_N_ROWS)
    is_missing = (random.random(X.shape) < 0.2) & (np.arange(_N_COLUMNS) > 4)
    signal = (
        X[:, 0]
        + X[:, 1] * X[:, 3]
        + 2 * is_missing[:, 5]
        - 2 * is_missing[:, 6]
        + X[:, 8]
        - X[:, 9] % 3
    )
    signal += random.standard_normal(_N_ROWS)
    X[_N_TRAIN::2, :8] *= 9  # beyond the outer edges
    X[is_missing] = X[_N_TRAIN::5, 0] = np.nan
    if kind.objective in MULTICLASS:
        signal = np.digitize(signal, [-1, 1])
    elif kind.objective != "reg:quantileerror":
        signal = np.column_stack([signal, -signal - 1, signal / 2 + 1][: kind.n_outputs])
    if kind.objective in LOGISTIC:
        signal = signal > 0
    elif kind.objective in (*LOG_LINK, *SQUARED_LOG):
        signal = np.abs(signal).round() + (kind.objective == "reg:gamma")
    weights = random.exponential(size=_N_TRAIN)
    if kind.objective not in MULTICLASS:  # there, weightless rows make sums depend on their order
        weights[::9] = 0
    return X, signal.astype(np.float32), weights.astype(np.float32) if kind.weighted else None


def _bins(X: Array, n_train: int, weights: Array | None, categorical: bool) -> tuple[Bins, Array]:
    """The bins of the first rows, and their edges. All rows are held out, then the others again."""
    table = open_table(X)
    train, others = np.split(np.arange(len(X)), [n_train])
    predicted, watched = (RowSubset.whole(table),), (RowSubset(table, others),)
    source = FoldRows(RowSubset(table, train), weights, _MAX_BIN, predicted, watched)
    bins, edges = Bins.private(source.shape()), np.zeros(source.edges_shape(), np.float32)
    if categorical:  # an array's columns can be categories for XGBoost too, without pandas
        table.categories = {column: range(size) for column, size in _CATEGORIES.items()}
    source.write(bins, range(table.n_columns), own_cuts_agree(), no_progress, edges)
    return bins, edges
