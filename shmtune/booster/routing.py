"""Divides the rows of a node between its children."""

import numpy as np

from shmtune.booster.instructions import load_code, spread_eight
from shmtune.booster.state import HELD, SAMPLED, Array, Record, Tree
from shmtune.compiled.jit import inlined, kernel


@inlined
def route(
    fit: Record,
    parent: Record,
    left: Record,
    right: Record,
    last: bool,
    n_divided: int,
    column: Record,
    tree: Tree,
    train: Array,
    held: Array,
    margins: Array,
) -> None:
    """Hand the parent's rows to its children, as `tree.goes_left` says.

    If the children are `last`, add `tree.values` to the rows' margins instead. Unless
    `n_divided` is -1, the sampled rows are divided already, and so many of them went left.
    """
    values = tree.values
    for part in range(3):
        start, stop = parent.start[part], parent.stop[part]
        rows = tree.rows[parent.depth % 2][start:stop]
        codes, bits, mask = train[column.start :], 8 * fit.stride, fit.code_mask
        goes_left, own = tree.goes_left[0], margins
        if part == HELD:
            codes, bits = held[parent.column * fit.held_bytes :], fit.held_bits
            mask = (1 << bits) - 1
            goes_left, own = tree.goes_left[1], margins[fit.n_train :]
        if last:
            add_values(rows, codes, bits, mask, goes_left, values, own)
            continue
        out, n_left = tree.rows[left.depth % 2][start:stop], n_divided
        if part != SAMPLED or n_divided < 0:
            n_left = divide(rows, codes, bits, mask, goes_left, out)
        left.start[part], left.stop[part] = start, start + n_left
        right.start[part], right.stop[part] = start + n_left, stop


@kernel
def add_values(
    rows: Array, codes: Array, bits: int, mask: int, goes_left: Array, values: Array, out: Array
) -> None:
    """Add the second value to the margins of the rows that go left, and the first to the others."""
    if bits == 8:  # with constants, a code's address, shift and mask cost no instructions
        _add_values(rows, codes, 8, 0xFF, goes_left, values, out)
    elif bits == 16 and mask == 0xFFFF:
        _add_values(rows, codes, 16, 0xFFFF, goes_left, values, out)
    else:
        _add_values(rows, codes, bits, mask, goes_left, values, out)


@kernel
def divide(rows: Array, codes: Array, bits: int, mask: int, goes_left: Array, out: Array) -> int:
    """Write the rows that go left to the front of `out` and the others behind; count the former."""
    if bits == 8:
        return _divide(rows, codes, 8, 0xFF, goes_left, out)
    if bits == 16 and mask == 0xFFFF:
        return _divide(rows, codes, 16, 0xFFFF, goes_left, out)
    return _divide(rows, codes, bits, mask, goes_left, out)


@inlined
def _code(codes: Array, row: int, bits: int, mask: int) -> int:
    """Read a row's code, which starts `bits` after that of the row before."""
    at = np.int64(row) * bits
    return load_code(codes, at >> 3) >> (at & 7) & mask


@inlined
def _add_values(
    rows: Array, codes: Array, bits: int, mask: int, goes_left: Array, values: Array, out: Array
) -> None:
    for i in range(len(rows)):
        out[rows[i]] += values[goes_left[_code(codes, rows[i], bits, mask)]]


@inlined
def _divide(rows: Array, codes: Array, bits: int, mask: int, goes_left: Array, out: Array) -> int:
    """Fill `out` from both ends without a branch, and return how many rows went left."""
    n, n_left, done = len(rows), 0, 0
    while n - done >= 16:
        flags = 0
        for i in range(8):
            row = rows[np.uint64(done + 7 - i)]
            flags = 2 * flags + goes_left[_code(codes, row, bits, mask)]
        n_left += spread_eight(rows, done, flags, out, n_left, n - done + n_left)
        done += 8
    for i in range(done, n):
        row = rows[np.uint64(i)]
        out[np.uint64(n_left)] = out[np.uint64(n - 1 - i + n_left)] = row
        n_left += goes_left[_code(codes, row, bits, mask)]
    return n_left
