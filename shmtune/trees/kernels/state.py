"""The structures that the kernels and Python share.

A column's distinct values are numbered in ascending order, and a row's number is its level.
NaN is the last level. An entry is `key << 32 | row`. A tally is `rows << 32 | weight`.
"""

import numpy as np
from numpy import bool_, float32, float64, int32, int64, uint8

from shmtune.trees.kernels.pointers import Struct, pointer_to

SQUARED_ERROR, GINI, ENTROPY = range(3)
NO_MISSING, MISSING_RIGHT, MISSING_LEFT = range(3)  # in a node's rows, for one column
SHAPE, LEAF_VALUES, ALL_NODES = range(3)  # how much of a tree will be read

EPS = float(np.finfo(float64).eps)
LOW, ONE_ROW = 2**32 - 1, 2**32
ENTROPY_UNIT = 2.0**20  # `Work.entropies[n]` is n·ln(n) in these units
RAND_MAX = NEVER = 2**31 - 1
WEIGHT_BITS = 25  # the screen takes whole weights whose sum has no more
PACKED_BITS = 30  # of a key and a position that are sorted as one 32-bit integer
FIELD = 21  # bits of each part of a word: its rows, their weight, and that of the second class
FIELD_MASK = 2**FIELD - 1
MAX_FEW = 24  # rows of a node that is screened without cells
TWISTER_WORDS = 624  # in the state of the Mersenne Twister
PADDING = 64  # elements before and after each array, which vectors may read or write

COLUMN = Struct(
    "Column",
    codes=[uint8],
    values=[float32],  # by level
    shift=int32,  # a row takes 2**shift bytes of `codes`
    n_levels=int32,
    missing=int32,  # the level of NaN, or -1
    gap=float32,  # scikit-learn never separates values this close
    is_incomplete=bool_,  # a training row has NaN; set only if `Work.sets_aside`
)

NODE = Struct(
    "Node",
    threshold=float64,
    impurity=float64,
    weight=float64,
    left_impurity=float64,
    right_impurity=float64,
    improvement=float64,
    margin=float64,  # how far rounding may move the difference of two proxies
    total=float64,
    squares=float64,
    left=int32,
    right=int32,
    parent=int32,
    feature=int32,
    start=int32,
    n_rows=int32,
    n_left=int32,
    depth=int32,
    n_constants=int32,
    lower=int32,  # the threshold lies between these two levels
    upper=int32,
    visit=int32,  # its place in `Work.visits`, or -1
    # For a node whose sorts were postponed
    frame=int32,  # where `Work.frames` lists their columns, and then the rows if it `keeps_order`
    frame_end=int32,
    n_sorts=int32,
    ordered_at=int32,  # the tree's size when they were replayed, or `NEVER`
    erases=bool_,  # the first of their columns has no ties
    keeps_order=bool_,
    summed=bool_,  # `total` and `squares` are scikit-learn's
    rated=bool_,  # so are the children's impurities
    missing_left=bool_,
)

# The limits in which candidates that share trees may differ.
VARIANT = Struct(
    "Variant",
    min_decrease=float64,
    alpha=float64,
    max_depth=int32,
    min_split=int32,
    max_leaves=int32,
    n_trees=int32,
)

# A node at which some variants have left the others.
FORK = Struct(
    "Fork",
    served=int64,
    stream=int64,
    index=int32,
    parent=int32,
    start=int32,
    n_rows=int32,
    frame_end=int32,
)

# A column that was screened at a node.
DRAWN = Struct("Drawn", proxy=float64, feature=int32, tied=bool_, needed=bool_)

# A set of rows that some variant's tree has searched, known by the split that led to it.
VISIT = Struct("Visit", split=int64, first_child=int32, next_sibling=int32)

# The best cut of one column among the rows of a visit.
FINDING = Struct(
    "Finding",
    proxy=float64,
    runner_up=float64,
    lower=int32,
    upper=int32,
    n_values=int32,  # 0 until the column has been screened
    side=uint8,
    constant=bool_,
)

# What pruning knows of a node and of the branch below it.
BRANCH = Struct(
    "Branch",
    pruned_at=float64,  # the least `ccp_alpha` that makes it a leaf
    own_risk=float64,
    risk=float64,
    least_alpha=float64,
    weakest=int32,  # the node that has `least_alpha`
    n_leaves=int32,
)

