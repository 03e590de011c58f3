"""The booster's stage, in a worker: a fold's rows become shared bins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xgboost

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins, block_width
from shmtune.booster.state import Array
from shmtune.booster.xgboost import probe
from shmtune.booster.xgboost.binning import FoldRows, RowSubset
from shmtune.booster.xgboost.labels import Labels, read_labels, read_watched, read_weights
from shmtune.booster.xgboost.models import warnings_only
from shmtune.booster.xgboost.recipe import NEWEST_KNOWN, BinSpec, Recipe, xgboost_version
from shmtune.booster.xgboost.tables import InputMatrix, Rows, open_table
from shmtune.folds.fold import Fold
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.booster import working

_CHECKED_COLUMNS = 8


@dataclass(frozen=True)
class Binned:
    """Holds a fold's bins. Held-out rows are test rows, then `repeated` ones, then watched ones.

    Where real models are made, they predict for themselves, and only watched rows are held out.
    """

    bins: Bins
    edges: Array | None  # by column, if real models are made
    n_test: int
    repeated: Rows  # training rows that are scored, and whose margins in training would not do
    names: tuple[str, ...] | None
    categorical: bool
    own_cuts: bool


class _EvalSet(NamedTuple):
    X: Any
    y: Any
    weights: Any
    base_margin: Any


@contextmanager
def declining(on_progress: ProgressCallback, verbosity: int | None = None) -> Iterator[None]:
    """Run booster code as `working.declining` does, for an estimator of this `verbosity`."""
    # The probe's own verbosity would otherwise stay, and silence XGBoost's later warnings.
    config = xgboost.config_context(verbosity=warnings_only(verbosity))
    with working.declining("xgboost", on_progress), config:
        yield


def make_bins(
    spec: BinSpec,
    example: Recipe,
    allocate: Callable[[int], Array],
    fold: Fold,
    on_progress: ProgressCallback,
) -> Binned:
    """Check that the booster covers the fold, and `allocate` the bytes for `fill_bins`."""
    with declining(on_progress):
        source, repeated = _source(spec, fold)
        shape, table = source.shape(), source.train.table
        bins, edges = Bins(shape, allocate(shape.nbytes)), None
        if spec.models:
            n_columns, n_edges = source.edges_shape()
            edges = allocate(4 * n_columns * n_edges).view(np.float32).reshape(n_columns, n_edges)
        given = _eval_sets(fold)
        for unwatched in given[: len(given) - len(source.watched)]:
            _check_rows(table, open_table(unwatched.X, spec.missing, spec.categorical))
        if any(map(_lacks_a_category, source.watched)) and not _eval_set_keeps_gaps():
            raise UnsupportedFit(
                "this build of XGBoost reads a missing category in an eval_set as the first "
                "category; give the missing values a category of their own"
            )
        labels = training_labels(example, fold, shape.n_train)
        probe.check(example, labels, bool(table.categories), spec.models)
        own_cuts = probe.own_cuts_agree()
        if xgboost_version() > NEWEST_KNOWN:  # it may sketch large tables in another way
            some = table.read(slice(_CHECKED_COLUMNS), source.train.rows)
            own_cuts = own_cuts and probe.own_cuts_agree_on(some, spec.max_bin)
    on_progress(Activity.COLUMNS, 0, shape.n_columns)
    n_test = 0 if spec.models else len(source.predicted[0].rows)
    return Binned(bins, edges, n_test, repeated, table.names, bool(table.categories), own_cuts)


def fill_bins(
    spec: BinSpec, made: Binned, part: int, n_parts: int, fold: Fold, on_progress: ProgressCallback
) -> None:
    """Bin one part of the columns. Parts own whole tiles, so no two write to one cache line."""
    columns, tile = range(made.bins.shape.n_columns), made.bins.shape.tile
    n_tiles = len(columns[::tile])
    start, stop = (tile * (n_tiles * at // n_parts) for at in (part, part + 1))
    with declining(on_progress):
        source = _source(spec, fold)[0]
        source.write(made.bins, columns[start:stop], made.own_cuts, on_progress, made.edges)


def training_labels(recipe: Recipe, fold: Fold, n_rows: int) -> Labels:
    """Return the checked labels of the fold's training rows."""
    weights, base_margin = map(fold.fit_params.get, ("sample_weight", "base_margin"))
    return read_labels(recipe, fold.y_train, weights, n_rows, base_margin)


