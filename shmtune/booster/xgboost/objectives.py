"""Computes gradients, first margins and predictions in XGBoost's order of operations.

`math.exp` of a float32 is the C library's `expf`, as in XGBoost. NumPy's rounds differently.
"""

import math

import numpy as np
import xgboost

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.exponential import write_exponentials
from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost import recipe as names
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import Recipe, is_newer
from shmtune.booster.xgboost.state import EPSILON, LOGISTIC, POISSON, SOFTMAX, SQUARED, TWEEDIE
from shmtune.compiled.jit import entry, kernel

CODES = {
    "reg:squarederror": SQUARED,
    "count:poisson": POISSON,
    "reg:tweedie": TWEEDIE,
    **dict.fromkeys(names.LOGISTIC, LOGISTIC),
    **dict.fromkeys(names.MULTICLASS, SOFTMAX),
}
PIECE = 496  # rows; not a power of two, so that the rows of `scratch` share no cache sets
N_SCRATCH = 3  # rows of `scratch`, besides one for each output
_LARGEST_POWER = np.float32(88.7)
_ONE, _TWO, _THREE = np.arange(1, 4, dtype=np.float32)
_LEAST_HESSIAN = np.float32(1e-16)
_LEAST_NORMAL, LOWEST = np.finfo(np.float32).tiny, np.finfo(np.float32).min


def _scales_positives(objective: int) -> bool:
    return objective == LOGISTIC or (objective == SQUARED and not is_newer())


def gradient_weights(recipe: Recipe, labels: Labels) -> Array:
    """Return the rows' weights, times `scale_pos_weight` where XGBoost applies it."""
    if not _scales_positives(CODES[labels.objective]):
        return labels.weights
    scaled = labels.weights * np.float32(recipe.scale_pos_weight)
    return np.where(labels.y == 1, scaled, labels.weights)


def intercept(recipe: Recipe, labels: Labels) -> Array:
    """Return the margin that each output starts from."""
    objective = CODES[labels.objective]
    if recipe.base_score is not None:
        score = np.full(labels.n_outputs, recipe.base_score, np.float32)
    elif objective == SOFTMAX:
        return _class_intercepts(labels)
    else:
        score = np.array([_mean_score(recipe, labels)], np.float32)
    if objective in (SQUARED, SOFTMAX):
        return score
    if not 0 < score[0] < (1 if objective == LOGISTIC else np.inf):
        raise UnsupportedFit(
            f"a base score of {score[0]} is outside the range of {labels.objective}"
        )
    if objective == LOGISTIC:
        return -_log(1 / np.clip(score, EPSILON, 1 - EPSILON) - 1)
    return _log(np.maximum(score, EPSILON) if is_newer() else score)


def predictions(objective: str, margins: Array) -> Array:
    """Turn margins shaped (outputs, rows) into predictions shaped (rows, outputs)."""
    out = np.empty(margins.shape[::-1], np.float32)
    _predict(CODES[objective], np.ascontiguousarray(margins), out)
    return out


def _mean_score(recipe: Recipe, labels: Labels) -> float:
    objective, y = CODES[labels.objective], labels.y
    scaled = abs(np.float32(recipe.scale_pos_weight) - _ONE) > EPSILON
    if not scaled or not _scales_positives(objective):
        return _total(y.astype(np.float64) / _total(labels.weights) * labels.weights)
    weights = gradient_weights(recipe, labels)
    if is_newer():
        return _total(y * weights) / max(_total(weights), float(EPSILON))
    # One Newton step from a margin of 0.
    guess, curvature = (0.5, 0.25) if objective == LOGISTIC else (0.0, 1.0)
    step = -_total((guess - y) * weights) / max(_total(curvature * weights), float(EPSILON))
    return predictions(labels.objective, np.array([[step]], np.float32)).item()


def _class_intercepts(labels: Labels) -> Array:
    mass = np.zeros(labels.n_outputs, np.float32)
    np.add.at(mass, labels.y.astype(np.intp), labels.weights)
    shares = (mass.astype(np.float64) * (1 / _total(labels.weights))).astype(np.float32) + EPSILON
    logs = _log(shares)
    # Some builds take these logarithms in float64, which now and then rounds the other way.
    if (logs != np.array([math.log(share) for share in shares.tolist()], np.float32)).any():
        return _xgboosts_class_intercepts(labels)
    return logs - np.cumsum(logs / np.float32(len(logs)))[-1]


