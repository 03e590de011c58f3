"""Defines what the kernels of scikit-learn's rules keep beside the core's state."""

from typing import NamedTuple

import numpy as np

from shmtune.booster.leafwise import state
from shmtune.booster.state import Array, record

UNSEEN_MISSING = 255  # the code of a missing value in a column that had none in training
NO_GAIN = -1.0

FIT = record(
    **state.FIT,
    learning_rate=np.float64,
    max_features=np.float64,
    max_depth=np.int64,
    max_bins=np.int64,
    since_1_10=np.int64,  # whether it follows that version of scikit-learn
    sums_root_by_row=np.int64,
    is_recorded=np.int64,  # whether its trees are kept
    n_heaped=np.int64,  # nodes that `Rules.heap` has seen
    heap_size=np.int64,
)
NODE = record(
    **state.NODE,
    lowest=np.float64,  # of its children's values, under monotone constraints
    highest=np.float64,
    state=np.int64,  # in the tables of interactions
    gain=np.float64,  # of the best split so far, which the fields below describe
    cut=np.int64,  # the last bin that goes left
    missing_left=np.int64,
    left_g=np.float64,
    left_h=np.float64,
    left_size=np.int64,
)


class Rules(NamedTuple):
    """Holds the constraints on a fit's splits, its stream of draws, and room to work."""

    signs: Array  # by column: its monotone constraint
    places: Array  # see `Interactions`
    ranks: Array  # like `places`; among columns with equal gains, the lowest wins
    next_states: Array
    stream: Array  # see `draws`
    drawn: Array  # by place: whether the node has drawn it
    shuffled: Array  # places
    heap: Array  # the nodes that wait to be split, as Python's `heapq` would lay them out
    sums: Array  # by bin or category
    codes: Array  # of the categories that are large enough to be sorted
    order: Array
