"""Grows one tree, best leaf first, as scikit-learn does.

A leaf's columns are scanned only while it is the one with the highest bound on its gain. Most
leaves that are never split thus need no exact sums.
"""

import math

import numpy as np

from shmtune.booster.leafwise import queue
from shmtune.booster.leafwise.growth import add_values, divide, start_tree
from shmtune.booster.leafwise.histograms import histogram
from shmtune.booster.leafwise.screening import screen_nodes, take_column
from shmtune.booster.leafwise.state import Grower
from shmtune.booster.sklearn.draws import choose, shuffle
from shmtune.booster.sklearn.splits import gain_offset, scan_bins, scan_categories, value_of
from shmtune.booster.sklearn.state import NO_GAIN, UNSEEN_MISSING, Rules
from shmtune.booster.state import Array, Record, Screen
from shmtune.compiled.jit import entry, inlined, kernel


@entry
def grow_tree(
    fit: Record, grower: Grower, screen: Screen, rules: Rules, g: Array, h: Array, margins: Array
) -> None:
    """Grow a tree on these gradients and hessians, and add its leaves' values to `margins`."""
    nodes, pairs = grower.nodes, grower.pairs
    for row in range(len(g)):
        pairs[2 * row], pairs[2 * row + 1] = g[row], h[row]
    start_tree(fit, grower, screen, fit.n_train)
    _begin_root(fit, grower, rules.sums)
    first = np.int64(0)
    while fit.n_nodes < 2 * fit.max_leaves - 1:
        _open(fit, grower, screen, rules, first)
        at = _next_leaf(fit, grower, rules)
        if at < 0:
            break
        _tabulate(nodes[at], grower.columns[nodes[at].column], grower.sets[at], grower.goes_left)
        first = divide(fit, grower, at)
        _begin_children(fit, nodes[at], nodes[first], nodes[first + 1], rules)
    for at in range(fit.n_nodes):
        if fit.is_recorded:  # a leaf keeps the gain of the split that it did not get
            _scan_columns(fit, grower, rules, at, len(grower.columns))
    for at in range(fit.n_nodes):
        if not nodes[at].left:
            nodes[at].value *= fit.learning_rate
    if len(margins):
        add_values(fit, grower, margins)


@entry
def add_leaves(fit: Record, grower: Grower, margins: Array) -> None:
    """Add the leaves' values to `margins`, after `grow_tree` has been given none."""
    add_values(fit, grower, margins)


@entry
def list_depth_first(nodes: Array) -> None:
    """Write each node's position in a list where its left and then its right tree follow it."""
    for at in range(len(nodes) - 1, -1, -1):  # first the sizes of their trees
        left = nodes[at].left
        nodes[at].position = 1 + nodes[left].position + nodes[left + 1].position if left else 1
    nodes[0].position = 0
    for at in range(len(nodes)):
        left = nodes[at].left
        if left:
            nodes[left + 1].position = nodes[at].position + 1 + nodes[left].position
            nodes[left].position = nodes[at].position + 1


@inlined
def _begin_root(fit: Record, grower: Grower, sums: Array) -> None:
    g = h = 0.0
    if fit.sums_root_by_row:
        for row in range(fit.n_train):
            g, h = g + grower.pairs[2 * row], h + grower.pairs[2 * row + 1]
    else:
        g, h = _sum_first_column(fit, grower, sums)
    _begin(grower.nodes[0], g, h, 0.0, -np.inf, np.inf, np.int64(0))
    fit.n_heaped = fit.heap_size = 0


@inlined
def _sum_first_column(fit: Record, grower: Grower, sums: Array) -> tuple[float, float]:
    """Add up the root's bins as NumPy does, with the missing one last."""
    column, zero, g, h = grower.columns[0], np.int64(0), 0.0, 0.0
    first, stop = histogram(fit, grower, zero, zero)
    cells, bins = grower.cells[first:stop], sums[: fit.max_bins + 1]
    for field in range(2):
        for i in range(len(bins)):
            bins[i] = cells[i + column.has_missing, field] if i < column.n_bins else 0.0
        if column.has_missing:
            bins[fit.max_bins] = cells[0, field]
        g, h = h, _pairwise_sum(bins)
    return g, h


