"""Keeps a search from waiting for the compiler, on a machine that lacks an engine's kernels.

Fits that their library finishes sooner than the kernels compile are left to it, while another
process compiles. Longer ones wait. Once kernels are compiled, they serve all that they cover.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from joblib import cpu_count

from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Declined, Setting

COMPILE_SECONDS = 20.0  # about what one set of kernels takes
_LOAD_SECONDS = 0.6  # to import Numba and to read the cache

# By the name that `shmtune compile` shows, the module with a set's `compile_kernels`.
KERNELS = {
    "trees": "shmtune.trees.loading",
    "xgboost": "shmtune.booster.xgboost.loading",
    "lightgbm": "shmtune.booster.lightgbm.loading",
    "hist": "shmtune.booster.sklearn.loading",
    "svm": "shmtune.svm.loading",
    "logistic": "shmtune.logistic.loading",
}


@dataclass
class _Tally:
    """Adds up the plain fits of a search whose candidates are planned a few at a time."""

    seconds: dict[str, float] = field(default_factory=dict)


def objection(kernels: str, plain_seconds: float, setting: Setting) -> str | None:
    """Say why candidates whose own fits take this long on one fold should not use the kernels."""
    tally = setting.kept.setdefault(_Tally, _Tally()).seconds
    tally[kernels] = tally.get(kernels, 0.0) + plain_seconds * setting.n_splits / cpu_count()
    # A wait must leave most of a budget to the fits.
    return _objection(kernels, min(tally[kernels], (setting.time_budget or math.inf) / 2))


def loading_seconds() -> float:
    """Guess what this process has yet to pay before it can run compiled kernels."""
    return 0.0 if "shmtune.compiled.jit" in sys.modules else _LOAD_SECONDS


def check_refit(kernels: str, plain_seconds: float) -> None:
    """Raise `Declined` if a fit that takes its library this long should not use the kernels."""
    if reason := _objection(kernels, plain_seconds):
        raise Declined(reason)


@contextmanager
def using(kernels: str, on_progress: ProgressCallback) -> Iterator[None]:
    """Run code that calls the kernels, once they are compiled. Any wait for them is reported."""
    from shmtune.compiled import cache

    if not cache.is_compiled(module := KERNELS[kernels]):
        cache.compile_in_background(module)  # which takes over if this job is stopped
        cache.compile_now(module, on_progress)
    with cache.announcing_compiles(on_progress):
        yield


def _objection(kernels: str, seconds: float) -> str | None:
    if seconds >= COMPILE_SECONDS:
        return None
    try:
        from shmtune.compiled import cache

        if cache.is_compiled(KERNELS[kernels]):
            return None
        cache.compile_in_background(KERNELS[kernels])
    except (OSError, RuntimeError):  # Numba's error when it finds no folder
        return "its compiled code cannot be saved; set NUMBA_CACHE_DIR to a writable folder"
    return (
        "its kernels are compiling in the background, which takes longer than these fits; "
        "later searches use them, and `shmtune compile` waits for them"
    )
