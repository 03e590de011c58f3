"""Guesses how long a fit takes the booster, and how long it takes XGBoost on one thread."""

import math
from typing import Any, NamedTuple

import numpy as np

from shmtune.booster.xgboost.recipe import QUANTILES, BinSpec, Recipe
from shmtune.booster.xgboost.tables import open_table
from shmtune.folds.fold import take

BINNING_SECONDS = 4e-8  # for each cell
SPARSE_SHARE = 0.25  # of cells; a table with no more that are not zero is read as lists
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 32, 256
_STEPS_TO_STOP = 30  # a guess at the best round times the learning rate


class Table(NamedTuple):
    """Holds what the time of a fit depends on in its training rows."""

    n_rows: int
    n_columns: int
    n_bins: float  # of an average column
    stored: float  # the share of cells that are not missing
    nonzero: float  # the share of cells that are not zero either


def describe(X: Any, spec: BinSpec, n_rows: int, n_columns: int) -> Table:
    """Describe so many rows of X from a small sample. X is None if it is not known yet."""
    most = min(spec.max_bin, n_rows)
    if X is None:
        return Table(n_rows, n_columns, most / 2, 1.0, SPARSE_SHARE)
    if hasattr(X, "nnz"):
        share, values = X.nnz / math.prod(X.shape), X.data[:_SAMPLED_ROWS]
        return Table(n_rows, n_columns, _guess_bins(values[None], most), share, share)
    rows = np.arange(0, X.shape[0], X.shape[0] // _SAMPLED_ROWS + 1)
    sample = open_table(take(X, rows), spec.missing, spec.categorical)
    block = sample.read(slice(0, _SAMPLED_COLUMNS), np.arange(len(rows)))
    stored, nonzero = np.mean(block == block), np.mean(np.abs(block) > 0)
    return Table(n_rows, n_columns, _guess_bins(block, most), float(stored), float(nonzero))


def _guess_bins(block: Any, most: int) -> float:
    """A column whose sample repeats no value may have any number, and else has few more."""
    distinct = 1 + np.count_nonzero(np.diff(np.sort(block.astype(np.float32))) > 0, axis=1)
    repeats = block.shape[1] - distinct
    return float(np.minimum(distinct * block.shape[1] / np.maximum(repeats, 1e-3), most).mean())


def guess_outputs(recipe: Recipe, y: Any) -> int:
    """Guess the number of trees in a round, from targets that have not been checked."""
    if recipe.objective == "reg:quantileerror":
        return len(recipe.quantile_alpha)
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        return int(shape[1])
    labels = np.asarray(y) if recipe.classifier else np.empty(0)
    if labels.dtype.kind not in "iuf" or not labels.size or not 2 <= labels.max() < labels.size:
        return 1
    return int(labels.max()) + 1


def guess_rounds(recipe: Recipe, most: int) -> float:
    """Guess how many of at most so many rounds are run."""
    if not recipe.early_stopping_rounds or not recipe.learning_rate:
        return most
    return min(most, recipe.early_stopping_rounds + _STEPS_TO_STOP / recipe.learning_rate)


def guess_leaves(recipe: Recipe, table: Table) -> float:
    """Guess the leaves of a tree. Light nodes stop splitting, and a classifier's rows are light."""
    most = min(2.0 ** min(recipe.max_depth or 30, 30), recipe.max_leaves or math.inf)
    rows_per_leaf = max(recipe.min_child_weight, 0.3) * (40 if recipe.classifier else 8)
    return 1 / (1 / most + rows_per_leaf / max(table.n_rows * recipe.subsample, 1)) + 1


def tree_seconds(recipe: Recipe, table: Table, n_held: int) -> float:
    """Guess the booster's time for one tree, which so many held-out rows follow too."""
    n_leaves = guess_leaves(recipe, table)
    depth, share = math.log2(n_leaves), min(table.nonzero / SPARSE_SHARE, 1)
    n_updates = table.n_rows * recipe.subsample * (0.65 + 0.35 * depth) * share
    per_column = 0.5 * n_updates + 0.8 * n_leaves * table.n_bins
    n_columns = table.n_columns * recipe.colsample_bytree
    by_rows = (7 + 1.2 * depth) * (table.n_rows + n_held)
    return 1e-9 * (per_column * n_columns + by_rows + 1500 * n_leaves)


def plain_seconds(recipe: Recipe, table: Table, n_trees: float) -> float:
    """Guess the time of XGBoost's own fit of so many trees, its binning included."""
    n_leaves = guess_leaves(recipe, table)
    depth, n_stored = math.log2(n_leaves), table.n_rows * table.n_columns * table.stored
    by_rows = table.n_rows * (20 + 5 * depth + 60 * (recipe.objective in QUANTILES))
    by_cells = 1.2 * n_stored * (0.75 + 0.25 * depth)
    tried = recipe.colsample_bytree * recipe.colsample_bylevel * recipe.colsample_bynode
    by_nodes = n_leaves * (3000 + table.n_columns * table.n_bins * (3 + 12 * tried))
    binning = n_stored * (30 + 0.6 * min(table.n_bins, 256))
    return 3e-3 + 1e-9 * (binning + n_trees * (50_000 + by_rows + by_cells + by_nodes))
