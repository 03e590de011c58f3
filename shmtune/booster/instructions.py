"""Single operations that Numba has no words for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def data_of(context: Any, builder: Any, signature: Any, args: Any, position: int) -> Any:
    """The address of an array argument's first element."""
    return context.make_array(signature.args[position])(context, builder, args[position]).data


def element(builder: Any, address: Any, kind: Any, index: Any) -> Any:
    """The address of element `index`, taking the memory at `address` to hold that kind."""
    return builder.gep(builder.bitcast(address, kind.as_pointer()), [index], source_etype=kind)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_code(_: Any, codes: Any, offset: Any) -> Any:
    """The two bytes at `codes[offset]`. Masking them spares a second compile for wide codes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element(builder, data_of(context, builder, signature, args, 0), I8, args[1])
        return builder.zext(builder.load(element(builder, address, I16, I64(0)), align=1), I64)

    return types.int64(codes, types.int64), emit


@intrinsic
def add_pair(_: Any, cells: Any, cell: Any, pairs: Any, row: Any) -> Any:
    """`cells[cell] += pairs[row]`, from two float32 to two float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide, narrow = ir.VectorType(F64, 2), ir.VectorType(F32, 2)
        target = element(builder, data_of(context, builder, signature, args, 0), wide, args[1])
        source = element(builder, data_of(context, builder, signature, args, 2), narrow, args[3])
        pair = builder.fpext(builder.load(source, align=4), wide)
        builder.store(builder.fadd(builder.load(target, align=8), pair), target, align=8)

    return types.void(cells, types.int64, pairs, types.int64), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def meet(_: Any, counter: Any, goal: Any) -> Any:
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
