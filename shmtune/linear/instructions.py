"""Gives the kernels the machine operations that Numba does not offer.

Kernels call them without the first argument.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic

I32 = ir.IntType(32)


def _pointer(context: Any, builder: Any, array: Any, address: Any) -> Any:
    return builder.inttoptr(address, context.get_data_type(array.dtype).as_pointer())


@intrinsic
def address_of(_: Any, array: Any, index: Any) -> Any:
    """Return the address of `array[index]`.

    Unlike a choice of array, a choice of address needs no branch.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        width = args[1].type(context.get_abi_sizeof(context.get_data_type(array.dtype)))
        return builder.add(builder.ptrtoint(data, args[1].type), builder.mul(args[1], width))

    return types.int64(array, types.int64), emit


@intrinsic
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes if condition else no` with no branch, for an unpredictable condition."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return yes(types.boolean, yes, yes), emit


@intrinsic
def load(_: Any, like: Any, address: Any) -> Any:
    """Return the value at `address`, of the type in `like`.

    The load is atomic, so a race gives a stale value but never a torn one.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, like, args[1])
        return builder.load_atomic(pointer, "unordered", like.dtype.bitwidth // 8)

    return like.dtype(like, types.int64), emit


@intrinsic
def store(_: Any, like: Any, address: Any, value: Any) -> Any:
    """Write the value at `address` atomically, so that no reader sees half of it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, like, args[1])
        builder.store_atomic(args[2], pointer, "unordered", like.dtype.bitwidth // 8)

    return types.void(like, types.int64, like.dtype), emit


@intrinsic
def fetch_add(_: Any, like: Any, address: Any, delta: Any) -> Any:
    """Add in one step, and return the value before. Relaxed: a value publishes no other memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operation = "fadd" if isinstance(like.dtype, types.Float) else "add"
        pointer = _pointer(context, builder, like, args[1])
        return builder.atomic_rmw(operation, pointer, args[2], "monotonic")

    return like.dtype(like, types.int64, like.dtype), emit


@intrinsic
def prefetch(_: Any, address: Any, to_write: Any) -> Any:
    """Start to fetch a cache line. It never faults. `to_write` is a literal."""
    if not isinstance(to_write, types.BooleanLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(int(to_write.literal_value)), I32(3), I32(1)])

    return types.void(types.int64, to_write), emit
