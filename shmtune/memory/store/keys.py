"""Checks the keys and deltas of a pull or push, before anything changes."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = ArrayLike | slice


def checked_keys(keys: Keys, size: int) -> range | NDArray[Any]:
    """Return the keys as a range or a vector, or raise unless all are from 0 to `size - 1`."""
    if isinstance(keys, slice):
        for bound in (keys.start, keys.stop):
            if bound is not None and not 0 <= operator.index(bound) <= size:
                raise _out_of_range(keys, size)
        if keys.start == size and (keys.step or 1) < 0:
            raise _out_of_range(keys, size)
        keys = range(size)[keys]
    if isinstance(keys, range):
        if not keys:
            return range(0)
        _check_ends((keys[0], keys[-1]), size)
        return keys
    indices = np.asarray(keys)
    if indices.ndim != 1:
        raise ValueError(
            f"The keys have shape {indices.shape}. Give a list or vector of indices, or a slice."
        )
    if not len(indices):
        return range(0)
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"The keys have dtype {indices.dtype}. Give integers of at most 64 bits, or a slice; "
            "np.flatnonzero turns a mask into indices."
        )
    _check_ends((indices.min(), indices.max()), size)
    return indices


def checked_deltas(deltas: ArrayLike, n_keys: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a vector of `n_keys` deltas, or raise if `dtype` cannot hold them."""
    numbers = np.asarray(deltas)
    if numbers.shape not in ((), (n_keys,)):
        raise ValueError(
            f"There are {n_keys} keys, but the deltas have shape {numbers.shape}. "
            "Give one delta per key, or one number for all."
        )
    if numbers.size and not np.can_cast(numbers.dtype, dtype):
        if not np.can_cast(numbers.dtype, dtype, "same_kind"):
            raise TypeError(f"Cannot add {numbers.dtype} to a store of {dtype}. Convert it first.")
        most = int(np.iinfo(dtype).max) if dtype.kind == "i" else float(np.finfo(dtype).max)
        # Unlike min and max, these see past a NaN.
        low, high = (each.reduce(numbers, axis=None).item() for each in (np.fmin, np.fmax))
        if low < -most - 1 or high > most:
            raise OverflowError(f"A delta is too large for {dtype}. Use a store of a wider dtype.")
    return np.broadcast_to(numbers, n_keys)


def _check_ends(ends: tuple[int, int], size: int) -> None:
    for key in ends:
        if not 0 <= key < size:
            raise _out_of_range(f"Key {key}", size)


def _out_of_range(what: object, size: int) -> IndexError:
    return IndexError(
        f"{what} is out of range for a store of {size:,} values. Keys count from 0, and are never "
        "negative."
    )
