"""Searches a node again with the very sums that XGBoost has there, residues included.

XGBoost adds the lighter child's rows in the order of the table, and takes the heavier child as
the parent less that. So a node's histogram is that of its nearest lighter ancestor, less those of
the siblings on the way down. Its totals come from its parent's scan, and so from the root.
"""

import numpy as np

from shmtune.booster.instructions import add_pair, load_code, lowest_bit
from shmtune.booster.state import SAMPLED, Array, Exact, Record
from shmtune.booster.xgboost.gains import offer, weigh
from shmtune.booster.xgboost.splits import split_categories
from shmtune.booster.xgboost.state import Replay
from shmtune.compiled.jit import kernel


@kernel
def search_in_order(
    fit: Record,
    nodes: Array,
    target: int,
    rows: Array,
    pairs: Array,
    columns: Array,
    train: Array,
    exact: Exact,
    replay: Replay,
    n_wanted: int,
) -> None:
    """Find the target's best split among the first `n_wanted` columns of `replay.wanted`.

    On the way down, each ancestor's split is made again in order, once in a tree.
    """
    n_steps, at = 0, target
    while at >= 0 and not nodes[at].replayed:
        replay.path[n_steps], n_steps, at = at, n_steps + 1, nodes[at].parent
    for step in range(n_steps - 1, -1, -1):
        at = replay.path[step]
        node = nodes[at]
        n_lists = _list_chain(nodes, at, rows, replay.marks, replay.rows, replay.ends)
        if at:
            parent = nodes[node.parent]
            node.g = parent.left_g if at % 2 else parent.right_g
            node.h = parent.left_h if at % 2 else parent.right_h
            node.weight, node.gain = weigh(fit, parent, node.g, node.h)
        else:
            _sum_root(
                fit, node, columns[0], train, pairs, replay.rows[: replay.ends[1]], exact.sums
            )
        node.value = node.weight * fit.learning_rate
        column, cut, missing_left = node.column, node.cut, node.missing_left
        node.change, node.column, node.replayed = 0, -1, True
        right_set = replay.right_set if step else exact.right_sets[at]
        for turn in range(1 if step else n_wanted):
            own = column if step else replay.wanted[turn]
            tried, ends = columns[own], replay.ends[: n_lists + 1]
            sums = exact.sums[: tried.n_bins + tried.has_missing]
            _sum_chain(fit, tried, train, pairs, replay.rows, ends, sums, exact.cells)
            bins, sign = sums[tried.has_missing :], exact.signs[own]
            if tried.categorical:
                split_categories(fit, node, own, sign, bins, exact.keys, exact.order, right_set)
            else:
                _split_numbers(fit, node, own, sign, bins)
        if step:
            same = node.column == column and node.missing_left == missing_left
            if columns[column].categorical:
                for word in range(len(right_set)):
                    same &= right_set[word] == exact.right_sets[at, word]
            else:
                same &= node.cut == cut
            same &= weigh(fit, node, node.left_g, node.left_h)[0] == nodes[node.left].weight
            same &= weigh(fit, node, node.right_g, node.right_h)[0] == nodes[node.left + 1].weight
            if not same:
                raise OverflowError(
                    "rounding decides a split here, and only XGBoost itself can repeat it"
                )


@kernel
def _list_chain(nodes: Array, at: int, rows: Array, marks: Array, out: Array, ends: Array) -> int:
    """List the rows of the histograms that make up the node's, and return how many lists.

    The one that the others are subtracted from comes last. Left children have odd numbers.
    """
    n_lists, is_built = 0, False
    while not is_built:
        parent = nodes[max(nodes[at].parent, 0)]
        is_built = at == 0 or (at % 2 == 0) == (parent.right_h < parent.left_h)
        listed = at if is_built else at - 1 + 2 * (at % 2)
        start = ends[n_lists]
        ends[n_lists + 1] = start + _list_rows(nodes, listed, rows, marks, out[start:])
        n_lists, at = n_lists + 1, nodes[at].parent
    return n_lists


@kernel
def _list_rows(nodes: Array, top: int, rows: Array, marks: Array, out: Array) -> int:
    """List a node's sampled rows in ascending order. Only the deepest nodes still have theirs."""
    at = top
    while True:
        node = nodes[at]
        if not node.leaf and not nodes[node.left].added:
            at = node.left
            continue
        for row in rows[node.depth % 2][node.start[SAMPLED] : node.stop[SAMPLED]]:
            marks[row >> 6] |= 1 << np.int64(row & 63)
        while at != top and at % 2 == 0:
            at = nodes[at].parent
        if at == top:
            break
        at += 1
    n = 0
    for word in range(len(marks)):
        bits, marks[word] = marks[word], 0
        while bits:
            out[np.uint64(n)], n = 64 * word + lowest_bit(bits), n + 1
            bits &= bits - 1
    return n


@kernel
def _sum_rows(fit: Record, codes: Array, pairs: Array, rows: Array, sums: Array) -> None:
    stride, mask = fit.stride, fit.code_mask
    for i in range(len(rows)):
        add_pair(sums, load_code(codes, rows[i] * stride) & mask, pairs, rows[i])


@kernel
def _sum_chain(
    fit: Record,
    column: Record,
    train: Array,
    pairs: Array,
    rows: Array,
    ends: Array,
    sums: Array,
    zeros: Array,
) -> None:
    last = len(ends) - 2
    for i in range(last, -1, -1):
        _sum_rows(fit, train[column.start :], pairs, rows[ends[i] : ends[i + 1]], zeros)
        for code in range(len(sums)):
            for half in range(2):
                own, zeros[code, half] = zeros[code, half], 0
                sums[code, half] = own if i == last else sums[code, half] - own


@kernel
def _sum_root(
    fit: Record, root: Record, first: Record, train: Array, pairs: Array, rows: Array, sums: Array
) -> None:
    """If no value is missing anywhere, XGBoost adds up the first column's bins instead of rows."""
    g = h = 0.0
    if fit.complete:
        for code in range(first.n_bins):
            sums[code, 0] = sums[code, 1] = 0
        _sum_rows(fit, train[first.start :], pairs, rows, sums)
        for code in range(first.n_bins):
            g, h = g + sums[code, 0], h + sums[code, 1]
    else:
        for row in rows:
            g, h = g + pairs[2 * np.int64(row)], h + pairs[2 * np.int64(row) + 1]
    root.g, root.h = g, h
    root.weight, root.gain = weigh(fit, root, g, h)


@kernel
def _split_numbers(fit: Record, node: Record, at: int, sign: int, bins: Array) -> None:
    """Scan up, and then down unless the bins add up to the node's totals exactly."""
    n = len(bins)
    for downward in range(2):
        g = h = 0.0
        for step in range(n):
            i = n - 1 - step if downward else step
            g, h = g + bins[i, 0], h + bins[i, 1]
            if (bins[i, 0] or bins[i, 1]) and offer(fit, node, at, sign, g, h, downward == 0):
                node.cut = i + 1 - downward
        if g == node.g and h == node.h:
            return
