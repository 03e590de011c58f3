"""Starts a tree, divides the rows of its leaves, and gives each row its leaf's value."""

import numpy as np

from shmtune.booster.instructions import keep_eight, load_code
from shmtune.booster.leafwise.layout import SPARE_CELLS
from shmtune.booster.leafwise.screening import start_screen
from shmtune.booster.leafwise.state import FOLLOWING, TRAINING, Grower
from shmtune.booster.state import Array, Record, Screen
from shmtune.compiled.jit import inlined, kernel


@inlined
def start_tree(fit: Record, grower: Grower, screen: Screen, n_sampled: int) -> None:
    """Make the root of the first `n_sampled` rows in `grower.sample`, and sum them in order."""
    root = grower.nodes[0]
    fit.n_nodes, fit.n_kept, fit.n_cells = 1, 0, SPARE_CELLS
    _copy(grower.sample, grower.rows)
    for seat in range(len(grower.winners)):
        grower.winners[seat] = -1
    root.start[TRAINING], root.stop[TRAINING] = 0, n_sampled
    root.start[FOLLOWING], root.stop[FOLLOWING] = n_sampled, fit.n_rows
    _begin(root, np.int64(-1), np.int64(0), grower.places[0])
    _keep_rows(fit, root, grower.rows, grower.kept)
    start_screen(fit, grower, screen)


@inlined
def divide(fit: Record, grower: Grower, at: int) -> int:
    """Give a leaf two children, by its `column` and `grower.goes_left`, and return the left one.

    Rows keep their order. The caller sets the children's sums and values.
    """
    first = fit.n_nodes
    if first + 2 > len(grower.nodes):
        raise OverflowError("a tree has more leaves than it was given room for")
    parent, left, right = grower.nodes[at], grower.nodes[first], grower.nodes[first + 1]
    fit.n_nodes, parent.left = first + 2, first
    codes = grower.codes[grower.columns[parent.column].start :]
    for part in range(2):
        start, stop = parent.start[part], parent.stop[part]
        rows = grower.rows[start:stop]
        middle = start + _partition(fit, rows, codes, grower.goes_left, grower.spare)
        left.start[part], left.stop[part] = start, middle
        right.start[part], right.stop[part] = middle, stop
    _begin(left, at, parent.depth + 1, grower.places[first])
    _begin(right, at, parent.depth + 1, grower.places[first + 1])
    _keep_rows(fit, grower.nodes[first + (left.size >= right.size)], grower.rows, grower.kept)
    return first


@inlined
def add_values(fit: Record, grower: Grower, margins: Array) -> None:
    """Add to each row's margin the value of its leaf."""
    for at in range(fit.n_nodes):
        node = grower.nodes[at]
        if not node.left:
            value = node.value
            for part in range(2):
                rows = grower.rows[node.start[part] : node.stop[part]]
                for i in range(len(rows)):
                    margins[rows[i]] += value


@kernel
def _begin(node: Record, parent: int, depth: int, places: Array) -> None:
    node.size = node.stop[TRAINING] - node.start[TRAINING]
    node.parent, node.depth, node.left, node.column = parent, depth, 0, -1
    node.kept, node.slot, node.value, node.ceiling, node.bound = -1, -1, 0.0, -np.inf, -np.inf
    for column in range(len(places)):
        places[column] = 0


@kernel
def _keep_rows(fit: Record, node: Record, rows: Array, kept: Array) -> None:
    """Copy a node's rows before its children rearrange them, for histograms made later."""
    node.kept, node.n_apart = fit.n_kept, fit.alternates * (node.size // 4 * 2)
    own, out = rows[node.start[TRAINING] : node.stop[TRAINING]], kept[node.kept :]
    apart = out[node.size - node.n_apart :]
    for i in range(node.n_apart):
        out[i], apart[i] = own[2 * i], own[2 * i + 1]
    _copy(own[2 * node.n_apart :], out[node.n_apart :])
    fit.n_kept += node.size


@kernel
def _copy(rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        out[i] = rows[i]


@kernel
def _partition(fit: Record, rows: Array, codes: Array, goes_left: Array, spare: Array) -> int:
    """Move the rows that go left to the front, without a branch, and return their number."""
    if fit.stride == 1:  # a copy of the loop for this case needs a third fewer instructions
        return _partition_by(np.int64(1), np.int64(255), rows, codes, goes_left, spare)
    return _partition_by(fit.stride, fit.code_mask, rows, codes, goes_left, spare)


@inlined
def _partition_by(
    stride: int, mask: int, rows: Array, codes: Array, goes_left: Array, spare: Array
) -> int:
    n, n_left, done = len(rows), 0, 0
    while n - done >= 8:
        flags = 0
        for i in range(8):
            row = rows[np.uint64(done + 7 - i)]
            flags = 2 * flags + goes_left[np.uint64(load_code(codes, row * stride) & mask)]
        keep_eight(rows, done, flags ^ 255, spare, done - n_left)
        n_left += keep_eight(rows, done, flags, rows, n_left)
        done += 8
    for i in range(done, n):
        row = rows[np.uint64(i)]
        rows[np.uint64(n_left)] = spare[np.uint64(i - n_left)] = row
        n_left += goes_left[np.uint64(load_code(codes, row * stride) & mask)]
    _copy(spare[: n - n_left], rows[n_left:])
    return n_left
