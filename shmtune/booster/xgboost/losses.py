"""Computes XGBoost's default metrics on the stopping rows, in its order of operations."""

import math

import numpy as np

from shmtune.booster.state import Array, Record
from shmtune.booster.xgboost.objectives import (
    LOWEST,
    N_SCRATCH,
    PIECE,
    write_odds,
    write_softmax_terms,
)
from shmtune.booster.xgboost.state import LOGISTIC, SQUARED, StoppingState
from shmtune.compiled.jit import entry, kernel

_ONE = np.float32(1)
_LEAST_CHANCE = np.float32(1e-16)


@kernel
def watched_loss(fit: Record, margins: Array, watch: StoppingState, scratch: Array) -> float:
    """Return the `rmse`, `logloss` or `mlogloss` of the last rows of `margins`."""
    first, total, mass = margins.shape[1] - len(watch.y), 0.0, 0.0
    for start in range(0, len(watch.y), PIECE):
        y, weights = watch.y[start : start + PIECE], watch.weights[start:]
        losses = scratch[0][: len(y)]
        _write_losses(fit, margins, first + start, y, scratch)
        for i in range(len(y)):
            total += losses[i] * weights[i]
            mass += weights[i]
    return math.sqrt(total / mass) if fit.objective == SQUARED else total / mass


@kernel
def _write_losses(fit: Record, margins: Array, start: int, y: Array, scratch: Array) -> None:
    """Into the first row of `scratch`."""
    margin, losses = margins[0][start : start + len(y)], scratch[0]
    if fit.objective == SQUARED:
        for i in range(len(y)):
            losses[i] = (y[i] - margin[i]) * (y[i] - margin[i])
        return
    if fit.objective == LOGISTIC:
        write_odds(margin, scratch)
        for i in range(len(y)):
            positive = _ONE / (scratch[1, i] + _ONE)
            losses[i] = positive if y[i] else _ONE - positive
    else:
        write_softmax_terms(margins, start, len(y), LOWEST, scratch)
        for i in range(len(y)):
            losses[i] = scratch[N_SCRATCH + int(y[i]), i] / scratch[2, i]
    for i in range(len(y)):
        losses[i] = -math.log(max(losses[i], _LEAST_CHANCE))


@entry
def keep_if_best(fit: Record, n_rounds: int, loss: float, margins: Array, best: Array) -> None:
    """Record this round and copy its margins to `best` if its loss is the lowest so far."""
    if loss < fit.best_loss or n_rounds == 1:
        fit.best_loss, fit.best_round = loss, n_rounds
        for output in range(len(best)):
            source, target = margins[output], best[output]
            for row in range(len(target)):
                target[row] = source[row]
