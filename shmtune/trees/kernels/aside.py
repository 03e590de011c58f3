"""Treats NaN as scikit-learn does before 1.9: its rows end the node, and are summed apart.

They join the left side only after the split has been rated. Up to 1.7, the division can leave one
of them among the other rows, and so send two rows to the wrong children. That is repeated here.
"""

from typing import Any

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.pointers import at, level_at
from shmtune.trees.kernels.rows import levels_of
from shmtune.trees.kernels.state import SQUARED_ERROR


@kernel
def set_aside(work: Any, rows: Any, m: int, n_missing: int) -> None:
    """Add up the last rows, which `move_cut` then counts on the side of `work.aside_left`."""
    weights, asides, weight = work.weights, work.asides, 0.0
    for code in range(work.n_present):
        asides[work.present[code]] = 0.0
    for i in range(m - n_missing, m):
        row = rows[i]
        if work.criterion == SQUARED_ERROR:
            asides[0] += weights[row] * work.targets[row]
        else:
            asides[work.labels[row]] += weights[row]
        weight += weights[row]
    work.n_aside, work.aside_weight = n_missing, weight


@kernel
def divide_aside(work: Any, node: Any) -> int:
    """Order a node's rows as left, right and NaN. Return the left child's number of rows.

    If none has NaN, return 0 and leave them as they are.
    """
    column, rows, m = at(work.columns, node.feature), at(work.rows, node.start), node.n_rows
    levels, missing, n_left, n_missing = levels_of(column), column.missing, 0, 0
    for i in range(m):
        level = level_at(levels, rows[i])
        n_left, n_missing = n_left + (level <= node.lower), n_missing + (level == missing)
    if not n_missing:
        return 0
    front, back, end = 0, m - n_missing - 1, m - 1
    while front + work.misplaces <= back:
        if level_at(levels, rows[front]) == missing:
            while level_at(levels, rows[end]) == missing:
                end -= 1
            rows[front], rows[end] = rows[end], rows[front]
        is_right = level_at(levels, rows[front]) > node.lower
        partner = back if is_right else front
        rows[front], rows[partner] = rows[partner], rows[front]
        front, back = front + 1 - is_right, back - is_right
    set_aside(work, rows, m, n_missing)
    work.aside_left = node.missing_left
    return n_left + n_missing * node.missing_left


@inlined
def join_aside(work: Any, node: Any) -> None:
    """Move the rows that were set aside to the left child, if that is their side."""
    rows, first = at(work.rows, node.start), node.n_left - work.n_aside
    for i in range(work.n_aside * work.aside_left):
        one, other = first + i, node.n_rows - 1 - i
        rows[one], rows[other] = rows[other], rows[one]
    work.n_aside = 0


@inlined
def has_missing_values(work: Any, rows: Any, m: int) -> bool:
    """Return whether one of the rows has NaN in any column."""
    i, is_incomplete = 0, work.is_incomplete
    while i < m and not is_incomplete[rows[i]]:
        i += 1
    return i < m
