"""Dot products and squared distances of rows.

The exact ones are libsvm's: dense rows go to the BLAS function that it calls, and sparse rows are
summed column by column. The near ones are much sooner, and may differ in their last bits.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from shmtune.compiled.jit import entry, inlined, intrinsic, kernel
from shmtune.svm.kernels.state import points_at
from shmtune.svm.recipe import TILE, Array
from shmtune.trees.kernels.lanes import LANES, load, repeated, store
from shmtune.trees.kernels.pointers import I32, at, start_of


@intrinsic
def _call_ddot(_: Any, address: Any, count: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = cgutils.alloca_once_value(builder, builder.trunc(args[1], I32))
        step = cgutils.alloca_once_value(builder, I32(1))
        given = [count, args[2], step, args[3], step]
        kind = ir.FunctionType(ir.DoubleType(), [each.type for each in given])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), given)

    return types.float64(types.int64, types.int64, first, second), emit


@kernel
def product(one: Any, i: int, other: Any, j: int) -> float:
    """Return the product of row i of one table and row j of the other."""
    if not one.is_sparse:
        width = one.n_columns
        return _call_ddot(one.ddot, width, at(one.values, i * width), at(other.values, j * width))
    total, a, b = 0.0, one.starts[i], other.starts[j]
    a_end, b_end = one.starts[i + 1], other.starts[j + 1]
    while a < a_end and b < b_end:
        left, right = one.columns[a], other.columns[b]
        term = one.values[a] * other.values[b]
        total += term if left == right else 0.0
        a, b = a + (left <= right), b + (right <= left)
    return total


@kernel
def _sparse_distance(one: Any, i: int, other: Any, j: int) -> float:
    total, a, b = 0.0, one.starts[i], other.starts[j]
    a_end, b_end = one.starts[i + 1], other.starts[j + 1]
    while a < a_end and b < b_end:
        left, right = one.columns[a], other.columns[b]
        has_left, has_right = left <= right, right <= left
        difference = one.values[a] * has_left - other.values[b] * has_right
        total += difference * difference
        a, b = a + has_left, b + has_right
    for k in range(a, a_end):
        total += one.values[k] * one.values[k]
    for k in range(b, b_end):
        total += other.values[k] * other.values[k]
    return total


@kernel
def measure(one: Any, i: int, other: Any, j: int, is_distance: bool, differences: Any) -> float:
    """Return what a prediction's kernel value follows from: a squared distance, or a product."""
    if not is_distance:
        return product(one, i, other, j)
    if one.is_sparse:
        return _sparse_distance(one, i, other, j)
    width = one.n_columns
    left, right, whole = at(one.values, i * width), at(other.values, j * width), width & -LANES
    for k in range(0, whole, LANES):
        store(differences, k, load(left, k) - load(right, k))
    for k in range(whole, width):
        differences[k] = left[k] - right[k]
    return _call_ddot(one.ddot, width, differences, differences)


@entry
def write_measures(
    training: int, scored: int, is_distance: bool, first: int, differences: Array, out: Array
) -> None:
    """Write the measure between each scored row and a few training rows, from `first` on."""
    one, other, spare = points_at(scored), points_at(training), start_of(differences)
    for i in range(out.shape[1]):
        for j in range(out.shape[0]):
            out[j, i] = measure(one, i, other, first + j, is_distance, spare)


@entry
def write_squares(address: int, out: Array) -> None:
    """Write each row's product with itself."""
    points = points_at(address)
    for i in range(len(out)):
        out[i] = product(points, i, points, i)


@inlined
def near_products(points: Any, i: int, width: int, out: Any) -> Any:
    """Return a pointer to row i's products with all rows. Those of sparse rows are exact."""
    if points.has_products:
        return at(points.products, i * width)
    if points.is_sparse:
        _sum_by_columns(points, i, width, out)
    else:
        _sum_by_tiles(points, i, width, out)
    return out


@inlined
def _sum_by_columns(points: Any, i: int, width: int, out: Any) -> None:
    rows, across = points.column_rows, points.across
    for j in range(width):
        out[j] = 0.0
    for k in range(points.starts[i], points.starts[i + 1]):
        value, column = points.values[k], points.columns[k]
        for cell in range(points.column_starts[column], points.column_starts[column + 1]):
            out[rows[cell]] += value * across[cell]


@inlined
def _sum_by_tiles(points: Any, i: int, width: int, out: Any) -> None:
    n_columns = points.n_columns
    row, tile = at(points.values, i * n_columns), points.across
    for first in range(0, width, TILE):
        a = b = c = d = repeated(0.0)
        for column in range(n_columns):
            value = row[column]
            a, b = a + load(tile, 0) * value, b + load(tile, LANES) * value
            c, d = c + load(tile, 2 * LANES) * value, d + load(tile, 3 * LANES) * value
            tile = at(tile, TILE)
        store(out, first, a)
        store(out, first + LANES, b)
        store(out, first + 2 * LANES, c)
        store(out, first + 3 * LANES, d)
