"""Checks labels, weights and base margins as XGBoost would, and settles their objective."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.state import Floats
from shmtune.booster.xgboost.recipe import (
    LOG_LINK,
    LOGISTIC,
    MULTICLASS,
    SQUARED_LOG,
    Recipe,
    xgboost_version,
)

# Before 3.2, XGBoost rejects several targets for these, or writes one's gradients over another's.
_ONCE_FOR_ONE_TARGET = ("count:poisson", "reg:tweedie", "reg:pseudohubererror", *SQUARED_LOG)


@dataclass(frozen=True)
class Labels:
    """Holds the checked targets of some rows, and the objective that XGBoost would use."""

    y: Floats  # [target][row]
    weights: Floats  # ones, where none were given
    weighted: bool
    base_margin: Floats | None  # [output][row]
    objective: str
    n_outputs: int  # trees in each round: one for each class, target or quantile

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def is_multiclass(self) -> bool:
        return self.objective in MULTICLASS


def read_labels(
    recipe: Recipe, y: Any, weights: Any, n_rows: int, base_margin: Any = None
) -> Labels:
    """Return the labels as XGBoost reads them, or raise `UnsupportedFit` if it may differ."""
    values = _read_columns(y, "y", n_rows)
    objective, n_outputs = recipe.objective, len(values)
    if recipe.classifier:
        classes = np.unique(np.asarray(y))
        if len(classes) < 2 or not np.array_equal(classes, np.arange(len(classes))):
            raise UnsupportedFit(
                "a training fold's classes are not 0, 1, 2 and so on, as XGBoost requires; "
                "encode y with LabelEncoder, and give every class enough rows for each fold"
            )
        if len(classes) > 2:
            objective = objective if objective in MULTICLASS else "multi:softprob"
            n_outputs = len(classes)
        elif objective in MULTICLASS:
            raise UnsupportedFit(f"{objective} on two classes is not covered")
    if objective == "reg:quantileerror":
        n_outputs = len(recipe.quantile_alpha)
    if len(values) > 1 and objective in (*MULTICLASS, "reg:quantileerror"):
        raise UnsupportedFit(f"{objective} takes one target")
    if len(values) > 1 and objective in _ONCE_FOR_ONE_TARGET and xgboost_version() < (3, 2):
        raise UnsupportedFit(f"{objective} with several targets needs XGBoost 3.2 or later")
    if not _is_in_range(objective, values.min(), values.max()):
        raise UnsupportedFit(f"y is outside the range of {objective}")
    bare = Labels(values, np.empty(0, np.float32), False, None, objective, n_outputs)
    return _with_weights(bare, weights, base_margin)


def read_watched(train: Labels, y: Any, weights: Any, n_rows: int, base_margin: Any) -> Labels:
    """Return the labels of rows on which a fit to `train` is evaluated."""
    values = _read_columns(y, "the y of eval_set", n_rows)
    if len(values) != len(train.y):
        raise UnsupportedFit("an eval_set has another number of targets")
    return _with_weights(replace(train, y=values), weights, base_margin)


def read_weights(weights: Any, n_rows: int) -> Floats:
    """Return the checked sample weights as float32, or ones if there are none."""
    if weights is None:
        return np.ones(n_rows, np.float32)
    values = _read_columns(weights, "sample_weight", n_rows)
    if len(values) > 1 or values.min() < 0 or values.sum(dtype=np.float64) < 1e-5:
        raise UnsupportedFit("sample_weight has several columns or a negative value, or sums to 0")
    return values.ravel()


def _with_weights(labels: Labels, weights: Any, base_margin: Any) -> Labels:
    n_rows, margins = labels.y.shape[1], None
    if base_margin is not None:
        margins = _read_columns(base_margin, "base_margin", n_rows)
        if len(margins) != labels.n_outputs:
            raise UnsupportedFit("base_margin does not have one column for each output")
    own = read_weights(weights, n_rows)
    return replace(labels, weights=own, weighted=weights is not None, base_margin=margins)


def _is_in_range(objective: str, lowest: float, highest: float) -> bool:
    if objective in LOGISTIC:
        return lowest >= 0 and highest <= 1
    if objective in LOG_LINK:
        return lowest > 0 if objective == "reg:gamma" else lowest >= 0
    return lowest > -1 or objective not in SQUARED_LOG


def _read_columns(given: Any, name: str, n_rows: int) -> Floats:
    """Finite numbers shaped (columns, rows), from a vector or a matrix."""
    values = np.asarray(given)
    is_table = values.ndim in (1, 2) and len(values) == n_rows and values.size > 0
    if values.dtype.kind not in "biuf" or not is_table:
        raise UnsupportedFit(f"{name} does not have numbers for each row")
    if np.ma.isMaskedArray(given) or _has_category_columns(given):
        raise UnsupportedFit(f"a masked {name}, or a frame of categories, is not covered")
    with np.errstate(over="ignore"):
        columns = np.array(values.reshape(n_rows, -1).T, np.float32, order="C")
    if not np.isfinite(columns).all():
        raise UnsupportedFit(f"{name} holds NaN, inf or a value too large for float32")
    return columns


def _has_category_columns(given: Any) -> bool:
    """XGBoost reads a categorical series by its values, but has other rules for a frame."""
    pandas = sys.modules.get("pandas")
    is_frame = pandas is not None and isinstance(given, pandas.DataFrame)
    return is_frame and any(str(dtype) == "category" for dtype in given.dtypes)
