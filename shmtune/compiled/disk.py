"""Adapts Numba's cache on disk, so that it loads sooner and also from a read-only folder."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching


def first_choice(function: Callable[..., Any]) -> Path:
    """Return the folder in which Numba caches the function if it may write there."""
    return Path(_first_locator(function).get_cache_path())


def _first_locator(function: Callable[..., Any]) -> Any:
    is_chosen = cast(Any, numba.config).CACHE_DIR
    kind = caching.UserProvidedCacheLocator if is_chosen else caching.InTreeCacheLocator
    return kind(function, inspect.getfile(function))


class _WhereCompiled:
    """Finds what was compiled before, as by the user who built an image."""

    @staticmethod
    def from_function(function: Callable[..., Any], _: str) -> Any:
        is_there = any(first_choice(function).glob(f"*.{function.__qualname__}-*.nbi"))
        return _first_locator(function) if is_there else None


class _Files(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_WhereCompiled, *caching.CompileResultCacheImpl._locator_classes)


class EntryCache(caching.FunctionCache):
    """The cache of one entry."""

    _impl_class = _Files

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without importing Numba's compiler and starting its allocator, which take 0.3 s."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save if the folder allows it. The compiled entry serves this process either way."""
        with suppress(OSError):
            super().save_overload(sig, data)
