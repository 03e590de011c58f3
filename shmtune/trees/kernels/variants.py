"""Grows one tree for several limits, for as long as they agree on which nodes stay leaves.

A search that is left out shifts every later draw, so cutting a tree short does not give the tree
of stricter limits. Where limits part, the state is saved, and a later tree goes on from there.
A set of limits is an integer with one bit for each of `work.variants`.
"""

from typing import Any

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.lanes import lowest_bit
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import copy
from shmtune.trees.kernels.state import EPS, NEVER


@inlined
def take_waiting(work: Any) -> None:
    """Begin with the first limits that wait, and all that its number of leaves can serve."""
    most, waiting = at(work.variants, lowest_bit(work.waiting)).max_leaves, work.waiting
    work.max_leaves, work.served = most, 0
    while waiting:
        own = at(work.variants, lowest_bit(waiting)).max_leaves
        work.served |= (waiting & -waiting) * (own == most or 0 < own < most)
        waiting &= waiting - 1
    work.waiting ^= work.served


@inlined
def stopped_at(work: Any, node: Any, improvement: float) -> int:
    """Return the served limits under which a node stays a leaf."""
    stopped, rest = 0, work.served
    while rest:
        own = at(work.variants, lowest_bit(rest))
        is_small = (node.depth >= own.max_depth) | (node.n_rows < own.min_split)
        stopped |= (rest & -rest) * (is_small | (improvement + EPS < own.min_decrease))
        rest &= rest - 1
    return stopped


@inlined
def part_ways(work: Any, stopped: int) -> int:
    """Go on with the limits that do as the first one does, and return the others."""
    others = work.served ^ stopped if stopped & work.served & -work.served else stopped
    work.served ^= others
    return others


@kernel
def _exchange(work: Any, fork: Any, saves: bool) -> None:
    """Copy the arrays that growing changes to the last fork's memory, or back from there."""
    saved, n_rows = at(work.saved, work.n_forks * work.saved_size), work.nodes.n_rows
    for part in range(2 if work.exact and not work.misplaces else 4):
        own, count = work.constants if part else work.features, work.n_columns
        if part >= 2:
            own, count = (work.rows, n_rows) if part == 2 else (work.frames, fork.frame_end)
        copy(saved if saves else own, own if saves else saved, count)
        saved = at(saved, count)


@inlined
def save_fork(work: Any, node: Any, others: int) -> None:
    """Let other limits go on later from the present node, which has not been searched."""
    if work.max_leaves:
        work.waiting |= others
        return
    fork = at(work.forks, work.n_forks)
    fork.served, fork.stream, fork.index = others, work.stream, work.n_nodes - 1
    fork.parent, fork.start, fork.n_rows = node.parent, node.start, node.n_rows
    fork.frame_end = node.frame_end
    _exchange(work, fork, True)
    work.n_forks += 1


@inlined
def resume_fork(work: Any) -> Any:
    """Return the last fork, with all as it was before its node was added."""
    work.n_forks -= 1
    fork = at(work.forks, work.n_forks)
    work.served, work.stream, work.n_nodes, index = (
        fork.served,
        fork.stream,
        fork.index,
        fork.parent,
    )
    _exchange(work, fork, False)
    while index >= 0:
        above = at(work.nodes, index)
        above.ordered_at = NEVER if above.ordered_at > fork.index else above.ordered_at
        index = above.parent
    return fork