WORK = Struct(
    "Work",
    # The problem
    columns=[COLUMN],
    n_columns=int64,
    table=[float32],  # the values row by row
    most_tabulated=int64,  # rows of a node whose random cuts read `table`
    order=[int32],  # the fold's rows: first those for training, then those that are held out
    n_train=int64,
    n_classes=int64,  # 1 in regression
    sparse=bool_,
    labels=[int32],
    targets=[float64],
    weights=[float64],
    repeats=[int32],  # pairs of a row and an earlier one that has the same levels
    n_repeats=int64,
    entropies=[int64],
    n_entropies=int64,
    # What differs between scikit-learn's versions; see `sklearn_private`
    draws_side_first=bool_,
    sorts_short_stably=bool_,
    sort_depth_by_ln=bool_,
    sets_aside=bool_,  # this and the next are set only if a training row has NaN
    misplaces=bool_,
    counts_missing_as_value=bool_,
    is_incomplete=[uint8],  # by row, if `misplaces`: it has NaN
    # The trees that are asked for
    criterion=int64,
    friedman=bool_,  # squared error with Friedman's proxy and improvement
    random_cuts=bool_,
    detail=int64,
    reads_improvements=bool_,
    max_features=int64,
    min_leaf=int64,
    min_weight=float64,
    variants=[VARIANT],
    n_variants=int64,
    seeds=[int64],  # of the trees that have not been begun
    n_seeds=int64,
    in_forest=bool_,  # a seed starts a Mersenne Twister, and not the stream itself
    n_draws=int64,  # of each tree's bootstrap; with none, `weights` stay as they are
    chances=[float64],  # that a draw takes a training row or an earlier one, if `is_uneven`
    is_uneven=bool_,
    votes=[float64],  # by variant, position and class, for the positions up to `stop_voting`
    start_voting=int64,
    stop_voting=int64,
    # How a tree is grown
    number=int64,  # counted from 1
    seed=int64,  # of its stream
    twister=[int32],
    tempered=[int32],
    waiting=int64,  # the variants whose tree will begin at the root
    voted=int64,  # those whose tree has been added to `votes`
    served=int64,  # the variants that have agreed so far
    max_leaves=int64,  # 0 grows depth first
    stream=int64,
    screens=bool_,
    exact=bool_,  # no sum is rounded, so the order of rows does not matter to them
    postpones=bool_,
    has_words=bool_,  # there are two classes, and `row_words` is set
    has_copies=bool_,
    is_copy=[uint8],  # by row: it equals an earlier one in X, target and weight
    scale=float64,  # from weighted targets to the screen's integers
    root_weight=float64,
    rows=[int32],  # of each node
    features=[int32],
    constants=[int32],
    drawn=[DRAWN],
    pending=[int32],
    frames=[int32],
    frames_size=int64,
    forks=[FORK],
    n_forks=int64,
    saved=[int32],
    saved_size=int64,  # of one fork
    visits=[VISIT],
    n_visits=int64,
    max_visits=int64,
    least_visited=int64,  # rows
    findings=[FINDING],  # by visit and column
    # The tree
    nodes=[NODE],
    values=[float64],
    n_nodes=int64,
    branches=[BRANCH],
    leaves=[int32],  # by position in `order`
    leaf_of=[int32],  # by row
    routed=[int32],
    # The sums of the present node, and of the rows left of a cut
    weight=float64,
    squares=float64,
    magnitude=float64,  # the sum of |weight · target|
    peak=float64,  # the greatest |target|
    totals=[float64],
    n_present=int64,
    present=[int32],  # its classes, ascending
    left_weight=float64,
    lefts=[float64],
    in_order=bool_,  # its rows must be left in scikit-learn's order
    n_aside=int64,  # its last rows, which have NaN and are summed apart
    aside_left=bool_,
    aside_weight=float64,
    asides=[float64],
    # Its best split so far
    best=float64,
    runner_up=float64,
    feature=int64,
    lower=int64,
    upper=int64,
    side=int64,
    threshold=float64,  # these two are for a random cut
    n_left=int64,
    # The screen
    margin=float64,  # in the units of its proxies
    prepared=int64,  # which screens have what they need of the node
    paired=bool_,  # the node has two classes, and `items` one word for each row
    total=int64,
    class_codes=[int32],
    class_numbers=[int32],
    running=[int32],
    class_totals=[int64],
    class_lefts=[int64],
    class_counts=[int32],
    whole_weights=[int32],  # by row
    pairs=[int64],  # by row: a tally and a weighted target
    row_words=[int64],  # by row
    items=[int64],  # by position in the node
    keys=[int32],
    codes=[int32],
    key_of=[int32],
    identity=[int32],
    marks=[int64],  # zero between uses, like `used_words`, `cells` and `counts`
    used_words=[int64],
    before=[int32],
    cells=[int64],
    counts=[int32],
    tallies=[int64],  # these five are by cut
    sums=[int64],
    right_sums=[int64],
    cut_codes=[int64],
    proxies=[float64],
    # Small nodes and random cuts, by position in the node
    words=[int32],
    word_totals=[int32],
    row_weights=[int32],
    row_classes=[int32],
    row_codes=[int32],  # the classes' places in `present`
    terms=[float64],
    pair=[int32],
    # Random cuts in the table, by column
    lows=[float32],
    highs=[float32],
    thresholds=[float64],
    bounds=[float32],  # the greatest values that go left
    sides=[int32],
    left_tallies=[int64],
    left_sums=[int64],
    left_classes=[int32],  # by class and column
    # Ordering
    entries=[int64],
    given=[int64],
    stored=[int64],
    packed=[int32],
    kept=[int32],
    filled=[int32],
    large=[int32],
    queue=[int32],
    ranges=[int64],
    wide_ranges=[int64],
)

work_at = pointer_to(WORK)
