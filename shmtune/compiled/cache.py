"""Tells whether a set of kernels is compiled, and compiles it now or in the background.

A set is named by a module whose `compile_kernels()` compiles or loads every one of its entries.
When that has run, an empty file beside Numba's cache says so. Processes take turns by a lock, so
that a set is compiled once. `python -m shmtune.compiled.cache MODULE` compiles one.
"""

import fcntl
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any, cast

import numba
from numba.core import event

from shmtune.compiled.disk import first_choice
from shmtune.compiled.sources import PACKAGE, fingerprint
from shmtune.records import Activity, ProgressCallback, no_progress

_POLL = 0.1  # seconds between looks at a lock
_RETRY = 60.0  # seconds, after which a compile in the background that has died is started again

_in_background: dict[str, float] = {}  # by module, when this process last saw to it


def is_compiled(module: str) -> bool:
    """Tell whether the module's kernels only have to be loaded."""
    return (first_choice(_take) / _marker(module)).exists() or (folder() / _marker(module)).exists()


def compile_now(module: str, on_progress: ProgressCallback = no_progress) -> None:
    """Compile the module's kernels if nobody has, or wait for the process that is doing it."""
    if is_compiled(module):
        return
    with _open_lock(module) as lock:
        while not _take(lock):
            on_progress(Activity.COMPILING)
            time.sleep(_POLL)
        if not is_compiled(module):
            with announcing_compiles(on_progress):
                import_module(module).compile_kernels()
            (folder() / _marker(module)).touch()


def compile_in_background(module: str) -> None:
    """Have a process of low priority compile the module's kernels. It may outlive this one."""
    if time.monotonic() < _in_background.get(module, -math.inf) + _RETRY:
        return
    _in_background[module] = time.monotonic()
    with _open_lock(module) as lock:
        if not _take(lock):
            return
    # The shell ends at once, so this process has no child to wait for.
    subprocess.run(
        ["/bin/sh", "-c", 'nice -n 10 "$@" &', "sh", *command(module)],
        env=environment(),
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


def wait_for_background() -> None:
    """Return once all that this process has left to the background is compiled."""
    for module in list(_in_background):
        compile_now(module)


@contextmanager
def announcing_compiles(on_progress: ProgressCallback) -> Iterator[None]:
    """Report each real compile. Loading from the cache is not one."""

    class Announcer(event.Listener):
        def on_start(self, _: Any) -> None:
            on_progress(Activity.COMPILING)

        def on_end(self, _: Any) -> None:
            """The next beat of any other kind ends the announcement."""

    with event.install_listener("numba:compile", Announcer()):
        yield


def command(module: str) -> list[str]:
    """Return the command that compiles the module's kernels in a process of its own."""
    return [sys.executable, "-P", "-m", "shmtune.compiled.cache", module]


def environment() -> dict[str, str]:
    """Return the variables under which `command` finds this process's libraries and cache."""
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if chosen := cast(Any, numba.config).CACHE_DIR:
        paths["NUMBA_CACHE_DIR"] = os.path.abspath(chosen)
    return os.environ | paths


@cache
def folder() -> Path:
    """Return where Numba caches this package's functions. It raises if it can write nowhere."""
    return Path(cast(Any, numba.njit)(cache=True)(_take).stats.cache_path)


@cache
def _marker(module: str) -> str:
    source = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    return f"{module}-{fingerprint(source)}.compiled"


def _open_lock(module: str) -> IO[str]:
    folder().mkdir(parents=True, exist_ok=True)
    return (folder() / f"{module}.lock").open("w")


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for LLVM
    compile_now(sys.argv[1])
