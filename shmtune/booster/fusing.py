"""Gives kernels a·b + c, rounded as in the builds of XGBoost and LightGBM for this processor."""

from typing import Any

from numba import types

from shmtune.booster.builds import FUSES
from shmtune.compiled.jit import intrinsic


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, in float32 if all three are, and otherwise in float64."""
    kind = types.float32 if a == b == c == types.float32 else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = args
        return builder.fma(a, b, c) if FUSES else builder.fadd(builder.fmul(a, b), c)

    return kind(kind, kind, kind), emit
