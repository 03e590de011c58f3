"""Tells whether two fits of one estimator come out the same."""

import random
from collections.abc import Callable, Iterator
from numbers import Integral, Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from shmtune.estimators import adapter_of

_PURE_FUNCTIONS = ("chi2", "f_classif", "f_regression", "r_regression")  # of scikit-learn
_INDEXES = ("Index", "RangeIndex")

_param_names: dict[type, tuple[str, ...]] = {}


def _takes_all_rows(model: Any, n_rows: int) -> bool:
    limit = model.subsample
    return limit is None or (isinstance(limit, Integral) and int(limit) >= n_rows)


def _solves_directly(model: Any, n_rows: int) -> bool:
    return model.solver not in ("sag", "saga", "liblinear")


def _gives_no_probabilities(model: Any, n_rows: int) -> bool:
    return getattr(model, "probability", False) in (False, "deprecated")


# scikit-learn's estimators that have a `random_state`, and when they make no use of it.
_NEEDS_NO_SEED: dict[str, Callable[[Any, int], bool]] = {
    "ElasticNet": lambda model, _: model.selection == "cyclic",
    "KBinsDiscretizer": _takes_all_rows,
    "KFold": lambda splitter, _: not splitter.shuffle,
    "Lasso": lambda model, _: model.selection == "cyclic",
    "LogisticRegression": _solves_directly,
    "PCA": lambda model, _: model.svd_solver in ("full", "covariance_eigh"),
    "QuantileTransformer": _takes_all_rows,
    "Ridge": _solves_directly,
    "RidgeClassifier": _solves_directly,
    **dict.fromkeys(("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"), _gives_no_probabilities),
    "StratifiedKFold": lambda splitter, _: not splitter.shuffle,
    "TargetEncoder": lambda model, _: not isinstance(model.cv, Integral) or model.shuffle is False,
}


def parts(value: Any) -> Iterator[Any]:
    """The estimators, functions and other objects in a value, itself included."""
    if isinstance(value, (list, tuple, set, frozenset, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts(item)
    elif type(value).__name__ in _INDEXES and type(value).__module__.startswith("pandas"):
        return  # the names of some columns, as `select_dtypes(...).columns` gives them
    elif not (value is None or isinstance(value, (Number, str, slice, range, type, np.generic))):
        yield value
        if hasattr(value, "get_params"):
            yield from parts(_own_params(value))


def _own_params(estimator: Any) -> dict[str, Any]:
    """Return `get_params(deep=False)`, without reading the constructor's signature each time."""
    kind = type(estimator)
    if (
        not _is_sklearns(estimator)
        or getattr(kind, "get_params", 0) is not BaseEstimator.get_params
    ):
        return estimator.get_params(deep=False)
    if kind not in _param_names:
        _param_names[kind] = tuple(estimator.get_params(deep=False))
    return {name: getattr(estimator, name) for name in _param_names[kind]}


def _lacks_seed(part: Any, n_rows: int) -> bool:
    """Whether it takes a `random_state`, may use it, and has no number there."""
    seed = getattr(part, "random_state", 0)
    if isinstance(seed, Integral):
        return False
    if adapter_of(part, exact=True).has_fixed_seed:
        return seed is not None
    needs_none = _NEEDS_NO_SEED.get(type(part).__name__) if _is_sklearns(part) else None
    return not (needs_none and needs_none(part, n_rows))


def is_repeatable(part: Any, n_rows: int) -> bool:
    """Whether it is seeded, or known to draw nothing."""
    if hasattr(part, "random_state"):
        return not _lacks_seed(part, n_rows)
    if getattr(part, "__name__", None) in _PURE_FUNCTIONS:
        return part.__module__.startswith("sklearn.")
    return is_known(part) or isinstance(part, (np.ndarray, np.ufunc))


def is_known(part: Any) -> bool:
    """Whether it is a library's own object, which draws only as its `random_state` says."""
    return _is_sklearns(part) or adapter_of(part, exact=True).has_fixed_seed


def _is_sklearns(part: Any) -> bool:
    return type(part).__module__.partition(".")[0] == "sklearn"


def global_state() -> tuple[Any, ...]:
    """Return a value that changes with each draw from NumPy's or Python's global generator."""
    state: Any = np.random.get_state(legacy=False)
    counters = [np.asarray(value).tolist() for value in state.pop("state").values()]
    return random.getstate(), counters, state
