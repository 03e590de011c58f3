"""Makes each fit's fresh estimator, kept to its threads."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from shmtune.folds import passes
from shmtune.folds.fitting import is_xgboost
from shmtune.folds.threads import limit_threads
from shmtune.records import Params

_IMMUTABLE = frozenset({type(None), bool, int, float, str, np.int64, np.float64, np.str_})


class Builder:
    """`clone` and `set_params` read the constructor's signature four times, which a tiny fit feels.

    Where an estimator of scikit-learn's or XGBoost's holds immutable values only, a copy of them
    is a clone.
    """

    def __init__(self, base: Any) -> None:
        self._base = base
        self._values = _plain_values(base)

    def build(self, params: Params, n_threads: int) -> Any:
        values = self._values
        if values is None or params.keys() - values.keys() or not _are_immutable(params):
            estimator = passes.build(self._base, params)
            limit_threads(estimator, n_threads)
            return estimator
        estimator = object.__new__(type(self._base))
        vars(estimator).update(values, **params)
        if n_threads > 1 or vars(estimator).get("n_jobs") is not None or is_xgboost(estimator):
            limit_threads(estimator, n_threads)
        return estimator


def _plain_values(base: Any) -> dict[str, Any] | None:
    """The attributes of a clone, if they are its parameters and nothing else."""
    kind: Any = type(base)
    if is_xgboost(base):  # its `kwargs`, if it has any, are a dict
        values = vars(clone(base))
        return values if _are_immutable(values) else None
    if not kind.__module__.startswith("sklearn.") or not isinstance(base, BaseEstimator):
        return None
    methods = ("set_params", "__sklearn_clone__", "__setattr__")
    if any(getattr(kind, name) is not getattr(BaseEstimator, name) for name in methods):
        return None
    values = vars(clone(base))
    is_plain = values.keys() == base.get_params(deep=False).keys() and _are_immutable(values)
    return values if is_plain else None


def _are_immutable(params: Params) -> bool:
    return _IMMUTABLE.issuperset(map(type, params.values()))