def _xgboosts_class_intercepts(labels: Labels) -> Array:
    blank = np.zeros((len(labels.y), 1), np.float32)
    matrix = xgboost.QuantileDMatrix(blank, labels.y, weight=labels.weights, nthread=1)
    params = {"objective": labels.objective, "num_class": labels.n_outputs, "eta": 0, "nthread": 1}
    return xgboost.train(params, matrix, 1).inplace_predict(blank[:1], predict_type="margin")[0]


def _total(values: Array) -> float:
    """From left to right; `np.sum` adds pairwise."""
    return float(np.cumsum(values, dtype=np.float64)[-1])


def _log(values: Array) -> Array:
    out = np.empty_like(values)
    _write_logs(values, out)
    return out


@entry
def _write_logs(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = math.log(values[i])


@kernel
def _sigmoid(margin: np.float32) -> np.float32:
    return _ONE / (math.exp(min(-margin, _LARGEST_POWER)) + _ONE)


@entry
def _predict(objective: int, margins: Array, out: Array) -> None:
    for row in range(len(out)):
        margin = margins[0, row]
        if objective == SQUARED:
            out[row, 0] = margin
        elif objective == LOGISTIC:
            out[row, 0] = _sigmoid(margin)
        elif objective != SOFTMAX:
            out[row, 0] = math.exp(margin)
        else:
            total = 0.0
            for k in range(len(margins)):
                margin = max(margin, margins[k, row])
            for k in range(len(margins)):
                out[row, k] = math.exp(margins[k, row] - margin)
                total += out[row, k]
            for k in range(len(margins)):
                out[row, k] /= np.float32(total)


@kernel
def write_gradients(
    fit: Record, margins: Array, y: Array, weights: Array, scratch: Array, out: Array
) -> None:
    """Fill `out[output]` with each row's gradient, then its hessian.

    Rows go in pieces that stay in the cache, through loops simple enough to become vector code.
    """
    for start in range(0, len(y), PIECE):
        stop = min(start + PIECE, len(y))
        own_y, own_weights = y[start:stop], weights[start:stop]
        if fit.objective == SOFTMAX:
            _softmax_piece(fit.newer, margins, start, own_y, own_weights, scratch, out)
        else:
            _piece(fit, margins[0][start:stop], own_y, own_weights, scratch, out[0][2 * start :])


@kernel
def _piece(fit: Record, margin: Array, y: Array, w: Array, scratch: Array, out: Array) -> None:
    n = len(y)
    odds = scratch[1]
    if fit.objective == SQUARED:
        for i in range(n):
            out[2 * i], out[2 * i + 1] = (margin[i] - y[i]) * w[i], w[i]
    elif fit.objective == LOGISTIC:
        write_odds(margin, scratch)
        for i in range(n):
            p = _ONE / (odds[i] + _ONE)
            out[2 * i], out[2 * i + 1] = (
                (p - y[i]) * w[i],
                max(p * (_ONE - p), _LEAST_HESSIAN) * w[i],
            )
    elif fit.objective == POISSON and fit.newer:
        for i in range(n):
            mean = math.exp(margin[i])
            out[2 * i], out[2 * i + 1] = (mean - y[i]) * w[i], (_TWO * mean + y[i]) * w[i] / _THREE
    elif fit.objective == POISSON:
        for i in range(n):
            out[2 * i] = (math.exp(margin[i]) - y[i]) * w[i]
            out[2 * i + 1] = math.exp(margin[i] + fit.max_delta_step) * w[i]
    else:
        power = fit.tweedie_variance_power
        low, high = _ONE - power, _TWO - power
        for i in range(n):
            falling, rising = math.exp(low * margin[i]), math.exp(high * margin[i])
            out[2 * i] = (-y[i] * falling + rising) * w[i]
            if fit.newer:
                out[2 * i + 1] = (
                    (power * (y[i] * falling) + (_THREE - power) * rising) * w[i] / _THREE
                )
            else:
                out[2 * i + 1] = (-y[i] * low * falling + high * rising) * w[i]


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
