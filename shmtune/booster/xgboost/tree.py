"""Grows one tree. No tree is kept: all rows follow its splits, and collect their leaf's value."""

import numpy as np

from shmtune.booster.instructions import barrier
from shmtune.booster.layout import FIRST_BIN
from shmtune.booster.routing import route
from shmtune.booster.screen import screen_rows, set_terms
from shmtune.booster.state import HELD, SAMPLED, UNSAMPLED, Array, Exact, Record, Screen, Tree
from shmtune.booster.xgboost.gains import (
    hangs_on_order,
    is_worth_splitting,
    may_split_on_residues,
    weigh,
)
from shmtune.booster.xgboost.sampling import draw_node_columns
from shmtune.booster.xgboost.splits import find_split
from shmtune.booster.xgboost.state import BEST_FIRST, DEPTH_FIRST, MAX_DOUBTS, Draws
from shmtune.compiled.jit import inlined, kernel

BATCH = 256  # XGBoost splits a level this many nodes at a time
_UNBOUNDED = np.finfo(np.float32).max


@kernel
def start_root(fit: Record, root: Record, n_sampled: int, rows: Array) -> None:
    """Make a root of the node, whose sums are known. `rows` lists the training rows already."""
    for row in range(fit.n_held):
        rows[fit.n_train + row] = row
    root.start[SAMPLED], root.stop[SAMPLED] = 0, n_sampled
    root.start[UNSAMPLED], root.stop[UNSAMPLED] = n_sampled, fit.n_train
    root.start[HELD], root.stop[HELD] = fit.n_train, fit.n_train + fit.n_held
    root.lowest, root.highest = -_UNBOUNDED, _UNBOUNDED
    _begin(fit, root, root, root.g, root.h)
    root.depth = 0


@inlined
def grow(
    fit: Record,
    tree: Tree,
    screen: Screen,
    exact: Exact,
    draws: Draws,
    columns: Array,
    train: Array,
    held: Array,
    pairs: Array,
    margins: Array,
) -> None:
    """Grow from the root in `tree.nodes[0]`, and add the leaves' values to `margins`."""
    nodes, waiting, batch = tree.nodes, tree.waiting, tree.batch
    fit.n_free = len(screen.slots) - 1
    for i in range(fit.n_free):
        screen.free[i] = fit.n_free - i
    n_nodes = n_leaves = int(np.int64(1))  # Numba would compile callees again for a literal
    head = tail = turn = n_batch = first = int(np.int64(0))
    parent_slot = np.int64(-1)
    while True:
        fresh = nodes[first:n_nodes]  # the root, or two children
        if len(fresh):
            _screen_nodes(fit, fresh, parent_slot, tree.rows, screen, exact, columns, train)
        for child in range(len(fresh)):
            node, right_set = fresh[child], exact.right_sets[first + child]
            allowed = draws.chosen[draw_node_columns(fit, draws, node.depth)]
            if _may_split(fit, node):
                rows = tree.rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]
                lanes = screen.lanes
                ceilings = screen.ceilings[(fit.n_barriers - 1) % 2, child]
                find_split(
                    fit,
                    node,
                    right_set,
                    rows,
                    pairs,
                    columns,
                    train,
                    lanes,
                    ceilings,
                    allowed,
                    exact,
                )
            if fit.n_doubts > MAX_DOUBTS or may_split_on_residues(fit, node):
                raise OverflowError("XGBoost's trees here depend on the order of its sums")
            if is_worth_splitting(fit, node):
                waiting[tail], tail = first + child, tail + 1
            else:
                _release(fit, node.slot, screen.free)
        if turn == n_batch:
            head, tail, n_batch = _next_batch(fit, nodes, waiting, head, tail, n_leaves, batch)
            turn, n_leaves = 0, n_leaves + n_batch
            if not n_batch:
                break
        at, turn, first = batch[turn], turn + 1, n_nodes
        if n_nodes + 2 > len(nodes):
            raise OverflowError("a tree has more leaves than rows")
        parent, left, right = nodes[at], nodes[first], nodes[first + 1]
        _make_children(fit, parent, left, right, exact.signs[parent.column])
        last = left.depth == fit.max_depth or n_leaves == fit.max_leaves
        # From 3.5, children that are both too light to split draw no columns.
        last |= fit.newer and max(left.h, right.h) < 2.0 * fit.min_child_weight
        column = columns[parent.column]
        _tabulate(parent, column, exact.right_sets[at], tree.goes_left)
        tree.values[0] = right.weight * fit.learning_rate
        tree.values[1] = left.weight * fit.learning_rate
        route(fit, parent, left, right, last, column, tree, train, held, margins)
        parent_slot = parent.slot
        if last:
            _release(fit, parent_slot, screen.free)
        else:
            n_nodes += 2
    _add_leaves(fit, nodes[:n_nodes], tree.rows, margins)


@kernel
def _begin(fit: Record, node: Record, parent: Record, g: float, h: float) -> None:
    node.g, node.h = g, h
    node.weight, node.gain = weigh(fit, parent, g, h)
    node.lowest, node.highest, node.depth = parent.lowest, parent.highest, parent.depth + 1
    node.leaf, node.slot, node.change, node.column = True, -1, 0, -1


