"""Lists the objects that a value holds, however deep, as pickling it would meet them."""

import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np


class _Lister(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=lambda part: None), 5)
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        self.found.append(value)
        is_numbers = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if is_numbers or isinstance(value, (FunctionType, type)):
            return tuple, ()  # its bytes, or its name, would add nothing to the list
        return NotImplemented


def objects_in(value: Any) -> list[Any] | None:
    """Return each object once, but for Python's own numbers, texts and containers.

    The result is None if the value cannot be pickled, so that its contents are not known.
    """
    lister = _Lister()
    try:
        lister.dump(value)
    except Exception:
        return None
    return lister.found
