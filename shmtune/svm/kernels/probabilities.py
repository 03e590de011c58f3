"""Probabilities from decision values, as libsvm has them.

Each pair of classes gets Platt's sigmoid, fitted by Newton's method with backtracking (Lin, Lin and
Weng, 2007). The pairs are then coupled by the second method of Wu, Lin and Weng (2004).
"""

import math
from typing import Any

from shmtune.compiled.jit import entry_with_short_loops, inlined, kernel
from shmtune.svm.recipe import Array

_MOST_STEPS = 100
_LEAST = 1e-7  # probability of one class against another


@inlined
def _chances(margin: float) -> Any:
    """Return the probabilities of the first class and of the second."""
    small = math.exp(-abs(margin))
    lesser, greater = small / (1 + small), 1 / (1 + small)
    return (lesser, greater) if margin >= 0 else (greater, lesser)


@inlined
def _target(row: int, n_positive: int, n_rows: int) -> float:
    if row < n_positive:
        return (n_positive + 1.0) / (n_positive + 2.0)
    return 1 / (n_rows - n_positive + 2.0)


@kernel
def _loss(decisions: Array, n_positive: int, slope: float, offset: float) -> float:
    total = 0.0
    for row in range(len(decisions)):
        margin, target = decisions[row] * slope + offset, _target(row, n_positive, len(decisions))
        weight = target if margin >= 0 else target - 1
        total += weight * margin + math.log(1 + math.exp(-abs(margin)))
    return total


@entry_with_short_loops
def fit_sigmoid(decisions: Array, n_positive: int, out: Array) -> None:
    """Write the sigmoid's slope and offset. The rows of the first class come first."""
    n_rows = len(decisions)
    slope, offset = 0.0, math.log((n_rows - n_positive + 1.0) / (n_positive + 1.0))
    loss = _loss(decisions, n_positive, slope, offset)
    for _ in range(_MOST_STEPS):
        h_slope, h_offset, h_both, g_slope, g_offset = 1e-12, 1e-12, 0.0, 0.0, 0.0
        for row in range(n_rows):
            value = decisions[row]
            p, q = _chances(value * slope + offset)
            spread, miss = p * q, _target(row, n_positive, n_rows) - p
            h_slope, h_offset = h_slope + value * value * spread, h_offset + spread
            h_both += value * spread
            g_slope, g_offset = g_slope + value * miss, g_offset + miss
        if abs(g_slope) < 1e-5 and abs(g_offset) < 1e-5:
            break
        determinant = h_slope * h_offset - h_both * h_both
        d_slope = -(h_offset * g_slope - h_both * g_offset) / determinant
        d_offset = -(h_slope * g_offset - h_both * g_slope) / determinant
        descent, size = g_slope * d_slope + g_offset * d_offset, 1.0
        while size >= 1e-10:
            new_slope, new_offset = slope + size * d_slope, offset + size * d_offset
            new_loss = _loss(decisions, n_positive, new_slope, new_offset)
            if new_loss < loss + 0.0001 * size * descent:
                slope, offset, loss = new_slope, new_offset, new_loss
                break
            size /= 2
        if size < 1e-10:
            break
    out[0], out[1] = slope, offset


@entry_with_short_loops
def couple(decisions: Array, sigmoids: Array, wins: Array, system: Array, out: Array) -> None:
    """Write each row's probabilities. `wins` and `system` are spare, classes by classes."""
    n_classes = out.shape[1]
    for row in range(len(out)):
        pair = 0
        for i in range(n_classes):
            for j in range(i + 1, n_classes):
                chance = _chances(decisions[row, pair] * sigmoids[pair, 0] + sigmoids[pair, 1])[0]
                chance = chance if chance > _LEAST else _LEAST
                wins[i, j] = chance if chance < 1 - _LEAST else 1 - _LEAST
                wins[j, i], pair = 1 - wins[i, j], pair + 1
        for i in range(n_classes):
            out[row, i], system[i, i] = 1 / n_classes, 0.0
            for j in range(n_classes):
                if j != i:
                    system[i, i] += wins[j, i] * wins[j, i]
                    system[i, j] = -wins[j, i] * wins[i, j]
        _descend(system, wins[0], out[row])


@inlined
def _descend(system: Array, image: Array, p: Array) -> None:
    """Minimise p·system·p among probabilities, one class at a time."""
    n_classes = len(p)
    for _ in range(max(_MOST_STEPS, n_classes)):
        total = error = 0.0
        for i in range(n_classes):
            image[i] = 0.0
            for j in range(n_classes):
                image[i] += system[i, j] * p[j]
            total += p[i] * image[i]
        for i in range(n_classes):
            error = max(error, abs(image[i] - total))
        if error < 0.005 / n_classes:
            return
        for i in range(n_classes):
            step = (total - image[i]) / system[i, i]
            p[i] += step
            total = (total + step * (step * system[i, i] + 2 * image[i])) / (1 + step) / (1 + step)
            for j in range(n_classes):
                image[j] = (image[j] + step * system[i, j]) / (1 + step)
                p[j] /= 1 + step
