"""Sizes and allocates all that the kernels of one thread of one fit write to."""

from functools import cache

import numpy as np
import xgboost

from shmtune.booster.layout import FIRST_BIN, Bins
from shmtune.booster.state import Array, Exact, Record, Screen, Tree
from shmtune.booster.vectors import LANES, N_TERMS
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

_SPARSE_SHARE = 0.25  # of cells; with fewer uncommon codes than this, listing them pays
_MAX_ENTRIES = 2**26
_MAX_LEVELS = 1024
_SAVED_NODES = 2**15  # that wait for Python to take them, besides one tree of the largest size
# From 3.3, XGBoost adds rows in blocks if a histogram exceeds the CPU's cache. This many bins of
# 16 bytes fit in any.
_CACHED_BINS = 2**16


def is_sparse(bins: Bins) -> bool:
    """Tell whether so few codes differ from their column's commonest that listing them pays."""
    n_cells = bins.shape.n_train * bins.shape.n_columns
    return int(bins.columns["n_uncommon"].sum()) < min(_SPARSE_SHARE * n_cells, _MAX_ENTRIES)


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
    fit["n_train"], fit["n_held"], fit["sparse"] = shape.n_train, shape.n_held, is_sparse(bins)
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


def _heights(bins: Bins) -> Array:
    return bins.columns["n_bins"] + bins.columns["has_missing"]


def new_tree(recipe: Recipe, bins: Bins) -> Tree:
    """Allocate room for the largest tree that the recipe can grow on these rows."""
    n_nodes = 2 * _max_leaves(recipe, bins) + 1
    return Tree(
        nodes=np.zeros(n_nodes, state.NODE),
        waiting=np.zeros(n_nodes, np.int64),
        batch=np.zeros(BATCH, np.int64),
        rows=np.zeros((2, bins.shape.n_train + bins.shape.n_held), np.uint32),
        goes_left=np.zeros((2, _heights(bins).max() + FIRST_BIN + 1), np.uint8),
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
    height = int(_heights(bins).max())
    n_nodes = 2 * _max_leaves(recipe, bins) + 1
    return Exact(
        signs=signs,
        cells=_aligned(2 * COPIES * height).view(np.float64).reshape(-1, 2),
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
    """Allocate one thread's histograms. Later threads share some arrays with the `first`."""
    n_rows, n_lanes = bins.shape.n_train, -(-bins.shape.n_columns // LANES) * LANES
    # Like heights go together, but coarsely, so that neighbours in memory stay together too.
    heights = _heights(bins)
    ranks = -np.ceil(np.log2(np.maximum(heights - 1, 1)) / 2)
    by_height = np.argsort(ranks, kind="stable")
    tallest_from = np.maximum.accumulate(heights[by_height][::-1])[::-1]
    n_cells = LANES * int(tallest_from[::LANES].sum())
    # Slots are touched only when used, and a thread touches only its own share of each.
    affordable = max(HISTOGRAM_BYTES * n_threads // (8 * n_cells), 4)
    n_slots = 1 + min(_max_leaves(recipe, bins), affordable)
    n_entries = int(bins.columns["n_uncommon"].sum()) if is_sparse(bins) else 0
    return Screen(
        by_height=by_height,
        lanes=np.zeros(n_lanes, np.int64),
        starts=np.zeros(n_lanes, np.int64),
        missing_masks=np.zeros(n_lanes, np.int64),
        commons=np.zeros(n_lanes, np.int64),
        groups=np.zeros((n_lanes // LANES + 1, 3), np.int64),
        dither=first.dither if first else np.random.default_rng(0).random(n_rows, np.float32),
        packed=np.zeros(n_rows, np.int64),
        work=np.zeros((n_rows, 2), np.int64),
        slots=_aligned(n_slots * n_cells).reshape(n_slots, n_cells),
        free=np.zeros(n_slots, np.int64),
        terms=np.zeros((2, N_TERMS), np.float32),
        entry_starts=np.zeros(n_rows + 1, np.uint32),
        entries=np.zeros(n_entries + 1, np.uint32),
        ceilings=first.ceilings if first else np.zeros((2, 2, n_lanes), np.float32),
        arrivals=first.arrivals if first else np.zeros(1, np.int64),
    )


def _aligned(size: int) -> Array:
    """Zeros of int64 that start on a cache line."""
    raw = np.zeros(size + 8, np.int64)
    return raw[-raw.ctypes.data % 64 // 8 :][:size]
