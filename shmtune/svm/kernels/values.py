"""The kernel function, and the cache of its rows.

libsvm trains on kernel values rounded to float32, and one value that rounds the other way can send
its solver down another path. So a row is first enclosed between two bounds, in vector instructions.
Where they round to different float32, the value is computed as libsvm computes it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from shmtune.booster.exponential import near_exponential
from shmtune.booster.instructions import I8, I32, call
from shmtune.compiled.jit import entry, inlined, intrinsic, kernel
from shmtune.svm.kernels.products import near_products, product
from shmtune.svm.kernels.state import LINE, matrix_at
from shmtune.svm.recipe import LINEAR, POLY, RBF
from shmtune.trees.kernels.lanes import (
    FLOATS,
    LANES,
    Vector,
    bits,
    gather,
    load,
    repeated,
    store,
    where,
)
from shmtune.trees.kernels.pointers import at

_EPSILON = float(np.finfo(np.float64).eps)
_DOUBT = 2e-11  # twice the error of `near_exponential`
_LEAST_EXPONENT = -110.0  # whose exponential is 0 in float32, with room to spare
_MOST_DOUBT = 1e-3  # up to which an error in the exponent passes on in proportion
_SINGLES = Vector(types.float32)


@intrinsic
def _as_singles(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(args[0], ir.VectorType(ir.FloatType(), LANES))

    return _SINGLES(FLOATS), emit


@intrinsic
def _prefetch(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(args[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer), emit


@inlined
def _power(base: Any, degree: int, one: Any) -> Any:
    result = one
    while degree > 0:
        if degree & 1:
            result = result * base
        base, degree = base * base, degree >> 1
    return result


@inlined
def value_of(matrix: Any, measure: float) -> float:
    """Return the kernel's value for a squared distance if it is RBF, and else for a product."""
    if matrix.kind == RBF:
        return math.exp(-matrix.gamma * measure)
    if matrix.kind == LINEAR:
        return measure
    inner = matrix.gamma * measure + matrix.coef0
    return _power(inner, matrix.degree, 1.0) if matrix.kind == POLY else math.tanh(inner)


@kernel
def _training_value(matrix: Any, i: int, j: int) -> float:
    points = matrix.points
    measure = product(points, i, points, j)
    if matrix.kind == RBF:
        measure = points.squares[i] + points.squares[j] - 2 * measure
    return value_of(matrix, measure)


@entry
def write_diagonal(address: int) -> None:
    """Compute the diagonal, which libsvm keeps in float64."""
    matrix = matrix_at(address)
    for i in range(matrix.points.n_rows):
        matrix.diagonal[i] = _training_value(matrix, i, i)


@inlined
def _enclose(matrix: Any, i: int) -> None:
    """Leave two bounds of each of the row's values in `near` and `high`, or NaN."""
    points, width, low, high = matrix.points, matrix.width, matrix.near, matrix.high
    near, lengths = near_products(points, i, width, low), points.lengths
    gamma, coef0 = matrix.gamma, matrix.coef0
    # Any order of summing d terms errs by at most d/2 epsilons of the product of the lengths.
    slack = 0.0 if points.is_sparse else (points.n_columns + 4) * _EPSILON * lengths[i]
    if matrix.kind == RBF:
        squares, own = points.squares, points.squares[i]
        for j in range(width):
            high[j] = max(-gamma * (own + squares[j] - 2 * near[j]), _LEAST_EXPONENT)
        for j in range(width):
            value, doubt = near_exponential(high[j]), _DOUBT + 4 * gamma * slack * lengths[j]
            is_enclosed = (doubt < _MOST_DOUBT) & (high[j] < 1)
            low[j], high[j] = (
                value - value * doubt,
                value + value * doubt if is_enclosed else np.nan,
            )
    elif matrix.kind in (LINEAR, POLY):
        for j in range(0, width, LANES):
            products, errors = load(near, j), load(lengths, j) * slack
            below, above = products - errors, products + errors
            if matrix.kind == POLY:  # each rounded step keeps the order of bases of one sign
                below, above = gamma * below + coef0, gamma * above + coef0
                above = where((below < 0.0) & (above > 0.0), np.nan, above)
                below = _power(below, matrix.degree, repeated(1.0))
                above = _power(above, matrix.degree, repeated(1.0))
            store(low, j, below)
            store(high, j, above)
    else:
        for j in range(width):
            high[j] = min(max(gamma * near[j] + coef0, -20.0), 20.0)
        # The slack also covers the rounding of gamma times the product, where coef0 cancels it.
        for j in range(width):
            value = 1 - 2 / (near_exponential(2 * high[j]) + 1)
            doubt = _DOUBT + 2 * gamma * slack * lengths[j]
            low[j], high[j] = value - doubt, value + doubt


@kernel
def _fill(matrix: Any, i: int, out: Any) -> None:
    _enclose(matrix, i)
    points, low, high = matrix.points, matrix.near, matrix.high
    for first in range(0, matrix.width, LANES):
        rounded = _as_singles(load(low, first))
        store(out, first, rounded)
        doubtful = bits(rounded != _as_singles(load(high, first)))
        j = first
        while doubtful and j < points.n_rows:
            if doubtful & 1:
                out[j] = _training_value(matrix, i, j)
            doubtful, j = doubtful >> 1, j + 1
    matrix.work += matrix.width * (8 + points.n_columns // 8)


@inlined
def whole_row(matrix: Any, i: int) -> Any:
    """Return a pointer to row i of the matrix. It holds until another row is asked for."""
    if matrix.place_of[i] < 0:
        place = matrix.n_filled % matrix.n_places
        if matrix.n_filled >= matrix.n_places:
            matrix.place_of[matrix.row_in[place]] = -1
        matrix.place_of[i], matrix.row_in[place] = place, i
        matrix.n_filled += 1
        _fill(matrix, i, at(matrix.stored, place * matrix.width))
    return at(matrix.stored, matrix.place_of[i] * matrix.width)


@kernel
def read_row(matrix: Any, i: int, columns: Any, count: int, out: Any) -> None:
    """Write row i's values in `count` listed columns. It may go on to the end of a vector."""
    if count < matrix.fewest_filled and matrix.place_of[i] < 0:
        for k in range(count):
            out[k] = _training_value(matrix, i, np.int64(columns[k]))
        matrix.work += count * (32 + matrix.points.n_columns // 4)
        return
    row = whole_row(matrix, i)
    if 4 * count > matrix.width:  # memory is far sooner read in order
        for k in range(0, matrix.width, LINE):
            _prefetch(at(row, k))
    for k in range(0, count, LANES):
        store(out, k, gather(row, columns, k))
    matrix.work += count


@kernel
def fetch_block(matrix: Any, rows: Any, n_rows: int, lines: Any, n_lines: int) -> None:
    """Have the CPU fetch these lines of those rows that are stored."""
    for i in range(n_rows):
        if matrix.place_of[rows[i]] >= 0:
            row = at(matrix.stored, matrix.place_of[rows[i]] * matrix.width)
            for k in range(n_lines):
                _prefetch(at(row, lines[k]))
