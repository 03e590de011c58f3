"""Sequential minimal optimisation, by the very steps of scikit-learn's libsvm.

libsvm keeps the gradient, and rows of the kernel matrix times both variables' signs. Here a pull,
which is minus the sign times the gradient, meets the plain rows. Changing a sign rounds nothing, so
the numbers are the same, and one matrix serves every pair of classes and both halves of an `SVR`.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import entry, entry_with_short_loops, inlined, kernel
from shmtune.svm.kernels.active import (
    activate_all,
    active_row,
    add_bounded,
    list_lines,
    set_ways,
    shrink,
    swap_slots,
    unshrink,
    ways_of,
)
from shmtune.svm.kernels.selection import TAU, choose_first, choose_second, update_and_choose_first
from shmtune.svm.kernels.state import DOWN, FREE, RUNNING, SOLVED, TIMED_OUT, UP, solver_at
from shmtune.svm.kernels.values import fetch_block
from shmtune.svm.recipe import Array

_STEPS_BETWEEN_SHRINKING = 1000
_MOST_FETCHED = 2**14  # lines of the matrix, which stay in the CPU's cache
_WORK_OF_A_STEP = 200  # beside its passes


@entry_with_short_loops
def begin(
    address: int, rows: Array, n_positive: int, bounds: Array, targets: Array, epsilon: float
) -> None:
    """Set up a regression if there are targets, and else the first rows' class against the rest."""
    solver, n_rows = solver_at(address), len(rows)
    solver.n_rows, solver.n_variables = n_rows, n_rows + len(targets)
    for k in range(solver.n_variables):
        own, sign = k if k < n_rows else k - n_rows, 1.0 if k < n_positive else -1.0
        row = solver.row[k] = solver.rows[own] = rows[own]
        solver.pull[k] = targets[own] - sign * epsilon if len(targets) else sign
        solver.first_pull[k], solver.alpha[k], solver.bound[k] = solver.pull[k], 0.0, bounds[own]
        solver.sign[k], solver.variable[k] = sign, k
        solver.rank[k] = solver.slot_of[k] = k
        solver.diagonal[k], solver.bounded_pull[row] = solver.matrix.diagonal[row], 0.0
    list_lines(solver)
    if n_rows * solver.n_lines <= _MOST_FETCHED:
        fetch_block(solver.matrix, solver.rows, n_rows, solver.lines, solver.n_lines)
    activate_all(solver)
    solver.n_iter = solver.has_unshrunk = solver.met_bound = 0
    solver.countdown = min(solver.n_variables, _STEPS_BETWEEN_SHRINKING) + 1


@entry
def advance(address: int, work: int, out: Array) -> int:
    """Take steps for about this much work. At the end, write each variable times its sign."""
    solver = solver_at(address)
    matrix, interval = solver.matrix, min(solver.n_variables, _STEPS_BETWEEN_SHRINKING)
    first, limit, is_checking = choose_first(solver), matrix.work + work, False
    while is_checking or solver.n_iter != solver.max_iter:
        if not is_checking:
            if matrix.work > limit:
                return RUNNING
            solver.countdown -= 1
            if solver.countdown == 0:
                solver.countdown = interval
                if solver.shrinking:
                    shrink(solver)
                    first = choose_first(solver)
        row = active_row(solver, first) if first >= 0 else solver.ring
        second = choose_second(solver, first, row) if first >= 0 else -1
        if second >= 0:
            first, is_checking = _step(solver, first, second, row), False
            solver.n_iter += 1
            matrix.work += solver.n_active + solver.n_falling + _WORK_OF_A_STEP
        elif is_checking:
            _finish(solver, out)
            return SOLVED
        else:  # the active variables are optimal, so look at all of them
            unshrink(solver)
            first, is_checking, solver.countdown = choose_first(solver), True, 1
    _finish(solver, out)
    return TIMED_OUT


