"""Tells how the builds of XGBoost and LightGBM for this kind of processor round a·b + c.

Compilers fuse the two operations into one, with a single rounding, if every processor of the kind
has that instruction. That is so on Arm, but not on x86-64. The probes refuse a build that differs.
Planning reads this, so it does not import Numba.
"""

import platform

FUSES = platform.machine() in ("aarch64", "arm64")
