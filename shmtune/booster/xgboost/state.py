"""Defines the records and arrays of one fit under XGBoost's rules."""

from typing import NamedTuple

import numpy as np

from shmtune.booster.state import Array, record
from shmtune.booster.xgboost.recipe import Recipe

EPSILON = np.float32(1e-6)  # a split must gain more than this
UNBOUNDED = np.finfo(np.float32).max
SQUARED, LOGISTIC, SOFTMAX, POISSON, TWEEDIE, GAMMA, HUBER, SQUARED_LOG, ABSOLUTE, QUANTILE = range(
    10
)
DEPTH_FIRST, LEVEL_BY_LEVEL, BEST_FIRST = range(3)

FIT = record(
    # The recipe.
    objective="i8",
    learning_rate="f4",
    min_child_weight="f4",
    gamma="f4",
    reg_lambda="f4",
    reg_alpha="f4",
    max_delta_step="f4",
    tweedie_variance_power="f4",
    huber_slope="f4",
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
    loss_guided="?",  # XGBoost splits the best node first, whatever the order here
    screen_alpha="f4",  # as much of `reg_alpha` as is sure to lower the gain
    weighted="?",  # sample weights are given
    # Where XGBoost's versions differ.
    one_column_engine="?",  # before 3.3
    older_gain="?",  # before 3.4
    quantile_leaves="?",  # before 3.4, for absolute and quantile errors
    newer="?",  # from 3.5: float64 gains, and other hessians
    least_change="f4",  # a split must gain more
    older_shuffle="?",  # built with GCC 10 or before
    # The bins.
    n_train="i8",
    n_held="i8",
    held_bits="i8",  # of a held-out code
    held_bytes="i8",  # of a column of them
    stride="i8",  # bytes from one training row's code to the next
    code_mask="i8",
    sparse="?",
    complete="?",  # no training value is missing
    guesses="?",  # splits are read off the integer histograms; see `guessing`
    known_order="?",  # XGBoost adds rows one by one, and not in blocks that suit the CPU
    # Early stopping.
    patience="i8",
    best_round="i8",  # counted from 1
    best_loss="f8",
    # This thread.
    thread="i8",
    n_threads="i8",
    n_barriers="i8",
    n_replays="i8",  # nodes that were searched again in the order of XGBoost's sums
    n_saved="i8",  # nodes in `SavedTrees`
    # This tree.
    alpha="f4",  # its quantile
    n_lanes="i8",  # columns in its histograms
    n_levels="i8",  # that have drawn their columns
    n_free="i8",  # histogram slots
    few_rows="i8",  # adding this many rows costs as much as subtracting one histogram
    g_unit="f8",  # what 1 stands for in an integer histogram
    h_unit="f8",
    g_doubt="f8",  # how far the order of addition may move a sum
    h_doubt="f8",
    cells_are_sure="?",  # no row rounds to 0, so an integer cell of 0 is empty
    least_h="f8",  # no side of a valid split is lighter
)

NODE = record(
    g="f8",
    h="f8",
    gain="f8",
    weight="f4",
    value="f4",  # what it adds to the margins, if it is a leaf
    lowest="f4",  # monotone constraints keep the weights below this node in these bounds
    highest="f4",
    depth="i8",
    parent="i8",  # -1 for the root
    left="i8",  # its first child, which the other follows
    leaf="?",
    added="?",  # its value went to the margins when its parent was split, so it has no rows
    replayed="?",  # its sums and its split's are those of XGBoost's order
    lacks_category="?",  # its split depends on where a category without rows is sorted
    start=("i8", 3),  # its range in each list of rows
    stop=("i8", 3),
    slot="i8",  # of its integer histogram, or -1
    base="f8",  # a ceiling c from the screen stands for children's gains of base + factor * c
    factor="f8",
    has_unsure_offer="?",  # residues could decide whether a split is valid, wins, or rounds up
    # The split by which its sampled rows were divided before it was known to be the best.
    guessed_column="i8",  # or -1
    guessed_cut="i8",
    guessed_missing_left="?",
    n_guessed_left="i8",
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

# A node as XGBoost's model has it, but with a bin's number in place of a threshold.
SAVED_NODE = record(
    source="i4",  # its position in `Tree.nodes`
    parents="i4",
    left_children="i4",  # -1 for a leaf
    split_indices="i4",
    cut="i4",
    value="f4",
    loss_changes="f4",
    sum_hessian="f4",
    base_weights="f4",
    default_left="u1",
)


class SavedTrees(NamedTuple):
    """Holds the nodes of the latest trees, until Python takes them; none if none are kept."""

    nodes: Array
    right_sets: Array  # [node][word]


class Replay(NamedTuple):
    """Holds the lists with which `replay` adds in XGBoost's order. Most fits never touch them."""

    wanted: Array  # the columns to search
    path: Array  # from a node up to the root
    marks: Array  # a bit for each training row, all zero between uses
    rows: Array  # several nodes' rows, each in ascending order
    ends: Array  # of those lists, after a 0
    right_set: Array


class Targets(NamedTuple):
    """Holds what the gradients of the training rows are computed from, besides their margins."""

    y: Array  # [target][row]
    weights: Array  # [target][row]
    alphas: Array  # by output: its quantile


class Draws(NamedTuple):
    """Holds the random generators of one thread, and the columns that they have drawn."""

    engines: Array  # [main, columns][624 words, then the position]
    pool: Array  # columns being shuffled
    chosen: Array  # flags by column: [the node's, the tree's, then each level's]


class StoppingState(NamedTuple):
    """Holds the targets on which kernels measure early stopping, and the best margins."""

    y: Array  # of the last held-out rows; empty unless the kernels score the rounds
    weights: Array
    best: Array  # the margins of the best round; empty in all threads but the first


class TrainingSnapshot(NamedTuple):
    """Holds all of a fit that its later rounds depend on, so that it can be continued."""

    recipe: Recipe
    n_rounds: int
    lasting: dict[str, float]  # fields of its record
    margins: Array
    best: Array
    engines: Array
