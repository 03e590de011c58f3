"""Computes the C library's `exp` for a whole vector.

On a CPU with fused multiply-add, glibc splits x into a multiple of ln(2)/128, whose exponential is
in a table, and a rest, for which it has a polynomial. The same operations give the same bits here.
`table` checks that on this machine; with any other library, each lane calls `exp` itself.
"""

import math
from decimal import Decimal, localcontext
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from shmtune.booster.instructions import F64, I32, I64, call, element
from shmtune.compiled.jit import entry, inlined, intrinsic, kernel
from shmtune.logistic.kernels.lanes import DOUBLES, LANES, any_of, call_on_lanes, load, store
from shmtune.trees.kernels.pointers import start_of

_STEPS = 128  # in the table, between two powers of two
_TO_EXPONENT = 45  # a shift that turns a count of steps into the bits of that power
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_STEPS_PER_UNIT = float.fromhex("0x1.71547652b82fep7")
_STEP = float.fromhex("0x1.62e42fefa0000p-8"), float.fromhex("0x1.cf79abc9e3b3ap-47")  # in parts
_POWERS = ("0x1.ffffffffffdbdp-2", "0x1.555555555543cp-3")  # the coefficients of x², x³ and so on
_POWERS += ("0x1.55555cf172b91p-5", "0x1.1111167a4d017p-7")  # type: ignore[assignment]
_REACH = 512.0  # beyond it, the library takes care of overflow
_TABLE_SIZE = 2 * _STEPS + 1  # a correction and a value for each step, and then the table's reach


@cache
def table() -> Any:
    """Return the numbers that `exp` needs. They include how far they may be trusted."""
    numbers = np.full(_TABLE_SIZE, _REACH)
    with localcontext(prec=50):
        factor, exact = Decimal(2) ** (Decimal(1) / _STEPS), Decimal(1)
        for step in range(_STEPS):
            numbers[2 * step : 2 * step + 2] = exact / Decimal(float(exact)) - 1, exact
            exact *= factor
    numbers.view(np.int64)[1::2] -= np.arange(_STEPS) << _TO_EXPONENT
    samples = np.random.default_rng(0).uniform(-40, 40, 2**15)
    if count_misses(samples, numbers):
        numbers[-1] = 0
    return numbers


@entry
def count_misses(samples: Any, numbers: Any) -> int:
    """Count the samples for which `exp` differs from the library. Their results replace them."""
    misses = 0
    for index in range(len(samples) // LANES):
        x = load(start_of(samples), index)
        result = exp(x, start_of(numbers))
        misses += any_of(~(result == _ask_library(x)))
        store(start_of(samples), index, result)
    return misses


@inlined
def exp(x: Any, numbers: Any) -> Any:
    """Return e to the power of each lane, given a pointer to the `table`."""
    if any_of(~(abs(x) < numbers[_TABLE_SIZE - 1])):
        return _ask_library(x)
    return _look_up(x, numbers)


@kernel
def _ask_library(x: Any) -> Any:
    return _each_lane(x)


@intrinsic
def _each_lane(_: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = args[0]
        for lane in map(I32, range(LANES)):
            result = call(builder, "llvm.exp.f64", F64, builder.extract_element(args[0], lane))
            found = builder.insert_element(found, result, lane)
        return found

    return DOUBLES(DOUBLES), emit


@intrinsic
def _look_up(_: Any, x: Any, numbers: Any) -> Any:
    floats, integers = DOUBLES.vector, ir.VectorType(I64, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fma(*terms: Any) -> Any:
            vectors = (floats([x] * LANES) if isinstance(x, float) else x for x in terms)
            return call_on_lanes(builder, "fma", *vectors)

        shifted = fma(args[0], _STEPS_PER_UNIT, _ROUNDER)
        steps, bits = fma(shifted, 1.0, -_ROUNDER), builder.bitcast(shifted, integers)
        rest = fma(steps, -_STEP[1], fma(steps, -_STEP[0], args[0]))
        places = builder.and_(bits, integers([_STEPS - 1] * LANES))
        correction, value = _gather_pairs(builder, args[1], places)
        power = builder.shl(bits, integers([_TO_EXPONENT] * LANES))
        scale = builder.bitcast(builder.add(builder.bitcast(value, integers), power), floats)
        (c2, c3, c4, c5), square = map(float.fromhex, _POWERS), builder.fmul(rest, rest)
        low = fma(fma(rest, c3, c2), square, builder.fadd(rest, correction))
        return fma(scale, fma(builder.fmul(square, square), fma(rest, c5, c4), low), scale)

    return DOUBLES(DOUBLES, types.CPointer(types.float64)), emit


def _gather_pairs(builder: Any, numbers: Any, places: Any) -> list[Any]:
    """Emit loads of a pair for each lane, and return the vectors of their first and second."""

    def shuffle(first: Any, second: Any, picks: range) -> Any:
        return builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(list(picks)))

    pair, lanes = ir.VectorType(F64, 2), map(I32, range(LANES))
    found = [element(builder, numbers, pair, builder.extract_element(places, at)) for at in lanes]
    parts = [builder.load(address, align=8) for address in found]
    for _ in range(int(math.log2(LANES)) - 1):
        both = range(2 * parts[0].type.count)
        parts = [shuffle(parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return [shuffle(parts[0], parts[1], range(half, 2 * LANES, 2)) for half in (0, 1)]