@inlined
def _pairwise_sum(terms: Array) -> float:
    """NumPy halves a list until it has at most 128 terms. Here there are at most 256."""
    first = len(terms) // 16 * 8 if len(terms) > 128 else 0
    second = first + ((len(terms) - first) // 16 * 8 if len(terms) - first > 128 else 0)
    rest = _sum_in_lanes(terms[first:second]) + _sum_in_lanes(terms[second:])
    return _sum_in_lanes(terms[:first]) + rest


@kernel
def _sum_in_lanes(terms: Array) -> float:
    """Add as NumPy adds a short list. The terms are overwritten."""
    total, n_whole = 0.0, len(terms) // 8 * 8
    for i in range(8, n_whole):
        terms[i & 7] += terms[i]
    if n_whole:
        t = terms
        total = ((t[0] + t[1]) + (t[2] + t[3])) + ((t[4] + t[5]) + (t[6] + t[7]))
    for i in range(n_whole, len(terms)):
        total += terms[i]
    return total


@kernel
def _begin(
    node: Record, g: float, h: float, value: float, lowest: float, highest: float, state: int
) -> None:
    if not abs(g) + abs(h) < 1e30:
        raise OverflowError("the gradients overflow")
    node.g, node.h, node.value, node.state = g, h, value, state
    node.lowest, node.highest, node.gain, node.ceiling = lowest, highest, NO_GAIN, -np.inf
    node.rank = 0


@inlined
def _begin_children(fit: Record, parent: Record, left: Record, right: Record, rules: Rules) -> None:
    state, sign = (
        np.int64(rules.next_states[parent.state, parent.column]),
        rules.signs[parent.column],
    )
    g, h, lowest, highest = parent.left_g, parent.left_h, parent.lowest, parent.highest
    _begin(left, g, h, value_of(fit, parent, g, h), lowest, highest, state)
    g, h = parent.g - g, parent.h - h
    _begin(right, g, h, value_of(fit, parent, g, h), lowest, highest, state)
    if sign > 0:
        left.highest = right.lowest = (left.value + right.value) / 2
    elif sign < 0:
        left.lowest = right.highest = (left.value + right.value) / 2


@inlined
def _is_searched(fit: Record, node: Record) -> bool:
    """Tell whether scikit-learn looks for the node's best split, and so draws columns for it."""
    is_light = node.depth == 0 and node.h < fit.min_weight
    return node.size >= 2 * fit.min_rows and node.depth != fit.max_depth and not is_light


@inlined
def _open(fit: Record, grower: Grower, screen: Screen, rules: Rules, first: int) -> None:
    """Draw the columns of the root or of two new children, screen them, and queue them."""
    nodes, is_wanted = grower.nodes, False
    for at in range(first, fit.n_nodes):
        if _is_searched(fit, nodes[at]):
            is_wanted = True
            if fit.drawn_share < 1:
                places, allowed = rules.places[nodes[at].state], grower.allowed[at & 1]
                _draw_columns(fit, places, rules.stream, rules.drawn, rules.shuffled, allowed)
    if is_wanted:
        screen_nodes(fit, grower, screen, first)
    for at in range(first, fit.n_nodes):
        node = nodes[at]
        if node.h < fit.min_weight or not _is_searched(fit, node):
            node.ceiling = -np.inf
        node.bound = _bound(fit, node)
        queue.place(fit, grower, at)


@kernel
def _draw_columns(
    fit: Record, places: Array, stream: Array, drawn: Array, shuffled: Array, allowed: Array
) -> None:
    n_places = 0
    for column in range(len(places)):
        n_places += places[column] >= 0
    n_drawn = max(math.ceil(fit.max_features * n_places), 1)
    drawn[0] = False  # stands for the place -1
    for place in range(n_places):
        drawn[place + 1] = place < n_drawn
    if fit.max_features < 1 and fit.since_1_10:
        choose(stream, n_drawn, drawn[1 : n_places + 1], shuffled)
    elif fit.max_features < 1:
        shuffle(stream, drawn[1 : n_places + 1])
    for column in range(len(places)):
        allowed[column] = drawn[np.uint64(places[column] + 1)]


@kernel
def _bound(fit: Record, node: Record) -> float:
    """Return the most that the leaf can gain, or minus infinity if that is nothing."""
    if node.ceiling > -np.inf:
        hope = node.ceiling + gain_offset(fit, node)
        if hope > 0 and hope >= node.gain:
            return hope
        node.ceiling = -np.inf  # so its best split is settled
    return node.gain if node.gain > 0 else -np.inf


@kernel
def _scan_columns(fit: Record, grower: Grower, rules: Rules, at: int, most: int) -> None:
    """Scan the node's most promising columns, until its split is settled or `most` are done."""
    node = grower.nodes[at]
    for _ in range(most):
        if node.ceiling == -np.inf:
            break
        chosen = take_column(fit, grower, at)
        first, stop = histogram(fit, grower, at, chosen)
        column, cells = grower.columns[chosen], grower.cells[first:stop]
        if column.categorical:
            scan_categories(fit, node, chosen, column, cells, grower.sets[at], rules)
        else:
            scan_bins(
                fit, node, chosen, column, cells, rules.signs[chosen], rules.ranks[node.state]
            )
        node.bound = _bound(fit, node)


@inlined
def _next_leaf(fit: Record, grower: Grower, rules: Rules) -> int:
    """Take the leaf that is split next out of the queue, or return -1 if none gains anything."""
    nodes = grower.nodes
    while True:
        at = queue.first(grower)
        if at < 0 or nodes[at].bound == -np.inf:
            return -1
        if nodes[at].ceiling == -np.inf:
            break
        _scan_columns(fit, grower, rules, at, 1)
        queue.place(fit, grower, at)
    nodes[at].bound = -np.inf
    queue.place(fit, grower, at)
    rival = queue.first(grower)
    if rival >= 0 and nodes[rival].bound >= nodes[at].gain:
        nodes[at].bound = nodes[at].gain
        queue.place(fit, grower, at)
        at = _break_tie(fit, grower, rules)
        nodes[at].bound = -np.inf
        queue.place(fit, grower, at)
    return at


@inlined
def _break_tie(fit: Record, grower: Grower, rules: Rules) -> int:
    """Bring scikit-learn's heap of leaves up to date, and return its top."""
    nodes, heap = grower.nodes, rules.heap
    for at in range(fit.n_heaped, fit.n_nodes):
        if at % 2:  # a left child, whose parent was the top
            fit.heap_size -= 1
            _replace_top(nodes, heap[: fit.heap_size], heap[fit.heap_size])
        if nodes[at].ceiling > -np.inf:
            _scan_columns(fit, grower, rules, at, len(grower.columns))
            queue.place(fit, grower, at)
        if nodes[at].gain > 0:
            _rise(nodes, heap, fit.heap_size, at)
            fit.heap_size += 1
    fit.n_heaped = fit.n_nodes
    return heap[0]


@kernel
def _replace_top(nodes: Array, heap: Array, item: int) -> None:
    """Move better children up until the gap is at the bottom, and let the item rise from there."""
    gap = np.int64(0)
    while 2 * gap + 1 < len(heap):
        child = 2 * gap + 1
        if child + 1 < len(heap) and not nodes[heap[child]].gain > nodes[heap[child + 1]].gain:
            child += 1
        heap[gap], gap = heap[child], child
    if len(heap):
        _rise(nodes, heap, gap, item)


@kernel
def _rise(nodes: Array, heap: Array, gap: int, item: int) -> None:
    while gap and nodes[item].gain > nodes[heap[(gap - 1) // 2]].gain:
        heap[gap], gap = heap[(gap - 1) // 2], (gap - 1) // 2
    heap[gap] = item


@kernel
def _tabulate(node: Record, column: Record, left_set: Array, goes_left: Array) -> None:
    """Write which way each code goes. Missing values that training lacks follow the larger side."""
    if column.categorical:
        for code in range(column.n_bins + column.has_missing):
            goes_left[code] = left_set[code >> 6] >> np.uint64(code & 63) & np.uint64(1)
    else:
        last = node.cut + column.has_missing
        for code in range(column.n_bins + column.has_missing):
            goes_left[code] = code <= last
    if not column.has_missing:
        node.missing_left = 2 * node.left_size > node.size
    goes_left[0 if column.has_missing else UNSEEN_MISSING] = node.missing_left
