"""Recognises the ordinary labels, numbers and weights that the quick metrics can take."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_LABEL = 4096  # numeric labels are counted in a table of up to twice this size
LARGEST = 1e12  # sums of squares of smaller numbers do not overflow, even in float32


class Unusual(Exception):
    """The input is for scikit-learn's own metric to judge."""


def require(ordinary: object) -> None:
    if not ordinary:
        raise Unusual


def vector(values: Any) -> Array:
    pandas = sys.modules.get("pandas")
    if pandas and type(values) is pandas.Series:
        require(isinstance(values.dtype, (np.dtype, pandas.StringDtype)))
        values = values.to_numpy()
    require(type(values) is np.ndarray and values.ndim == 1 and len(values))
    return values


def numbers(values: Any) -> Array:
    array = vector(values)
    require(array.dtype in (np.float32, np.float64) and np.abs(array).max() < LARGEST)
    return array


def weights(sample_weight: Any, rows: Array) -> Array | None:
    if sample_weight is None:
        return None
    array = numbers(sample_weight)
    require(array.dtype == np.float64 and len(array) == len(rows))
    require(array.min() >= 0 and array.any())
    return array


def encode(*labelled: Any) -> tuple[Sequence[Any], list[Array]]:
    """Sorted labels, among them all that occur, and each vector as places in that list."""
    arrays = [vector(each) for each in labelled]
    require(all(len(array) == len(arrays[0]) for array in arrays))
    if all(array.dtype.kind in "biuf" for array in arrays):
        return _encode_numbers(arrays)
    require(all(array.dtype.kind in "UO" for array in arrays))
    return _encode_names([array.tolist() for array in arrays])


def _encode_numbers(arrays: list[Array]) -> tuple[Sequence[Any], list[Array]]:
    bounds = [bound.item() for array in arrays for bound in (array.min(), array.max())]
    require(all(abs(bound) < MAX_LABEL for bound in bounds))
    whole = [array.astype(np.intp, copy=False) for array in arrays]
    require(all(a.dtype.kind != "f" or (a == w).all() for a, w in zip(arrays, whole, strict=True)))
    low, high = int(min(bounds)), int(max(bounds))
    return range(low, high + 1), [codes - low for codes in whole] if low else whole


def _encode_names(lists: list[list[Any]]) -> tuple[Sequence[Any], list[Array]]:
    require(all(set(map(type, names)) == {str} for names in lists))
    labels = sorted(set().union(*lists))
    place = {label: code for code, label in enumerate(labels)}
    return labels, [np.fromiter(map(place.get, names), np.intp, len(names)) for names in lists]
