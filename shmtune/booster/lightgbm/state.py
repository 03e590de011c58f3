"""Defines what LightGBM's rules add to the records and arrays of the leaf-wise core."""

from typing import NamedTuple

import numpy as np

from shmtune.booster.leafwise import state
from shmtune.booster.leafwise.state import fields
from shmtune.booster.state import Array, record

UNKNOWN, OPEN, CLOSED = range(3)  # whether a column has a split in a node and all its ancestors

FIT = record(
    **state.FIT,
    **fields(np.int64, "objective max_depth bagging_freq n_drawn_columns boost_from_average"),
    **fields(np.int64, "min_data_per_group max_cat_threshold max_cat_to_onehot"),
    **fields(np.float64, "learning_rate min_gain_to_split bagging_fraction cat_smooth cat_l2"),
    **fields(np.float64, "poisson_max_delta_step tweedie_variance_power"),
    weighted=np.int64,
    older_median=np.bool_,
    class_weights=(np.float64, 2),  # of the binary objective
    # These last from one round to the next. A round in which no tree has a split does not count.
    **fields(np.int64, "n_sampled n_fruitful n_stored has_split"),
)

NODE = record(
    **state.NODE,
    leaf=np.int64,  # LightGBM's number for it, while it is a leaf
    bar=np.float64,  # that both sides' gains together must exceed
    # The best split so far, with the core's `column`. Codes from `cut` on go left.
    **fields(np.float64, "gain left_g left_h penalty"),
    **fields(np.int64, "cut missing_left"),
    has_split=np.bool_,  # in the column that was looked at last
)


class Rules(NamedTuple):
    """Holds the labels, the random streams and the scratch of one fit."""

    y: Array
    weights: Array
    gradients: Array  # [output][row][g, h]
    row_streams: Array
    column_stream: Array
    usable: Array  # the columns that trees draw from
    drawn: Array  # by usable column
    access: Array  # [node][column]: unknown, open or closed
    ancestors: Array
    keys: Array  # for sorting categories, residuals or a row's margins
    order: Array
    members: Array
