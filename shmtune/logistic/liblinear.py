"""Fits by liblinear's primal solvers: a trust region for an L2 penalty, and descent for L1."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy, ddot, dnrm2

from shmtune.folds.sklearn_private import check_weights
from shmtune.logistic.kernels import descent, records, trust_region
from shmtune.logistic.recipe import Path, Solution, follow
from shmtune.logistic.sklearn_private import HAS_ALPHA, HAS_MULTI_CLASS, LIBLINEAR_WARNING
from shmtune.logistic.table import Problem
from shmtune.records import Activity, ProgressCallback

_LARGEST_VALUE = 1e30  # beyond which scikit-learn refuses the rows
_ACCEPTABLE, _FAIR, _GOOD = 1e-4, 0.25, 0.75  # shares of the predicted decrease
_FLAT = 1e-12  # a share of the loss that is no decrease


def solve(
    problem: Problem, paths: Sequence[Path], generator: Any, on_progress: ProgressCallback
) -> Iterator[Solution]:
    """Yield the solutions of each path in turn, or none for rows that liblinear cannot fit."""
    seed, rows = generator.randint(np.iinfo(np.int32).max), _Rows(problem)
    if not rows.is_ordinary:
        return

    def run(position: int, positive: int, limits: Sequence[int], twister: Any) -> Any:
        recipe, signs = paths[position].recipe, rows.signs(positive)
        n_rarer = min(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0))
        costs, tolerance = rows.costs(recipe.C, positive), recipe.tol * n_rarer / len(signs)
        if recipe.l1_ratio:
            iterates = _descend(rows, signs, costs, tolerance, twister)
        else:
            iterates = _TrustRegion(rows, signs, costs).minimise(tolerance)
        return follow(position, limits, reported(iterates, limits[-1]), LIBLINEAR_WARNING)

    def reported(iterates: Iterator[Any], limit: int) -> Iterator[Any]:
        for n_iter, weights in enumerate(iterates):
            on_progress(Activity.ROUNDS, n_iter, limit)
            yield weights

    def against_the_rest(position: int, limit: int) -> Solution:
        """Fit each class in turn. Its draws go on from those of the class before it."""
        twister, classes = Twister(seed), range(problem.table.n_outputs)
        found = [next(run(position, positive, [limit], twister)) for positive in classes]
        weights = np.array([each.weights for each in found], order="F")
        warning = LIBLINEAR_WARNING if any(each.warning for each in found) else None
        return Solution(position, limit, weights, [each.n_iter for each in found], warning)

    for position, (recipe, limits) in enumerate(paths):
        if recipe.tol / len(rows.weights) <= 0:
            continue
        if problem.table.n_outputs == 1:
            yield from run(position, 1, limits, Twister(seed))
            continue
        solution = None
        for limit in limits:
            if solution is None or solution.warning:
                solution = against_the_rest(position, limit)
            yield solution._replace(limit=limit)


class Twister:
    """liblinear's random generator, as the kernels keep it."""

    def __init__(self, seed: int) -> None:
        self.seed, self.n_used = seed, 0

    @cached_property
    def state(self) -> Any:
        return np.random.RandomState(self.seed).get_state(legacy=False)["state"]["key"]


class _Rows:
    """The rows with a positive weight, sorted by class, with a last column for the intercept."""

    def __init__(self, problem: Problem) -> None:
        table, model = problem.table, problem.model
        if HAS_ALPHA:
            given, self._class_weights = problem.row_weights(), np.ones(2)
        else:
            given = problem.sample_weight
            self._class_weights = problem.class_weights(given)
        weights = check_weights(given, table.X, dtype=np.float64)
        kept = np.flatnonzero(weights > 0)
        order = kept[np.argsort(table.codes[kept], kind="stable")]
        self.weights, self._codes = weights[order], table.codes[order]
        X = sparse.csr_array(table.X[order]) if table.is_sparse else _nonzeros(table.X[order])
        if not HAS_MULTI_CLASS:
            X.sum_duplicates()  # as scikit-learn does, by looking for the largest value
        values, columns, starts = X.data.astype(float, copy=False), X.indices, X.indptr.astype(int)
        is_huge = (table.X.data if table.is_sparse else table.X).max(initial=0) > _LARGEST_VALUE
        has_all = np.bincount(self._codes, minlength=len(table.classes)).all()
        self.is_ordinary = has_all and not is_huge and not _repeats_a_cell(X)
        if model.fit_intercept:
            values = np.insert(values, starts[1:], problem.intercept_scaling)
            columns = np.insert(columns, starts[1:], X.shape[1])
            starts += np.arange(len(starts))
        self.n_columns = X.shape[1] + model.fit_intercept
        self.cells = values, columns, starts

    def signs(self, positive: int) -> Any:
        return np.where(self._codes == positive, 1.0, -1.0)

    def costs(self, C: float, positive: int) -> Any:
        """Where one of several classes is fitted against the rest, it alone has its weight."""
        by_class = C * self._class_weights
        if len(by_class) > 2:
            by_class[np.arange(len(by_class)) != positive] = C
        return self.weights * by_class[self._codes]

    @cached_property
    def by_column(self) -> Any:
        values, columns, starts = self.cells
        starts = starts.astype(np.int32 if len(values) < 2**31 else np.int64)
        shape = len(self.weights), self.n_columns
        return sparse.csr_array((values, columns, starts), shape).tocsc()


