"""Rounds a·b + c as the builds of XGBoost and LightGBM for this kind of processor do.

Compilers fuse the two operations into one, with a single rounding, if every processor of the kind
has that instruction. That is so on Arm, but not on x86-64. The probes refuse a build that differs.
"""

import platform
from typing import Any

from numba import types

from shmtune.compiled.jit import intrinsic

FUSES = platform.machine() in ("aarch64", "arm64")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, in float32 if all three are, and otherwise in float64."""
    kind = types.float32 if a == b == c == types.float32 else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = args
        return builder.fma(a, b, c) if FUSES else builder.fadd(builder.fmul(a, b), c)

    return kind(kind, kind, kind), emit
