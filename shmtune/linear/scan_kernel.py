"""Holds the compiled loop of `scan`. It is apart so that only training loads Numba."""

from typing import Any

import numpy as np

from shmtune.linear.kernel import entry, inlined
from shmtune.linear.records import OUTSIDE, REPEATS, SOUND, Vector


@entry
def measure_rows(matrix: Any, first: int, rows: Vector, table: Vector) -> int:
    """Fill in `rows`, whose digests hold their targets, and say what the indices are like."""
    inside, repeats = True, False
    for k in range(len(rows)):
        start, stop = matrix.indptr[first + k], matrix.indptr[first + k + 1]
        data, indices = matrix.data[start:stop], matrix.indices[start:stop]
        digest, squares, nonzeros = _scramble(rows[k].digest), 0.0, 0
        rising, last = True, -1
        for i in range(len(data)):
            x, feature = np.float64(data[i]), np.uint64(indices[i])
            inside &= bool(feature < np.uint64(matrix.n_features))
            rising &= indices[i] > last
            last = indices[i]
            # A sum, so that the order of the entries does not matter.
            term = _scramble(np.float64(x).view(np.uint64) ^ _scramble(feature + np.uint64(1)))
            digest += term * np.uint64(x != 0)
            squares += x * x
            nonzeros += x != 0
        rows[k].digest, rows[k].squares, rows[k].nonzeros = digest, squares, nonzeros
        repeats = repeats or (not rising and _has_repeats(indices, table))
    return OUTSIDE if not inside else REPEATS if repeats else SOUND


@inlined
def _has_repeats(indices: Vector, table: Vector) -> bool:
    """`table` is room for a hash set: eight times as long as `indices`, or more."""
    size = 1
    while size < 4 * len(indices):
        size *= 2
    for slot in range(size):
        table[slot] = -1
    for i in range(len(indices)):
        slot = int(np.int64(_scramble(np.uint64(indices[i])))) & (size - 1)
        while table[slot] != -1:
            if table[slot] == indices[i]:
                return True
            slot = (slot + 1) & (size - 1)
        table[slot] = indices[i]
    return False


@inlined
def _scramble(bits: Any) -> Any:
    half, odd = np.uint64(32), np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
    bits = (bits ^ bits >> half) * odd
    bits = (bits ^ bits >> half) * odd
    return bits ^ bits >> half
