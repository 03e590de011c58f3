"""Computes gradients and predictions in XGBoost's order of operations.

`math.exp` of a float32 is the C library's `expf`, as in XGBoost. NumPy's rounds differently.
"""

import math

import numpy as np

from shmtune.booster.exponential import write_exponentials
from shmtune.booster.fusing import multiply_add
from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost import recipe as names
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import Recipe, is_newer, xgboost_version
from shmtune.booster.xgboost.state import (
    ABSOLUTE,
    GAMMA,
    HUBER,
    LOGISTIC,
    POISSON,
    QUANTILE,
    SOFTMAX,
    SQUARED,
    SQUARED_LOG,
    TWEEDIE,
    Targets,
)
from shmtune.compiled.jit import entry, inlined, kernel

CODES = {
    "reg:squarederror": SQUARED,
    "count:poisson": POISSON,
    "reg:tweedie": TWEEDIE,
    "reg:gamma": GAMMA,
    "reg:pseudohubererror": HUBER,
    "reg:absoluteerror": ABSOLUTE,
    "reg:quantileerror": QUANTILE,
    **dict.fromkeys(names.SQUARED_LOG, SQUARED_LOG),
    **dict.fromkeys(names.LOGISTIC, LOGISTIC),
    **dict.fromkeys(names.MULTICLASS, SOFTMAX),
}
PIECE = 496  # rows; not a power of two, so that the rows of `scratch` share no cache sets
N_SCRATCH = 3  # rows of `scratch`, besides one for each output
_LARGEST_POWER = np.float32(88.7)
_ONE, _TWO, _THREE = np.arange(1, 4, dtype=np.float32)
_ZERO, _HALF = np.float32(0), np.float32(0.5)
_LEAST_HESSIAN, _LEAST_LOG_HESSIAN = np.float32(1e-16), np.float32(1e-6)
_LEAST_LOG_MARGIN = np.float32(-1 + 1e-6)
_BANDWIDTH, _LEAST_RATIO = np.float32(0.04), np.float32(3e-4)  # of the smoothed quantile error
_LEAST_NORMAL, LOWEST = np.finfo(np.float32).tiny, np.finfo(np.float32).min


def scales_positives(objective: str) -> bool:
    """Tell whether `scale_pos_weight` applies to the rows whose target is 1."""
    code = CODES[objective]
    if code == SQUARED_LOG:  # and up to 3.0.2, where the probe declines such fits
        return xgboost_version() < (3, 0)
    return code == LOGISTIC or (code in (SQUARED, GAMMA) and not is_newer())


def read_targets(recipe: Recipe, labels: Labels) -> Targets:
    """Return the targets and weights as the kernels take them."""
    weights = np.repeat(labels.weights[None], len(labels.y), axis=0)
    if scales_positives(labels.objective):
        weights[labels.y == 1] *= np.float32(recipe.scale_pos_weight)
    is_quantile = CODES[labels.objective] == QUANTILE
    alphas = recipe.quantile_alpha if is_quantile else [0.5] * labels.n_outputs
    return Targets(labels.y, weights, np.array(alphas, np.float32))


def predictions(objective: str, margins: Array) -> Array:
    """Turn margins shaped (outputs, rows) into predictions shaped (rows, outputs)."""
    out = np.empty(margins.shape[::-1], np.float32)
    _predict(CODES[objective], np.require(margins, requirements=("C", "W")), out)
    if CODES[objective] == QUANTILE and xgboost_version() >= (3, 4):
        out.sort(axis=1)  # so that quantiles do not cross
    return out


@kernel
def _sigmoid(margin: np.float32) -> np.float32:
    return _ONE / (math.exp(min(-margin, _LARGEST_POWER)) + _ONE)


@entry
def _predict(objective: int, margins: Array, out: Array) -> None:
    is_logged = objective in (POISSON, TWEEDIE, GAMMA)
    for row in range(len(out)):
        highest, total = LOWEST, 0.0
        for k in range(len(margins)):
            margin = margins[k, row]
            highest = max(highest, margin)
            if objective == LOGISTIC:
                margin = _sigmoid(margin)
            out[row, k] = math.exp(margin) if is_logged else margin
        if objective == SOFTMAX:
            for k in range(len(margins)):
                out[row, k] = math.exp(margins[k, row] - highest)
                total += out[row, k]
            for k in range(len(margins)):
                out[row, k] /= np.float32(total)


