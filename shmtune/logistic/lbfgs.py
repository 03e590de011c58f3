"""Drives SciPy's L-BFGS-B with the operations of scikit-learn's loss, and nothing around them.

On a table of some thousand rows, most of a plain iteration goes to the layers in between.
SciPy's names here are private, so `probe` is the first to import this file.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize._lbfgsb import setulb
from scipy.optimize._lbfgsb_py import status_messages, task_messages
from sklearn.utils.extmath import squared_norm

from shmtune.logistic.recipe import Path, Recipe, Solution
from shmtune.logistic.sklearn_private import HAS_ALPHA, lbfgs_warning, pointwise_loss
from shmtune.logistic.table import Problem
from shmtune.records import Activity, ProgressCallback

_CORRECTIONS, _MOST_TRIALS, _FLATNESS = 10, 50, 64.0  # the last is in units of rounding
_MOST_EVALUATIONS = 15_000  # after which SciPy gives up
_NEW_POINT, _WANTS_LOSS, _CONVERGED, _CUT_OFF = 1, 3, 4, (5, 504)  # states of its task


def solve(
    problem: Problem, paths: Sequence[Path], _: Any, on_progress: ProgressCallback
) -> Iterator[Solution]:
    """Yield the solutions of each path in turn."""
    loss = Loss(problem)
    for position, path in enumerate(paths):
        yield from _minimise(loss, position, path, on_progress)


class Loss:
    """The mean loss with its penalty, as a function of the flat weights."""

    def __init__(self, problem: Problem) -> None:
        table, X = problem.table, problem.table.X.astype(problem.dtype, copy=False)
        self._X, self._transposed, self._targets = X, X.T, table.codes.astype(X.dtype)
        self._weights, self._pointwise = problem.row_weights(), pointwise_loss(len(table.classes))
        self._total = X.shape[0] if self._weights is None else self._weights.sum()
        self._n_columns, self._has_intercept = X.shape[1], problem.model.fit_intercept
        self._losses, n_weights = np.empty(X.shape[0], X.dtype), X.shape[1] + self._has_intercept
        self.shape = (n_weights,) if table.n_outputs == 1 else (table.n_outputs, n_weights)

    def strength(self, recipe: Recipe) -> float:
        return recipe.strength(float(self._total))

    def final_weights(self, flat: Any) -> Any:
        """Return a copy of the weights, with a row for each class if there are several."""
        weights = flat.copy().reshape(self.shape, order="F")
        if HAS_ALPHA and self._has_intercept and weights.ndim > 1:
            weights[:, -1] -= weights[:, -1].mean()
        return weights

    def __call__(self, flat: Any, strength: float) -> tuple[float, Any]:
        everything = flat.astype(self._X.dtype).reshape(self.shape, order="F")
        weights, gradient = everything[..., : self._n_columns], np.empty_like(everything)
        raw = self._X @ weights.T + (everything[..., -1] if self._has_intercept else 0)
        slopes = np.empty_like(raw)
        self._pointwise(self._targets, raw, self._weights, self._losses, slopes, 1)
        squares = weights @ weights if raw.ndim == 1 else squared_norm(weights)
        loss = float(self._losses.sum() / self._total) + float(0.5 * strength * squares)
        slopes /= self._total
        if raw.ndim == 1 or not isinstance(self._X, np.ndarray):
            pull = (self._transposed @ slopes).T
        else:
            pull = slopes.T @ self._X
        gradient[..., : self._n_columns] = pull + strength * weights
        if self._has_intercept:
            gradient[..., -1] = slopes.sum(axis=0)
        return loss, gradient.ravel("F").astype(float, copy=False)


def _minimise(
    loss: Loss, position: int, path: Path, on_progress: ProgressCallback
) -> Iterator[Solution]:
    size, m, strength = int(np.prod(loss.shape)), _CORRECTIONS, loss.strength(path.recipe)
    flat, gradient, value, task = np.zeros(size), np.zeros(size), 0.0, np.zeros(2, np.int32)
    unbounded = np.zeros(size), np.zeros(size), np.zeros(size, np.int32)
    work = np.zeros(2 * m * size + 5 * size + 11 * m * m + 8 * m), np.zeros(3 * size, np.int32)
    saved = np.zeros(4, np.int32), np.zeros(44, np.int32), np.zeros(29)
    rest = _FLATNESS, path.recipe.tol, *work, task, *saved, _MOST_TRIALS, np.zeros(2, np.int32)
    waiting, n_iter, n_evaluations = list(path.limits), 0, 0

    def solution(state: Any) -> Solution:
        limit, reason = waiting.pop(0), f"{status_messages[state[0]]}: {task_messages[state[1]]}"
        warning = None if state[0] == _CONVERGED else lbfgs_warning(reason, n_iter, limit)
        return Solution(position, limit, loss.final_weights(flat), n_iter, warning)

    while waiting and n_evaluations < _MOST_EVALUATIONS:
        setulb(m, flat, *unbounded, value, gradient, *rest)
        if task[0] == _WANTS_LOSS:
            (value, gradient), n_evaluations = loss(flat, strength), n_evaluations + 1
        elif task[0] == _NEW_POINT:
            n_iter += 1
            on_progress(Activity.ROUNDS, n_iter, path.limits[-1])
            if n_iter == waiting[0]:
                yield solution(_CUT_OFF)
        else:
            while waiting:
                yield solution(task)
