"""Checks labels and weights as XGBoost would, and settles the objective that they lead to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.xgboost.recipe import LOG_LINK, LOGISTIC, MULTICLASS, Recipe


@dataclass(frozen=True)
class Labels:
    """Holds a fit's checked targets and weights, and the objective that XGBoost would use."""

    y: NDArray[np.float32]
    weights: NDArray[np.float32]  # ones, where none were given
    objective: str
    n_outputs: int  # trees in each round


def read_labels(recipe: Recipe, y: Any, weights: Any, n_rows: int) -> Labels:
    """Return the labels as XGBoost reads them, or raise `UnsupportedFit` if it may differ."""
    values = read_vector(y, "y", n_rows)
    objective, n_outputs = recipe.objective, 1
    if recipe.classifier:
        classes = np.unique(np.asarray(y))
        if len(classes) < 2 or not np.array_equal(classes, np.arange(len(classes))):
            raise UnsupportedFit("the classes are not 0, 1, ...")
        if len(classes) > 2:
            objective = objective if objective in MULTICLASS else "multi:softprob"
            n_outputs = len(classes)
        elif objective in MULTICLASS:
            raise UnsupportedFit(f"{objective} on two classes is not covered")
    negative = objective in (*LOGISTIC, *LOG_LINK) and values.min() < 0
    if negative or (objective in LOGISTIC and values.max() > 1):
        raise UnsupportedFit(f"y is outside the range of {objective}")
    return Labels(values, read_weights(weights, n_rows), objective, n_outputs)


def read_weights(weights: Any, n_rows: int) -> NDArray[np.float32]:
    """Return the checked sample weights as float32, or ones if there are none."""
    if weights is None:
        return np.ones(n_rows, np.float32)
    values = read_vector(weights, "sample_weight", n_rows)
    if values.min() < 0 or values.sum(dtype=np.float64) < 1e-5:
        raise UnsupportedFit("sample_weight is negative, or all but zero")
    return values


def read_vector(given: Any, name: str, n_rows: int) -> NDArray[np.float32]:
    """Return one finite number for each row, from a vector or a single column."""
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or values.shape not in ((n_rows,), (n_rows, 1)):
        raise UnsupportedFit(f"{name} is not one number for each row")
    if np.ma.isMaskedArray(given) or _is_categorical(given):
        raise UnsupportedFit(f"a masked or categorical {name} is not covered")
    with np.errstate(over="ignore"):
        vector = values.astype(np.float32).reshape(n_rows)
    if not np.isfinite(vector).all():
        raise UnsupportedFit(f"{name} is not finite")
    return vector


def _is_categorical(given: Any) -> bool:
    dtypes = [given.dtype] if hasattr(given, "dtype") else getattr(given, "dtypes", ())
    return any(str(dtype) == "category" for dtype in dtypes)
