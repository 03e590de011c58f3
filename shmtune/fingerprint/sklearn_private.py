"""Where an estimator keeps its callbacks, which scikit-learn has from 1.9."""

import copy
from typing import Any

from sklearn.base import BaseEstimator

_CALLBACKS = "_skl_callbacks"


def callbacks_on(value: object) -> tuple[Any, ...]:
    """Return the callbacks that were set on an estimator. Anything else has none."""
    return tuple(vars(value).get(_CALLBACKS, ())) if isinstance(value, BaseEstimator) else ()


def without_callbacks(value: Any) -> Any:
    """Return the value, or if it has callbacks, a copy that has none."""
    if callbacks_on(value):
        value = copy.copy(value)
        del vars(value)[_CALLBACKS]
    return value
