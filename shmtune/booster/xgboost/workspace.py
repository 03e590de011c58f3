"""Sizes and allocates all that the kernels of one thread of one fit write to."""

from functools import cache

import numpy as np
import xgboost

from shmtune.booster import allocation
from shmtune.booster.layout import FIRST_BIN, Bins
from shmtune.booster.state import Array, Exact, Record, Screen, Tree
from shmtune.booster.xgboost import objectives, sampling, state
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import (
    HISTOGRAM_BYTES,
    QUANTILES,
    Recipe,
    is_newer,
    xgboost_version,
)
from shmtune.booster.xgboost.splits import COPIES
from shmtune.booster.xgboost.state import Draws, Replay, SavedTrees
from shmtune.booster.xgboost.tree import BATCH

_MAX_LEVELS = 1024
_SAVED_NODES = 2**15  # that wait for Python to take them, besides one tree of the largest size
# From 3.3, XGBoost adds rows in blocks if a histogram exceeds the CPU's cache. This many bins of
# 16 bytes fit in any.
_CACHED_BINS = 2**16


def new_fit(recipe: Recipe, labels: Labels, bins: Bins, signs: Array) -> Record:
    """Return a fit's record, with its parameters and the quirks of the installed XGBoost."""
    fit = np.zeros(1, state.FIT)[0]
    for name in (vars(recipe).keys() & set(fit.dtype.names)) - {"objective"}:
        fit[name] = getattr(recipe, name)
    older = xgboost_version() < (3, 4)
    fit["objective"], fit["order"] = objectives.CODES[labels.objective], _growth_order(recipe)
    fit["older_gain"], fit["one_column_engine"] = older, xgboost_version() < (3, 3)
    fit["newer"], fit["least_change"] = is_newer(), 0 if is_newer() else state.EPSILON
    fit["older_shuffle"] = _gcc_version() < 11
    fit["constrained"] = bool(recipe.monotone_constraints) if older else signs.any()
    alpha_is_left_out = older and (fit["constrained"] or recipe.max_delta_step)
    fit["screen_alpha"] = 0 if alpha_is_left_out else recipe.reg_alpha
    fit["patience"], shape = recipe.early_stopping_rounds, bins.shape
    fit["n_train"], fit["n_held"] = shape.n_train, shape.n_held
    fit["held_bits"], fit["held_bytes"] = shape.held_bits, shape.held_bytes
    fit["sparse"] = allocation.is_sparse(bins.columns, shape.n_train)
    fit["stride"], fit["code_mask"] = shape.tile * shape.code_bytes, 256**shape.code_bytes - 1
    fit["loss_guided"], fit["weighted"] = recipe.grow_policy == "lossguide", labels.weighted
    fit["quantile_leaves"] = older and labels.objective in QUANTILES
    fit["complete"] = not bins.columns["has_missing"].any()
    fit["known_order"] = _has_known_order(bins)
    return fit


def _has_known_order(bins: Bins) -> bool:
    return xgboost_version() < (3, 3) or bins.columns["n_bins"].sum() <= _CACHED_BINS


@cache
def _gcc_version() -> int:
    """PyPI's `xgboost` and `xgboost-cpu` can differ in this."""
    return xgboost.build_info().get("GCC_VERSION", [11])[0]


def _growth_order(recipe: Recipe) -> int:
    """Depth first keeps the fewest histograms, and serves wherever order cannot matter."""
    takes_turns = recipe.max_leaves > 0 or recipe.colsample_bynode < 1
    if recipe.grow_policy == "lossguide":
        return state.BEST_FIRST if takes_turns else state.DEPTH_FIRST
    # Before 3.5, a batch that accepts no node ends the tree.
    may_end_early = not is_newer() and recipe.gamma > 0 and not 0 < recipe.max_depth < 11
    return state.LEVEL_BY_LEVEL if takes_turns or may_end_early else state.DEPTH_FIRST


