"""Computes first scores, gradients and predictions with LightGBM's arithmetic.

Margins are float64 and gradients float32. Where LightGBM calls the C library's `exp`, so does this.
"""

import math

import numpy as np

from shmtune.booster.exponential import near_exponential
from shmtune.booster.fusing import multiply_add
from shmtune.booster.lightgbm.labels import Labels
from shmtune.booster.lightgbm.medians import median_label
from shmtune.booster.lightgbm.recipe import (
    BINARY,
    EPSILON,
    L1,
    L2,
    MULTICLASS,
    POISSON,
    TWEEDIE,
    Recipe,
)
from shmtune.booster.lightgbm.state import Rules
from shmtune.booster.state import Array, Record
from shmtune.compiled.jit import entry, inlined, kernel

_DOUBT = 3e-11  # three times the error of `near_exponential`
_PIECE = 32  # rows that are looked at together for a doubt


def total(values: Array) -> float:
    """Add from first to last in float64, as LightGBM does on one thread."""
    return float(np.cumsum(values, dtype=np.float64)[-1])


def first_scores(labels: Labels) -> list[float]:
    """Return the margin from which each output starts."""
    y, objective = labels.y, labels.objective
    weights = np.ones(len(y), np.float32) if labels.weights is None else labels.weights
    if objective == MULTICLASS:
        shares = np.bincount(y.astype(np.intp), weights) / total(weights)
        scores = [math.log(share) for share in shares]
    elif objective == L1:
        scores = [median_label(y, labels.weights)]
    else:
        mean = total(y.astype(np.float64) * weights) / total(weights)
        if objective != L2 and not mean > 0:
            raise OverflowError("every row with y above 0 has a weight of 0")
        odds = mean / (1 - mean) if objective == BINARY else mean
        scores = [mean if objective == L2 else math.log(odds)]
    return [score if abs(score) > EPSILON else 0.0 for score in scores]


def class_weights(recipe: Recipe, labels: Labels) -> tuple[float, float]:
    """Return what the binary objective multiplies each class's gradients by."""
    if not (recipe.is_unbalance and labels.objective == BINARY):
        return 1.0, recipe.scale_pos_weight
    n_positive = np.count_nonzero(labels.y)
    n_negative = len(labels.y) - n_positive
    return max(n_positive / n_negative, 1.0), max(n_negative / n_positive, 1.0)


def predictions(objective: int, margins: Array) -> Array:
    """Turn margins shaped (outputs, rows) into values or chances shaped (rows, outputs)."""
    out = np.array(margins.T, order="C")
    if objective not in (L2, L1):
        _apply_link(objective, out)
    return out


@entry
def _apply_link(objective: int, values: Array) -> None:
    for row in range(len(values)):
        if objective == MULTICLASS:
            _softmax(values[row])
        elif objective == BINARY:
            values[row, 0] = 1 / (1 + math.exp(-values[row, 0]))
        else:
            values[row, 0] = math.exp(values[row, 0])


@kernel
def _softmax(values: Array) -> None:
    highest, whole = values[0], 0.0
    for k in range(len(values)):
        highest = max(highest, values[k])
    for k in range(len(values)):
        values[k] = math.exp(values[k] - highest)
        whole += values[k]
    for k in range(len(values)):
        values[k] /= whole


@inlined
def write_gradients(fit: Record, rules: Rules, margins: Array) -> None:
    """Write each training row's gradient and hessian for every output."""
    y, weights, pairs = rules.y, rules.weights, rules.gradients[0]
    if fit.objective == MULTICLASS:
        _write_softmax(y, weights, margins, rules.keys[: len(margins)], rules.gradients)
    elif fit.objective == BINARY:
        _write_logistic(fit, y, weights, margins[0], pairs)
    else:
        _write_regression(fit, y, weights, margins[0], pairs)


@kernel
def _write_regression(fit: Record, y: Array, weights: Array, margins: Array, pairs: Array) -> None:
    if fit.objective in (POISSON, TWEEDIE):
        damping, power = math.exp(fit.poisson_max_delta_step), fit.tweedie_variance_power
        for i in range(len(y)):
            if fit.objective == POISSON:
                mean = math.exp(margins[i])
                g, h = mean - y[i], mean * damping
            else:
                first, second = (
                    math.exp((1 - power) * margins[i]),
                    math.exp((2 - power) * margins[i]),
                )
                g = multiply_add(-y[i], first, second)
                h = multiply_add(-y[i] * (1 - power), first, (2 - power) * second)
            pairs[2 * i], pairs[2 * i + 1] = g * weights[i], h * weights[i]
    else:
        is_absolute = fit.objective == L1
        for i in range(len(y)):
            error = margins[i] - y[i]
            g = np.float64(error > 0) - np.float64(error < 0) if is_absolute else error
            pairs[2 * i], pairs[2 * i + 1] = np.float32(g) * weights[i], weights[i]


@kernel
def _write_logistic(fit: Record, y: Array, weights: Array, margins: Array, pairs: Array) -> None:
    """A quick `exp` gives the same float32 in nearly all rows. It marks the others with -1."""
    negative, positive, both = fit.class_weights[0], fit.class_weights[1], pairs.view(np.int64)
    for i in range(len(y)):
        sign, scale = 2.0 * y[i] - 1, (positive if y[i] > 0 else negative) * weights[i]
        miss = 1 / (1 + near_exponential(sign * margins[i]))
        low, high = miss * scale * (1 - _DOUBT), miss * scale * (1 + _DOUBT)
        g, h = np.float32(low), np.float32(low * (1 - miss - 1e-15))
        is_sure = (g == np.float32(high)) & (h == np.float32(high * (1 - miss + 1e-15)))
        low_bits = np.float32(-sign * g).view(np.uint32)
        high_bits = np.float32(h if is_sure & (abs(margins[i]) < 80) else -1).view(np.uint32)
        both[i] = np.int64(high_bits) << 32 | np.int64(low_bits)
    for start in range(0, len(y), _PIECE):
        some, signs = both[start : start + _PIECE], 0
        for i in range(len(some)):
            signs |= some[i]
        for i in range(start, start + len(some) * (signs < 0)):
            if pairs[2 * i + 1] < 0:
                sign, scale = 2.0 * y[i] - 1, positive if y[i] > 0 else negative
                miss = 1 / (1 + math.exp(sign * margins[i]))
                pairs[2 * i] = -sign * miss * scale * weights[i]
                pairs[2 * i + 1] = miss * (1 - miss) * scale * weights[i]


@kernel
def _write_softmax(y: Array, weights: Array, margins: Array, chances: Array, out: Array) -> None:
    factor = len(chances) / (len(chances) - 1)
    for i in range(len(y)):
        for k in range(len(chances)):
            chances[k] = margins[k, i]
        _softmax(chances)
        for k in range(len(chances)):
            out[k, 2 * i] = (chances[k] - (y[i] == k)) * weights[i]
            out[k, 2 * i + 1] = factor * chances[k] * (1 - chances[k]) * weights[i]
