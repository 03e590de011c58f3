"""How the kernels of the booster and of the tree engine are compiled and cached."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import binding
from numba import extending
from numba.core import event

from shmtune.records import Activity, ProgressCallback

# Kernels allocate nothing, so they need no reference counts. Division by zero gives inf, as in C.
_jit: Any = partial(cast(Any, numba.njit), _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


@cache
def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for source in (Path(__file__), *sorted(folder.glob("*.py"))):
        digest.update(source.read_bytes())
    host = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    target = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    digest.update(repr((host, target)).encode())
    return digest.hexdigest()[:16]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only other kernels call."""
    return _jit(no_cpython_wrapper=True, **options)(function)


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel whose arguments would cost more to pass than its work does."""
    return _jit(no_cpython_wrapper=True, forceinline=True, **options)(function)


def intrinsic(typer: Callable[..., Any]) -> Any:
    """Code written in LLVM's terms. Kernels call it without the typer's first argument."""
    return extending.intrinsic(typer)


def entry(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel that Python calls, cached on disk with all the kernels that it calls.

    Numba only watches the function's own file. It names the cache after the function, so the
    name carries a fingerprint of the CPU and of every source in that file's folder, which must
    hold all the kernels that it calls.
    """
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename).parent)}"
    return _jit(cache=True, nogil=True, **options)(function)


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
