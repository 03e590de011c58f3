"""The variables that the solver still looks at, and rows of the matrix in their order.

    slots:  | may fall | may only rise | set aside by shrinking |
            0       n_falling       n_active               n_variables

So each pass reads only adjacent memory that concerns it. A variable that can no longer fall keeps
its slot until the next shrinking. Rows in the ring catch up with swaps when they are next read.
libsvm has an order of its own, which settles ties and sums. A variable's place in it is its rank.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.svm.kernels.state import DOWN, FREE, LINE, UP
from shmtune.svm.kernels.values import read_row, whole_row
from shmtune.svm.recipe import TILE
from shmtune.trees.kernels.lanes import LANES, as_floats, load, store
from shmtune.trees.kernels.pointers import at

_VALUES_PER_SWAP = 3  # that could be read from the matrix in the same time


@inlined
def ways_of(alpha: float, bound: float, sign: float) -> int:
    """Return the ways in which a variable may move."""
    with_sign = UP if sign > 0 else DOWN
    return FREE - with_sign if alpha >= bound else with_sign if alpha <= 0 else FREE


@inlined
def set_ways(solver: Any, slot: int, ways: int) -> None:
    """Note the ways in which a variable may move."""
    solver.ways[slot], solver.ceiling[slot] = ways, np.inf if ways & UP else -np.inf


@inlined
def active_row(solver: Any, slot: int) -> Any:
    """Return a pointer to a variable's row. It outlasts one further call."""
    row = np.int64(solver.row[slot])
    if solver.offset_of[row] < solver.floor or solver.swaps_seen[row] < solver.n_swaps:
        _bring_up_to_date(solver, row)
    return at(solver.ring, solver.offset_of[row] & (solver.n_ring - 1))


@kernel
def _bring_up_to_date(solver: Any, row: int) -> None:
    mask, seen, is_new = solver.n_ring - 1, solver.swaps_seen[row], False
    if solver.offset_of[row] < solver.floor:
        width, offset, is_new = (solver.n_active + TILE - 1) & -TILE, solver.head, True
        if (offset & mask) + width > solver.n_ring:
            offset = (offset + mask) & ~mask
        solver.offset_of[row], solver.head = offset, offset + width
        # The next row may skip nearly its own width, at the end of the ring.
        solver.floor = max(solver.floor, solver.head + 2 * width - solver.n_ring)
    values, swapped = at(solver.ring, solver.offset_of[row] & mask), solver.swapped
    if is_new or _VALUES_PER_SWAP * (solver.n_swaps - seen) > solver.n_active:
        read_row(solver.matrix, row, solver.row, solver.n_active, values)
    else:
        for swap in range(seen, solver.n_swaps):
            _swap(values, swapped[2 * swap], swapped[2 * swap + 1])
    solver.swaps_seen[row] = solver.n_swaps


@inlined
def _forget_rows(solver: Any) -> None:
    solver.head = solver.floor = (solver.head + solver.n_ring) & -solver.n_ring
    solver.n_swaps = 0


@inlined
def _swap(values: Any, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]


@kernel
def swap_slots(solver: Any, i: int, j: int) -> None:
    """Exchange the slots of two active variables."""
    for values in (solver.pull, solver.ceiling, solver.alpha, solver.bound, solver.sign):
        _swap(values, i, j)
    _swap(solver.diagonal, i, j)
    _swap(solver.row, i, j)
    _swap(solver.variable, i, j)
    _swap(solver.ways, i, j)
    _swap(solver.rank, i, j)
    solver.slot_of[solver.rank[i]], solver.slot_of[solver.rank[j]] = i, j
    if solver.n_swaps == solver.most_swaps:
        _forget_rows(solver)
    solver.swapped[2 * solver.n_swaps], solver.swapped[2 * solver.n_swaps + 1] = i, j
    solver.n_swaps += 1


@kernel
def _to_front(solver: Any, end: int, wanted: int) -> int:
    """Put first those of the slots before `end` that have one of these ways, and count them."""
    ways, count = solver.ways, 0
    while count < end:
        if ways[count] & wanted:
            count += 1
        else:
            end -= 1
            if ways[end] & wanted:
                swap_slots(solver, count, end)
    return count


@kernel
def activate_all(solver: Any) -> None:
    """Make every variable active, which outdates the ring."""
    count = solver.n_active = solver.n_variables
    for k in range(count):
        set_ways(solver, k, ways_of(solver.alpha[k], solver.bound[k], solver.sign[k]))
    for k in range(count, count + TILE):
        set_ways(solver, k, 0)
    solver.n_falling = _to_front(solver, count, DOWN)
    _forget_rows(solver)


@kernel
def list_lines(solver: Any) -> None:
    """Note which lines of a stored row hold the problem's columns."""
    lines, n_all, count = solver.lines, solver.matrix.width // LINE, 0
    for line in range(n_all):
        lines[line] = 0
    for k in range(solver.n_rows):
        lines[solver.rows[k] // LINE] = 1
    for line in range(n_all):
        if lines[line]:
            lines[count], count = line * LINE, count + 1
    solver.n_lines = count


@kernel
def add_bounded(solver: Any, row: int, amount: float) -> None:
    """Count in a variable that has reached its bound, or out if `amount` is of the other sign."""
    matrix, pulls = solver.matrix, solver.bounded_pull
    if solver.n_rows >= matrix.fewest_filled or matrix.place_of[row] >= 0:
        values = whole_row(matrix, row)  # rows outside the problem come along, and are not read
        lines = solver.lines
        for line in range(solver.n_lines):
            for k in range(lines[line], lines[line] + LINE, LANES):
                store(pulls, k, load(pulls, k) - amount * as_floats(load(values, k)))
        matrix.work += solver.n_lines * LINE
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
        pulls[k] = solver.bounded_pull[rows[k]] + solver.first_pull[solver.variable[first + k]]
    for rank in range(first):
        slot = solver.slot_of[rank]
        if solver.ways[slot] == FREE:
            read_row(solver.matrix, np.int64(solver.row[slot]), rows, count, values)
            amount = solver.sign[slot] * solver.alpha[slot]
            for k in range(0, count, LANES):
                store(pulls, k, load(pulls, k) - amount * as_floats(load(values, k)))
    activate_all(solver)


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
    for k in range(solver.n_active):
        ways, pull = solver.ways[k], solver.pull[k]
        if ((ways == DOWN) & (pull > most_up)) | ((ways == UP) & (-pull > most_down)):
            set_ways(solver, k, 0)
    _rank_active_first(solver)
    solver.n_active = _to_front(solver, solver.n_active, FREE)
    solver.n_falling = _to_front(solver, solver.n_active, DOWN)


@inlined
def _rank_active_first(solver: Any) -> None:
    """Give the rank of each variable that is set aside to the last one that stays."""
    slots, ways, end = solver.slot_of, solver.ways, solver.n_active
    rank = 0
    while rank < end:
        if not ways[slots[rank]]:
            end -= 1
            while end > rank and not ways[slots[end]]:
                end -= 1
            _swap(solver.rank, slots[rank], slots[end])
            _swap(slots, rank, end)
        rank += 1
