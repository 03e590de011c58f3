"""Implements the screen's two inner loops in LLVM's portable vector operations.

Both work on one group of eight columns, whose histogram is [code][lane] of int64. A cell holds a
gradient sum in its upper half and a hessian sum in its lower, so one addition updates both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from shmtune.booster.instructions import F32, I8, I16, I32, I64, call, data_of, element
from shmtune.compiled.jit import intrinsic

LANES = 8

# Terms of the ceiling. Gradients are in the histogram's units, and hessians are shares of the
# node's hessian plus twice lambda.
H_SCALE, LAMBDA, TOTAL_G, G_ERROR, H_ERROR, LEAST, MAYBE_VALID, MAX_STEP = range(8)
# Terms of the limit on a side's rows, which only the scans in `leafwise` read.
FEWEST_ROWS, MOST_ROWS, ROWS_PER_UNIT, CELL_ERROR = range(8, 12)
N_TERMS = 12

CELLS, _FLOATS = ir.VectorType(I64, LANES), ir.VectorType(F32, LANES)
_SHUFFLED = (0, 1, 4, 5, 2, 3, 6, 7)  # the order of lanes that AVX2 unpacks in one instruction


@intrinsic
def add_listed_rows(
    _: Any, cells: Any, codes: Any, starts: Any, rows: Any, packed: Any, mask: Any
) -> Any:
    """Add `packed[row]` for each of the rows to one cell in every lane, whose codes are adjacent.

    With few groups of lanes, that is sooner than to line the rows up for `add_rows`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        listed, pairs = (data_of(context, builder, signature, args, i) for i in (3, 4))
        n_rows = context.make_array(signature.args[3])(context, builder, args[3]).nitems

        def read(index: Any, kind: Any) -> tuple[Any, Any]:
            row = builder.zext(builder.load(element(builder, listed, I32, index)), I64)
            pair = builder.load(element(builder, pairs, I64, row))
            return builder.mul(row, I64(kind.width // 8)), pair

        _emit_cases(context, builder, signature, args, n_rows, read)

    return types.void(cells, codes, starts, rows, packed, types.int64), emit


@intrinsic
def add_rows(
    _: Any, cells: Any, codes: Any, starts: Any, work: Any, n_rows: Any, mask: Any, upcoming: Any
) -> Any:
    """Add each row in `work` to one cell in every lane. `starts` has one entry for each lane.

    Meanwhile, fetch the same rows of the column that starts at `upcoming`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        codes, work = (data_of(context, builder, signature, args, i) for i in (1, 3))
        upcoming = element(builder, codes, I8, args[6])

        def read(index: Any, _: Any) -> tuple[Any, Any]:
            item = element(builder, work, I64, builder.shl(index, I64(1)))
            offset, pair = (builder.load(element(builder, item, I64, I64(at))) for at in (0, 1))
            later = element(builder, upcoming, I8, offset)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), later, I32(0), I32(2), I32(1))
            return offset, pair

        _emit_cases(context, builder, signature, args, args[4], read)

    return types.void(cells, codes, starts, work, types.int64, types.int64, types.int64), emit


def _emit_cases(
    context: Any, builder: Any, signature: Any, args: Any, n_rows: Any, read: Any
) -> None:
    """Emit a loop for each width of code and number of lanes. `read` gives a row's two numbers."""
    addresses = [data_of(context, builder, signature, args, i) for i in range(3)]
    n_lanes = context.make_array(signature.args[2])(context, builder, args[2]).nitems
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.shl(args[5], I64(4)), n_lanes), done)
    for kind in (I8, I16):
        for count in range(1, LANES + 1):
            case = builder.append_basic_block()
            switch.add_case(I64(((2**kind.width - 1) << 4) + count), case)
            builder.position_at_end(case)
            _emit_adding(builder, addresses, n_rows, read, kind, count)
            builder.branch(done)
    builder.position_at_end(done)


def _emit_adding(
    builder: Any, addresses: list[Any], n_rows: Any, read: Any, kind: Any, n_lanes: int
) -> None:
    cells, codes, starts = addresses
    columns = [
        element(builder, codes, I8, builder.load(element(builder, starts, I64, I64(lane))))
        for lane in range(n_lanes)
    ]
    with cgutils.for_range(builder, n_rows) as loop:
        offset, pair = read(loop.index, kind)
        for lane, column in enumerate(columns):
            address = element(builder, element(builder, column, I8, offset), kind, I64(0))
            code = builder.zext(builder.load(address, align=1), I64)
            cell = element(builder, element(builder, cells, CELLS, code), I64, I64(lane))
            builder.store(builder.add(builder.load(cell), pair), cell)


