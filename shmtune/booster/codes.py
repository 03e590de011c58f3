"""Turns a column of values into bin codes, for both the training and the held-out rows."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.layout import BELOW, FIRST_BIN, MISSING, Bins
from shmtune.booster.state import Floats
from shmtune.compiled.jit import entry

Codes = NDArray[np.uint16]


def write_column(
    bins: Bins, column: int, edges: Floats | None, train: Floats, held: Floats, n_clamped: int
) -> None:
    """Bin one column, which is categorical if it has no `edges`.

    The last `n_clamped` held-out rows fall into the outer bins if they lie beyond them.
    """
    shape, record = bins.shape, bins.columns[column]
    record["categorical"] = edges is None
    if edges is None:
        edges = np.arange(np.nanmax(train, initial=0) + 2, dtype=np.float32)
    n_bins = len(edges) - 1
    padded = np.full(1 << (n_bins - 1).bit_length(), np.inf, np.float32)
    padded[: n_bins - 1] = edges[1:-1]
    heap = padded[_heap_order(len(padded))]
    codes = np.empty(shape.n_held, np.uint16)
    _encode(held, heap, edges[0], edges[-1], n_bins, len(held) - n_clamped, codes)
    _pack(codes, shape.held_bits, bins.held[column * shape.held_bytes :])

    codes = np.empty(shape.n_train, np.uint16)
    _encode(train, heap, edges[0], edges[-1], n_bins, 0, codes)
    tile, lane = divmod(column, shape.tile)
    record["start"] = (tile * shape.n_train * shape.tile + lane) * shape.code_bytes
    record["n_bins"] = n_bins
    counts = np.zeros(n_bins + 1, np.int64)
    _store(codes, record, shape.tile * shape.code_bytes, shape.code_bytes, bins.train, counts)
    record["common"], record["n_uncommon"] = counts.argmax(), shape.n_train - counts.max()


@cache
def _heap_order(size: int) -> NDArray[np.intp]:
    """For each node of a search tree, its position in sorted order. Node 0 is not used."""
    steps = [size >> level for level in range(size.bit_length() - 1)]
    return np.concatenate([[0], *(np.arange(step // 2 - 1, size - 1, step) for step in steps)])


@entry
def _encode(
    values: Floats, heap: Floats, low: float, high: float, n_bins: int, n_free: int, out: Codes
) -> None:
    """Write held-out codes. `heap` is a full search tree of the inner edges, from 1 on."""
    for start in range(0, len(values), 2048):
        piece, nodes = values[start : start + 2048], out[start : start + 2048]
        for i in range(len(piece)):
            nodes[i] = 1
        n_leaves = 1
        while n_leaves < len(heap):  # all values take each step together, so no load waits
            for i in range(len(piece)):
                nodes[i] = 2 * nodes[i] + (heap[nodes[i]] <= piece[i])
            n_leaves *= 2
    for i in range(len(values)):
        code = out[i] - len(heap) + FIRST_BIN
        code = BELOW if (i < n_free) & (values[i] < low) else code
        code = FIRST_BIN + n_bins if (i < n_free) & (values[i] >= high) else code
        out[i] = code if values[i] == values[i] else MISSING


@entry
def _pack(codes: Codes, bits: int, out: NDArray[np.uint8]) -> None:
    """Write codes of 9 or 16 bits end to end, so that each lies in two bytes."""
    high = 0
    for i in range(len(codes)):
        at, shift = np.uint64(i * bits >> 3), i * bits & 7
        both = int(codes[i]) * (1 << shift) | (high if shift else 0)
        high = both >> 8
        out[at], out[at + np.uint64(1)] = both & 255, high


@entry
def _store(
    codes: Codes,
    column: Any,
    stride: int,
    code_bytes: int,
    train: NDArray[np.uint8],
    counts: NDArray[np.int64],
) -> None:
    """Rewrite clamped held-out codes as training codes, and count them."""
    has_missing = False
    for i in range(len(codes)):
        has_missing |= codes[i] == MISSING
    column.has_missing = has_missing
    if column.n_bins + has_missing > 256 and code_bytes == 1:
        raise OverflowError("a column has 256 bins and missing values too; set max_bin=255")
    for i in range(len(codes)):
        code, at = max(codes[i] - FIRST_BIN + has_missing, 0), column.start + i * stride
        counts[np.uint64(code)] += 1
        train[np.uint64(at)] = code & 255
        if code_bytes == 2:
            train[np.uint64(at + 1)] = code >> 8