@inlined
def _step(solver: Any, i: int, j: int, row: Any) -> int:
    """Move the pair as far as it gains, and return the first variable of the next pair."""
    curvature = solver.diagonal[i] + solver.diagonal[j] - 2 * np.float64(row[j])
    length = (solver.pull[i] - solver.pull[j]) / (TAU if curvature <= 0 else curvature)
    sign_i, old_i, bound_i = solver.sign[i], solver.alpha[i], solver.bound[i]
    sign_j, old_j, bound_j = solver.sign[j], solver.alpha[j], solver.bound[j]
    new_i, new_j = old_i + sign_i * length, old_j - sign_j * length
    if (new_i > 0) & (new_i < bound_i) & (new_j > 0) & (new_j < bound_j):
        set_ways(solver, i, FREE)
        set_ways(solver, j, FREE)
    else:
        if sign_i == sign_j:
            new_i, new_j = _clip_to_sum(new_i, new_j, old_i + old_j, bound_i, bound_j)
            solver.met_bound |= old_i + old_j > min(bound_i, bound_j)
        else:
            new_i, new_j = _clip_to_difference(new_i, new_j, old_i - old_j, bound_i, bound_j)
        solver.met_bound |= (new_i >= bound_i) | (new_j >= bound_j)
        set_ways(solver, i, ways_of(new_i, bound_i, sign_i))
        set_ways(solver, j, ways_of(new_j, bound_j, sign_j))
    solver.alpha[i], solver.alpha[j] = new_i, new_j
    if (old_i >= bound_i) != (new_i >= bound_i):
        _pass_bound(solver, i)
    if (old_j >= bound_j) != (new_j >= bound_j):
        _pass_bound(solver, j)
    if i >= solver.n_falling and solver.ways[i] & DOWN:
        swap_slots(solver, i, solver.n_falling)
        row = active_row(solver, solver.n_falling)
        solver.n_falling += 1
    by_i, by_j = sign_i * (new_i - old_i), sign_j * (new_j - old_j)
    return update_and_choose_first(solver, row, by_i, active_row(solver, j), by_j)


@inlined
def _clip_to_sum(a: float, b: float, total: float, most_a: float, most_b: float) -> Any:
    if total > most_a:
        if a > most_a:
            a, b = most_a, total - most_a
    elif b < 0:
        a, b = total, 0.0
    if total > most_b:
        if b > most_b:
            a, b = total - most_b, most_b
    elif a < 0:
        a, b = 0.0, total
    return a, b


@inlined
def _clip_to_difference(a: float, b: float, lead: float, most_a: float, most_b: float) -> Any:
    if lead > 0:
        if b < 0:
            a, b = lead, 0.0
    elif a < 0:
        a, b = 0.0, -lead
    if lead > most_a - most_b:
        if a > most_a:
            a, b = most_a, most_a - lead
    elif b > most_b:
        a, b = most_b + lead, most_b
    return a, b


@kernel
def _pass_bound(solver: Any, slot: int) -> None:
    if solver.shrinking:
        bound = solver.bound[slot]
        amount = solver.sign[slot] * (bound if solver.alpha[slot] >= bound else -bound)
        add_bounded(solver, np.int64(solver.row[slot]), amount)


@kernel
def _finish(solver: Any, out: Array) -> None:
    n_free, total, upper, lower = 0, 0.0, np.inf, -np.inf
    for rank in range(solver.n_active):
        k = solver.slot_of[rank]
        value = -solver.pull[k]
        if solver.ways[k] == FREE:
            n_free, total = n_free + 1, total + value
        elif solver.ways[k] == UP:
            upper = upper if upper < value else value
        else:
            lower = lower if lower > value else value
    solver.rho = total / n_free if n_free else (upper + lower) / 2
    for k in range(solver.n_variables):
        out[solver.variable[k]] = solver.alpha[k] * solver.sign[k]
        solver.met_bound |= solver.bound[k] <= 0  # such a variable is at its bound from the start
