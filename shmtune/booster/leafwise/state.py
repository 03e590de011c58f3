"""Defines the records and arrays of a leaf-wise fit. A library's rules add fields of their own."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.booster.state import Array

TRAINING, FOLLOWING = range(2)  # a node's sampled training rows, and all that only follow splits

# The bits of a screen's cell that hold the count and the hessian, where rows are counted.
COUNT_BITS, H_BITS = 14, 25


def fields(kind: Any, names: str) -> dict[str, Any]:
    """Return record fields of one kind, from their names with spaces between."""
    return dict.fromkeys(names.split(), kind)


FIT = {
    **fields(np.int64, "max_leaves min_rows counting infers_common alternates"),  # see `Limits`
    **fields(np.float64, "min_weight reg_lambda reg_alpha max_delta_step"),
    **fields(np.int64, "n_train n_rows stride code_mask sparse screen_counting n_likely_leaves"),
    "drawn_share": np.float64,  # of the columns that `Grower.allowed` leaves a node; 1 if unused
    # These belong to the tree that is growing.
    **fields(np.int64, "n_nodes n_lanes n_places few_rows n_free n_kept n_cells"),
    **fields(np.float64, "g_unit h_unit least_h screen_alpha"),
}

NODE = {
    **fields(np.float64, "g h value"),
    **fields(np.int64, "size depth parent column"),
    "left": np.int64,  # 0 in a leaf; the right child comes next
    "start": (np.int64, 2),  # of its two lists in `Grower.rows`
    "stop": (np.int64, 2),
    "kept": np.int64,  # where its rows lie in `Grower.kept`; -1 in a larger child
    "n_apart": np.int64,  # the last of those rows, which are summed apart
    "slot": np.int64,  # of its integer histogram, or -1
    **fields(np.float64, "base factor"),  # turn the screen's ceilings into gains
    "ceiling": np.float64,  # of both sides' gains together, over the columns not yet taken
    "lane": np.int64,  # that has this ceiling
    "bound": np.float64,  # the queue's order: the highest bound, then the lowest rank
    "rank": np.int64,
}


class Grower(NamedTuple):
    """Holds the tree that is growing, its rows, and its float64 histograms."""

    columns: Array
    codes: Array
    pairs: Array  # by training row: its float32 gradient and hessian
    sample: Array  # the sampled training rows ascending, then all other rows
    chosen: Array  # by column: whether this tree may use it
    allowed: Array  # [node % 2][column]: whether a new node may use it
    picked: Array  # the lanes that one node screens
    group: Array  # [start, missing mask][lane] of the eight among those that are screened now
    found: Array  # their ceilings
    unscreened: Array  # by column: whether it goes straight to a float64 histogram
    in_lanes: Array  # by column: whether this tree screens it
    lanes: Array  # the column of each ceiling
    nodes: Array
    sets: Array  # [node][word]: a bit for each code, for splits by categories
    ceilings: Array  # [node][lane]: float32 read as int32, which keeps their order; 0 if taken
    goes_left: Array  # by code
    rows: Array
    spare: Array
    kept: Array  # the training rows of the root and of each smaller child, in the order of sums
    cells: Array  # float64 histograms
    numbers: Array  # the same memory, in one dimension
    places: Array  # [node][column]: its first cell; 0 if not made, -1 if a child took it over
    path: Array
    batch: Array  # of columns that are summed together
    offsets: Array  # by column: its first cell, where all histograms of a node lie together
    entry_starts: Array  # by training row: where its entries start; empty if none are listed
    entries: Array  # the cells of the rows' uncommon codes, filled up to runs with spare cells
    winners: Array  # the queue: a tournament between the nodes
