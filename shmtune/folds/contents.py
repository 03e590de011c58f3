"""Looks inside values: lists the objects that they hold, however deep, and hashes rows."""

import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

import joblib
import numpy as np
from scipy.sparse import issparse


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


def hash_rows(*matrices: Any) -> str:
    """Return a hash of the matrices that is the same in every process."""
    # A sparse matrix also holds notes about itself, which mere reading adds to.
    plain = [
        (X.shape, X.data, X.indices, X.indptr) if issparse(X) and X.format == "csr" else X
        for X in matrices
    ]
    return str(joblib.hash(plain, hash_name="sha1", coerce_mmap=True))