class Floats8:
    """Eight float32, with operators that emit code."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, operation: Any, other: Floats8) -> Floats8:
        return Floats8(self.builder, operation(self.value, other.value, flags=["contract"]))

    def __add__(self, other: Floats8) -> Floats8:
        return self._apply(self.builder.fadd, other)

    def __sub__(self, other: Floats8) -> Floats8:
        return self._apply(self.builder.fsub, other)

    def __mul__(self, other: Floats8) -> Floats8:
        return self._apply(self.builder.fmul, other)

    def __truediv__(self, other: Floats8) -> Floats8:
        return self._apply(self.builder.fdiv, other)

    def __abs__(self) -> Floats8:
        return Floats8(self.builder, call(self.builder, "llvm.fabs.v8f32", _FLOATS, self.value))

    def _choose(self, test: str, other: Floats8) -> Floats8:
        wins = self.builder.fcmp_ordered(test, self.value, other.value)
        return Floats8(self.builder, self.builder.select(wins, self.value, other.value))

    def max(self, other: Floats8) -> Floats8:
        return self._choose(">", other)

    def min(self, other: Floats8) -> Floats8:
        return self._choose("<", other)

    def add_product(self, first: Floats8, second: Floats8) -> Floats8:
        """Add a product, in one rounding where the CPU can."""
        operands = first.value, second.value, self.value
        return Floats8(self.builder, call(self.builder, "llvm.fmuladd.v8f32", _FLOATS, *operands))

    def constant(self, value: float) -> Floats8:
        return Floats8(self.builder, ir.Constant(_FLOATS, [value] * LANES))

    def zero_unless(self, high: Floats8, low: Floats8) -> Floats8:
        keep = self.builder.fcmp_ordered(">=", high.value, low.value)
        return Floats8(self.builder, self.builder.select(keep, self.value, _FLOATS(None)))


Formula = Callable[[Floats8, Floats8, list[Floats8]], Floats8]
# Given the builder, a formula and its terms, returns a function from the running sums and the
# latest cells to their ceilings.
Unpacking = Callable[[Any, Formula, list[Floats8]], Callable[[Any, Any], Floats8]]
# Given the builder, two addresses and the height, returns the sums to start from and a function
# that gives the cells of each step. Moving memory there is free, as the loop waits on arithmetic.
Reader = Callable[[Any, Any, Any, Any], tuple[Any, Callable[[Any], Any]]]


def plain_ceiling(g: Floats8, share: Floats8, terms: list[Floats8]) -> Floats8:
    """g²/a + (G − g)²/(1 − a) = G² + (g − G·a)²/(a·(1 − a)); this bounds the last term."""
    spread = share * (share.constant(1) - share) - terms[H_ERROR]
    excess = abs(g - terms[TOTAL_G] * share) + terms[G_ERROR]
    return (excess * excess / spread.max(terms[LEAST])).zero_unless(spread, terms[MAYBE_VALID])


def penalised_ceiling(g: Floats8, share: Floats8, terms: list[Floats8]) -> Floats8:
    """Bounds both sides' gains under `reg_alpha`, which is in G_ERROR, and `max_delta_step`."""

    def gain(g: Floats8, share: Floats8) -> Floats8:
        pull = (abs(g) + terms[G_ERROR]).max(g.constant(0))
        mass = (share - terms[H_ERROR]).max(terms[LEAST])
        step = (pull / mass).min(terms[MAX_STEP])
        return step * (pull + pull - mass * step)

    rest = share.constant(1) - share
    both = gain(g, share) + gain(terms[TOTAL_G] - g, rest)
    return both.zero_unless(share.min(rest), terms[MAYBE_VALID])


def _pick(builder: Any, vector: Any, positions: Any) -> Any:
    picks = ir.Constant(ir.VectorType(I32, LANES), list(positions))
    return builder.shuffle_vector(vector, vector, picks)


def half_of(builder: Any, cells: Any, upper: bool) -> Any:
    """Return the upper or the lower 32 bits of each cell, in the order that scans work in."""
    halves = builder.bitcast(cells, ir.VectorType(I32, 2 * LANES))
    return _pick(builder, halves, (2 * i + upper for i in _SHUFFLED))


