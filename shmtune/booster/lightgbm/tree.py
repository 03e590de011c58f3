"""Grows one tree as LightGBM does: the leaf with the largest gain is split next.

A leaf waits in the queue with its ceiling, and gets an exact look at one more column each time it
leads. Once it leads with an exact gain that no other column can reach, it is split.
"""

import numpy as np

from shmtune.booster.leafwise import queue
from shmtune.booster.leafwise.growth import divide, start_tree
from shmtune.booster.leafwise.histograms import histogram
from shmtune.booster.leafwise.screening import screen_nodes, take_column
from shmtune.booster.leafwise.state import Grower
from shmtune.booster.lightgbm.recipe import EPSILON, TINY
from shmtune.booster.lightgbm.splits import (
    gain_of,
    offer_categories,
    offer_thresholds,
    output,
    whole_hessian,
)
from shmtune.booster.lightgbm.state import CLOSED, OPEN, UNKNOWN, Rules
from shmtune.booster.state import Array, Record, Screen
from shmtune.compiled.jit import inlined, kernel

_UNSETTLED = -1  # the rank of a leaf whose bound is only a ceiling


@inlined
def grow(fit: Record, grower: Grower, screen: Screen, rules: Rules) -> None:
    """Grow a tree on `grower.pairs`, and leave it in `grower.nodes`."""
    nodes = grower.nodes
    start_tree(fit, grower, screen, fit.n_sampled)
    nodes[0].leaf = 0
    set_value(fit, nodes[0], output(fit, nodes[0].g, nodes[0].h, fit.reg_lambda))
    fresh = at = np.int64(0)  # nodes from `fresh` on are new, and `at` has a new bound
    while True:
        if fresh < fit.n_nodes and not 0 < fit.max_depth == nodes[fresh].depth:
            screen_nodes(fit, grower, screen, fresh)
        for step in range(fresh - 1, fit.n_nodes):
            changed = at if step < fresh else step
            if step >= fresh:
                _begin(fit, nodes[step], rules.access[step])
            _set_bound(nodes[changed])
            queue.place(fit, grower, changed)
        fresh, at = fit.n_nodes, queue.first(grower)
        if at < 0:
            break
        if nodes[at].rank == _UNSETTLED:
            goes_on = True
            while goes_on:
                _look_at(fit, grower, rules, at, take_column(fit, grower, at))
                goes_on = nodes[at].ceiling == np.inf
        else:
            _tabulate(
                nodes[at], grower.columns[nodes[at].column], grower.sets[at], grower.goes_left
            )
            left = divide(fit, grower, at)
            _set_children(fit, nodes[at], nodes[left], nodes[left + 1])
            if fit.n_nodes == 2 * fit.max_leaves - 1:
                break


@kernel
def set_value(fit: Record, node: Record, value: float) -> None:
    """Give a node its value, shrunk by the learning rate."""
    value *= fit.learning_rate
    node.value = value if abs(value) > TINY else 0.0


@kernel
def _begin(fit: Record, node: Record, access: Array) -> None:
    node.bar = gain_of(fit, node.g, whole_hessian(node), fit.reg_lambda) + fit.min_gain_to_split
    node.gain = -np.inf
    for column in range(len(access)):
        access[column] = UNKNOWN


@kernel
def _set_bound(node: Record) -> None:
    """Among leaves with equal gains, the lower column comes first, and then the lower leaf."""
    hope = node.ceiling - node.bar
    if node.left:
        node.bound = -np.inf
    elif hope > 0 and hope >= node.gain:
        node.bound, node.rank = hope, _UNSETTLED
    else:
        node.bound, node.rank = node.gain, node.column << 32 | node.leaf


@inlined
def _look_at(fit: Record, grower: Grower, rules: Rules, at: int, column: int) -> None:
    """Offer a leaf the column's best split, unless the column had none in one of its ancestors."""
    record, access, n_unknown = grower.columns[column], rules.access, 0
    while at >= 0 and access[at, column] == UNKNOWN:
        rules.ancestors[n_unknown], n_unknown, at = at, n_unknown + 1, grower.nodes[at].parent
    is_open = at < 0 or access[at, column] == OPEN
    for step in range(n_unknown - 1, -1, -1):
        at = rules.ancestors[step]
        if is_open:
            first, stop = histogram(fit, grower, at, column)
            node, cells = grower.nodes[at], grower.cells[first:stop]
            node.has_split = False
            if record.categorical:
                offer_categories(fit, node, column, cells, rules, grower.sets[at])
            else:
                offer_thresholds(fit, node, column, record, cells)
            is_open = node.has_split
        access[at, column] = OPEN if is_open else CLOSED


@kernel
def _tabulate(node: Record, column: Record, left_set: Array, goes_left: Array) -> None:
    cut = node.cut
    if column.categorical:
        for code in range(column.n_bins):
            goes_left[code] = left_set[code >> 6] >> np.uint64(code & 63) & np.uint64(1)
    else:
        for code in range(column.n_bins + column.has_missing):
            goes_left[code] = code >= cut
        goes_left[0] = column.has_missing and node.missing_left


@kernel
def _set_children(fit: Record, parent: Record, left: Record, right: Record) -> None:
    if not (left.size and right.size):
        raise OverflowError("a split has no rows on one side")
    right_h = whole_hessian(parent) - parent.left_h
    left.g, left.h, left.leaf = parent.left_g, parent.left_h - EPSILON, parent.leaf
    right.g, right.h, right.leaf = parent.g - parent.left_g, right_h - EPSILON, fit.n_nodes // 2
    set_value(fit, left, output(fit, left.g, parent.left_h, parent.penalty))
    set_value(fit, right, output(fit, right.g, right_h, parent.penalty))
