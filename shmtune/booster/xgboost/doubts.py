"""Tells at which nodes the order of XGBoost's float64 additions could change the tree.

Float32 gradients add exactly in float64 unless they span very many orders of magnitude. Otherwise
each sum carries a residue of rounding. That shows where a value lies between two float32, as sums
of a few rows often do, and from XGBoost 3.5 on, where a split gains nothing else.
"""

import math

import numpy as np

from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost.gains import weigh_extremes
from shmtune.compiled.jit import inlined, kernel

NO_DOUBT, LAST_PLACE, CHOICE = range(3)  # what the order could change at a node
_RESIDUES = 16  # times the usual rounding of a sum, which none of XGBoost's should exceed
_LOW_31 = np.int32(2**31 - 1)


@kernel
def doubt_at(fit: Record, node: Record, parent: Record, may_split: bool) -> int:
    """Say what the order could change in the node's best split, which is known by now."""
    may_leave_side_empty = fit.min_child_weight < _RESIDUES * fit.h_doubt
    if fit.newer and (may_split or may_leave_side_empty):
        # A useless split gains about 0 if a side may be empty, or `reg_lambda` is too small.
        w = abs(np.float64(node.weight))
        noise = _RESIDUES * w * (2 * fit.g_doubt + w * fit.h_doubt)
        if node.change < noise and (may_leave_side_empty or fit.reg_lambda * w * w < noise):
            return CHOICE
    if node.lacks_category and fit.h_doubt:
        return CHOICE
    is_own_to_check = node.depth == 0 or (may_leave_side_empty and may_split)
    own_moves = is_own_to_check and weigh_extremes(fit, parent, node.g, node.h)[0]
    return LAST_PLACE if own_moves or node.has_unsure_offer else NO_DOUBT


@kernel
def measure_doubts(fit: Record, pairs: Array) -> None:
    """Scale the tree's doubts, which are the rounding of one addition, to that of whole sums.

    Only rows with a bit below the last place of the largest sum are ever rounded. A difference of
    two large numbers, as a gradient of squared error is, may be tiny and still have none.
    """
    g_place, h_place, n_g, n_h = np.float32(fit.g_doubt), np.float32(fit.h_doubt), 0, 0
    for row in range(fit.n_train):
        n_g += _has_bit_below(pairs[2 * row], g_place)
        n_h += _has_bit_below(pairs[2 * row + 1], h_place)
    fit.g_doubt *= (n_g > 0) + math.sqrt(n_g)  # their partial sums are far from the largest
    fit.h_doubt *= 2 * ((n_h > 0) + math.sqrt(n_h))


@inlined
def _has_bit_below(value: np.float32, place: np.float32) -> bool:
    bits = np.int32(np.float32(value).view(np.int32) & _LOW_31)
    lowest = abs(value) - np.int32(bits & (bits - 1)).view(np.float32)
    return bool((lowest <= place) & (bits != 0))
