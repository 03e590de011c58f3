"""The variables that the solver still looks at, and rows of the matrix in their order.

Shrinking sets aside variables that are unlikely to move, and fills their places from the end. Rows
in the ring catch up with those moves when they are next read, so every pass reads adjacent memory.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.svm.kernels.state import DOWN, FREE, UP
from shmtune.svm.kernels.values import read_row, whole_row
from shmtune.svm.recipe import TILE
from shmtune.trees.kernels.lanes import LANES, as_floats, load, store
from shmtune.trees.kernels.pointers import at


@inlined
def ways_of(alpha: float, bound: float, sign: float) -> int:
    """Return the ways in which a variable may move."""
    with_sign = UP if sign > 0 else DOWN
    return FREE - with_sign if alpha >= bound else with_sign if alpha <= 0 else FREE


@inlined
def active_row(solver: Any, position: int) -> Any:
    """Return a pointer to a variable's row. It outlasts one further call."""
    row = np.int64(solver.row[position])
    if solver.offset_of[row] < solver.floor or solver.moves_seen[row] < solver.n_moves:
        _bring_up_to_date(solver, row)
    return at(solver.ring, solver.offset_of[row] & (solver.n_ring - 1))


@kernel
def _bring_up_to_date(solver: Any, row: int) -> None:
    mask = solver.n_ring - 1
    if solver.offset_of[row] >= solver.floor:
        values = at(solver.ring, solver.offset_of[row] & mask)
        sources, targets = solver.moved_from, solver.moved_to
        for move in range(solver.moves_seen[row], solver.n_moves):
            values[targets[move]] = values[sources[move]]
    else:
        width, offset = (solver.n_active + 15) & -16, solver.head
        if (offset & mask) + width > solver.n_ring:
            offset = (offset + mask) & ~mask
        solver.offset_of[row], solver.head = offset, offset + width
        # The next row may skip nearly its own width, at the end of the ring.
        solver.floor = max(solver.floor, solver.head + 2 * width - solver.n_ring)
        read_row(solver.matrix, row, solver.row, solver.n_active, at(solver.ring, offset & mask))
    solver.moves_seen[row] = solver.n_moves


@kernel
def activate_all(solver: Any) -> None:
    """Make every variable active, which outdates the ring."""
    count = solver.n_active = solver.n_variables
    for k in range(count):
        solver.ways[k] = ways_of(solver.alpha[k], solver.bound[k], solver.sign[k])
    for k in range(count, count + TILE):
        solver.ways[k] = 0
    solver.head = solver.floor = (solver.head + solver.n_ring) & -solver.n_ring
    solver.n_moves = 0


@kernel
def add_bounded(solver: Any, row: int, amount: float) -> None:
    """Count in a variable that has reached its bound, or out if `amount` is of the other sign."""
    matrix, pulls = solver.matrix, solver.bounded_pull
    if 4 * solver.n_rows >= matrix.width and solver.n_rows >= matrix.fewest_filled:
        values = whole_row(matrix, row)  # rows outside the problem come along, and are not read
        for k in range(0, matrix.width, LANES):
            store(pulls, k, load(pulls, k) - amount * as_floats(load(values, k)))
        matrix.work += matrix.width
        return
    rows, values = solver.rows, solver.spare
    read_row(matrix, row, rows, solver.n_rows, values)
    for k in range(solver.n_rows):
        pulls[rows[k]] -= amount * np.float64(values[k])


@kernel
def unshrink(solver: Any) -> None:
    """Work out the pull of the variables that were set aside, and make them active again."""
    first, count = solver.n_active, solver.n_variables - solver.n_active
    if count == 0:
        return
    pulls, rows, values = at(solver.pull, first), at(solver.row, first), solver.spare
    for k in range(count):
        pulls[k] = solver.bounded_pull[rows[k]] + solver.first_pull[first + k]
    for position in range(first):
        if solver.ways[position] == FREE:
            read_row(solver.matrix, np.int64(solver.row[position]), rows, count, values)
            amount = solver.sign[position] * solver.alpha[position]
            for k in range(0, count, LANES):
                store(pulls, k, load(pulls, k) - amount * as_floats(load(values, k)))
    activate_all(solver)


@inlined
def _is_idle(solver: Any, position: int, most_up: float, most_down: float) -> bool:
    ways, pull = solver.ways[position], solver.pull[position]
    return (ways == DOWN and pull > most_up) or (ways == UP and -pull > most_down)


@inlined
def _swap(values: Any, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]


@inlined
def _move(solver: Any, source: int, target: int) -> None:
    for values in (solver.pull, solver.first_pull, solver.alpha, solver.bound, solver.sign):
        _swap(values, source, target)
    _swap(solver.diagonal, source, target)
    _swap(solver.row, source, target)
    _swap(solver.variable, source, target)
    _swap(solver.ways, source, target)
    solver.moved_from[solver.n_moves], solver.moved_to[solver.n_moves] = source, target
    solver.n_moves += 1


@kernel
def shrink(solver: Any) -> None:
    """Set aside the variables at a bound that no other could be paired with now."""
    most_up = most_down = -np.inf
    for k in range(solver.n_active):
        ways, pull = solver.ways[k], solver.pull[k]
        most_up = pull if (ways & UP != 0) & (pull > most_up) else most_up
        most_down = -pull if (ways & DOWN != 0) & (-pull > most_down) else most_down
    if not solver.has_unshrunk and most_up + most_down <= solver.tol * 10:
        solver.has_unshrunk = 1
        unshrink(solver)
    position, end = 0, solver.n_active
    while position < end:
        if _is_idle(solver, position, most_up, most_down):
            end -= 1
            while end > position and _is_idle(solver, end, most_up, most_down):
                end -= 1
            if end > position:
                _move(solver, end, position)
        position += 1
    for k in range(end, solver.n_active):
        solver.ways[k] = 0
    solver.n_active = end
