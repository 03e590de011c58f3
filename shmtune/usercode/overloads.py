"""Carries what `numba.extending.overload` and `register_jitable` have told Numba at import."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shmtune.usercode.modules import is_own_module


class Overload(NamedTuple):
    """How compiled code calls a Python function of the user's."""

    function: Callable[..., Any]
    implement: Callable[..., Any]
    options: Any
    is_strict: bool

    def register(self) -> None:
        from numba.extending import overload

        overload(self.function, self.options, self.is_strict)(self.implement)


def find_overloads(definitions: Iterable[Any]) -> list[Overload]:
    """Return the overloads of these functions. Numba has no public list of them."""
    own = {id(each) for each in definitions if is_own_module(each.__module__)}
    if not own or (templates := sys.modules.get("numba.core.typing.templates")) is None:
        return []
    return [
        Overload(function, each._overload_func, each._jit_options, each._strict)
        for function, kind in templates.builtin_registry.globals
        if id(function) in own
        for each in getattr(kind, "templates", ())
        if hasattr(each, "_overload_func")
    ]
