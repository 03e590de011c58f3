"""Decision values: the support vectors' kernel values, times their coefficients, added in order."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import entry, inlined, kernel
from shmtune.svm.kernels.products import measure
from shmtune.svm.kernels.state import scored_at
from shmtune.svm.kernels.values import value_of
from shmtune.svm.recipe import ADDED_TOGETHER, RBF, TILE, Array
from shmtune.trees.kernels.lanes import LANES, load, store
from shmtune.trees.kernels.pointers import at, start_of


@kernel
def _write_values(scored: Any, vector: int, rows: Any, count: int, is_all: bool, out: Any) -> None:
    matrix, points = scored.matrix, scored.points
    for k in range(count):
        row = k if is_all else np.int64(rows[k])
        if scored.has_measures:
            found = scored.measures[vector * points.n_rows + row]
        else:
            is_distance = matrix.kind == RBF
            found = measure(points, row, matrix.points, vector, is_distance, scored.differences)
        out[k] = value_of(matrix, found)


@kernel
def _offset_of_values(
    scored: Any, vector: int, rows: Any, count: int, is_all: bool, turn: int
) -> int:
    """Return where `stored` has the kernel values between one training row and the listed rows."""
    n_rows, width, stored = scored.points.n_rows, scored.width, scored.stored
    spare = (scored.n_places + turn) * width
    if scored.place_of[vector] < 0:
        if scored.n_filled == scored.n_places:
            _write_values(scored, vector, rows, count, is_all, at(stored, spare))
            return spare
        scored.place_of[vector] = scored.n_filled
        own = at(stored, scored.n_filled * width)
        scored.n_filled += 1
        _write_values(scored, vector, rows, n_rows, np.bool_(True), own)
    offset = scored.place_of[vector] * width
    if is_all:
        return offset
    for k in range(count):
        stored[spare + k] = stored[offset + rows[k]]
    return spare


@inlined
def _add_to_tile(sums: Any, values: Any, offsets: Any, coefficients: Any, count: int) -> None:
    a, b, c, d = load(sums, 0), load(sums, LANES), load(sums, 2 * LANES), load(sums, 3 * LANES)
    for k in range(count):
        tile, factor = at(values, offsets[k]), coefficients[k]
        a, b = a + load(tile, 0) * factor, b + load(tile, LANES) * factor
        c, d = c + load(tile, 2 * LANES) * factor, d + load(tile, 3 * LANES) * factor
    store(sums, 0, a)
    store(sums, LANES, b)
    store(sums, 2 * LANES, c)
    store(sums, 3 * LANES, d)


@entry
def add_decisions(
    address: int,
    support: Array,
    classes: Array,
    coefficients: Array,
    first: int,
    last: int,
    rows: Array,
    out: Array,
) -> None:
    """Add the terms of a stretch of the support vectors to `out[pair of classes, row]`.

    `coefficients` is laid out as `dual_coef_`. With no `rows` listed, all are meant. `out` is
    padded to whole tiles, whose sums stay in registers while several vectors of a class are added.
    """
    scored, (n_others, n_support), width = scored_at(address), coefficients.shape, out.shape[1]
    listed, offsets = (start_of(rows), len(rows) or scored.points.n_rows), scored.offsets
    while first < last:
        own, count = np.int64(classes[first]), 0
        while count < ADDED_TOGETHER and first + count < last and classes[first + count] == own:
            vector = np.int64(support[first + count])
            offsets[count] = _offset_of_values(scored, vector, *listed, len(rows) == 0, count)
            count += 1
        for row in range(0, width, TILE):
            for other in range(n_others):
                low, high = (other, own) if other < own else (own, other + 1)
                pair = low * (2 * n_others - low - 1) // 2 + high - 1
                sums = at(start_of(out), pair * width + row)
                factors = at(start_of(coefficients), other * n_support + first)
                _add_to_tile(sums, at(scored.stored, row), offsets, factors, count)
        first += count