@kernel
def _make_children(fit: Record, parent: Record, left: Record, right: Record, sign: int) -> None:
    parent.leaf = False
    _begin(fit, left, parent, parent.left_g, parent.left_h)
    _begin(fit, right, parent, parent.right_g, parent.right_h)
    fit.n_doubts += hangs_on_order(fit, left.g, left.h) or hangs_on_order(fit, right.g, right.h)
    if fit.n_doubts > MAX_DOUBTS:
        raise OverflowError("XGBoost's trees here depend on the order of its sums")
    middle = (left.weight + right.weight) / np.float32(2)
    if fit.newer:
        middle = left.weight + np.float32(0.5) * (right.weight - left.weight)
    if sign > 0:
        left.highest = right.lowest = middle
    elif sign < 0:
        left.lowest = right.highest = middle


@kernel
def _next_batch(
    fit: Record, nodes: Array, waiting: Array, head: int, tail: int, n_leaves: int, batch: Array
) -> tuple[int, int, int]:
    """Move nodes from `waiting[head:tail]` to the batch; return the new ends and the batch's size.

    An empty batch ends the tree. Before 3.5 there can be one while deeper nodes are waiting.
    """
    if head == tail or n_leaves == fit.max_leaves:
        return head, tail, 0
    if fit.order == DEPTH_FIRST:
        while head < tail:
            tail -= 1
            if nodes[waiting[tail]].change >= fit.gamma:
                batch[0] = waiting[tail]
                return head, tail, 1
        return head, tail, 0
    if fit.order == BEST_FIRST:
        best = head
        for i in range(head, tail):
            change, record = nodes[waiting[i]].change, nodes[waiting[best]].change
            if change > record or (change == record and waiting[i] < waiting[best]):
                best = i
        batch[0], waiting[best] = waiting[best], waiting[head]
        return head + 1, tail, int(nodes[batch[0]].change >= fit.gamma)
    while fit.newer and head < tail - 1 and nodes[waiting[head]].change < fit.gamma:
        head += 1
    depth, size = nodes[waiting[head]].depth, 0
    while head < tail and nodes[waiting[head]].depth == depth and size < BATCH:
        batch[size] = waiting[head]
        size += nodes[waiting[head]].change >= fit.gamma and n_leaves + size != fit.max_leaves
        head += 1
    return head, tail, size


@kernel
def _size(node: Record) -> int:
    return node.stop[SAMPLED] - node.start[SAMPLED]


@kernel
def _may_split(fit: Record, node: Record) -> bool:
    return _size(node) > 1 and node.h > 0 and node.h * (1 + 1e-9) >= 2 * fit.min_child_weight


@kernel
def _release(fit: Record, slot: int, free: Array) -> None:
    if slot >= 0:
        free[fit.n_free] = slot
        fit.n_free += 1


@inlined
def _screen_nodes(
    fit: Record,
    fresh: Array,
    parent_slot: int,
    rows: Array,
    screen: Screen,
    exact: Exact,
    columns: Array,
    train: Array,
) -> None:
    """Write the nodes' ceilings. The larger child is the parent less the smaller, if that pays."""
    small = int(len(fresh) == 2 and _size(fresh[1]) < _size(fresh[0]))
    large = fresh[len(fresh) - 1 - small]
    derive = parent_slot >= 0 and _size(large) > fit.few_rows and _may_split(fit, large)
    if derive:
        large.slot = parent_slot
    else:
        _release(fit, parent_slot, screen.free)
    for child in range(len(fresh)):
        set_terms(fit, fresh[child], _size(fresh[child]), screen.terms[child])
    for child in range(len(fresh)):
        node = fresh[child]
        if child != small if derive else not _may_split(fit, node):
            continue
        if node.depth + 1 != fit.max_depth and _size(node) > 2 * fit.few_rows and fit.n_free:
            fit.n_free -= 1
            node.slot = screen.free[fit.n_free]
        own = rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]
        source = parent_slot if derive else -1
        screen_rows(fit, screen, exact, columns, train, own, child, node.slot, source)
    fit.n_barriers += 1
    if fit.n_threads > 1:
        barrier(screen.arrivals, fit.n_barriers * fit.n_threads)


@kernel
def _tabulate(node: Record, column: Record, right_set: Array, goes_left: Array) -> None:
    """Write which way each training code goes, and each held-out code."""
    for matrix in range(2):
        first = FIRST_BIN if matrix else column.has_missing
        table, bins = goes_left[matrix], goes_left[matrix][first:]
        table[0], table[1] = node.missing_left, True
        if column.categorical:
            for i in range(column.n_bins):
                bins[i] = 1 - (right_set[i >> 6] >> (i & 63) & 1)
        else:
            cut = node.cut
            for i in range(column.n_bins):
                bins[i] = i < cut
        bins[column.n_bins] = column.categorical  # an unseen category goes left


@kernel
def _add_leaves(fit: Record, nodes: Array, rows: Array, margins: Array) -> None:
    for at in range(len(nodes)):
        node = nodes[at]
        if node.leaf:
            value = node.weight * fit.learning_rate
            for part in range(3):
                own = margins[fit.n_train * (part == HELD) :]
                for row in rows[node.depth % 2][node.start[part] : node.stop[part]]:
                    own[row] += value
