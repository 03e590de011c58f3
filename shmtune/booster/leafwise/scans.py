"""Extends the screen's vector scans by the least number of rows that a side may have.

Without that limit, one outlier at the end of a column would give it a ceiling that it cannot reach.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from shmtune.booster import vectors
from shmtune.booster.instructions import I8, I32, I64
from shmtune.booster.leafwise.state import COUNT_BITS, H_BITS
from shmtune.booster.vectors import (
    CELL_ERROR,
    CELLS,
    FEWEST_ROWS,
    H_SCALE,
    LAMBDA,
    LANES,
    MOST_ROWS,
    ROWS_PER_UNIT,
    Floats8,
    Formula,
    as_floats,
    half_of,
    load_cells,
)

ROUNDER = 1.5 * 2**23  # float32 near this are whole numbers, so what is added to it is rounded


def _estimated(
    builder: Any, formula: Formula, terms: list[Floats8]
) -> Callable[[Any, Any], Floats8]:
    """Each cell's hessian is rounded to rows, once as high as it may be and once as low."""
    unlimited = vectors.in_halves(builder, formula, terms)
    start = terms[0].constant(ROUNDER).value
    most, fewest = (cgutils.alloca_once_value(builder, start) for _ in range(2))

    def ceiling(sums: Any, cells: Any) -> Floats8:
        h, counts = as_floats(builder, half_of(builder, cells, upper=False)), []
        for total, term in ((most, h + terms[CELL_ERROR]), (fewest, h - terms[CELL_ERROR])):
            so_far = Floats8(builder, builder.load(total))
            counts.append(so_far.add_product(term, terms[ROWS_PER_UNIT]))
            builder.store(counts[-1].value, total)
        found = unlimited(sums, cells).zero_unless(counts[0], terms[FEWEST_ROWS])
        return found.zero_unless(terms[MOST_ROWS], counts[1])

    return ceiling


def _counted(builder: Any, formula: Formula, terms: list[Floats8]) -> Callable[[Any, Any], Floats8]:
    """A cell holds the count in its lowest bits, then the hessian, then the gradient.

    In a small node most codes leave a side too few rows in every lane, and skip the formula.
    """

    def each(value: int) -> Any:
        return ir.Constant(ir.VectorType(I32, LANES), [value] * LANES)

    half, up, down = (terms[0].constant(value) for value in (0.5, 2.0**100, -(2.0**100)))
    below, above = (terms[FEWEST_ROWS] - half) * down, (terms[MOST_ROWS] + half) * up

    def ceiling(sums: Any, _: Any) -> Floats8:
        low, high = (half_of(builder, sums, upper) for upper in (False, True))
        count = as_floats(builder, builder.and_(low, each(2**COUNT_BITS - 1)))
        # This overflows to plus infinity where the count is valid, and else to minus infinity.
        gate = below.add_product(count, up) * above.add_product(count, down)
        invalid = builder.icmp_signed("<", builder.bitcast(gate.value, each(0).type), each(0))
        result = cgutils.alloca_once_value(builder, gate.value)
        with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(invalid, I8), I8(255))):
            g = as_floats(builder, builder.ashr(high, each(COUNT_BITS + H_BITS - 32)))
            joined = builder.or_(
                builder.shl(high, each(32 - COUNT_BITS)), builder.lshr(low, each(COUNT_BITS))
            )
            h = as_floats(builder, builder.and_(joined, each(2**H_BITS - 1)))
            found = formula(g, h * terms[H_SCALE] + terms[LAMBDA], terms)
            builder.store(found.min(gate).value, result)
        return Floats8(builder, builder.load(result))

    return ceiling


def _without_missing(builder: Any, cells: Any, masks: Any, _: Any) -> tuple[Any, Any]:
    """Read code 0 as empty in the lanes whose mask is all ones."""
    missing = load_cells(builder, masks, I64(0))

    def next_cells(code: Any) -> Any:
        hidden = builder.select(builder.icmp_signed("==", code, I64(0)), missing, CELLS(None))
        return builder.and_(load_cells(builder, cells, code), builder.not_(hidden))

    return CELLS(None), next_cells


def _downwards(builder: Any, cells: Any, masks: Any, height: Any) -> tuple[Any, Any]:
    """Read the lanes whose mask is all ones from their highest code down."""
    wanted, top = load_cells(builder, masks, I64(0)), builder.sub(height, I64(1))

    def next_cells(step: Any) -> Any:
        return builder.and_(load_cells(builder, cells, builder.sub(top, step)), wanted)

    return CELLS(None), next_cells


# A variant's position is twice the way of counting, plus one if the formula is the penalised one.
_VARIANTS = [
    (unpacking, formula)
    for unpacking in (vectors.in_halves, _estimated, _counted)
    for formula in (vectors.plain_ceiling, vectors.penalised_ceiling)
]
scan_and_move = vectors.scanner(vectors.moving, _VARIANTS)
subtract_and_scan = vectors.scanner(vectors.subtracting, _VARIANTS)
scan_without_missing = vectors.scanner(_without_missing, _VARIANTS)
scan_downwards = vectors.scanner(_downwards, _VARIANTS[:4])
