"""Knows which parameters have no effect beside the others, with one file for each library.

A parameter counts only while it has a value that its library accepts, so a bad value gets a fit of
its own, which fails. The tests here accept less than the libraries do, and never more.
"""

import math
from typing import Any

import numpy as np


def is_number(value: Any, low: float = 0, high: float = math.inf) -> bool:
    """Tell whether the value is a finite number from `low` to `high`."""
    is_plain = type(value) in (float, np.float64) or is_whole(value, -math.inf)
    return bool(is_plain and math.isfinite(value) and low <= value <= high)


def is_inside(value: Any, low: float = 0, high: float = math.inf) -> bool:
    """Tell whether the value is a number above `low` and below `high`."""
    return is_number(value, low, high) and value not in (low, high)


def is_whole(value: Any, low: float = 0, high: float = math.inf) -> bool:
    """Tell whether the value is an integer from `low` to `high` that fits in 32 bits."""
    is_integer = type(value) is int or isinstance(value, np.integer)
    return bool(is_integer and low <= value <= high and -(2**31) < int(value) < 2**31)


def is_one_of(value: Any, *choices: str | bool | None) -> bool:
    """Like `in`, for a value that may be anything, an array included."""
    return any(value is each or (isinstance(value, str) and value == each) for each in choices)
