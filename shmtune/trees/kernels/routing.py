"""Prunes a grown tree, finds each row's leaf, and adds up the votes of trees.

The tree stays as it was grown, so that it serves many candidates. Each reads only the first
`n_nodes` nodes, which are a tree grown best first with fewer leaves, and prunes with its `alpha`.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import entry_with_short_loops, inlined, kernel
from shmtune.trees.kernels.lanes import LANES, load, lowest_bit, store
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import copy, divide_stably, last_level_within
from shmtune.trees.kernels.state import NEVER, work_at


@inlined
def _is_leaf(work: Any, index: int, n_nodes: int, alpha: float) -> bool:
    is_pruned = alpha > 0 and at(work.branches, index).pruned_at <= alpha
    return is_pruned or not 0 <= at(work.nodes, index).left < n_nodes


@inlined
def _find_weakest(work: Any, index: int) -> None:
    """Name the branch's node that is cheapest to prune. Of equals, the first one is taken."""
    node, branch = at(work.nodes, index), at(work.branches, index)
    branch.least_alpha, branch.weakest = np.inf, index
    if branch.n_leaves > 1:
        branch.least_alpha = (branch.own_risk - branch.risk) / (branch.n_leaves - 1)
        for child in (at(work.branches, node.left), at(work.branches, node.right)):
            is_earlier = child.least_alpha == branch.least_alpha and child.weakest < branch.weakest
            if child.least_alpha < branch.least_alpha or is_earlier:
                branch.least_alpha, branch.weakest = child.least_alpha, child.weakest


@kernel
def _plan_pruning(work: Any, n_nodes: int) -> None:
    """Prune down to the root, and note for each node the least alpha that makes it a leaf."""
    nodes, branches = work.nodes, work.branches
    for index in range(n_nodes):
        node, branch = at(nodes, index), at(branches, index)
        branch.own_risk = node.weight * node.impurity / nodes.weight
        branch.pruned_at, branch.risk, branch.n_leaves = np.inf, 0.0, 0
        above = index if _is_leaf(work, index, n_nodes, 0.0) else -1
        while above >= 0:
            at(branches, above).risk += branch.own_risk
            at(branches, above).n_leaves += 1
            above = at(nodes, above).parent
    for index in range(n_nodes - 1, -1, -1):
        _find_weakest(work, index)
    alpha = 0.0
    while branches.least_alpha < np.inf:
        alpha, above = max(alpha, branches.least_alpha), branches.weakest
        pruned = at(branches, above)
        pruned.pruned_at, n_lost, rise = alpha, pruned.n_leaves - 1, pruned.own_risk - pruned.risk
        while above >= 0:
            at(branches, above).risk += rise
            at(branches, above).n_leaves -= n_lost
            _find_weakest(work, above)
            above = at(nodes, above).parent


@entry_with_short_loops
def list_kept(address: int, n_nodes: int, alpha: float) -> int:
    """Write the pruned tree's nodes to `work.leaves`, depth first, and return their number."""
    work = work_at(address)
    _plan_pruning(work, n_nodes)
    waiting, top, count = work.pending, 1, 0
    waiting[0] = 0
    while top:
        top -= 1
        index = np.int64(waiting[top])
        work.leaves[count], count = index, count + 1
        if not _is_leaf(work, index, n_nodes, alpha):
            waiting[top], waiting[top + 1] = at(work.nodes, index).right, at(work.nodes, index).left
            top += 2
    return count


@kernel
def _route(work: Any, start: int, end: int, n_nodes: int, alpha: float) -> None:
    rows, waiting, leaf_of, order = work.routed, work.pending, work.leaf_of, work.order
    copy(rows, at(order, start), end - start)
    index, top, first, stop = 0, 0, 0, end - start
    while True:
        if first < stop and not _is_leaf(work, index, n_nodes, alpha):
            node = at(work.nodes, index)
            column = at(work.columns, node.feature)
            bound = last_level_within(column, node.threshold, node.lower, node.upper)
            n_left = divide_stably(work, node, bound, at(rows, first), stop - first)
            waiting[top], waiting[top + 1] = node.right, stop
            index, stop, top = node.left, first + n_left, top + 2
            continue
        for i in range(first, stop):
            leaf_of[rows[i]] = index
        if not top:
            break
        top -= 2
        index, first, stop = waiting[top], stop, waiting[top + 1]
    leaves = work.leaves
    for place in range(start, end):
        leaves[place] = leaf_of[order[place]]


@entry_with_short_loops
def route(address: int, start: int, end: int, alpha: float) -> None:
    """Set `work.leaves` from position `start` to `end`, in the tree as `alpha` prunes it."""
    work = work_at(address)
    if alpha:
        _plan_pruning(work, work.n_nodes)
    _route(work, start, end, work.n_nodes, alpha)


@inlined
def _add_votes(work: Any, variant: int) -> None:
    width, count = work.n_classes, work.stop_voting - work.start_voting
    sums, leaves = at(work.votes, variant * count * width), at(work.leaves, work.start_voting)
    values, n_whole = work.values, width & -LANES
    for place in range(count):
        own, votes = at(sums, place * width), at(values, leaves[place] * width)
        for i in range(0, n_whole, LANES):
            store(own, i, load(own, i) + load(votes, i))
        for i in range(n_whole, width):
            own[i] += votes[i]


@inlined
def _cut_of(work: Any, variant: int) -> tuple[int, float]:
    own = at(work.variants, variant)
    return min(2 * own.max_leaves - 1 if own.max_leaves else NEVER, work.n_nodes), own.alpha


@kernel
def vote(work: Any) -> None:
    """Add the values of the rows' leaves to `work.votes`, for each variant that the tree serves."""
    pending, n_planned = work.served, 0
    while pending:
        n_nodes, alpha = _cut_of(work, lowest_bit(pending))
        if alpha and n_planned != n_nodes:
            _plan_pruning(work, n_nodes)
            n_planned = n_nodes
        _route(work, work.start_voting, work.stop_voting, n_nodes, alpha)
        rest = pending
        while rest:
            variant, rest = lowest_bit(rest), rest & rest - 1
            own_nodes, own_alpha = _cut_of(work, variant)
            if own_nodes == n_nodes and own_alpha == alpha:
                _add_votes(work, variant)
                pending ^= 1 << variant
    work.voted |= work.served
