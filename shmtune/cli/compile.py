"""Implements `shmtune compile`, which compiles every engine's kernels ahead of the first search."""

import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from shmtune.cli.console import Parser, say

_DESCRIPTION = """\
Compile the kernels for trees, boosters, SVMs and logistic regression, and wait for that.
Searches do it by themselves, so this is for container images and benchmarks.
The result is kept for this CPU model, in NUMBA_CACHE_DIR if that is set."""

_EXAMPLES = """\
  shmtune compile
  shmtune compile trees xgboost"""


def main(argv: Sequence[str]) -> int:
    """Compile the sets that are named, or all, side by side. Return the exit status."""
    parser = Parser("compile", "[KERNELS ...]", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("kernels", metavar="KERNELS", nargs="*", help="default: all of them")
    names = parser.parse_args(argv).kernels
    from joblib import cpu_count

    from shmtune.compiled import cache
    from shmtune.shortcuts.first_use import KERNELS

    if unknown := [name for name in names if name not in KERNELS]:
        parser.error(f"No kernels are called {unknown[0]!r}. Choose from {', '.join(KERNELS)}.")
    try:
        cache.folder()
    except RuntimeError:
        parser.error("Numba has no folder for its cache. Set NUMBA_CACHE_DIR to a writable one.")
    chosen = {name: KERNELS[name] for name in names or KERNELS}
    with ThreadPoolExecutor(cpu_count()) as threads:
        return 0 if all(list(threads.map(_compile, chosen, chosen.values()))) else 1


def _compile(name: str, module: str) -> bool:
    from shmtune.compiled import cache

    if cache.is_compiled(module):
        say(f"{name}: compiled already")
        return True
    start = time.monotonic()
    status = subprocess.run(cache.command(module), env=cache.environment()).returncode
    say(f"{name}: failed" if status else f"{name}: compiled in {time.monotonic() - start:.0f} s")
    return not status
