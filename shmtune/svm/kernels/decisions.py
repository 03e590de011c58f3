"""Decision values: the support vectors' kernel values, times their coefficients, added in order."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import entry, kernel
from shmtune.svm.kernels.products import measure
from shmtune.svm.kernels.state import scored_at
from shmtune.svm.kernels.values import value_of
from shmtune.svm.recipe import RBF, Array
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
def _values(scored: Any, vector: int, rows: Any, count: int, is_all: bool) -> Any:
    """Return a pointer to the kernel values between one training row and the listed rows."""
    n_rows, spare = scored.points.n_rows, scored.spare
    if scored.place_of[vector] < 0:
        if scored.n_filled == scored.n_places:
            _write_values(scored, vector, rows, count, is_all, spare)
            return spare
        scored.place_of[vector] = scored.n_filled
        scored.n_filled += 1
        own = at(scored.stored, scored.place_of[vector] * n_rows)
        _write_values(scored, vector, rows, n_rows, np.bool_(True), own)
    values = at(scored.stored, scored.place_of[vector] * n_rows)
    if is_all:
        return values
    for k in range(count):
        spare[k] = values[rows[k]]
    return spare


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

    `coefficients` is laid out as `dual_coef_`. With no `rows` listed, all are meant.
    """
    scored, n_others, count = scored_at(address), coefficients.shape[0], out.shape[1]
    for k in range(first, last):
        values = _values(scored, np.int64(support[k]), start_of(rows), count, len(rows) == 0)
        own = np.int64(classes[k])
        for other in range(n_others):
            low, high = (other, own) if other < own else (own, other + 1)
            pair = low * (2 * n_others - low - 1) // 2 + high - 1
            coefficient, sums = coefficients[other, k], at(start_of(out), pair * count)
            if coefficient != 0:
                for row in range(count):
                    sums[row] += coefficient * values[row]
