"""The booster's stage, in a worker: a fold's rows become shared bins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from shmtune import memory
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import TILE, Bins, block_width
from shmtune.booster.state import Array
from shmtune.booster.xgboost import probe
from shmtune.booster.xgboost.binning import FoldRows, RowSubset
from shmtune.booster.xgboost.labels import Labels, read_labels, read_vector, read_weights
from shmtune.booster.xgboost.recipe import BinSpec, Recipe
from shmtune.booster.xgboost.stopping import StoppingMetric
from shmtune.booster.xgboost.tables import InputMatrix, Rows, open_table
from shmtune.folds.fold import Fold
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined


@dataclass(frozen=True)
class Binned:
    """Held-out rows are the test rows, then the `weightless` ones, then the watched ones."""

    bins: Bins
    n_test: int
    weightless: Rows  # training rows that may lie beyond the cuts, if training rows are scored
    names: tuple[str, ...] | None
    categorical: bool
    own_cuts: bool


@dataclass(frozen=True)
class EvalSet:
    X: Any
    y: Array
    weights: Array | None


@contextmanager
def declining(on_progress: ProgressCallback) -> Iterator[None]:
    """Run booster code: announce its compiles, and decline what it does not cover."""
    try:
        # The probe's own verbosity would otherwise stay, and silence XGBoost's later warnings.
        with first_use.using("xgboost", on_progress), xgboost.config_context():
            yield
    except (UnsupportedFit, OverflowError) as reason:
        raise Declined(str(reason)) from reason


def make_bins(
    spec: BinSpec, example: Recipe, room: int, fold: Fold, on_progress: ProgressCallback
) -> Binned:
    with declining(on_progress):
        source, weightless = _source(spec, fold)
        shape, table = source.shape(), source.train.table
        if shape.nbytes > room:  # only now is the width behind a transformer known
            raise UnsupportedFit("a fold's bins would not fit in memory")
        for unwatched in eval_sets(fold)[: -1 if spec.watches else None]:
            _check_rows(table, open_table(unwatched.X, spec.missing, spec.categorical))
        labels = read_labels(example, fold.y_train, source.weights, shape.n_train)
        probe.check(example, labels, bool(table.categories))
    on_progress(Activity.COLUMNS, 0, shape.n_columns)
    bins = Bins(shape, memory.empty((shape.nbytes,), np.dtype(np.uint8)))
    n_test, own_cuts = len(source.predicted[0].rows), probe.own_cuts_agree()
    return Binned(bins, n_test, weightless, table.names, bool(table.categories), own_cuts)


def fill_bins(
    spec: BinSpec, made: Binned, part: int, n_parts: int, fold: Fold, on_progress: ProgressCallback
) -> None:
    """Parts own whole tiles, so no two workers write to one cache line."""
    columns = range(made.bins.shape.n_columns)
    n_tiles = len(columns[::TILE])
    start, stop = (TILE * (n_tiles * at // n_parts) for at in (part, part + 1))
    with declining(on_progress):
        _source(spec, fold)[0].write(made.bins, columns[start:stop], made.own_cuts, on_progress)


def eval_sets(fold: Fold) -> list[EvalSet]:
    pairs = fold.fit_params.get("eval_set")
    weights = fold.fit_params.get("sample_weight_eval_set")
    if pairs is None and weights is None:
        return []
    if not isinstance(pairs, list | tuple) or not isinstance(weights, list | tuple | None):
        raise UnsupportedFit("eval_set or its weights are not a list")
    weights = [None] * len(pairs) if weights is None else weights
    sets = []
    for (X, y), weight in zip(pairs, weights, strict=True):
        own = None if weight is None else read_weights(weight, X.shape[0])
        sets.append(EvalSet(X, read_vector(y, "the y of eval_set", X.shape[0]), own))
    return sets


def judges(recipe: Recipe, labels: Labels, fold: Fold) -> list[StoppingMetric]:
    """One for each `eval_set`, and last of all one for the fold's stopping rows."""
    found = [StoppingMetric(recipe, labels, each.y, each.weights) for each in eval_sets(fold)]
    if fold.stopping:
        n_rows, weights = len(fold.stopping.rows), fold.stop_params.get("sample_weight")
        weights = None if weights is None else read_weights(weights, n_rows)
        found.append(StoppingMetric(recipe, labels, read_vector(fold.y_stop, "y", n_rows), weights))
    return found


def _source(spec: BinSpec, fold: Fold) -> tuple[FoldRows, Rows]:
    def opened(X: Any) -> InputMatrix:
        return open_table(X, spec.missing, spec.categorical)

    if fold.whole:
        table = opened(fold.data.X)
        train, test = RowSubset(table, fold.train), RowSubset(table, fold.test)
    else:
        train, test = RowSubset.whole(opened(fold.X_train)), RowSubset.whole(opened(fold.X_test))
    if not len(train.rows) or not len(test.rows):
        raise UnsupportedFit("a side of the split is empty")
    weights, weightless = fold.fit_params.get("sample_weight"), np.empty(0, np.intp)
    if weights is not None:
        weights = read_weights(weights, len(train.rows))
        weightless = np.flatnonzero(weights == 0) if spec.train_scores else weightless
    predicted = (
        (test, RowSubset(train.table, train.rows[weightless])) if len(weightless) else (test,)
    )
    watched = None
    if fold.stopping:
        watched = (
            RowSubset(table, fold.stopping.rows)
            if fold.whole
            else RowSubset.whole(opened(fold.X_stop))
        )
    elif spec.watches:
        watched = RowSubset.whole(opened(eval_sets(fold)[-1].X))
    return FoldRows(train, weights, spec.max_bin, predicted, watched), weightless


def _check_rows(train: InputMatrix, other: InputMatrix) -> None:
    """An `eval_set` that decides nothing must still be one that XGBoost accepts."""
    if not train.matches(other):
        raise UnsupportedFit("an eval_set has other columns or categories")
    width = block_width(other.n_rows)
    for start in range(0, other.n_columns, width):
        other.read(slice(start, start + width), np.arange(other.n_rows))
