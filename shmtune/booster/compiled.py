"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import event

from shmtune.records import Activity, Pulse

# Kernels allocate nothing, so they need no reference counts. Division by zero gives inf, as in C.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _fingerprint() -> str:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        code = source.read_bytes()
        if b"booster.compiled" in code or b"numba" in code:
            digest.update(code)
    host = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest.update(repr((host, numba.config.CPU_NAME, numba.config.CPU_FEATURES)).encode())
    return digest.hexdigest()[:16]


_FINGERPRINT = _fingerprint()


def kernel(function: Callable[..., Any]) -> Any:
    """A function that only other kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A kernel whose arguments would cost more to pass than its work does."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls, cached on disk with all the kernels that it calls.

    Numba only watches the function's own file. It names the cache after the function, so the
    name carries a fingerprint of every kernel's source and of the CPU.
    """
    function.__qualname__ += f"_{_FINGERPRINT}"
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)


@contextmanager
def announcing_compiles(pulse: Pulse) -> Iterator[None]:
    """Report each real compile. Loading from the cache is not one."""

    class Announcer(event.Listener):
        def on_start(self, _: Any) -> None:
            pulse(Activity.COMPILING)

        def on_end(self, _: Any) -> None:
            """The next beat of any other kind ends the announcement."""

    with event.install_listener("numba:compile", Announcer()):
        yield
