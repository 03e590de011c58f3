"""Adds rows to the float64 histograms of several columns at once, in LLVM's terms.

An addition to a cell waits for the one before it. The other columns' additions fill that time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from shmtune.booster.instructions import F32, F64, I8, I32, I64, call, data_of, element
from shmtune.booster.leafwise.layout import SPARE_CELLS
from shmtune.compiled.jit import intrinsic

TOGETHER = 8  # columns at most
_AHEAD = 12  # rows; their entries are fetched this early, and where those lie twice as early


@intrinsic
def add_to_columns(
    _: Any, cells: Any, codes: Any, pairs: Any, rows: Any, batch: Any, stride: Any, width: Any
) -> Any:
    """Add each row's pair, and a count if cells are four wide, to one cell for each column.

    `batch` is [column][where its codes start, its first cell]. Codes are one byte each.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = [data_of(context, builder, signature, args, i) for i in range(5)]
        n_rows, n_numbers = (
            context.make_array(signature.args[i])(context, builder, args[i]).nitems for i in (3, 4)
        )
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.shl(n_numbers, I64(3)), args[6]), done)
        for cell_width in (2, 4):
            for n_columns in range(1, TOGETHER + 1):
                case = builder.append_basic_block()
                switch.add_case(I64(16 * n_columns + cell_width), case)
                builder.position_at_end(case)
                _emit_adding(builder, addresses, n_rows, args[5], n_columns, cell_width)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(cells, codes, pairs, rows, batch, types.int64, types.int64), emit


def _emit_adding(
    builder: Any, addresses: list[Any], n_rows: Any, stride: Any, n_columns: int, width: int
) -> None:
    cells, codes, pairs, rows, batch = addresses
    wide, narrow, columns = ir.VectorType(F64, width), ir.VectorType(F32, 2), []
    for column in range(n_columns):
        start, first = (
            builder.load(element(builder, batch, I64, I64(2 * column + i))) for i in (0, 1)
        )
        columns.append((element(builder, codes, I8, start), element(builder, cells, wide, first)))
    with cgutils.for_range(builder, n_rows) as loop:
        row = builder.zext(builder.load(element(builder, rows, I32, loop.index)), I64)
        pair = builder.load(element(builder, pairs, narrow, row), align=4)
        order = ir.Constant(ir.VectorType(I32, width), list(range(width)))
        terms = builder.fpext(builder.shuffle_vector(pair, narrow([1.0, 0.0]), order), wide)
        offset = builder.mul(row, stride)
        found = [builder.load(element(builder, own, I8, offset)) for own, _ in columns]
        for code, (_, own) in zip(found, columns, strict=True):
            cell = element(builder, own, wide, builder.zext(code, I64))
            builder.store(builder.fadd(builder.load(cell, align=8), terms), cell, align=8)


@intrinsic
def add_entries(_: Any, cells: Any, rows: Any, pairs: Any, starts: Any, entries: Any) -> Any:
    """Add each row's pair to the cells that its entries name, which come in runs."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cells, rows, pairs, starts, entries = (
            data_of(context, builder, signature, args, i) for i in range(5)
        )
        n_rows = context.make_array(signature.args[1])(context, builder, args[1]).nitems
        wide, narrow = ir.VectorType(F64, 2), ir.VectorType(F32, 2)

        def read(array: Any, at: Any, offset: int = 0) -> Any:
            address = element(builder, array, I32, builder.add(at, I64(offset)))
            return builder.zext(builder.load(address), I64)

        with cgutils.for_range(builder, n_rows) as loop:
            last = builder.sub(n_rows, I64(1))
            soon, later = (
                read(rows, call(builder, "llvm.smin.i64", I64, builder.add(loop.index, step), last))
                for step in (I64(_AHEAD), I64(2 * _AHEAD))
            )
            wanted = (
                (starts, I32, later),
                (pairs, narrow, later),
                (entries, I32, read(starts, soon)),
            )
            for place in wanted:
                address = element(builder, element(builder, *place), I8, I64(0))
                call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))
            row = read(rows, loop.index)
            pair = builder.fpext(builder.load(element(builder, pairs, narrow, row), align=4), wide)
            runs = read(starts, row), read(starts, row, 1), I64(SPARE_CELLS)
            with cgutils.for_range_slice(builder, *runs) as (at, _):
                for found in [read(entries, at, step) for step in range(SPARE_CELLS)]:
                    cell = element(builder, cells, wide, found)
                    builder.store(builder.fadd(builder.load(cell, align=8), pair), cell, align=8)

    return types.void(cells, rows, pairs, starts, entries), emit
