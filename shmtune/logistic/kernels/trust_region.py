"""Makes the passes over the rows that liblinear's trust-region solver needs for an L2 penalty."""

import math
from typing import Any

from shmtune.compiled.jit import entry_with_short_loops, inlined
from shmtune.logistic.kernels.records import ROWS
from shmtune.trees.kernels.pointers import pointer_to, start_of

_as_rows = pointer_to(ROWS)


@entry_with_short_loops
def measure_loss(address: int, weights: Any) -> float:
    """Return the penalised loss, and keep each row's margin for `add_gradient`."""
    rows, loss = _as_rows(address), 0.0
    for weight in weights:
        loss += weight * weight
    loss /= 2
    for row in range(rows.n_rows):
        rows.margins[row] = rows.signs[row] * _dot(rows, row, start_of(weights))
    for row in range(rows.n_rows):
        margin = rows.margins[row]
        loss += rows.costs[row] * (max(-margin, 0.0) + math.log(1 + math.exp(-abs(margin))))
    return loss


@entry_with_short_loops
def add_gradient(address: int, out: Any) -> None:
    """Add the gradient of the loss that was last measured, without its penalty."""
    rows = _as_rows(address)
    for row in range(rows.n_rows):
        right = 1 / (1 + math.exp(-rows.margins[row]))
        rows.curvatures[row] = rows.costs[row] * (right * (1 - right))
        _add(rows, row, rows.costs[row] * (right - 1) * rows.signs[row], start_of(out))


@entry_with_short_loops
def add_hessian_product(address: int, direction: Any, out: Any) -> None:
    """Add the product of a direction and the Hessian where the last gradient was taken."""
    rows = _as_rows(address)
    for row in range(rows.n_rows):
        rows.margins[row] = rows.curvatures[row] * _dot(rows, row, start_of(direction))
    for row in range(rows.n_rows):
        _add(rows, row, rows.margins[row], start_of(out))


@inlined
def _dot(rows: Any, row: int, vector: Any) -> float:
    columns, values, total = rows.columns, rows.values, 0.0
    for cell in range(rows.starts[row], rows.starts[row + 1]):
        total += vector[columns[cell]] * values[cell]
    return total


@inlined
def _add(rows: Any, row: int, factor: float, out: Any) -> None:
    columns, values = rows.columns, rows.values
    for cell in range(rows.starts[row], rows.starts[row + 1]):
        out[columns[cell]] += factor * values[cell]
