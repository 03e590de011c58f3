"""Gives kernels vectors of eight numbers or flags, with C's operators and its rules of promotion.

A float32 that meets a float64 becomes one, and an integer takes the type of the vector that it
meets. So one kernel serves both precisions, and rounds as the same lines of C would.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import imputils
from numba.core.typing import templates
from numba.extending import models, register_model

from shmtune.booster.instructions import F32, F64, I8, I32, I64, call, element
from shmtune.compiled.jit import intrinsic

LANES = 8


class Lanes(types.Type):
    """The type of eight floats with this many bits each, or of eight flags for one bit."""

    def __init__(self, bitwidth: int) -> None:
        super().__init__(f"Lanes{bitwidth}")
        self.bitwidth = bitwidth

    @property
    def vector(self) -> Any:
        return ir.VectorType({1: ir.IntType(1), 32: F32, 64: F64}[self.bitwidth], LANES)


FLAGS, DOUBLES = Lanes(1), Lanes(64)
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def spread(builder: Any, value: Any) -> Any:
    """Emit a vector with one value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, LANES)(None))


def call_on_lanes(builder: Any, name: str, *args: Any) -> Any:
    """Emit a call of one of LLVM's functions of floats."""
    kind = args[0].type
    return call(builder, f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}", kind, *args)


def _convert(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    if not isinstance(given, Lanes):
        number = types.float32 if wanted.bitwidth == 32 else types.float64
        return spread(builder, context.cast(builder, value, given, number))
    if given == wanted:
        return value
    resize = builder.fpext if given.bitwidth < wanted.bitwidth else builder.fptrunc
    return resize(value, wanted.vector)


def _promoted(*kinds: Any) -> Lanes:
    return Lanes(max(each.bitwidth for each in kinds if isinstance(each, Lanes | types.Float)))


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if any(isinstance(each, Lanes) for each in args):
                return (FLAGS if compares else _promoted(*args))(*map(types.unliteral, args))
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        common, given = _promoted(*signature.args), zip(args, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, *each, common) for each in given))

    templates.infer_global(operation)(Typing)
    number = types.Number
    for operands in ((Lanes,), (Lanes, Lanes), (Lanes, number), (number, Lanes)):
        imputils.lower_builtin(operation, *operands)(lower)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.neg, ir.IRBuilder.fneg)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.invert, ir.IRBuilder.not_)
_define(abs, lambda builder, x: call_on_lanes(builder, "fabs", x))
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)


@intrinsic
def load(_: Any, numbers: Any, index: Any) -> Any:
    """Read vector number `index` of the memory behind a pointer to floats."""
    kind = Lanes(numbers.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(element(builder, args[0], kind.vector, args[1]), align=4)

    return kind(numbers, types.int64), emit


@intrinsic
def store(_: Any, numbers: Any, index: Any, value: Any) -> Any:
    """Write vector number `index`, rounded to the precision of the memory."""
    kind = Lanes(numbers.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rounded = _convert(context, builder, args[2], value, kind)
        builder.store(rounded, element(builder, args[0], kind.vector, args[1]), align=4)

    return types.void(numbers, types.int64, value), emit


@intrinsic
def like(_: Any, example: Any, value: Any) -> Any:
    """Return a number or a vector as a vector with the precision of `example`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, example)

    return example(example, value), emit


@intrinsic
def doubles(_: Any, value: Any) -> Any:
    """Return a number or a vector as a vector of float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], value, DOUBLES)

    return DOUBLES(value), emit


@intrinsic
def where(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """Take each lane from `chosen` if it is flagged, and else from `other`."""
    return chosen(flags, chosen, chosen), lambda c, builder, s, args: builder.select(*args)


@intrinsic
def any_of(_: Any, flags: Any) -> Any:
    """Tell whether some lane is flagged."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], I8), I8(0))

    return types.boolean(flags), emit


@intrinsic
def with_sign(_: Any, size: Any, sign: Any) -> Any:
    """Give each lane of `size` the sign of that lane of `sign`."""
    return size(size, size), lambda c, builder, s, args: call_on_lanes(builder, "copysign", *args)


@intrinsic
def differ_in_scale(_: Any, first: Any, second: Any) -> Any:
    """Flag the lanes in which two vectors differ in their sign or in their exponent."""
    integers = ir.VectorType(ir.IntType(first.bitwidth), LANES)
    lowest = 2 ** {32: 23, 64: 52}[first.bitwidth]  # of the exponent's bits

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        changed = builder.xor(*(builder.bitcast(each, integers) for each in args))
        return builder.icmp_unsigned(">=", changed, integers([lowest] * LANES))

    return FLAGS(first, first), emit


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    """Have the cache fetch an element, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], I64(pointer.dtype.bitwidth // 8))
        address = element(builder, args[0], I8, offset)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer, types.int64), emit
