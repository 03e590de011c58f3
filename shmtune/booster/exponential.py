"""Computes the C library's `expf`, as XGBoost calls it, on a whole vector at a time.

The library rounds a float64 result that is within 1e-10 of the truth. Ours is within 1e-11, so
both round alike unless they lie very near the middle of two float32. Then the library is asked.
"""

import math

import numpy as np

from shmtune.booster.state import Array
from shmtune.compiled.jit import inlined, kernel

_DOUBT = 2.0**-32
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))


@inlined
def near_exponential(x: float) -> float:
    """Return e to the x within a share of 1e-11, for x within ±80, in steps that vectorise."""
    shifted = np.float64(x * (1 / _LOG_2) + _ROUNDER)
    rest = x - (shifted - _ROUNDER) * _LOG_2
    c = _TAYLOR
    square = rest * rest
    even = (((c[1] * square + c[3]) * square + c[5]) * square + c[7]) * square + c[9]
    odd = (((c[0] * square + c[2]) * square + c[4]) * square + c[6]) * square + c[8]
    power_of_two = np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)
    return (even + odd * rest) * power_of_two


@kernel
def write_exponentials(values: Array, out: Array) -> None:
    """Write `expf` of each value to `out`, which must not overlap `values`."""
    for i in range(len(values)):
        result = near_exponential(np.float64(values[i]))
        low, high = np.float32(result * (1 - _DOUBT)), np.float32(result * (1 + _DOUBT))
        out[i] = low if (low == high) & (abs(values[i]) < np.float32(80)) else np.float32(-1)
    for start in range(0, len(values), 32):
        some, doubtful = out[start : start + 32], False
        for i in range(len(some)):
            doubtful |= some[i] < 0
        if doubtful:
            for i in range(len(some)):
                if some[i] < 0:
                    some[i] = math.exp(values[start + i])
