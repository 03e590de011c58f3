"""Decides which rows an epoch visits, how often, and with what weight."""

import math
from typing import NamedTuple, Self

import numpy as np

from shmtune.linear.records import VISIT, Vector
from shmtune.linear.scan import Matrix

_FEW = 1 << 16  # visits: an epoch of this length is too quick to be worth shortening


class RowTotals(NamedTuple):
    """Holds sums over all the rows that a model has learnt from.

    All but `rows` are weighted. Pickled models store the fields by name, as `_tally`.
    """

    rows: int = 0
    weight: float = 0.0
    squares: float = 0.0
    nonzeros: float = 0.0
    targets: float = 0.0
    target_squares: float = 0.0

    def plus(self, rows: Vector, y: Vector, weights: Vector) -> Self:
        columns = (1.0, rows["squares"], rows["nonzeros"], y, y * y)
        sums = [float(np.sum(weights * column)) for column in columns]
        more = [old + new for old, new in zip(self[1:], sums, strict=True)]
        return type(self)(self.rows + len(y), *more)


def as_given(weights: Vector) -> tuple[Vector, Vector]:
    """Return the row and weight of each visit: every weighted row once, in the given order."""
    chosen = np.flatnonzero(weights)
    return chosen, weights[chosen]


def by_content(digests: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """Return visits that depend on what the rows hold, and not on their order.

    Equal rows are pooled, and a heavy one is then visited often rather than with a long step. So
    a weight of 3 gives the very model that three copies of the row do.
    """
    counted = np.flatnonzero(weights)
    order = counted[np.argsort(digests[counted])]
    ranked = digests[order]
    firsts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    pooled = np.add.reduceat(weights[order], firsts)
    total, distinct = pooled.sum(), len(firsts)
    unit = max(min(1.0, total / distinct), total / max(_FEW, 2 * distinct))  # weight of one visit
    counts = np.maximum(1, np.rint(pooled / unit)).astype(np.int64)
    return np.repeat(order[firsts], counts), np.repeat(pooled / counts, counts)


def lay_out(matrix: Matrix, chosen: Vector, y: Vector, weights: Vector) -> Vector:
    """Return a record for each visit, with all that a step needs to know of its row."""
    visits = np.empty(len(chosen), VISIT)
    visits["start"], visits["stop"] = matrix.indptr[chosen], matrix.indptr[1:][chosen]
    visits["target"], visits["weight"] = y, weights
    return visits


def draw_order(n: int, random: np.random.Generator) -> tuple[int, int]:
    """Return an offset and a stride that reach each of `n` visits once.

    That shuffles the rows with no serial pass over them.
    """
    while math.gcd(stride := int(random.integers(1, min(max(n, 2), 2**30))), n) != 1:
        continue
    return int(random.integers(n)), stride
