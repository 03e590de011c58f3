"""Defines what the kernels are given. It is apart so that only training loads Numba."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]

LOGISTIC, HINGE, SQUARED, POISSON = range(4)
SOUND, REPEATS, OUTSIDE = range(3)  # what a scan finds of the indices, from best to worst
VISIT = np.dtype([("start", "i8"), ("stop", "i8"), ("target", "f8"), ("weight", "f8")])
BLOCK = np.dtype(
    [("first", "i8"), ("count", "i8"), ("rate", "f8"), ("growth", "f8"), ("threshold", "f8")]
)


class Rows(NamedTuple):
    """Holds the training rows, and the order in which an epoch visits them.

    An epoch's step k is for `visits[(offset + k * stride) % len(visits)]`.
    """

    data: Vector
    indices: Vector
    visits: Vector
    offset: int = 0
    stride: int = 1


class Rule(NamedTuple):
    """Holds the loss, penalties and scaling that define a gradient step."""

    loss: int
    positive: float  # the target of the class that is set against the rest
    l1: float
    l2: float
    intercept_square: float  # the intercept steps like a feature with this square; 0 for none
    plain: bool  # whether a step may overshoot its row
    gain: float  # the number of workers: P in `kernel`


class Scratch(NamedTuple):
    """Holds one worker's private arrays. Feature j is hot if `hot[j % len(hot)] == j`."""

    hot: Vector  # a power of two long
    used: Vector  # the slots of `hot` that hold a feature
    replica: Vector  # by slot
    taken: Vector  # what the replica was at the start of the block, as `used` is ordered
    visits: Vector  # the block's
    cells: Vector  # (2, longest row): where this row's raw values are, and the next row's
    moves: Vector  # likewise: how far a step of 1 moves each
    gains: Vector  # 1 and P. LLVM makes a branch of any other way to choose between two floats
