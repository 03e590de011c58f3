"""Adapts Numba's cache on disk, so that it loads sooner and also from a read-only folder."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import binding
from numba.core import caching

# The places that Numba tries, in order. Their classes' names differ between its versions.
_LOCATORS: Any = caching.CompileResultCacheImpl._locator_classes


def first_choice(function: Callable[..., Any]) -> Path:
    """Return the folder in which Numba caches the function if it may write there."""
    return Path(_first_locator(function).get_cache_path())


def _first_locator(function: Callable[..., Any]) -> Any:
    in_chosen_folder, beside_source, *_ = _LOCATORS
    kind = in_chosen_folder if cast(Any, numba.config).CACHE_DIR else beside_source
    return kind(function, inspect.getfile(function))


class _WhereCompiled:
    """Finds what was compiled before, as by the user who built an image."""

    @staticmethod
    def from_function(function: Callable[..., Any], _: str) -> Any:
        is_there = any(first_choice(function).glob(f"*.{function.__qualname__}-*.nbi"))
        return _first_locator(function) if is_there else None


class _Files(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_WhereCompiled, *_LOCATORS)

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        """Load the machine code, and parse its bitcode only if another entry is to link with it.

        Parsing is most of the time to load. Numba does it to learn names, which a stub tells too.
        """
        (name, kind, (machine_code, bitcode)), function, *rest = payload
        symbols = function.llvm_func_name, function.llvm_cpython_wrapper_name
        stub = binding.parse_assembly(
            "".join(f'define void @"{s}"() {{ ret void }}' for s in symbols)
        )
        library = name, kind, (machine_code, stub.as_bitcode())
        loaded = super().rebuild(target_context, (library, function, *rest))
        loaded.library._get_module_for_linking = cache(partial(binding.parse_bitcode, bitcode))
        return loaded


class EntryCache(caching.FunctionCache):
    """The cache of one entry."""

    _impl_class = _Files

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # The entry's name stands for its sources' contents. A checkout changes only their times.
        cast(Any, self)._cache_file._source_stamp = None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without importing Numba's compiler and starting its allocator, which take 0.3 s."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save if the folder allows it. The compiled entry serves this process either way."""
        with suppress(OSError):
            super().save_overload(sig, data)
