"""Fits by SAG or SAGA, with up to eight paths side by side."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shmtune.booster.pacing import Pace
from shmtune.logistic.kernels import exponential, records, saga
from shmtune.logistic.kernels.lanes import LANES
from shmtune.logistic.recipe import Path, Recipe, Solution
from shmtune.logistic.sklearn_private import SAGA_WARNING, SPARSE_INTERCEPT_DECAY, Steps
from shmtune.logistic.table import Problem, Table
from shmtune.records import Activity, ProgressCallback


class _Lane(NamedTuple):
    position: int
    limits: list[int]  # those that are still to come
    settings: tuple[float, ...]


def solve(
    problem: Problem, paths: Sequence[Path], generator: Any, on_progress: ProgressCallback
) -> Iterator[Solution]:
    """Yield each solution as soon as its lane has it. A fit that overflows has none."""
    seed = generator.randint(1, np.iinfo(np.int32).max)
    X, is_saga = problem.table.X, problem.solver == "saga"
    steps = Steps(X, problem.row_weights(), problem.model.fit_intercept, is_saga)
    lanes = [
        _Lane(position, list(path.limits), settings)
        for position, path in enumerate(paths)
        if (settings := _settings(X, path.recipe, steps))
    ]
    for first in range(0, len(lanes), LANES):
        yield from _Batch(problem, steps, lanes[first : first + LANES], seed).run(on_progress)


def _settings(X: Any, recipe: Recipe, steps: Steps) -> tuple[float, ...] | None:
    """Return a lane's numbers, in the order of `records.STEP` and the rest, if it is covered."""
    strength, ratio = recipe.strength(1), recipe.l1_ratio
    l2, l1 = (float(strength * part) / steps.total for part in (1 - ratio, ratio))
    step, n_rows = steps.size(l2), X.shape[0]
    if not 0 < step < math.inf or step * l2 >= 1:
        return None
    decay = float(X.dtype.type(1.0 - float(step) * float(l2)))
    # A rescaling within the epoch would give the lane other lags than its neighbours have.
    if l1 > 0 and (decay - float(np.finfo(X.dtype).eps)) ** n_rows < saga.SMALLEST_SCALE:
        return None
    return float(step), float(step) * float(l1), decay, recipe.tol, 1.0


def _in_every_row(table: Table) -> Any:
    """Flag the columns that are known to have a stored value in every row."""
    n_rows, n_columns = table.X.shape
    if table.is_sparse and table.X.has_canonical_format:
        return np.bincount(table.X.indices[: table.X.nnz], minlength=n_columns) == n_rows
    return np.full(n_columns, not table.is_sparse)


class _Batch:
    """The memory of up to eight fits, and the loop that runs them until the last one stops."""

    def __init__(self, problem: Problem, steps: Steps, lanes: list[_Lane], seed: int) -> None:
        table, model, X = problem.table, problem.model, problem.table.X
        (n_rows, n_columns), n_outputs = X.shape, table.n_outputs
        if table.is_sparse:
            rows = {"values": X.data, "columns": X.indices, "starts": X.indptr}
        else:
            rows = {"values": X, "columns": np.arange(n_columns)}
        self._record = record = records.Record(
            records.BATCHES[X.dtype],
            n_rows=n_rows,
            n_columns=n_columns,
            n_outputs=n_outputs,
            is_sparse=table.is_sparse,
            has_ones=table.is_sparse and 4 * np.count_nonzero(X.data == 1) > X.nnz,
            is_saga=model.solver == "saga",
            fits_intercept=model.fit_intercept,
            intercept_decay=SPARSE_INTERCEPT_DECAY if table.is_sparse else 1.0,
            targets=np.column_stack([table.codes, steps.weights]),
            exp_table=exponential.table(),
            seed=seed,
            **rows,
        )
        self._settings = record.allot("settings", records.N_SETTINGS, LANES)
        self._settings[records.DECAY] = 1
        self._settings.T[: len(lanes)] = [lane.settings for lane in lanes]
        self._state = record.allot("state", n_columns, 2 + 2 * n_outputs, LANES)
        self._intercepts = record.allot("intercepts", n_outputs, 2, LANES)
        record.allot("gradients", n_outputs, LANES)
        record.allot("memory", n_rows, n_outputs, LANES)
        record.allot("previous", n_columns, n_outputs, LANES)
        record.allot("run_steps", n_rows, 2, LANES)
        for name in ("seen", "run_starts"):
            record.allot(name, n_rows)
        record.allot("caught_up", n_columns)[_in_every_row(table)] = records.IN_EVERY_ROW
        record.allot("drawn", records.LOOK_AHEAD)
        self._lanes, self._has_intercept = dict(enumerate(lanes)), model.fit_intercept
        self._kernel = saga.run_float64 if X.dtype == np.float64 else saga.run_float32

    def run(self, on_progress: ProgressCallback) -> Iterator[Solution]:
        pace, epoch, running = Pace(), 0, self._settings[records.RUNNING]
        while self._lanes:
            limits = [limit for lane in self._lanes.values() for limit in lane.limits]
            slices = pace.run(self._run_epochs, epoch, min(limits))
            for epoch in slices:
                on_progress(Activity.ROUNDS, epoch, max(limits))
                if running.sum() < len(self._lanes):
                    break
            for place in list(self._lanes):
                yield from self._collect(place, epoch)

    def _run_epochs(self, first: int, stop: int) -> int:
        return int(self._kernel(self._record.address, first, stop))

    def _collect(self, place: int, epoch: int) -> Iterator[Solution]:
        """Yield the solutions that a lane has reached, and clear it once it has no more."""
        lane, has_stopped = self._lanes[place], not self._settings[records.RUNNING, place]
        while lane.limits and (has_stopped or lane.limits[0] == epoch):
            limit, weights = lane.limits.pop(0), self._weights(place)
            if np.isfinite(weights).all():
                warning = SAGA_WARNING if limit == epoch else None
                yield Solution(lane.position, limit, weights, epoch, warning)
        if not lane.limits:
            del self._lanes[place]
            self._settings[:, place] = self._state[..., place] = self._intercepts[..., place] = 0
            self._settings[records.DECAY, place] = 1

    def _weights(self, place: int) -> Any:
        by_column = self._state[:, records.WEIGHT :: 2, place]
        intercepts = self._intercepts[None, :, 0, place][: self._has_intercept]
        weights = np.ascontiguousarray(np.vstack([by_column, intercepts]))
        return weights[:, 0] if weights.shape[1] == 1 else weights.T
