"""Reduces any other object to the state that pickle would send, less what no score needs."""

import copyreg
import functools
import io
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from typing import Any, ForwardRef

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRequest

from shmtune.fingerprint.code import Attributes, code_parts, is_own, name_parts
from shmtune.fingerprint.sklearn_private import without_callbacks

# These belong to the process. What draws from them is unseeded, and resumes as such.
_GLOBAL_GENERATORS = np.random.random.__self__, random.random.__self__  # type: ignore[attr-defined]
_STATELESS = (
    # The scorer of scoring=None holds the user's estimator, fitted or not, but never scores it.
    type(check_scoring(DummyRegressor())),
    type(threading.Lock()),
    type(threading.RLock()),
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)


def object_parts(value: Any, in_own_code: bool) -> Iterable[object]:
    """Return simpler values that say all that `value` is, or raise as pickling it would."""
    if any(value is generator for generator in _GLOBAL_GENERATORS):
        return "global generator", type(value)
    if isinstance(value, _STATELESS):
        return "stateless", type(value).__name__
    if value is os.environ or value is os.environb:
        return ("environment",)  # a checkpoint records the variables that fits read
    if _is_output(value):
        return ("output",)
    value = without_callbacks(value)
    return _unpicklable_parts(value) or _pickled_parts(value, in_own_code)


def _is_output(value: Any) -> bool:
    streams = sys.stdout, sys.stderr
    is_log = isinstance(value, io.IOBase) and (value.closed or not value.readable())
    return is_log or any(value is stream for stream in streams)


def _unpicklable_parts(value: Any) -> tuple[object, ...] | None:
    """What pickle refuses, or reduces to a name that hides the code behind it."""
    match value:
        case types.CodeType():
            return code_parts(value)
        case types.MethodType():
            return "method", value.__func__, value.__self__
        case staticmethod() | classmethod():
            return type(value), value.__func__
        case property():
            return type(value), value.fget, value.fset, value.fdel
        case functools.cached_property():
            return type(value), value.func
        case np.vectorize():
            return type(value), value.pyfunc, value.otypes, value.excluded, value.signature
        case types.MappingProxyType():
            return "mapping proxy", dict(value)
        case KeysView() | ValuesView() | ItemsView():
            return "view", list(value)
        case ForwardRef():  # it remembers whether it has been evaluated
            return "forward reference", value.__forward_arg__
        case weakref.ref():
            return "weak reference", value()
    if type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
        options = getattr(value, "targetoptions", {})
        return type(value), value.__wrapped__, Attributes(options)
    return None


def _pickled_parts(value: Any, in_own_code: bool) -> tuple[object, ...]:
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return _global_parts(value, reduced)
    rebuild, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(state, dict):
        state = _relevant(value, state, in_own_code)
    return type(value), rebuild, arguments, state, list(items or ()), list(pairs or ())


def _global_parts(value: Any, name: str) -> tuple[object, ...]:
    if hasattr(value, "__wrapped__"):  # as by functools.cache
        return type(value), value.__wrapped__
    if isinstance(value, np.ufunc) and name.endswith("(vectorized)"):
        raise TypeError("np.frompyfunc hides its function")
    # SciPy's ufuncs name no module, and to search for one would depend on what is imported.
    module = getattr(value, "__module__", None) or "builtins"
    state = [Attributes(getattr(value, "__dict__", {}))] if is_own(type(value)) else []
    return type(value), *name_parts(module, name), *state


def _relevant(value: Any, state: dict[str, Any], in_own_code: bool) -> Attributes:
    if hasattr(value, "get_params") and hasattr(value, "set_params"):
        # clone() goes by the parameters, even those that __getstate__ leaves out.
        state = value.get_params(deep=False) | state
    if type(value).__module__ == MetadataRequest.__module__:
        # A request names its owner in messages. After clone(), that is a copy, fitted or not.
        return Attributes({k: v for k, v in state.items() if k != "owner"})
    is_distribution = any(b.__module__.startswith("scipy.stats.") for b in type(value).__mro__)
    if is_distribution and not in_own_code:
        # A search draws from a distribution with a generator of its own. The user's code may not.
        return Attributes({k: v for k, v in state.items() if k != "_random_state"})
    return Attributes(state)
