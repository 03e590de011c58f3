"""Decides when the kernels are worth compiling, on a machine that does not have them yet.

A search that scikit-learn finishes sooner than they compile is left to it. The time of such
searches is added up beside Numba's cache, and the kernels compile once the total would have paid.
"""

import sys
from pathlib import Path

from shmtune.trees.recipe import Uncovered

COMPILE_SECONDS = 20.0
_LOAD_SECONDS = 0.6  # to import Numba and to read the cache
_KERNELS = "shmtune.trees.kernels.growing"


def loading_seconds() -> float:
    """Guess what this process has yet to pay before it can run compiled kernels."""
    return 0.0 if _KERNELS in sys.modules else _LOAD_SECONDS


def check_worth_compiling(seconds: float, remember: bool) -> None:
    """Raise `Uncovered` if work that takes scikit-learn this long should not wait for a compile.

    With `remember`, earlier work that was left to scikit-learn counts too, and so will this.
    """
    if seconds >= COMPILE_SECONDS:
        return
    try:
        is_compiled, tally = _find_cache()
        if is_compiled or (remember and _add_up(tally, seconds) >= COMPILE_SECONDS):
            return
    except Exception as error:  # as when Numba has no folder to write to
        raise Uncovered(f"{type(error).__name__}: {error}") from error
    raise Uncovered(
        "compiling the tree engine would take longer than these fits; it compiles for the first "
        "search that is long enough, or with `python -m shmtune.trees`"
    )


def _find_cache() -> tuple[bool, Path]:
    """Return whether the kernels are compiled, and the file that adds up the time till then."""
    from shmtune.trees.kernels.growing import grow

    folder, name = Path(grow.stats.cache_path), grow.py_func.__qualname__
    indexes = folder.glob(f"*.{name}-*.py3{sys.version_info.minor}.nbi")
    return bool(grow.signatures) or any(indexes), folder / f"{name}.seconds"


def _add_up(path: Path, seconds: float) -> float:
    """Append one byte for each hundredth of a second, which processes may do side by side."""
    with path.open("ab") as file:
        file.write(bytes(round(100 * seconds)))
        return file.tell() / 100
