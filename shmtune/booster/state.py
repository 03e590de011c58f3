"""Defines the records and arrays that the booster's core works on, under any library's rules."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Record = Any

SAMPLED, UNSAMPLED, HELD = range(3)  # the three lists of rows that a node has
ENTRY_RUN = 8  # a row's entries come in runs this long, so that few branches are mispredicted


def record(**fields: Any) -> np.dtype[Any]:
    """Return the type of a record that kernels read and write by field."""
    return np.dtype(list(fields.items()), align=True)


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


class Tree(NamedTuple):
    """Holds the nodes of the tree that is growing, and the rows in each of them."""

    nodes: Array
    waiting: Array  # nodes with a split that gains something
    batch: Array  # nodes that are split next
    rows: Array  # [depth % 2][training rows, then held-out rows]
    goes_left: Array  # [training, held-out][code]
    values: Array  # of a right and a left leaf; looking one up is quicker than branching
