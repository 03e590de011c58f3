"""Computes leaf weights and split gains with exactly XGBoost's roundings.

Anything less would not do, since near-ties decide the later trees.
"""

import numpy as np

from shmtune.booster.fusing import multiply_add
from shmtune.booster.state import Record
from shmtune.compiled.jit import inlined, kernel

_ZERO = np.float32(0)
_FEW_PLACES = 4 * float(np.finfo(np.float32).eps)
_LAST_PLACE = np.finfo(np.float64).eps


@kernel
def shrunk(g: float, alpha: float) -> float:
    return g - alpha if g > alpha else g + alpha if g < -alpha else 0.0


@kernel
def _free_weight(fit: Record, g: float, h: float) -> float:
    """The weight before monotone constraints and rounding."""
    if h <= 0 or (fit.older_gain and h < fit.min_child_weight):
        return 0.0
    weight = -shrunk(g, np.float64(fit.reg_alpha)) / (h + fit.reg_lambda)
    if fit.max_delta_step and abs(weight) > fit.max_delta_step:
        return fit.max_delta_step if weight > 0 else -fit.max_delta_step
    return weight


@kernel
def category_key(fit: Record, g: float, h: float) -> np.float32:
    """Return the key by which categories are sorted before they are split like numbers."""
    if fit.newer:
        return np.float32(-g / h) if h > 0 else _ZERO
    return np.float32(_free_weight(fit, g, h))


@inlined
def _gain_at(fit: Record, g: float, mass: float, w: float, square: float) -> float:
    return -multiply_add(2.0 * fit.reg_alpha, abs(w), multiply_add(2.0 * g, w, mass * square))


@kernel
def weigh(fit: Record, node: Record, g: float, h: float) -> tuple[np.float32, float]:
    """Return the weight and gain of rows with these sums, within the bounds of `node`."""
    free = _free_weight(fit, g, h)
    w = np.float32(free)
    w = node.lowest if w < node.lowest else node.highest if w > node.highest else w
    if h <= 0:
        return w, 0.0
    top, mass = shrunk(g, np.float64(fit.reg_alpha)), h + fit.reg_lambda
    if fit.newer and not fit.constrained:
        if not fit.max_delta_step:
            return w, top * top / mass
        return w, _gain_at(fit, g, mass, free, free * free)
    if not fit.older_gain:
        gain = _gain_at(fit, g, mass, np.float64(w), np.float64(w * w))
        return w, gain if fit.newer else float(np.float32(gain))
    if fit.max_delta_step or fit.constrained:
        rough_mass = np.float32(h) + fit.reg_lambda
        return w, float(-multiply_add(np.float32(2) * np.float32(g), w, rough_mass * (w * w)))
    return w, float(np.float32(top * top) / np.float32(mass))


@kernel
def is_worth_splitting(fit: Record, node: Record) -> bool:
    """Tell whether the node's best split gains more than XGBoost's least change."""
    return node.change > max(fit.least_change, _LAST_PLACE * abs(node.gain))


@kernel
def offer(
    fit: Record, node: Record, column: int, sign: int, g: float, h: float, is_left: bool
) -> bool:
    """Make this the node's best split if it is. One side has sums (g, h), the other the rest.

    Ties go to the lowest column, and within a column to the first offer.
    """
    left_g, left_h, right_g, right_h = g, h, node.g - g, node.h - h
    if not is_left:
        left_g, left_h, right_g, right_h = right_g, right_h, g, h
    lighter = min(left_h, right_h)
    node.has_unsure_offer |= abs(lighter - fit.min_child_weight) < min(fit.h_doubt, lighter)
    if lighter < fit.min_child_weight or lighter <= 0:
        return False
    left_weight, left_gain = weigh(fit, node, left_g, left_h)
    right_weight, right_gain = weigh(fit, node, right_g, right_h)
    if (sign > 0 and left_weight > right_weight) or (sign < 0 and left_weight < right_weight):
        return False
    if fit.newer:
        if fit.constrained and left_weight == right_weight:
            return False
        change = np.float32(left_gain + right_gain - node.gain)
    else:
        change = np.float32(left_gain) + np.float32(right_gain) - np.float32(node.gain)
    is_near_best = change + _FEW_PLACES * abs(left_gain + right_gain) >= node.change
    if (fit.g_doubt or fit.h_doubt) and is_near_best:
        left_moves, left_low, left_high = weigh_extremes(fit, node, left_g, left_h)
        right_moves, right_low, right_high = weigh_extremes(fit, node, right_g, right_h)
        low, high = left_low + right_low - node.gain, left_high + right_high - node.gain
        change_moves = fit.newer and np.float32(low) != np.float32(high)
        node.has_unsure_offer |= left_moves or right_moves or change_moves
    better = change > node.change or (change == node.change and column < node.column)
    if not better or change == np.inf:
        return False
    node.change, node.column, node.missing_left = change, column, not is_left
    node.left_g, node.left_h, node.right_g, node.right_h = left_g, left_h, right_g, right_h
    return True


@kernel
def weigh_extremes(fit: Record, node: Record, g: float, h: float) -> tuple[bool, float, float]:
    """Tell whether residues move a float32 that XGBoost makes of these sums; bound their gain."""
    g_shift, h_shift = fit.g_doubt if g > 0 else -fit.g_doubt, fit.h_doubt
    low_weight, low = weigh(fit, node, g - g_shift, h + h_shift)
    high_weight, high = weigh(fit, node, g + g_shift, h - h_shift)
    moves = low_weight != high_weight or np.float32(h - h_shift) != np.float32(h + h_shift)
    return moves or (low != high and not fit.newer), low, high
