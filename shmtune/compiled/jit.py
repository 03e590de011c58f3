"""The decorators that make a function a kernel of the booster or of the tree engine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numba
from numba import extending, types

from shmtune.compiled import program
from shmtune.compiled.disk import EntryCache
from shmtune.compiled.sources import fingerprint

# Kernels allocate nothing, so they need no reference counts. Division by zero gives inf, as in C.
_jit: Any = partial(cast(Any, numba.njit), _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return _part(function, forceinline=False)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a kernel into each of its callers, as its arguments would cost more than its work."""
    return _part(function, forceinline=True)


def intrinsic(typer: Callable[..., Any]) -> Any:
    """Make a kernel of code in LLVM's terms. Kernels call it without the typer's first argument."""
    return extending.intrinsic(typer)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk with the kernels that it calls."""
    return _entry(function, program.Program)


def entry_with_short_loops(function: Callable[..., Any]) -> Any:
    """Compile an entry whose loops are mostly too short to gain from unrolling or vectors."""
    return _entry(function, program.ShortLoops)


def _entry(function: Callable[..., Any], library: type[program.Program]) -> Any:
    # Numba only watches the function's own file, but it names the cache after the function.
    function.__qualname__ += f"_{fingerprint(Path(function.__code__.co_filename))}"
    made = _jit(nogil=True, pipeline_class=program.pipeline(library))(function)
    made._cache = EntryCache(function)
    return made


def _part(function: Callable[..., Any], forceinline: bool) -> Any:
    pipeline = program.pipeline(program.Part)
    made = _jit(no_cpython_wrapper=True, forceinline=forceinline, pipeline_class=pipeline)(function)
    # Numba would compile it again for each constant that is passed to it.
    resolve = made.get_call_template
    made.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)
    return made