def _max_leaves(recipe: Recipe, bins: Bins) -> int:
    by_depth = 2 ** min(recipe.max_depth or 40, 40)
    return min(by_depth, recipe.max_leaves or by_depth, bins.shape.n_train + 1)


def new_tree(recipe: Recipe, bins: Bins) -> Tree:
    """Allocate room for the largest tree that the recipe can grow on these rows."""
    n_nodes = 2 * _max_leaves(recipe, bins) + 1
    return Tree(
        nodes=np.zeros(n_nodes, state.NODE),
        waiting=np.zeros(n_nodes, np.int64),
        batch=np.zeros(BATCH, np.int64),
        rows=np.zeros((2, bins.shape.n_train + bins.shape.n_held), np.uint32),
        goes_left=np.zeros((2, allocation.heights(bins.columns).max() + FIRST_BIN + 1), np.uint8),
        values=np.zeros(2, np.float32),
    )


def new_draws(recipe: Recipe, bins: Bins) -> Draws:
    """Allocate unseeded generators, and column flags for each level that samples columns."""
    n_levels = min(recipe.max_depth or _MAX_LEVELS, _MAX_LEVELS) * (recipe.colsample_bylevel < 1)
    return Draws(
        engines=np.zeros((2, sampling.WORDS + 1), np.int64),
        pool=np.zeros(bins.shape.n_columns + 1, np.int64),
        chosen=np.zeros((sampling.FIRST_LEVEL + n_levels, bins.shape.n_columns), np.bool_),
    )


def new_exact(recipe: Recipe, bins: Bins, signs: Array) -> Exact:
    """Allocate the sums for the exact search, sized for the column with the most codes."""
    height = int(allocation.heights(bins.columns).max())
    n_nodes = 2 * _max_leaves(recipe, bins) + 1
    return Exact(
        signs=signs,
        cells=allocation.aligned_zeros(2 * COPIES * height).view(np.float64).reshape(-1, 2),
        touched=np.zeros(height // 64 + 1, np.int64),
        codes=np.zeros(height + 1, np.int64),
        sums=np.zeros((height + 1, 2)),
        keys=np.zeros(height),
        order=np.zeros(height, np.int64),
        right_sets=np.zeros((n_nodes, _n_words(bins)), np.int64),
    )


def _n_words(bins: Bins) -> int:
    """Of a set that has a bit for each category of any column."""
    return int((bins.columns["n_bins"] * bins.columns["categorical"]).max()) // 64 + 1


def new_replay(recipe: Recipe, bins: Bins) -> Replay:
    """Allocate the lists for adding in XGBoost's order, which take no memory until used."""
    n_rows, n_levels = bins.shape.n_train, _max_leaves(recipe, bins) + 1
    return Replay(
        wanted=np.empty(bins.shape.n_columns + 1, np.int64),
        path=np.empty(n_levels, np.int64),
        marks=np.zeros(n_rows // 64 + 1, np.int64),
        rows=np.empty(2 * n_rows, np.uint32),
        ends=np.zeros(n_levels + 1, np.int64),
        right_set=np.zeros(_n_words(bins), np.int64),
    )


def new_saved_trees(recipe: Recipe, bins: Bins, keeps: bool) -> SavedTrees:
    """Allocate room for the trees that are grown between two visits from Python, if it `keeps`."""
    n_nodes = (2 * _max_leaves(recipe, bins) + 1 + _SAVED_NODES // _n_words(bins)) * keeps
    right_sets = np.empty((n_nodes, _n_words(bins)), np.int64)
    return SavedTrees(np.empty(n_nodes, state.SAVED_NODE), right_sets)


def new_screen(recipe: Recipe, bins: Bins, n_threads: int, first: Screen | None) -> Screen:
    """Allocate one thread's histograms. It touches only its own share of each."""
    n_leaves, n_bytes = _max_leaves(recipe, bins), HISTOGRAM_BYTES * n_threads
    return allocation.new_screen(bins.columns, bins.shape.n_train, n_leaves, n_bytes, first)
