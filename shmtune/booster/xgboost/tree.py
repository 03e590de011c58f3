"""Grows one tree. All rows follow its splits as they are made, so no tree has to be walked."""

import numpy as np

from shmtune.booster.instructions import barrier
from shmtune.booster.layout import FIRST_BIN
from shmtune.booster.routing import divide, route
from shmtune.booster.screen import FIRST_CELL, screen_rows, set_terms
from shmtune.booster.state import HELD, SAMPLED, UNSAMPLED, Array, Exact, Record, Screen, Tree
from shmtune.booster.vectors import LANES
from shmtune.booster.xgboost.doubts import CHOICE, NO_DOUBT, doubt_at
from shmtune.booster.xgboost.gains import is_worth_splitting, weigh
from shmtune.booster.xgboost.guessing import guess_split, offer_guess
from shmtune.booster.xgboost.replay import search_in_order
from shmtune.booster.xgboost.sampling import draw_node_columns
from shmtune.booster.xgboost.splits import best_lane, ceiling_to_match, find_split
from shmtune.booster.xgboost.state import BEST_FIRST, DEPTH_FIRST, UNBOUNDED, Draws, Replay
from shmtune.compiled.jit import inlined, kernel

BATCH = 256  # XGBoost splits a level this many nodes at a time
# Where the order of XGBoost's sums is not known, so many gains of a fit may be an ulp off. That
# matters only in a tie between two ways to write one split; fits seen to differ had over 200.
_MAX_GUESSES = 16
_SLACK = 0.99  # residues move the gains of very light nodes by more than an ulp


@kernel
def start_root(fit: Record, root: Record, n_sampled: int, rows: Array) -> None:
    """Make a root of the node, whose sums are known. `rows` lists the training rows already."""
    for row in range(fit.n_held):
        rows[fit.n_train + row] = row
    root.start[SAMPLED], root.stop[SAMPLED] = 0, n_sampled
    root.start[UNSAMPLED], root.stop[UNSAMPLED] = n_sampled, fit.n_train
    root.start[HELD], root.stop[HELD] = fit.n_train, fit.n_train + fit.n_held
    root.lowest, root.highest = -UNBOUNDED, UNBOUNDED
    _begin(fit, root, root, root.g, root.h)
    root.depth, root.parent = 0, -1


@inlined
def grow(
    fit: Record,
    tree: Tree,
    screen: Screen,
    exact: Exact,
    replay: Replay,
    draws: Draws,
    room: Array,
    columns: Array,
    train: Array,
    held: Array,
    pairs: Array,
    margins: Array,
) -> int:
    """Grow from the root in `tree.nodes[0]`, and return the number of nodes.

    The values of leaves that are marked `added` are in `margins` by then.
    """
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
            lanes, ceilings = screen.lanes, screen.ceilings[(fit.n_barriers - 1) % 2, child]
            if _may_split(fit, node):
                rows = tree.rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]
                lane, terms = best_lane(fit, lanes, ceilings, allowed), screen.terms[child]
                is_settled = ceilings[lane] < ceiling_to_match(fit, node) or _try_guess(
                    fit, node, lane, terms, tree, screen, room, columns, train, pairs
                )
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
                    lane,
                    is_settled,
                    exact,
                )
            at = first + child
            doubt = _doubt(fit, nodes, at, pairs) if fit.g_doubt or fit.h_doubt else NO_DOUBT
            if doubt != NO_DOUBT:
                every = doubt == CHOICE or node.column < 0
                n = _list_wanted(fit, node, every, lanes, ceilings, allowed, replay.wanted)
                search_in_order(fit, nodes, at, tree.rows, pairs, columns, train, exact, replay, n)
            if is_worth_splitting(fit, node):
                waiting[tail], tail = at, tail + 1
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
        parent.left, left.parent, right.parent = first, at, at
        last = left.depth == fit.max_depth or n_leaves == fit.max_leaves
        # From 3.5, children that are both too light to split draw no columns.
        last |= fit.newer and max(left.h, right.h) < 2.0 * fit.min_child_weight
        column = columns[parent.column]
        _tabulate(parent.cut, parent.missing_left, column, exact.right_sets[at], tree.goes_left)
        tree.values[0], tree.values[1] = right.value, left.value
        left.added = right.added = last and not fit.quantile_leaves
        n_left = _n_divided(parent)
        route(fit, parent, left, right, left.added, n_left, column, tree, train, held, margins)
        parent_slot, n_nodes = parent.slot, n_nodes + 2
        if last:
            _release(fit, parent_slot, screen.free)
            first = n_nodes
    return n_nodes


