"""Puts off the sorts that decide the order of a node's rows, until a descendant needs that order.

scikit-learn sorts a node by every column that it draws, and the children inherit the last order.
A column without ties erases every earlier order, so a replay begins at the nearest ancestor that
drew one, or that kept the order in which its rows arrived. Most large nodes are never sorted.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.aside import join_aside
from shmtune.trees.kernels.criteria import add_up, rate_split, variance
from shmtune.trees.kernels.ordering import divide_in_order
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import copy
from shmtune.trees.kernels.scanning import reorder
from shmtune.trees.kernels.state import EPS, NEVER


@inlined
def is_ordered(work: Any, node: Any) -> bool:
    """Return whether a node's rows have arrived in scikit-learn's order."""
    return node.parent < 0 or at(work.nodes, node.parent).ordered_at != NEVER


@inlined
def is_rated(work: Any, node: Any) -> bool:
    """Return whether a node's impurity is scikit-learn's."""
    return node.parent < 0 or at(work.nodes, node.parent).rated


@inlined
def inherited_impurity(work: Any, node: Any) -> float:
    parent = at(work.nodes, node.parent)
    return parent.left_impurity if node.start == parent.start else parent.right_impurity


@inlined
def keep_sums(work: Any, node: Any) -> None:
    node.total, node.squares, node.summed = work.totals[0], work.squares, True


@inlined
def postpone(work: Any, node: Any, n_drawn: int) -> bool:
    """Note what a replay of the node's sorts will need. Return False if there is no room."""
    first, frames, end = max(n_drawn - 1, 0), work.frames, node.frame_end
    if end + n_drawn + node.n_rows > work.frames_size:
        return False
    while first and at(work.drawn, first).tied:
        first -= 1
    node.frame, node.n_sorts, node.ordered_at = end, n_drawn - first, NEVER
    node.erases = n_drawn > 0 and not at(work.drawn, first).tied
    for i in range(first, n_drawn):
        frames[end], end = at(work.drawn, i).feature, end + 1
    node.keeps_order = not node.erases and is_ordered(work, node)
    if node.keeps_order:
        copy(at(frames, end), at(work.rows, node.start), node.n_rows)
    node.frame_end = end + node.keeps_order * node.n_rows
    return True


@kernel
def catch_up(work: Any, node: Any, needs_impurity: bool) -> None:
    """Put the present node's rows as they arrive in scikit-learn, and add them up in that order."""
    path, count, index = work.pending, 0, node.parent
    while True:
        each = at(work.nodes, index)
        path[count], count, index = index, count + 1, each.parent
        if each.keeps_order or (each.erases and (count > 1 or each.summed or not needs_impurity)):
            break
    for i in range(count - 1, -1, -1):
        each = at(work.nodes, path[i])
        rows, m, frame = at(work.rows, each.start), each.n_rows, at(work.frames, each.frame)
        if i < count - 1:
            add_up(work, rows, m)
            keep_sums(work, each)
        elif each.keeps_order:
            copy(rows, at(frame, each.n_sorts), m)
        for sort in range(each.n_sorts):
            reorder(work, np.int64(frame[sort]), rows, m)
        divide_in_order(work, each)
        each.ordered_at = min(each.ordered_at, work.n_nodes)
        if each.summed:
            work.weight, work.totals[0], work.squares = each.weight, each.total, each.squares
            rate_split(work, each)
        join_aside(work, each)
    add_up(work, at(work.rows, node.start), node.n_rows)
    keep_sums(work, node)
    work.values[work.n_nodes - 1] = work.totals[0] / work.weight
    node.impurity = inherited_impurity(work, node)


@inlined
def is_pure(work: Any, node: Any) -> bool:
    """Return whether scikit-learn finds the present node pure."""
    if work.postpones and not is_rated(work, node):
        doubt = at(work.nodes, node.parent).margin / work.weight
        if variance(work.weight, work.totals[0], work.squares) > EPS + doubt:
            return False
        catch_up(work, node, True)
    return node.impurity <= EPS
