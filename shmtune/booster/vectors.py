"""Implements the screen's two inner loops in LLVM's portable vector operations.

Both work on one group of eight columns, whose histogram is [code][lane] of int64. A cell holds a
gradient sum in its upper half and a hessian sum in its lower, so one addition updates both.
"""

from __future__ import annotations

from collections.abc import Callable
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
N_TERMS = 8

_CELLS, _FLOATS = ir.VectorType(I64, LANES), ir.VectorType(F32, LANES)
_SHUFFLED = (0, 1, 4, 5, 2, 3, 6, 7)  # the order of lanes that AVX2 unpacks in one instruction


@intrinsic
def add_rows(
    _: Any, cells: Any, codes: Any, starts: Any, work: Any, n_rows: Any, mask: Any, upcoming: Any
) -> Any:
    """Add each row in `work` to one cell in every lane. `starts` has one entry for each lane.

    Meanwhile, fetch the same rows of the column that starts at `upcoming`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = [data_of(context, builder, signature, args, i) for i in range(4)]
        n_lanes = context.make_array(signature.args[2])(context, builder, args[2]).nitems
        addresses.append(element(builder, addresses[1], I8, args[6]))
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.shl(args[5], I64(4)), n_lanes), done)
        for kind in (I8, I16):
            for count in range(1, LANES + 1):
                case = builder.append_basic_block()
                switch.add_case(I64(((2**kind.width - 1) << 4) + count), case)
                builder.position_at_end(case)
                _emit_adding(builder, addresses, args[4], kind, count)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(cells, codes, starts, work, types.int64, types.int64, types.int64), emit


def _emit_adding(builder: Any, addresses: list[Any], n_rows: Any, kind: Any, n_lanes: int) -> None:
    cells, codes, starts, work, upcoming = addresses
    columns = [
        element(builder, codes, I8, builder.load(element(builder, starts, I64, I64(lane))))
        for lane in range(n_lanes)
    ]
    with cgutils.for_range(builder, n_rows) as loop:
        item = element(builder, work, I64, builder.shl(loop.index, I64(1)))
        offset, pair = (builder.load(element(builder, item, I64, I64(at))) for at in (0, 1))
        later = element(builder, upcoming, I8, offset)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), later, I32(0), I32(2), I32(1))
        for lane, column in enumerate(columns):
            address = element(builder, element(builder, column, I8, offset), kind, I64(0))
            code = builder.zext(builder.load(address, align=1), I64)
            cell = element(builder, element(builder, cells, _CELLS, code), I64, I64(lane))
            builder.store(builder.add(builder.load(cell), pair), cell)


class _Floats:
    """Eight float32, with operators that emit code."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, operation: Any, other: _Floats) -> _Floats:
        return _Floats(self.builder, operation(self.value, other.value, flags=["contract"]))

    def __add__(self, other: _Floats) -> _Floats:
        return self._apply(self.builder.fadd, other)

    def __sub__(self, other: _Floats) -> _Floats:
        return self._apply(self.builder.fsub, other)

    def __mul__(self, other: _Floats) -> _Floats:
        return self._apply(self.builder.fmul, other)

    def __truediv__(self, other: _Floats) -> _Floats:
        return self._apply(self.builder.fdiv, other)

    def __abs__(self) -> _Floats:
        return _Floats(self.builder, call(self.builder, "llvm.fabs.v8f32", _FLOATS, self.value))

    def _choose(self, test: str, other: _Floats) -> _Floats:
        wins = self.builder.fcmp_ordered(test, self.value, other.value)
        return _Floats(self.builder, self.builder.select(wins, self.value, other.value))

    def max(self, other: _Floats) -> _Floats:
        return self._choose(">", other)

    def min(self, other: _Floats) -> _Floats:
        return self._choose("<", other)

    def constant(self, value: float) -> _Floats:
        return _Floats(self.builder, ir.Constant(_FLOATS, [value] * LANES))

    def zero_unless(self, high: _Floats, low: _Floats) -> _Floats:
        keep = self.builder.fcmp_ordered(">=", high.value, low.value)
        return _Floats(self.builder, self.builder.select(keep, self.value, _FLOATS(None)))


_Formula = Callable[[_Floats, _Floats, list[_Floats]], _Floats]


