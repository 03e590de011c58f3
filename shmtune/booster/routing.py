"""Divides the rows of a node between its children."""

import numpy as np

from shmtune.booster.instructions import load_code, spread_eight
from shmtune.booster.state import HELD, Array, Record, Tree
from shmtune.compiled.jit import inlined


@inlined
def route(
    fit: Record,
    parent: Record,
    left: Record,
    right: Record,
    last: bool,
    column: Record,
    tree: Tree,
    train: Array,
    held: Array,
    margins: Array,
) -> None:
    """Hand the parent's rows to its children, as `tree.goes_left` says.

    If the children are `last`, add `tree.values` to the rows' margins instead.
    """
    values = tree.values
    for part in range(3):
        start, stop = parent.start[part], parent.stop[part]
        rows = tree.rows[parent.depth % 2][start:stop]
        codes, stride, mask = train[column.start :], fit.stride, fit.code_mask
        goes_left, own = tree.goes_left[0], margins
        if part == HELD:
            codes, stride, mask = held[2 * parent.column * fit.n_held :], 2, 0xFFFF
            goes_left, own = tree.goes_left[1], margins[fit.n_train :]
        if last:
            for i in range(len(rows)):
                side = goes_left[load_code(codes, rows[i] * stride) & mask]
                own[rows[i]] += values[side]
        else:
            out = tree.rows[left.depth % 2][start:stop]
            middle = start + _divide(rows, codes, stride, mask, goes_left, out)
            left.start[part], left.stop[part] = start, middle
            right.start[part], right.stop[part] = middle, stop


@inlined
def _divide(rows: Array, codes: Array, stride: int, mask: int, goes_left: Array, out: Array) -> int:
    """Fill `out` from both ends without a branch, and return how many rows went left."""
    n, n_left, done = len(rows), 0, 0
    while n - done >= 16:
        flags = 0
        for i in range(8):
            row = rows[np.uint64(done + 7 - i)]
            flags = 2 * flags + goes_left[load_code(codes, row * stride) & mask]
        n_left += spread_eight(rows, done, flags, out, n_left, n - done + n_left)
        done += 8
    for i in range(done, n):
        row = rows[np.uint64(i)]
        out[np.uint64(n_left)] = out[np.uint64(n - 1 - i + n_left)] = row
        n_left += goes_left[load_code(codes, row * stride) & mask]
    return n_left
