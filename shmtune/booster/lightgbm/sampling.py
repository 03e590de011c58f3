"""Draws rows and columns as LightGBM does. Each stream is a 32-bit congruential generator."""

import math

import numpy as np

from shmtune.booster.state import Array
from shmtune.compiled.jit import entry, inlined, kernel

BLOCK = 1024  # rows that draw from one stream
_STEPS = 2**15  # a draw of a fraction is a multiple of one over this


def new_streams(seed: int, n_streams: int = 1) -> Array:
    """Return the states of streams whose seeds count up from `seed`."""
    return (seed + np.arange(n_streams, dtype=np.int64)) % 2**32


def count_columns(n_usable: int, fraction: float) -> int:
    """Return how many columns each tree draws."""
    return max(int(n_usable * fraction + 0.5), 1)


@inlined
def _step(state: int) -> int:
    """Only the low 32 bits count, and the others never reach them."""
    return 214013 * state + 2531011


@kernel
def draw_subset(stream: Array, chosen: Array, size: int) -> None:
    """Set `size` of the flags in `chosen`, and clear the others."""
    n, state = len(chosen), stream[0]
    for i in range(n):
        chosen[i] = size == n
    if 1 < size < n and size > n / math.log2(size):
        wanted = size
        for i in range(n):
            state = _step(state)
            chosen[i] = (state >> 16 & _STEPS - 1) / _STEPS < wanted / (n - i)
            wanted -= chosen[i]
    elif size < n:
        for top in range(n - size, n):
            state = _step(state)
            pick = (state & 0x7FFFFFFF) % (top + 1)
            chosen[top if chosen[pick] else pick] = True
    stream[0] = state & 0xFFFFFFFF


@entry
def mark_subset(stream: Array, chosen: Array, size: int) -> None:
    """Do as `draw_subset` does, for a caller in Python."""
    draw_subset(stream, chosen, size)


@kernel
def draw_rows(streams: Array, fraction: float, rows: Array) -> int:
    """List the sampled rows ascending and then the others, and return how many were sampled."""
    n, n_sampled, limit = len(rows), 0, np.int64(math.ceil(fraction * _STEPS))
    for block in range(len(streams)):
        state = streams[block]
        for row in range(block * BLOCK, min((block + 1) * BLOCK, n)):
            state = _step(state)
            rows[np.uint64(n_sampled)] = rows[np.uint64(n - 1 - row + n_sampled)] = row
            n_sampled += (state >> 16 & _STEPS - 1) < limit
        streams[block] = state & 0xFFFFFFFF
    return n_sampled
