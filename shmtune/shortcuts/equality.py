"""Tells whether two values are the same in every respect that a fit could notice."""

import hashlib
import pickle
import uuid
from collections.abc import Hashable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from shmtune.records import Params

_TOLD_BY_REPR = frozenset({type(None), bool, int, float, str})


class EqualityKeys:
    """Gives equal keys to equal values only. Unlike `==`, it keeps 1, 1.0 and True apart.

    It remembers values by address, since the candidates of a grid hold the same few objects.
    """

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, Hashable]] = {}  # holding a value keeps its address taken

    def of(self, value: Any) -> Hashable:
        if type(value) in _TOLD_BY_REPR:
            return repr(value)
        if isinstance(value, (np.float64, np.int64)):
            return value.dtype.char, value.tobytes()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, digest(value)
        return self._seen[id(value)][1]

    def of_params(self, params: Params, but: str = "") -> frozenset[tuple[str, Hashable]]:
        return frozenset([(name, self.of(value)) for name, value in params.items() if name != but])

    def of_changes(self, base: Any, params: Params) -> frozenset[tuple[str, Hashable]]:
        """Return the key of those parameters that `base` does not have already."""
        own = getattr(base, "__dict__", {})
        return self.of_params(params) - self.of_params({n: own[n] for n in params if n in own})

    def of_estimator(self, base: Any, params: Params, but: str = "") -> Hashable:
        """The key of `base` with `params` set on it, leaving the parameter `but` aside."""
        return self.of(base), self.of_params(params, but)


class _Describer(pickle.Pickler):
    """Writes pickles that are compared but never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (FunctionType, type)):
            return id, (id(value),)  # lambdas and local classes have no name to go by
        return NotImplemented


def digest(value: Any) -> bytes:
    """A hash of all that the value holds now. It is good within this process only."""
    return digest_if_known(value) or uuid.uuid4().bytes  # what is not known is like nothing else


def digest_if_known(value: Any) -> bytes | None:
    """Return the value's `digest`, or None if it holds a lock, a file or a cycle."""
    hashed = hashlib.sha256()
    describer = _Describer(SimpleNamespace(write=lambda part: hashed.update(_flat(part))), 5)
    describer.fast = True  # or equal values differ by which of their parts are one object
    try:
        describer.dump(value)
    except Exception:
        return None
    return hashed.digest()


def _flat(part: Any) -> memoryview:
    return pickle.PickleBuffer(part).raw()
