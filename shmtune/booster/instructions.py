"""Gives the booster's kernels the machine operations that Numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from shmtune.compiled.jit import intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def data_of(context: Any, builder: Any, signature: Any, args: Any, position: int) -> Any:
    """Return the address of an array argument's first element."""
    return context.make_array(signature.args[position])(context, builder, args[position]).data


def element(builder: Any, address: Any, kind: Any, index: Any) -> Any:
    """Return the address of element `index`, taking the memory at `address` to hold that kind."""
    return builder.gep(builder.bitcast(address, kind.as_pointer()), [index], source_etype=kind)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call of the named LLVM intrinsic or C function, declaring it if need be."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_code(_: Any, codes: Any, offset: Any) -> Any:
    """Load the two bytes at `codes[offset]`. A mask spares a second compile for wide codes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element(builder, data_of(context, builder, signature, args, 0), I8, args[1])
        return builder.zext(builder.load(element(builder, address, I16, I64(0)), align=1), I64)

    return types.int64(codes, types.int64), emit


@intrinsic
def add_pair(_: Any, cells: Any, cell: Any, pairs: Any, row: Any) -> Any:
    """Add the two float32 of `pairs[row]` to the two float64 of `cells[cell]`, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide, narrow = ir.VectorType(F64, 2), ir.VectorType(F32, 2)
        target = element(builder, data_of(context, builder, signature, args, 0), wide, args[1])
        source = element(builder, data_of(context, builder, signature, args, 2), narrow, args[3])
        pair = builder.fpext(builder.load(source, align=4), wide)
        builder.store(builder.fadd(builder.load(target, align=8), pair), target, align=8)

    return types.void(cells, types.int64, pairs, types.int64), emit


@intrinsic
def add_pair_and_one(_: Any, cells: Any, cell: Any, pairs: Any, row: Any) -> Any:
    """Add the two float32 of `pairs[row]`, a one and a zero to the four float64 of a cell."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide, narrow = ir.VectorType(F64, 4), ir.VectorType(F32, 2)
        target = element(builder, data_of(context, builder, signature, args, 0), wide, args[1])
        source = element(builder, data_of(context, builder, signature, args, 2), narrow, args[3])
        order = ir.Constant(ir.VectorType(I32, 4), [0, 1, 2, 3])
        terms = builder.shuffle_vector(builder.load(source, align=4), narrow([1.0, 0.0]), order)
        total = builder.fadd(builder.load(target, align=8), builder.fpext(terms, wide))
        builder.store(total, target, align=8)

    return types.void(cells, types.int64, pairs, types.int64), emit


def _arrangements() -> list[int]:
    """For each set of 8 flags: the flagged positions ascending, then the others descending."""
    order = []
    for flags in range(256):
        order += [i for i in range(8) if flags >> i & 1]
        order += [i for i in range(7, -1, -1) if not flags >> i & 1]
    return order


def _arrange_eight(context: Any, builder: Any, signature: Any, args: Any, *targets: Any) -> Any:
    eight, packed = ir.VectorType(I32, 8), ir.VectorType(I8, 8)
    table = context.insert_unique_const(
        builder.module, "arrangements", cgutils.make_bytearray(bytes(_arrangements()))
    )
    order = builder.zext(builder.load(element(builder, table, packed, args[2]), align=1), eight)
    source = element(builder, data_of(context, builder, signature, args, 0), I32, args[1])
    given, arranged = builder.load(element(builder, source, eight, I64(0)), align=4), eight(None)
    for lane in map(I32, range(8)):  # LLVM finds the one instruction that does this
        row = builder.extract_element(given, builder.extract_element(order, lane))
        arranged = builder.insert_element(arranged, row, lane)
    for position in targets:
        target = element(builder, data_of(context, builder, signature, args, 3), I32, position)
        builder.store(arranged, element(builder, target, eight, I64(0)), align=4)
    return builder.ctpop(args[2])


@intrinsic
def spread_eight(_: Any, rows: Any, at: Any, flags: Any, out: Any, front: Any, back: Any) -> Any:
    """Of 8 rows, write the flagged from `out[front]` on and the others just before `out[back]`.

    Returns how many were flagged. Both stores are 8 rows long, so they must be that far apart.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        behind = builder.sub(args[5], I64(8))
        return _arrange_eight(context, builder, signature, args, args[4], behind)

    return types.int64(rows, types.int64, types.int64, out, types.int64, types.int64), emit


@intrinsic
def keep_eight(_: Any, rows: Any, at: Any, flags: Any, out: Any, front: Any) -> Any:
    """Of 8 rows, write the flagged from `out[front]` on, in order, and return their number.

    The store is 8 rows long.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _arrange_eight(context, builder, signature, args, args[4])

    return types.int64(rows, types.int64, types.int64, out, types.int64), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set. `bits` must not be 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def barrier(_: Any, counter: Any, goal: Any) -> Any:
    """Add one to `counter[0]`, and wait until other threads have brought it to `goal`.

    Release on arrival and acquire on leaving let each see what all wrote before they came.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = data_of(context, builder, signature, args, 0)
        builder.atomic_rmw("add", address, I64(1), "release")
        look, wait, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(look)
        builder.position_at_end(look)
        arrived = builder.load_atomic(address, "acquire", 8)
        builder.cbranch(builder.icmp_signed(">=", arrived, args[1]), done, wait)
        builder.position_at_end(wait)
        call(builder, "sched_yield", I32)
        builder.branch(look)
        builder.position_at_end(done)

    return types.void(counter, types.int64), emit