def _nonzeros(X: Any) -> Any:
    """Do what SciPy's conversion does, in a fraction of its time and memory."""
    kept, every_column = X != 0, np.broadcast_to(np.arange(X.shape[1], dtype=np.int32), X.shape)
    starts = np.concatenate([[0], kept.sum(axis=1).cumsum()])
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return sparse.csr_array((X[kept], every_column[kept], starts), X.shape)


def _repeats_a_cell(X: Any) -> bool:
    return not (X.has_canonical_format or X.sorted_indices().has_canonical_format)


def _descend(
    rows: _Rows, signs: Any, costs: Any, tolerance: float, twister: Twister
) -> Iterator[Any]:
    """Yield the weights at the start and after each Newton step, for an L1 penalty."""
    X, (n_rows, n_columns) = rows.by_column, rows.by_column.shape
    fit = records.Record(
        records.DESCENT,
        n_rows=n_rows,
        signs=signs,
        n_columns=n_columns,
        starts=X.indptr,
        rows=X.indices,
        values=X.data,
        all_ones=np.diff(np.searchsorted(np.flatnonzero(X.data != 1), X.indptr)) == 0,
        costs=costs,
        odds=np.ones(n_rows),
        slopes=costs * 0.5,
        curvatures=costs * 0.25,
        negative_sums=X.T @ np.where(signs < 0, costs, 0),
        order=np.arange(n_columns),
        twister=twister.state,  # which is changed in place
        n_used=twister.n_used,
        tolerance=tolerance,
        inner_tolerance=1.0,
        worst_violation=math.inf,
    )
    for name in ("new_odds", "moves"):
        fit.allot(name, n_rows)
    for name in ("proposal", "gradient", "diagonal"):
        fit.allot(name, n_columns)
    yield (weights := fit.allot("weights", n_columns))
    while descent.take_step(fit.address):
        twister.n_used = fit.read("n_used")
        yield weights


class _TrustRegion:
    """Lin, Weng and Keerthi's Newton method. liblinear's vectors go through SciPy's BLAS too."""

    def __init__(self, rows: _Rows, signs: Any, costs: Any) -> None:
        (values, columns, starts), self._size = rows.cells, rows.n_columns
        self._rows = records.Record(
            records.ROWS,
            n_rows=len(costs),
            signs=signs,
            starts=starts,
            columns=columns,
            values=values,
            costs=costs,
            margins=np.empty(len(costs)),
            curvatures=np.empty(len(costs)),
        )

    def minimise(self, tolerance: float) -> Iterator[Any]:
        """Yield the weights at the start and after each step that is accepted."""
        yield (weights := np.zeros(self._size))
        loss, gradient = self._loss(weights), self._gradient(weights)
        radius, goal, has_moved = dnrm2(gradient), tolerance * dnrm2(gradient), False
        while dnrm2(gradient) > goal:
            step, residual = self._step_within(radius, gradient)
            slope, length, new_loss = ddot(gradient, step), dnrm2(step), self._loss(weights + step)
            predicted, actual = -0.5 * (slope - ddot(step, residual)), loss - new_loss
            if not math.isfinite(predicted + actual):
                raise FloatingPointError("the loss has overflowed")
            radius = radius if has_moved else min(radius, length)
            radius = _next_radius(radius, length, slope, predicted, actual)
            if actual > _ACCEPTABLE * predicted:
                yield (weights := weights + step)
                loss, gradient, has_moved = new_loss, self._gradient(weights), True
            is_flat = max(abs(actual), abs(predicted)) <= _FLAT * abs(loss)
            if is_flat or loss < -1e32 or (actual == 0 and predicted <= 0):
                return

    def _step_within(self, radius: float, gradient: Any) -> tuple[Any, Any]:
        """Run conjugate gradients up to the region's edge. Return the step and its residual."""
        step, residual, direction = np.zeros(self._size), -gradient, -gradient
        goal, squared = 0.1 * dnrm2(gradient), ddot(residual, residual)
        while dnrm2(residual) > goal:
            bent = np.zeros(self._size)
            trust_region.add_hessian_product(self._rows.address, direction, bent)
            bent += direction
            share = squared / ddot(direction, bent)
            daxpy(direction, step, a=share)
            if dnrm2(step) > radius:
                share = _share_to_edge(daxpy(direction, step, a=-share), direction, radius)
                return daxpy(direction, step, a=share), daxpy(bent, residual, a=-share)
            daxpy(bent, residual, a=-share)
            before, squared = squared, ddot(residual, residual)
            direction = direction * (squared / before) + residual
        return step, residual

    def _loss(self, weights: Any) -> float:
        return float(trust_region.measure_loss(self._rows.address, weights))

    def _gradient(self, weights: Any) -> Any:
        trust_region.add_gradient(self._rows.address, gradient := np.zeros(self._size))
        return weights + gradient


def _share_to_edge(step: Any, direction: Any, radius: float) -> float:
    along, squared = ddot(step, direction), ddot(direction, direction)
    room = radius * radius - ddot(step, step)
    root = math.sqrt(along * along + squared * room)
    return float(room / (along + root) if along >= 0 else (root - along) / squared)


def _next_radius(
    radius: float, length: float, slope: float, predicted: float, actual: float
) -> float:
    bend = -actual - slope
    best = length * (4 if bend <= 0 else max(0.25, -0.5 * (slope / bend)))
    if actual < _ACCEPTABLE * predicted:
        return min(best, 0.5 * radius)
    if actual < _FAIR * predicted:
        return max(0.25 * radius, min(best, 0.5 * radius))
    return max(0.25 * radius if actual < _GOOD * predicted else radius, min(best, 4 * radius))
