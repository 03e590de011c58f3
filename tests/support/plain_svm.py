"""The plain twins of the kernels in shmtune/svm: a kernel matrix, and the solver's steps on it."""

import math

import numpy as np
from scipy import sparse
from scipy.linalg.blas import ddot

from shmtune.svm.recipe import LINEAR, POLY, RBF


def kernel_matrix(X, kernel):
    """Return the values that libsvm trains on, before it rounds them to float32."""
    rows = X.toarray() if sparse.issparse(X) else X
    dot = (lambda a, b: np.cumsum(a * b)[-1]) if sparse.issparse(X) else ddot
    dots = np.array([[dot(a, b) for b in rows] for a in rows])
    if kernel.kind == LINEAR:
        return dots
    if kernel.kind == RBF:
        squares = dots.diagonal()
        return np.vectorize(math.exp)(-kernel.gamma * (squares[:, None] + squares - 2 * dots))
    base = kernel.gamma * dots + kernel.coef0
    if kernel.kind != POLY:
        return np.vectorize(math.tanh)(base)
    result = np.ones_like(base)
    for digit in f"{kernel.degree:b}"[::-1]:
        result, base = result * base if digit == "1" else result, base * base
    return result


def solve(matrix, signs, bounds, tol):
    """Separate two classes without shrinking. Return the coefficients and the number of steps."""
    diagonal, rows = matrix.diagonal(), matrix.astype(np.float32).astype(float)
    alpha, pull, n_steps = np.zeros(len(signs)), signs.copy(), 0
    while True:
        may_rise = np.where(signs > 0, alpha < bounds, alpha > 0)
        may_fall = np.where(signs > 0, alpha > 0, alpha < bounds)
        i = _last_greatest(np.where(may_rise, pull, -np.inf))
        gaps = np.where(may_fall, pull[i] - pull, 0)
        if not may_rise.any() or gaps.max() < tol:
            return alpha * signs, n_steps
        curvatures = diagonal[i] + diagonal - 2 * rows[i]
        curvatures[curvatures <= 0] = 1e-12
        j = _last_greatest(np.where(gaps > 0, gaps * gaps / curvatures, -1))
        pair = [i, j]
        new = alpha[pair] + signs[pair] * [1, -1] * (gaps[j] / curvatures[j])
        new = _into_box(new, alpha[pair], bounds[pair], signs[i] * signs[j])
        moves, alpha[pair] = signs[pair] * (new - alpha[pair]), new
        pull, n_steps = pull - (rows[i] * moves[0] + rows[j] * moves[1]), n_steps + 1


def _last_greatest(values):
    return np.flatnonzero(values == values.max())[-1]


def _into_box(new, old, bounds, slope):
    """Go back along the line on which `first + slope * second` is constant."""
    kept = old[0] + slope * old[1]
    if not 0 <= new[0] <= bounds[0]:
        new[0] = np.clip(new[0], 0, bounds[0])
        new[1] = slope * (kept - new[0])
    if not 0 <= new[1] <= bounds[1]:
        new[1] = np.clip(new[1], 0, bounds[1])
        new[0] = kept - slope * new[1]
    return new