def watched_labels(labels: Labels, fold: Fold) -> list[Labels]:
    """Return the checked labels of the fold's stopping rows, or else of each `eval_set`."""
    if fold.stopping:
        weights, base_margin = map(fold.stop_params.get, ("sample_weight", "base_margin"))
        return [read_watched(labels, fold.y_stop, weights, len(fold.stopping.rows), base_margin)]
    return [
        read_watched(labels, y, weights, X.shape[0], base_margin)
        for X, y, weights, base_margin in _eval_sets(fold)
    ]


def _eval_sets(fold: Fold) -> list[_EvalSet]:
    names = ("eval_set", "sample_weight_eval_set", "base_margin_eval_set")
    given: list[Any] = [fold.fit_params.get(name) for name in names]
    pairs, *others = given
    if fold.stopping or (pairs is None and all(other is None for other in others)):
        return []
    if not all(isinstance(each, list | tuple) for each in (pairs, *(o or () for o in others))):
        raise UnsupportedFit("eval_set, its weights or its base margins are not a list")
    others = [[None] * len(pairs) if other is None else other for other in others]
    return [_EvalSet(X, y, *rest) for (X, y), *rest in zip(pairs, *others, strict=True)]


def _source(spec: BinSpec, fold: Fold) -> tuple[FoldRows, Rows]:
    def whole(X: Any) -> RowSubset:
        return RowSubset.whole(open_table(X, spec.missing, spec.categorical))

    train = RowSubset(whole(fold.data.X).table, fold.train) if fold.whole else whole(fold.X_train)
    if not len(train.rows) or not (spec.models or len(fold.test)):
        raise UnsupportedFit("a split has no training rows or no test rows")
    weights, repeated = fold.fit_params.get("sample_weight"), np.empty(0, np.intp)
    if weights is not None:
        weights = read_weights(weights, len(train.rows))
    predicted: tuple[RowSubset, ...] = ()
    if not spec.models:
        predicted = (RowSubset(train.table, fold.test) if fold.whole else whole(fold.X_test),)
    if predicted and spec.train_scores:
        if fold.fit_params.get("base_margin") is not None:  # a scorer predicts without it
            repeated = np.arange(len(train.rows))
        elif weights is not None:  # rows without weight may lie beyond the cuts
            repeated = np.flatnonzero(weights == 0)
    if len(repeated):
        predicted += (RowSubset(train.table, train.rows[repeated]),)
    if fold.stopping:
        own = RowSubset(train.table, fold.stopping.rows) if fold.whole else whole(fold.X_stop)
        watched: tuple[RowSubset, ...] = (own,)
    else:
        given = _eval_sets(fold)
        if spec.watches and not given:
            raise UnsupportedFit("early_stopping_rounds needs an eval_set")
        needed = given if spec.models else given[-1:] if spec.watches else []
        watched = tuple(whole(each.X) for each in needed)
    return FoldRows(train, weights, spec.max_bin, predicted, watched), repeated


def _check_rows(train: InputMatrix, other: InputMatrix) -> None:
    """An `eval_set` that decides nothing must still be one that XGBoost accepts."""
    if not train.matches(other):
        raise UnsupportedFit("an eval_set has other columns or categories")
    width = block_width(other.n_rows)
    for start in range(0, other.n_columns, width):
        other.read(slice(start, start + width), np.arange(other.n_rows))


def _lacks_a_category(piece: RowSubset) -> bool:
    columns = (piece.table.read(slice(j, j + 1), piece.rows) for j in piece.table.categories)
    return any(np.isnan(codes).any() for codes in columns)


@cache
def _eval_set_keeps_gaps() -> bool:
    """Tell whether XGBoost scores a row without a category as it predicts it.

    Its builds for Arm do not: they cast the missing value to an integer, which is 0 there.
    """
    import pandas as pd

    X = pd.DataFrame({"x": pd.Categorical(["a", "b", None] * 4)})
    y = np.array([0.0, 1.0, 2.0] * 4)
    model = xgboost.XGBRegressor(n_estimators=1, enable_categorical=True, n_jobs=1)
    model.fit(X, y, eval_set=[(X[2:3], [0.0])], verbose=False)
    return bool(np.isclose(model.evals_result()["validation_0"]["rmse"], model.predict(X[2:3]))[0])