def as_floats(builder: Any, integers: Any) -> Floats8:
    """Convert eight int32."""
    return Floats8(builder, builder.sitofp(integers, _FLOATS))


def in_halves(
    builder: Any, formula: Formula, terms: list[Floats8]
) -> Callable[[Any, Any], Floats8]:
    """Unpack sums that hold the gradient in their upper half and the hessian in their lower."""

    def ceiling(sums: Any, _: Any) -> Floats8:
        h, g = (as_floats(builder, half_of(builder, sums, upper)) for upper in (False, True))
        return formula(g, h * terms[H_SCALE] + terms[LAMBDA], terms)

    return ceiling


def _emit_scan(
    builder: Any, variant: tuple[Unpacking, Formula], read: Any, height: Any, terms: Any, out: Any
) -> None:
    known = []
    for term in range(N_TERMS):
        value = builder.load(element(builder, terms, F32, I64(term)))
        first = builder.insert_element(_FLOATS(None), value, I32(0))
        known.append(Floats8(builder, _pick(builder, first, [0] * LANES)))
    (unpacking, formula), (start, next_cells) = variant, read
    ceiling_of = unpacking(builder, formula, known)
    running = cgutils.alloca_once_value(builder, start)
    best = cgutils.alloca_once_value(builder, _FLOATS(None))
    with cgutils.for_range(builder, height) as loop:
        cells = next_cells(loop.index)
        sums = builder.add(builder.load(running), cells)
        builder.store(sums, running)
        ceiling = ceiling_of(sums, cells)
        builder.store(ceiling.max(Floats8(builder, builder.load(best))).value, best)
    target = element(builder, out, _FLOATS, I64(0))
    found = Floats8(builder, _pick(builder, builder.load(best), _SHUFFLED))
    builder.store(found.max(Floats8(builder, builder.load(target, align=4))).value, target, align=4)


def scanner(reader: Reader, variants: Sequence[tuple[Unpacking, Formula]]) -> Any:
    """Make a loop that raises `out[lane]` to the ceiling of each of the lane's prefixes.

    The loop's last argument is the position of the variant that it follows.
    """

    def typed(
        _: Any, cells: Any, other: Any, height: Any, terms: Any, out: Any, variant: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            at = [data_of(context, builder, signature, args, i) for i in (0, 1, 3, 4)]
            read, done = reader(builder, at[0], at[1], args[2]), builder.append_basic_block()
            switch = builder.switch(args[5], done)
            for position, each in enumerate(variants):
                case = builder.append_basic_block()
                switch.add_case(I64(position), case)
                builder.position_at_end(case)
                _emit_scan(builder, each, read, args[2], at[2], at[3])
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(cells, other, types.int64, terms, out, types.int64), emit

    return intrinsic(typed)


def load_cells(builder: Any, cells: Any, code: Any) -> Any:
    """Load one code's cell in every lane."""
    return builder.load(element(builder, cells, CELLS, code), align=8)


def _store(builder: Any, value: Any, cells: Any, code: Any) -> None:
    builder.store(value, element(builder, cells, CELLS, code), align=8)


def _skipping(builder: Any, cells: Any, skip: Any, _: Any) -> tuple[Any, Any]:
    """Leave code 0 out of the sums, in lanes where `skip` is all ones."""
    skipped = builder.and_(load_cells(builder, cells, I64(0)), load_cells(builder, skip, I64(0)))
    return builder.sub(CELLS(None), skipped), lambda code: load_cells(builder, cells, code)


def moving(builder: Any, cells: Any, target: Any, _: Any) -> tuple[Any, Any]:
    """Copy the cells to `target`, then clear them. With one array for both, only clear them."""

    def next_cells(code: Any) -> Any:
        value = load_cells(builder, cells, code)
        _store(builder, value, target, code)
        _store(builder, CELLS(None), cells, code)
        return value

    return CELLS(None), next_cells


def subtracting(builder: Any, cells: Any, child: Any, _: Any) -> tuple[Any, Any]:
    """Turn a parent's cells into those of its other child."""

    def next_cells(code: Any) -> Any:
        value = builder.sub(load_cells(builder, cells, code), load_cells(builder, child, code))
        _store(builder, value, cells, code)
        return value

    return CELLS(None), next_cells


UNCOUNTED = (in_halves, plain_ceiling), (in_halves, penalised_ceiling)
scan = scanner(_skipping, UNCOUNTED)
scan_and_move = scanner(moving, UNCOUNTED)
subtract_and_scan = scanner(subtracting, UNCOUNTED)