def _plain_ceiling(g: _Floats, share: _Floats, terms: list[_Floats]) -> _Floats:
    """g²/a + (G − g)²/(1 − a) = G² + (g − G·a)²/(a·(1 − a)); this bounds the last term."""
    spread = share * (share.constant(1) - share) - terms[H_ERROR]
    excess = abs(g - terms[TOTAL_G] * share) + terms[G_ERROR]
    return (excess * excess / spread.max(terms[LEAST])).zero_unless(spread, terms[MAYBE_VALID])


def _penalised_ceiling(g: _Floats, share: _Floats, terms: list[_Floats]) -> _Floats:
    """Bounds both sides' gains under `reg_alpha`, which is in G_ERROR, and `max_delta_step`."""

    def gain(g: _Floats, share: _Floats) -> _Floats:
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


def _emit_scan(
    builder: Any, formula: _Formula, next_cells: Any, start: Any, height: Any, terms: Any, out: Any
) -> None:
    known = []
    for term in range(N_TERMS):
        value = builder.load(element(builder, terms, F32, I64(term)))
        first = builder.insert_element(_FLOATS(None), value, I32(0))
        known.append(_Floats(builder, _pick(builder, first, [0] * LANES)))
    running = cgutils.alloca_once_value(builder, start)
    best = cgutils.alloca_once_value(builder, _FLOATS(None))
    with cgutils.for_range(builder, height) as loop:
        sums = builder.add(builder.load(running), next_cells(loop.index))
        builder.store(sums, running)
        halves = builder.bitcast(sums, ir.VectorType(I32, 2 * LANES))
        h, g = (
            _Floats(
                builder,
                builder.sitofp(_pick(builder, halves, (2 * i + half for i in _SHUFFLED)), _FLOATS),
            )
            for half in (0, 1)
        )
        ceiling = formula(g, h * known[H_SCALE] + known[LAMBDA], known)
        builder.store(ceiling.max(_Floats(builder, builder.load(best))).value, best)
    target = element(builder, out, _FLOATS, I64(0))
    found = _Floats(builder, _pick(builder, builder.load(best), _SHUFFLED))
    builder.store(found.max(_Floats(builder, builder.load(target, align=4))).value, target, align=4)


def _scanner(reader: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Any:
    """A loop that raises `out[lane]` to the ceiling of each of the lane's prefixes.

    `reader` returns the sums to start from, and a function that gives the cells of each code.
    Moving memory in that function is free, since the loop waits on arithmetic.
    """

    def typed(
        _: Any, cells: Any, other: Any, height: Any, terms: Any, out: Any, penalised: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            at = [data_of(context, builder, signature, args, i) for i in (0, 1, 3, 4)]
            start, next_cells = reader(builder, at[0], at[1])
            with builder.if_else(args[5]) as branches:
                for branch, formula in zip(
                    branches, (_penalised_ceiling, _plain_ceiling), strict=True
                ):
                    with branch:
                        _emit_scan(builder, formula, next_cells, start, args[2], at[2], at[3])

        return types.void(cells, other, types.int64, terms, out, types.boolean), emit

    return intrinsic(typed)


def _load(builder: Any, cells: Any, code: Any) -> Any:
    return builder.load(element(builder, cells, _CELLS, code), align=8)


def _store(builder: Any, value: Any, cells: Any, code: Any) -> None:
    builder.store(value, element(builder, cells, _CELLS, code), align=8)


@_scanner
def scan(builder: Any, cells: Any, skip: Any) -> tuple[Any, Any]:
    """Leaves code 0 out of the sums, in lanes where `skip` is all ones."""
    skipped = builder.and_(_load(builder, cells, I64(0)), _load(builder, skip, I64(0)))
    return builder.sub(_CELLS(None), skipped), lambda code: _load(builder, cells, code)


@_scanner
def scan_and_move(builder: Any, cells: Any, target: Any) -> tuple[Any, Any]:
    """Copies the cells to `target`, then clears them. With one array for both, it only clears."""

    def next_cells(code: Any) -> Any:
        value = _load(builder, cells, code)
        _store(builder, value, target, code)
        _store(builder, _CELLS(None), cells, code)
        return value

    return _CELLS(None), next_cells


@_scanner
def subtract_and_scan(builder: Any, cells: Any, child: Any) -> tuple[Any, Any]:
    """Turns a parent's cells into those of its other child."""

    def next_cells(code: Any) -> Any:
        value = builder.sub(_load(builder, cells, code), _load(builder, child, code))
        _store(builder, value, cells, code)
        return value

    return _CELLS(None), next_cells
