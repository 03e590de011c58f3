"""One kernel on one table: its cached rows, the solver that reads them, and decision values."""

import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from shmtune.records import Activity, ProgressCallback
from shmtune.svm.kernels import state
from shmtune.svm.kernels.decisions import add_decisions
from shmtune.svm.kernels.solver import advance, begin
from shmtune.svm.kernels.state import Record
from shmtune.svm.kernels.values import write_diagonal
from shmtune.svm.recipe import (
    ADDED_TOGETHER,
    POLY,
    RBF,
    TILE,
    Array,
    Kernel,
    Room,
    Rules,
    Uncovered,
    aligned,
    padded,
)
from shmtune.svm.table import Points, Table

NO_TARGETS, ALL_ROWS = np.empty(0), np.empty(0, np.uint32)
WORK_OF_A_CALL = 2**26  # some tens of milliseconds
SECONDS_BETWEEN_REPORTS = 0.05
_LARGEST = 1e37  # twice which is still a float32
_LEAST_TOL = 1e-100


class Problem(NamedTuple):
    """A regression, or one class against another."""

    rows: Array  # of the table, as uint32
    n_positive: int  # the first rows; all of them in a regression
    bounds: Array  # C times the weights
    targets: Array = NO_TARGETS


class Solution(NamedTuple):
    """What libsvm's solver finds."""

    coefficients: Array  # for each of the problem's rows
    rho: float
    n_iter: int
    timed_out: bool
    met_bound: bool  # if not, larger bounds would have given the very same steps


class KernelMatrix:
    """Computes rows of the matrix as fits ask for them, and keeps as many as it has room for."""

    def __init__(
        self, table: Table, kernel: Kernel, room: Room, on_progress: ProgressCallback
    ) -> None:
        self.table, self.kernel, self._on_progress = table, kernel, on_progress
        points = table.training
        self._check_size(points)
        n_rows, width = points.n_rows, padded(points.n_rows)
        # A single value costs about as much as this many in a whole row.
        dearer = (12 + 0.15 * points.terms) / (2 + 0.15 * points.terms)
        self._matrix = Record(
            state.MATRIX,
            points=points.record(),
            **kernel._asdict(),
            diagonal=np.empty(n_rows),
            width=width,
            stored=aligned(room.n_rows * width, np.float32),
            n_places=room.n_rows,
            place_of=np.full(n_rows, -1),
            row_in=np.empty(room.n_rows, np.int64),
            fewest_filled=0 if room.n_rows >= n_rows else int(n_rows / dearer / 2),
            near=aligned(width, np.float64),
            high=aligned(width, np.float64),
        )
        write_diagonal(self._matrix.address)
        length = 2 * width + TILE
        self._solver = Record(
            state.SOLVER,
            matrix=self._matrix,
            **{name: aligned(length, kind) for name, kind in state.BY_SLOT.items()},
            slot_of=np.empty(length, np.uint32),
            first_pull=np.empty(length),
            rows=np.zeros(width, np.uint32),
            lines=np.empty(width // state.LINE, np.int64),
            bounded_pull=aligned(width, np.float64),
            spare=aligned(length, np.float32),
            ring=aligned(room.n_ring, np.float32),
            n_ring=room.n_ring,
            offset_of=np.full(n_rows, -1),
            swaps_seen=np.zeros(n_rows, np.int64),
            most_swaps=2 * length,
            swapped=np.empty(4 * length, np.uint32),
        )
        self._n_values_left, self._scored = room.n_values, dict[Hashable, Record]()
        self._n_steps, self._reported = 0, time.monotonic()

    def solve(self, problem: Problem, rules: Rules) -> Solution:
        """Run the solver to its end, reporting progress meanwhile."""
        if rules.tol < _LEAST_TOL:
            raise Uncovered("tol is below 1e-100; raise it")
        address, values, n_rows = self._solver.address, self._solver.values, len(problem.rows)
        values["tol"], values["shrinking"], values["max_iter"], epsilon = rules
        begin(address, *problem, epsilon)
        out, status = np.empty(n_rows + len(problem.targets)), state.RUNNING
        while status == state.RUNNING:
            status = advance(address, WORK_OF_A_CALL, out)
            self._report(int(values["n_iter"]))
        self._n_steps += int(values["n_iter"])
        found = out[:n_rows] + out[n_rows:] if len(problem.targets) else out
        timed_out, met_bound = status == state.TIMED_OUT, bool(values["met_bound"])
        return Solution(found, float(values["rho"]), int(values["n_iter"]), timed_out, met_bound)

    def sums(
        self, name: Hashable, support: Array, classes: Array, dual: Array, rows: Array = ALL_ROWS
    ) -> Array:
        """Return decision values but for their intercepts, by pair of classes and by scored row."""
        points, n_others = self.table.scored[name], len(dual)
        if name not in self._scored:
            self._scored[name] = self._start_scoring(name, points)
        n_pairs, count = n_others * (n_others + 1) // 2, len(rows) or points.n_rows
        out = aligned(n_pairs * padded(count), np.float64).reshape(n_pairs, -1)
        step = max(1, int(WORK_OF_A_CALL / points.n_rows / (32 + points.terms)))
        for first in range(0, len(support), step):
            self._report(0)
            last = min(first + step, len(support))
            add_decisions(
                self._scored[name].address, support, classes, dual, first, last, rows, out
            )
        if not np.isfinite(out := out[:, :count]).all():
            raise Uncovered("the kernel overflows; scale the columns")
        return out

    def _report(self, n_new_steps: int) -> None:
        if (now := time.monotonic()) >= self._reported + SECONDS_BETWEEN_REPORTS:
            self._reported = now
            self._on_progress(Activity.ROUNDS, self._n_steps + n_new_steps, 0)

    def _start_scoring(self, name: Hashable, points: Points) -> Record:
        n_train, width = self.table.training.n_rows, padded(points.n_rows)
        n_places = min(n_train, self._n_values_left // width)
        self._n_values_left -= n_places * width
        measures = self.table.measures.get((name, self.kernel.kind == RBF))
        return Record(
            state.SCORED,
            matrix=self._matrix,
            points=points.record(),
            has_measures=measures is not None,
            measures=0 if measures is None else measures,
            width=width,
            stored=aligned((n_places + ADDED_TOGETHER) * width, np.float64),
            n_places=n_places,
            place_of=np.full(n_train, -1),
            offsets=np.empty(ADDED_TOGETHER, np.int64),
            differences=aligned(points.n_columns, np.float64),
        )

    def _check_size(self, points: Points) -> None:
        """No product exceeds the largest square, so this bounds the whole matrix."""
        largest, kernel = points.arrays["squares"].max(), self.kernel
        with np.errstate(all="ignore"):
            inner = kernel.gamma * largest + abs(kernel.coef0)
            sizes = [largest, inner, inner**kernel.degree if kernel.kind == POLY else 0]
            if kernel.kind == RBF:  # rounding may make a squared distance negative
                sizes.append(np.exp(inner * (2 * points.n_columns + 8) * np.finfo(float).eps))
        if not all(size < _LARGEST for size in sizes):
            raise Uncovered("the kernel overflows; scale the columns")
