"""Says which `HistGradientBoosting*` estimators and fit parameters the booster covers."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import sklearn

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.leafwise.layout import COUNTED, UNIT, Limits
from shmtune.booster.sklearn import sklearn_private

LEAST_WEIGHT = 1e-3  # of the hessians on each side of a split
STOPS_ABOVE = 10_000  # rows; there early_stopping="auto" is on
SAMPLES_ABOVE = 200_000  # rows; there the bins come from a sample of this size

_KNOWN = frozenset(
    {
        *("categorical_features", "class_weight", "early_stopping", "interaction_cst"),
        *("l2_regularization", "learning_rate", "loss", "max_bins", "max_depth", "max_features"),
        *("max_iter", "max_leaf_nodes", "min_samples_leaf", "monotonic_cst", "n_iter_no_change"),
        *("quantile", "random_state", "scoring", "tol", "validation_fraction", "verbose"),
        "warm_start",
    }
)
_FIT_PARAMS = frozenset(
    {"sample_weight", *(("X_val", "y_val", "sample_weight_val") * sklearn_private.TAKES_X_VAL)}
)


def is_hist(estimator: Any) -> bool:
    """Tell whether the estimator is exactly one of the two, and no subclass."""
    return type(estimator) in sklearn_private.ESTIMATORS


def check_covered(estimator: Any) -> None:
    """Raise `UnsupportedFit` unless the booster knows the estimator and each of its parameters."""
    if not is_hist(estimator):
        raise UnsupportedFit(f"{type(estimator).__name__} is not covered")
    if not (1, 6) <= sklearn_private.VERSION <= (1, 10):
        raise UnsupportedFit(
            f"it covers scikit-learn 1.6 to 1.10, and not {sklearn.__version__}; upgrade shmtune"
        )
    if sklearn.get_config()["array_api_dispatch"]:
        raise UnsupportedFit("array API dispatch is on")
    if unknown := vars(estimator).keys() - _KNOWN - sklearn_private.HARMLESS:
        raise UnsupportedFit(f"the estimator has the unknown attribute {min(unknown)}")
    if not sklearn_private.has_valid_params(estimator):
        raise UnsupportedFit("a parameter has a value that the estimator rejects")
    for name in ("verbose", "warm_start"):
        if getattr(estimator, name):
            raise UnsupportedFit(f"{name} is not covered")
    if not isinstance(estimator.learning_rate, float | Integral):
        raise UnsupportedFit("learning_rate is a float32; pass a Python float")
    if estimator.min_samples_leaf >= 2**31:
        raise UnsupportedFit("min_samples_leaf is 2**31 or more")
    if not isinstance(estimator.loss, str):
        raise UnsupportedFit("a loss object is not covered; pass the loss's name")
    if not sklearn_private.scores_predictions(estimator):
        raise UnsupportedFit(
            "the estimator's own scoring is a function, which may read its trees; name a "
            "metric, or pass make_scorer(metric)"
        )


def check_fit_params(params: Mapping[str, Any]) -> None:
    """Raise `UnsupportedFit` for an argument of `fit` that is not known."""
    if unknown := params.keys() - _FIT_PARAMS:
        raise UnsupportedFit(f"the fit parameter {min(unknown)} is not covered")


def is_plain_array(estimator: Any, X: Any) -> bool:
    """Tell whether the estimator would only turn X into float64, so it can be read in place."""
    is_numbers = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub"
    return is_numbers and isinstance(estimator.categorical_features, str | None)


def stops_early(estimator: Any, n_rows: float, has_X_val: bool = False) -> Any:
    """Return the `do_early_stopping_` of a fit that is given this many rows."""
    if not isinstance(estimator.early_stopping, str):
        return estimator.early_stopping
    return n_rows > STOPS_ABOVE or (has_X_val and sklearn_private.SINCE_1_10)


def count_leaves(estimator: Any, n_rows: int) -> int:
    """Return the most leaves that a tree can have on this many rows."""
    by_rows = max(n_rows // int(estimator.min_samples_leaf), 1)
    by_depth: int = 2 ** min(int(estimator.max_depth or 62), 62)
    return min(by_rows, by_depth, int(estimator.max_leaf_nodes or by_rows))


def limits_of(estimator: Any, n_rows: int, has_unit_hessians: bool) -> Limits:
    """Return what the core must know of the trees that grow on this many rows."""
    return Limits(
        max_leaves=count_leaves(estimator, n_rows),
        min_rows=int(estimator.min_samples_leaf),
        min_weight=LEAST_WEIGHT,
        reg_lambda=float(estimator.l2_regularization),
        counting=UNIT if has_unit_hessians else COUNTED,
        alternates=sklearn_private.SINCE_1_10,
    )
