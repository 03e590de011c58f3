"""Reads a node's likeliest split off its integer histogram, so that few rows need exact sums.

The rows have to be divided by the split anyway, and the smaller side then gives the sums of both.
That settles a column if the ceilings of all its other splits lie below the gain found.
"""

import numpy as np

from shmtune.booster.state import Array, Record
from shmtune.booster.vectors import (
    G_ERROR,
    H_ERROR,
    H_SCALE,
    LAMBDA,
    LANES,
    LEAST,
    MAX_STEP,
    MAYBE_VALID,
    TOTAL_G,
)
from shmtune.booster.xgboost.gains import offer
from shmtune.compiled.jit import inlined, kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
_ROUNDING = 1 + 1e-6  # the screen's own ceilings come from fused operations


@kernel
def guess_split(
    fit: Record, node: Record, column: Record, cells: Array, terms: Array, room: Array
) -> float:
    """Write the split with the highest ceiling to the node's guess; return the next ceiling.

    `cells` starts at the column's lane. The result is infinite if no split stands out.
    """
    first, n = column.has_missing, column.n_bins + column.has_missing
    g, h, ceilings = room[0], room[1], room[2]
    missing = cells[0] * first
    best, runner_up, best_code, missing_left = _ZERO, _ZERO, 0, False
    for turn in range(1 + (first > 0 and (missing != 0 or not fit.cells_are_sure))):
        total = missing * turn
        for code in range(first, n):
            total += cells[np.uint64(code * LANES)]
            g[np.uint64(code)], h[np.uint64(code)] = np.int32(total >> 32), np.int32(total)
        _write_ceilings(fit, g[first:n], h[first:n], terms, ceilings[first:])
        for code in range(first, n):
            own = ceilings[np.uint64(code)]
            # An empty bin repeats the split before it.
            if own > runner_up and (cells[np.uint64(code * LANES)] or not fit.cells_are_sure):
                runner_up = min(own, best)
                if own > best:
                    best, best_code, missing_left = own, code, turn == 1
    cut = best_code + 1
    while missing_left and cut < n and not cells[cut * LANES]:  # XGBoost comes from above then
        cut += 1
    node.guessed_cut, node.guessed_missing_left = cut - first, missing_left
    return float(runner_up * _ROUNDING) if runner_up < best else np.inf


@inlined
def _write_ceilings(fit: Record, g: Array, h: Array, terms: Array, out: Array) -> None:
    """The formulas are those of `vectors`, along one column instead of across eight."""
    scale, offset, total = terms[H_SCALE], terms[LAMBDA], terms[TOTAL_G]
    g_error, h_error, least, valid = (
        terms[G_ERROR],
        terms[H_ERROR],
        terms[LEAST],
        terms[MAYBE_VALID],
    )
    most = terms[MAX_STEP]
    if fit.screen_alpha > 0 or fit.max_delta_step > 0:
        for i in range(len(g)):
            share = h[i] * scale + offset
            near = _side_ceiling(abs(g[i]) + g_error, max(share - h_error, least), most)
            far = _side_ceiling(
                abs(total - g[i]) + g_error, max(_ONE - share - h_error, least), most
            )
            out[i] = near + far if min(share, _ONE - share) >= valid else _ZERO
    else:
        for i in range(len(g)):
            share = h[i] * scale + offset
            spread, excess = share * (_ONE - share) - h_error, abs(g[i] - total * share) + g_error
            ceiling = excess * excess / max(spread, least)
            out[i] = ceiling if spread >= valid else _ZERO


@inlined
def _side_ceiling(pull: np.float32, mass: np.float32, most: np.float32) -> np.float32:
    pull = max(pull, _ZERO)
    step = min(pull / mass, most)
    return step * (pull + pull - mass * step)


@kernel
def offer_guess(fit: Record, node: Record, at: int, rows: Array, pairs: Array) -> bool:
    """Offer the guessed split of a column, by which the sampled `rows` have been divided."""
    n_left = node.n_guessed_left
    is_left = 2 * n_left < len(rows)
    own = rows[:n_left] if is_left else rows[n_left:]
    g = h = other_g = other_h = 0.0
    for i in range(0, len(own) - 1, 2):  # two sums, so that neither waits for the other
        a, b = 2 * np.int64(own[np.uint64(i)]), 2 * np.int64(own[np.uint64(i + 1)])
        g, h = g + pairs[a], h + pairs[a + 1]
        other_g, other_h = other_g + pairs[b], other_h + pairs[b + 1]
    for row in own[len(own) & -2 :]:
        g, h = g + pairs[2 * np.int64(row)], h + pairs[2 * np.int64(row) + 1]
    if not len(own) or not offer(fit, node, at, np.int64(0), g + other_g, h + other_h, is_left):
        return False
    node.cut, node.missing_left = node.guessed_cut, node.guessed_missing_left
    return True
