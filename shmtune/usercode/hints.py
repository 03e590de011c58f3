"""Pickles type hints, which Python 3.14 evaluates only when it is asked for them.

A worker gets their values. The functions that compute them hold the whole body of their class.
"""

import typing
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ForwardRef, NewType, ParamSpec, TypeVar, TypeVarTuple

from shmtune.fingerprint.references import hints_of
from shmtune.usercode.modules import is_own_module

LAZY_HINTS = ("__annotate__", "__annotate_func__", "__annotations_cache__")  # in a class's dict

_ALIAS = getattr(typing, "TypeAliasType", None)  # what the `type` statement of Python 3.12 makes


@contextmanager
def with_readable_hints(obj: Any) -> Iterator[None]:
    """Let cloudpickle read a function's `__annotations__`, which may name what does not exist."""
    if (compute := getattr(obj, "__annotate__", None)) is not None:
        obj.__annotations__ = hints_of(obj)
    try:
        yield
    finally:
        if compute is not None:
            obj.__annotate__ = compute


def reduce_hint(obj: Any) -> tuple[Any, ...] | None:
    """Reduce a hint that pickle would send by name, or with all the globals of its module."""
    kind = type(obj)
    if kind is TypeVar:
        return partial(TypeVar, bound=obj.__bound__), (obj.__name__, *obj.__constraints__)
    if kind is ParamSpec or kind is TypeVarTuple:
        return kind, (obj.__name__,)
    if kind is NewType:
        return NewType, (obj.__name__, obj.__supertype__)
    if kind is ForwardRef:
        return partial(ForwardRef, module=obj.__forward_module__), (obj.__forward_arg__,)
    if kind is _ALIAS and is_own_module(obj.__module__):
        return partial(kind, type_params=obj.__type_params__), (obj.__name__, obj.__value__)
    return None