@kernel
def write_gradients(
    fit: Record, margins: Array, targets: Targets, scratch: Array, out: Array
) -> None:
    """Fill `out[output]` with each row's gradient, then its hessian.

    Rows go in pieces that stay in the cache, through loops simple enough to become vector code.
    """
    n = fit.n_train
    for output in range(1 if fit.objective == SOFTMAX else len(margins)):
        y, w = targets.y[output % len(targets.y)], targets.weights[output % len(targets.y)]
        margin, pairs = margins[output], out[output]
        if fit.objective >= ABSOLUTE:
            _write_quantile_gradients(fit, targets.alphas[output], margin, y, w, pairs)
            continue
        for start in range(0, n, PIECE):
            stop = min(start + PIECE, n)
            own_y, own_w = y[start:stop], w[start:stop]
            if fit.objective == SOFTMAX:
                _softmax_piece(fit.newer, margins, start, own_y, own_w, scratch, out)
            elif fit.objective in (POISSON, TWEEDIE, GAMMA):
                _log_link_piece(fit, margin[start:stop], own_y, own_w, scratch, pairs[2 * start :])
            else:
                _piece(fit, margin[start:stop], own_y, own_w, scratch, pairs[2 * start :])


@kernel
def _piece(fit: Record, margin: Array, y: Array, w: Array, scratch: Array, out: Array) -> None:
    n = len(y)
    if fit.objective == SQUARED:
        for i in range(n):
            out[2 * i], out[2 * i + 1] = (margin[i] - y[i]) * w[i], w[i]
    elif fit.objective == LOGISTIC:
        write_odds(margin, scratch)
        odds = scratch[1]
        for i in range(n):
            p = _ONE / (odds[i] + _ONE)
            out[2 * i] = (p - y[i]) * w[i]
            out[2 * i + 1] = max(p * (_ONE - p), _LEAST_HESSIAN) * w[i]
    elif fit.objective == HUBER and fit.newer:
        slope = fit.huber_slope
        for i in range(n):
            z = margin[i] - y[i]
            curvature = slope / _hypotenuse(slope, z)
            out[2 * i], out[2 * i + 1] = z * curvature * w[i], curvature * w[i]
    elif fit.objective == HUBER:
        square = fit.huber_slope * fit.huber_slope
        for i in range(n):
            z = margin[i] - y[i]
            root = math.sqrt(_ONE + z * z / square)
            out[2 * i], out[2 * i + 1] = z / root * w[i], square / ((square + z * z) * root) * w[i]
    else:
        for i in range(n):
            guess = max(margin[i], _LEAST_LOG_MARGIN)
            excess, shifted = math.log1p(guess) - math.log1p(y[i]), guess + _ONE
            h = np.float32((_ONE - excess) / (np.float64(shifted) * np.float64(shifted)))
            if fit.newer:
                h = (_ONE - excess) / (shifted * shifted)
            out[2 * i], out[2 * i + 1] = excess / shifted * w[i], max(h, _LEAST_LOG_HESSIAN) * w[i]


@inlined
def _hypotenuse(a: np.float32, b: np.float32) -> np.float32:
    """The C library's `hypotf`, in a form that can become vector code."""
    return np.float32(math.sqrt(np.float64(a) * np.float64(a) + np.float64(b) * np.float64(b)))


@kernel
def _log_link_piece(
    fit: Record, margin: Array, y: Array, w: Array, scratch: Array, out: Array
) -> None:
    n, newer, power = len(y), fit.newer, fit.tweedie_variance_power
    low, high = _ONE - power, _TWO - power
    powers, first, second = scratch[0][:n], scratch[1], scratch[2]
    if fit.objective == TWEEDIE:
        for turn in range(2):
            factor = high if turn else low
            for i in range(n):
                powers[i] = factor * margin[i]
            write_exponentials(powers, scratch[1 + turn])
        for i in range(n):
            falling, rising = first[i], second[i]
            g = multiply_add(-y[i], falling, rising)
            h = multiply_add(-y[i] * low, falling, high * rising) * w[i]
            if newer:
                g = rising - y[i] * falling
                h = multiply_add(power, y[i] * falling, (_THREE - power) * rising) * w[i] / _THREE
            out[2 * i], out[2 * i + 1] = g * w[i], h
        return
    write_exponentials(margin, first)
    if fit.objective == GAMMA:
        for i in range(n):
            ratio = y[i] / first[i]
            h = (_TWO * ratio + _ONE) / _THREE if newer else ratio
            out[2 * i], out[2 * i + 1] = (_ONE - ratio) * w[i], h * w[i]
        return
    for i in range(n):
        powers[i] = margin[i] + fit.max_delta_step
    write_exponentials(powers, second)
    for i in range(n):
        h = (_TWO * first[i] + y[i]) * w[i] / _THREE if newer else second[i] * w[i]
        out[2 * i], out[2 * i + 1] = (first[i] - y[i]) * w[i], h


