"""Tells whether two values are the same in every respect that a fit could notice."""

import hashlib
import io
import pickle
import uuid
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from shmtune.records import Params


class Likeness:
    """Gives equal keys to equal values only. Unlike `==`, it keeps 1, 1.0 and True apart.

    It remembers values by address, since the candidates of a grid hold the same few objects.
    """

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, Hashable]] = {}  # holding a value keeps its address taken

    def of(self, value: Any) -> Hashable:
        if value is None or type(value) in (str, int, bool):
            return repr(value)
        if isinstance(value, float):
            return type(value).__name__, value.hex()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _digest(value)
        return self._seen[id(value)][1]

    def of_estimator(self, base: Any, params: Params, but: str = "") -> Hashable:
        """The key of `base` with `params` set on it, leaving the parameter `but` aside."""
        changes = frozenset((name, self.of(value)) for name, value in params.items() if name != but)
        return self.of(base), changes


class _Describer(pickle.Pickler):
    """Writes pickles that are compared but never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (FunctionType, type)):
            return id, (id(value),)  # lambdas and local classes have no name to go by
        return NotImplemented


def _digest(value: Any) -> bytes:
    described = io.BytesIO()
    describer = _Describer(described, protocol=5)
    describer.fast = True  # or equal values differ by which of their parts are one object
    try:
        describer.dump(value)
    except Exception:  # a lock, a file or a cycle: like nothing else
        return uuid.uuid4().bytes
    return hashlib.blake2b(described.getbuffer(), digest_size=16).digest()
