"""Defines the records and arrays that the kernels of one fit work on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.recipe import Recipe

Array = NDArray[Any]
Record = Any

EPSILON = np.float32(1e-6)  # a split must gain more than this
SQUARED, LOGISTIC, SOFTMAX, POISSON, TWEEDIE = range(5)
# Splits in one fit whose gain may be an ulp off XGBoost's. That matters only in a tie between two
# ways to write the same division of the sampled rows; fits seen to differ had over 200.
MAX_DOUBTS = 16
DEPTH_FIRST, LEVEL_BY_LEVEL, BEST_FIRST = range(3)
SAMPLED, UNSAMPLED, HELD = range(3)  # the three lists of rows that a node has


def _record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


FIT = _record(
    # The recipe.
    objective="i8",
    learning_rate="f4",
    min_child_weight="f4",
    gamma="f4",
    reg_lambda="f4",
    reg_alpha="f4",
    max_delta_step="f4",
    tweedie_variance_power="f4",
    subsample="f4",
    colsample_bytree="f4",
    colsample_bylevel="f4",
    colsample_bynode="f4",
    max_depth="i8",
    max_leaves="i8",
    max_cat_to_onehot="i8",
    max_cat_threshold="i8",
    constrained="?",
    order="i8",
    screen_alpha="f4",  # as much of `reg_alpha` as is sure to lower the gain
    # Where XGBoost's versions differ.
    one_column_engine="?",  # before 3.3
    older_gain="?",  # before 3.4
    newer="?",  # from 3.5: float64 gains, and other hessians
    least_change="f4",  # a split must gain more
    older_shuffle="?",  # built with GCC 10 or before
    # The bins.
    n_train="i8",
    n_held="i8",
    stride="i8",  # bytes from one training row's code to the next
    code_mask="i8",
    sparse="?",
    # Early stopping.
    patience="i8",
    best_round="i8",  # counted from 1
    best_loss="f8",
    # This thread.
    thread="i8",
    n_threads="i8",
    n_barriers="i8",
    n_doubts="i8",  # splits that the order of XGBoost's sums may have decided
    # This tree.
    n_lanes="i8",  # columns in its histograms
    n_levels="i8",  # that have drawn their columns
    n_free="i8",  # histogram slots
    few_rows="i8",  # adding this many rows costs as much as subtracting one histogram
    g_unit="f8",  # what 1 stands for in an integer histogram
    h_unit="f8",
    g_doubt="f8",  # how far the order of addition may move a sum
    h_doubt="f8",
    least_h="f8",  # no side of a valid split is lighter
)

NODE = _record(
    g="f8",
    h="f8",
    gain="f8",
    weight="f4",
    lowest="f4",  # monotone constraints keep the weights below this node in these bounds
    highest="f4",
    depth="i8",
    leaf="?",
    start=("i8", 3),  # its range in each list of rows
    stop=("i8", 3),
    slot="i8",  # of its integer histogram, or -1
    base="f8",  # a ceiling c from the screen stands for children's gains of base + factor * c
    factor="f8",
    # The best split so far.
    change="f4",
    column="i8",
    cut="i8",  # how many bins go left
    missing_left="?",
    left_g="f8",
    left_h="f8",
    right_g="f8",
    right_h="f8",
)


class Draws(NamedTuple):
    """Holds the random generators of one thread, and the columns that they have drawn."""

    engines: Array  # [main, columns][624 words, then the position]
    pool: Array  # columns being shuffled
    chosen: Array  # flags by column: [the node's, the tree's, then each level's]


class Screen(NamedTuple):
    """Holds the integer histograms that bound each column's gain. See `screen`."""

    by_height: Array  # all columns, those with many codes first
    lanes: Array  # the column in each lane of this tree's histograms
    starts: Array  # by lane: where its codes start
    missing_masks: Array  # by lane: all ones if code 0 means missing
    commons: Array  # by lane: the most frequent code
    groups: Array  # by group of lanes: [first cell, has missing, has categories]
    dither: Array  # by row: uniform in [0, 1)
    packed: Array  # by row: the gradient and hessian as one integer
    work: Array  # for each row of a node: the offset of its codes, and its packed pair
    slots: Array  # [slot][cell]; slot 0 is for passing use, and is all zero between uses
    free: Array  # a stack of slots
    terms: Array  # [child][term] of the formula for the ceiling
    entry_starts: Array  # by row, if sparse: where its entries start
    entries: Array  # the cells of codes that are not their column's most common
    ceilings: Array  # shared by threads: [turn][child][lane]
    arrivals: Array  # shared by threads: one counter


class Exact(NamedTuple):
    """Holds the float64 sums with which `splits` finds a column's best split."""

    signs: Array  # by column: its monotone constraint
    cells: Array  # [copy and code][g, h], all zero between uses
    touched: Array  # a bit for each code, all zero between uses
    codes: Array  # those that hold anything, ascending
    sums: Array  # [position in `codes`, or category][g, h]
    keys: Array  # for sorting
    order: Array
    right_sets: Array  # [node][word]: a bit for each category that goes right


class StoppingState(NamedTuple):
    """Holds the targets on which kernels measure early stopping, and the best margins."""

    y: Array  # of the last held-out rows; empty unless the kernels score the rounds
    weights: Array
    best: Array  # the margins of the best round; empty in all threads but the first


class Tree(NamedTuple):
    """Holds the nodes of the tree that is growing, and the rows in each of them."""

    nodes: Array
    waiting: Array  # nodes with a split that gains something
    batch: Array  # nodes that are split next
    rows: Array  # [depth % 2][training rows, then held-out rows]
    goes_left: Array  # [training, held-out][code]
    values: Array  # of a right and a left leaf; looking one up is quicker than branching


class TrainingSnapshot(NamedTuple):
    """Holds all of a fit that its later rounds depend on, so that it can be continued."""

    recipe: Recipe
    n_rounds: int
    lasting: dict[str, float]  # fields of its record
    margins: Array
    best: Array
    engines: Array