@kernel
def _write_quantile_gradients(
    fit: Record, alpha: np.float32, margin: Array, y: Array, w: Array, out: Array
) -> None:
    """From 3.4, XGBoost smooths both errors, on a scale that it takes from all the residuals."""
    n, is_absolute = len(y), fit.objective == ABSOLUTE
    if fit.quantile_leaves:
        above, level, below = (
            (_ONE, _ZERO, -_ONE) if is_absolute else (_ONE - alpha, _ONE - alpha, -alpha)
        )
        for i in range(n):
            slope = above if margin[i] > y[i] else below if margin[i] < y[i] else level
            out[2 * i], out[2 * i + 1] = slope * w[i], w[i]
        return
    total = mass = 0.0
    for i in range(n):
        total, mass = total + w[i] * math.sqrt(abs(margin[i] - y[i])), mass + w[i]
    scale = np.float32((total / mass) * (total / mass))
    for i in range(n):
        residual = margin[i] - y[i]
        if is_absolute:
            norm = _hypotenuse(scale, residual)
            curvature = scale / norm if norm > 0 else _ONE
            out[2 * i], out[2 * i + 1] = w[i] * residual * curvature, w[i] * curvature
        elif scale > 0:
            x = residual / (_BANDWIDTH * scale)
            tanh = math.tanh(x)
            ratio = max(tanh / x if x else _ONE, _LEAST_RATIO)
            out[2 * i] = w[i] * (_HALF * scale * (tanh + _ONE - _TWO * alpha))
            out[2 * i + 1] = w[i] * (_HALF / _BANDWIDTH * ratio)
        else:
            out[2 * i] = out[2 * i + 1] = 0


@kernel
def write_odds(margin: Array, scratch: Array) -> None:
    """Write the odds against the positive class to row 1 of `scratch`."""
    powers = scratch[0][: len(margin)]
    for i in range(len(margin)):
        powers[i] = min(-margin[i], _LARGEST_POWER)
    write_exponentials(powers, scratch[1])


@kernel
def write_softmax_terms(margins: Array, start: int, n: int, floor: float, scratch: Array) -> None:
    """Write the softmax's numerators to the last rows of `scratch`, and their sums to row 2.

    XGBoost subtracts a row's highest margin first, but never less than a `floor`.
    """
    n_classes = len(margins)
    powers, highest, totals = scratch[0][:n], scratch[1], scratch[2]
    for i in range(n):
        highest[i] = floor
    for k in range(n_classes):
        margin = margins[k][start:]
        for i in range(n):
            highest[i] = max(highest[i], margin[i])
    for k in range(n_classes):
        margin = margins[k][start:]
        for i in range(n):
            powers[i] = margin[i] - highest[i]
        write_exponentials(powers, scratch[N_SCRATCH + k])
    for i in range(n):
        total = 0.0
        for k in range(n_classes):
            total += scratch[N_SCRATCH + k, i]
        totals[i] = total


@kernel
def _softmax_piece(
    newer: bool, margins: Array, start: int, y: Array, w: Array, scratch: Array, out: Array
) -> None:
    n, totals = len(y), scratch[2]
    write_softmax_terms(margins, start, n, LOWEST if newer else _LEAST_NORMAL, scratch)
    for k in range(len(margins)):
        exponentials, pairs, label = scratch[N_SCRATCH + k], out[k][2 * start :], np.float32(k)
        for i in range(n):
            p = exponentials[i] / totals[i]
            g = (p - np.float32(y[i] == label)) * w[i]
            h = abs(g) if newer else _TWO * p * (_ONE - p) * w[i]
            pairs[2 * i], pairs[2 * i + 1] = g, max(h, _LEAST_HESSIAN)