@inlined
def _try_guess(
    fit: Record,
    node: Record,
    lane: int,
    terms: Array,
    tree: Tree,
    screen: Screen,
    room: Array,
    columns: Array,
    train: Array,
    pairs: Array,
) -> bool:
    """Divide the sampled rows by the lane's likeliest split; tell whether that settles the lane."""
    at, column = screen.lanes[lane], columns[screen.lanes[lane]]
    if not fit.guesses or node.slot < 0 or column.categorical:
        return False
    cells = screen.slots[node.slot][screen.groups[lane // LANES, FIRST_CELL] + lane % LANES :]
    runner_up = guess_split(fit, node, column, cells, terms, room)
    if runner_up == np.inf:
        return False
    _tabulate(node.guessed_cut, node.guessed_missing_left, column, cells, tree.goes_left)
    start, stop = node.start[SAMPLED], node.stop[SAMPLED]
    rows, out = tree.rows[node.depth % 2][start:stop], tree.rows[1 - node.depth % 2][start:stop]
    node.guessed_column = at
    node.n_guessed_left = divide(
        rows, train[column.start :], 8 * fit.stride, fit.code_mask, tree.goes_left[0], out
    )
    if offer_guess(fit, node, at, out, pairs) and runner_up < ceiling_to_match(fit, node):
        return True
    node.change, node.column = 0, -1
    return False


@kernel
def _n_divided(node: Record) -> int:
    """How many sampled rows go left, if they are divided by the node's split already; else -1."""
    is_same = node.guessed_cut == node.cut and node.guessed_missing_left == node.missing_left
    return node.n_guessed_left if is_same and node.guessed_column == node.column else -1


@kernel
def _doubt(fit: Record, nodes: Array, at: int, pairs: Array) -> int:
    """Say what the order of XGBoost's sums could change at a node, and count its replay."""
    node = nodes[at]
    parent, may_split = nodes[max(node.parent, 0)], _may_split(fit, node)
    doubt = doubt_at(fit, node, parent, may_split)
    fit.n_replays += doubt != NO_DOUBT
    has_guessed_often = fit.older_gain and fit.n_replays > _MAX_GUESSES
    if not fit.known_order and (doubt == CHOICE or has_guessed_often):
        raise OverflowError("rounding decides a split here, and only XGBoost itself can repeat it")
    return doubt


@kernel
def _list_wanted(
    fit: Record,
    node: Record,
    every: bool,
    lanes: Array,
    ceilings: Array,
    allowed: Array,
    out: Array,
) -> int:
    """List the columns that could have the node's split in any order of addition."""
    n, needed = 0, ceiling_to_match(fit, node) * _SLACK
    for lane in range(fit.n_lanes):
        out[n] = lanes[lane]
        n += allowed[lanes[lane]] and (every or ceilings[lane] >= needed)
    return n


@kernel
def _begin(fit: Record, node: Record, parent: Record, g: float, h: float) -> None:
    node.g, node.h = g, h
    node.weight, node.gain = weigh(fit, parent, g, h)
    node.lowest, node.highest, node.depth = parent.lowest, parent.highest, parent.depth + 1
    node.leaf, node.slot, node.change, node.column = True, -1, 0, -1
    node.added = node.replayed = node.lacks_category = node.has_unsure_offer = False
    node.guessed_column = -1
    node.value = node.weight * fit.learning_rate


@kernel
def _make_children(fit: Record, parent: Record, left: Record, right: Record, sign: int) -> None:
    parent.leaf = False
    _begin(fit, left, parent, parent.left_g, parent.left_h)
    _begin(fit, right, parent, parent.right_g, parent.right_h)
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
        if (
            (fit.guesses or node.depth + 1 != fit.max_depth)
            and _size(node) > 2 * fit.few_rows
            and fit.n_free
        ):
            fit.n_free -= 1
            node.slot = screen.free[fit.n_free]
        own = rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]
        source = parent_slot if derive else -1
        screen_rows(fit, screen, exact, columns, train, own, child, node.slot, source)
    fit.n_barriers += 1
    if fit.n_threads > 1:
        barrier(screen.arrivals, fit.n_barriers * fit.n_threads)


@kernel
def _tabulate(
    cut: int, missing_left: bool, column: Record, right_set: Array, goes_left: Array
) -> None:
    """Write which way each training code goes, and each held-out code."""
    for matrix in range(2):
        first = FIRST_BIN if matrix else column.has_missing
        table, bins = goes_left[matrix], goes_left[matrix][first:]
        table[0], table[1] = missing_left, True
        if column.categorical:
            for i in range(column.n_bins):
                bins[i] = 1 - (right_set[i >> 6] >> (i & 63) & 1)
        else:
            for i in range(column.n_bins):
                bins[i] = i < cut
        bins[column.n_bins] = column.categorical  # an unseen category goes left
