"""Tells that none of many dicts has changed, without looking at their contents."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

_native = import_module("shmtune._native")


def change_counter(dicts: Sequence[dict[str, Any]]) -> Callable[[], object]:
    """Return a function whose answer stays equal only while the dicts, which must live on, do."""
    if sys.version_info < (3, 14):  # each has a `ma_version_tag` (PEP 509) after its length
        offset = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
        tags = [ctypes.c_uint64.from_address(id(each) + offset) for each in dicts]
        return lambda: list(map(attrgetter("value"), tags))
    if (watcher := _watcher()) is None:
        return object
    for each in dicts:
        ctypes.pythonapi.PyDict_Watch(watcher, ctypes.py_object(each))
    return _native.dict_changes


@cache
def _watcher() -> int | None:
    """Python has only a few watchers to give out, and its stable ABI lacks these functions."""
    with suppress(AttributeError, RuntimeError):
        return ctypes.pythonapi.PyDict_AddWatcher(ctypes.c_void_p(_native.DICT_WATCHER))
    return None
