"""Fits an `XGBClassifier` or `XGBRegressor` on the booster, as a real estimator of XGBoost's."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.xgboost.recipe import BinSpec, Recipe, read_recipe, useful_threads
from shmtune.booster.xgboost.tables import open_table
from shmtune.estimators.xgboost import is_xgboost
from shmtune.folds.fold import Data, Fold
from shmtune.records import Activity, Params, ProgressCallback, no_progress
from shmtune.shortcuts import first_use
from shmtune.shortcuts.booster.xgboost import costs
from shmtune.shortcuts.booster.xgboost.planning import check_fit_params
from shmtune.shortcuts.contract import Declined
from shmtune.workers.machine import Machine

_CELLS_PER_PART = 2**21  # between two reports of progress
_CELLS_PER_THREAD = 2**16  # fewer are binned before a thread would help
_FIXED_SECONDS = 0.01  # to set a fit up, and to make a model of it
_MEMORY_SHARE = 0.5  # of free memory, for the bins; the fit needs room too
_PLAIN_SCALING = 0.7  # XGBoost is sooner by about this power of its threads


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Bin X and grow the trees on the threads, or raise `Declined` and leave the model alone."""
    try:
        if not is_xgboost(model):
            raise UnsupportedFit("it is not XGBoost's own class")
        check_fit_params(params)
        recipe, period = read_recipe(model), _read_period(params.get("verbose", True))
        spec = BinSpec.of(recipe, train_scores=False, models=True)
        rows = np.arange(open_table(X, spec.missing, spec.categorical).n_rows)
        _check_gain(model, recipe, costs.describe(X, spec, *X.shape), y, n_threads)
    except UnsupportedFit as reason:
        raise Declined(str(reason)) from reason
    from shmtune.booster.xgboost.models import restore_stream
    from shmtune.shortcuts.booster.xgboost.fit import fit_models
    from shmtune.shortcuts.booster.xgboost.trial_fit import check_unknown_version

    fold = Fold(Data(X, y, params, {}), rows, rows[:0], model).replace(y_train=y, fit_params=params)
    check_unknown_version(model, fold, on_progress)
    fold.derived = _bin(spec, recipe, fold, n_threads, on_progress)
    members = [(model.get_num_boosting_rounds(), 0)]
    list(fit_models(recipe, members, [model], n_threads, fold, on_progress, period))
    restore_stream(recipe, model.get_booster())


def _read_period(verbose: Any) -> int:
    """How many rounds lie between two printed evaluations; 0 for none."""
    if not isinstance(verbose, int | None) or (verbose or 0) < 0:
        raise UnsupportedFit(f"verbose={verbose!r} is not covered")
    return int(verbose or 0)


def _check_gain(model: Any, recipe: Recipe, table: costs.Table, y: Any, n_threads: int) -> None:
    n_rounds = costs.guess_rounds(recipe, model.get_num_boosting_rounds())
    n_trees = n_rounds * costs.guess_outputs(recipe, y)
    own_threads = min(model.n_jobs, n_threads) if (model.n_jobs or 0) > 0 else n_threads
    plain = costs.plain_seconds(recipe, table, n_trees) / own_threads**_PLAIN_SCALING
    n_useful = useful_threads(n_threads, table.n_columns, table.nonzero < costs.SPARSE_SHARE)
    ours = n_trees * costs.tree_seconds(recipe, table, 0) / n_useful**_PLAIN_SCALING
    ours += costs.BINNING_SECONDS * table.n_rows * table.n_columns / n_threads
    if plain < ours + _FIXED_SECONDS + first_use.loading_seconds():
        raise UnsupportedFit("XGBoost's own fit is faster")
    first_use.check_refit("xgboost", plain)


def _private_bins(n_bytes: int) -> NDArray[np.uint8]:
    """Bins are dense, so those of a sparse X can be many times the size of XGBoost's index."""
    if n_bytes > _MEMORY_SHARE * Machine.here().memory:
        raise UnsupportedFit("a binned copy of X would take over half of the free memory")
    return np.zeros(n_bytes, np.uint8)


def _bin(
    spec: BinSpec, recipe: Recipe, fold: Fold, n_threads: int, on_progress: ProgressCallback
) -> Any:
    from shmtune.shortcuts.booster.xgboost.bins import fill_bins, make_bins

    made = make_bins(spec, recipe, _private_bins, fold, on_progress)
    shape = made.bins.shape
    n_cells = (shape.n_train + shape.n_held) * shape.n_columns
    n_threads = min(n_threads, math.ceil(n_cells / _CELLS_PER_THREAD))
    n_parts = n_threads * math.ceil(n_cells / _CELLS_PER_PART / n_threads)
    n_parts = min(n_parts, math.ceil(shape.n_columns / shape.tile))

    def fill(part: int) -> None:
        fill_bins(spec, made, part, n_parts, fold, no_progress)

    pool = ThreadPoolExecutor(n_threads)
    try:
        for done, _ in enumerate((pool.map if n_threads > 1 else map)(fill, range(n_parts)), 1):
            on_progress(Activity.COLUMNS, shape.n_columns * done // n_parts, shape.n_columns)
    finally:
        pool.shutdown(cancel_futures=True)
    return made
