"""Gives `HistGradientBoosting*` the rows to stop on, which its `fit` takes only from 1.7 on."""

from inspect import unwrap
from types import FunctionType
from typing import Any

import numpy as np
import sklearn
from sklearn.utils.validation import _check_sample_weight, _check_y

from shmtune.booster.sklearn.sklearn_private import TAKES_X_VAL, encode_other_y
from shmtune.records import Params


def fit_hist_booster(
    model: Any, X: Any, y: Any, params: Params, X_stop: Any, y_stop: Any, stop_weights: Any
) -> None:
    """Fit on all of X, and let the other rows decide when to stop."""
    if TAKES_X_VAL:
        model.fit(X, y, **params, X_val=X_stop, y_val=y_stop, sample_weight_val=stop_weights)
        return

    def split(X: Any, y: Any, weights: Any = None, **_: Any) -> tuple[Any, ...]:
        rows, targets = model._preprocess_X(X_stop, reset=False), _check_y(y_stop, estimator=model)
        targets = encode_other_y(model, targets)
        if weights is None:
            return X, rows, y, targets
        checked = stop_weights
        if checked is not None:
            checked = _check_sample_weight(checked, rows, dtype=np.float64)
        return X, rows, y, targets, weights, checked

    # The library's own `fit` runs, with this function in the place of the one that holds rows out.
    fit: Any = unwrap(type(model).fit)
    if not fit.__module__.startswith("sklearn."):
        raise ValueError(
            f"early_stopping_rounds cannot stop {type(model).__name__}, which has a fit method of "
            f"its own, with scikit-learn {sklearn.__version__}. Upgrade scikit-learn to 1.7."
        )
    model._validate_params()
    twin = FunctionType(fit.__code__, fit.__globals__ | {"train_test_split": split})
    twin.__defaults__, fraction = fit.__defaults__, model.validation_fraction
    model.validation_fraction = 0.1  # with None, it would stop on the training rows
    try:
        twin(model, X, y, **params)
    finally:
        model.validation_fraction = fraction
