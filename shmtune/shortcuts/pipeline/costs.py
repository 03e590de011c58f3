"""Guesses at the time of the steps whose time follows from the size of a dense table."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from shmtune.shortcuts.contract import Setting

# Seconds for each cell and for each column, to fit on a fold and to pass over its test rows.
# No transformer here makes the table wider.
_RATES = {
    "MaxAbsScaler": (5e-9, 0.0),
    "MinMaxScaler": (5e-9, 0.0),
    "Normalizer": (5e-9, 0.0),
    "StandardScaler": (1e-8, 0.0),
    "RobustScaler": (3e-8, 1e-4),
    "QuantileTransformer": (1.4e-7, 1e-3),
    "PCA": (5e-9, 0.0),
    "RandomOverSampler": (1e-8, 0.0),
    "RandomUnderSampler": (1e-8, 0.0),
    "SMOTE": (3e-8, 0.0),
    "BernoulliNB": (5e-9, 0.0),
    "GaussianNB": (5e-9, 0.0),
    "MultinomialNB": (5e-9, 0.0),
}
_PER_CALL = 1e-3
_PER_PRODUCT = 1e-10  # of PCA's, and of SMOTE's distances


def guess_seconds(estimators: Iterable[Any], setting: Setting) -> float:
    """On one fold. Infinite for other steps, which may also run the user's code."""
    if not isinstance(setting.X, np.ndarray) or setting.X.dtype.kind != "f":
        return math.inf
    seconds = sum(_seconds(type(each), setting) for each in estimators)
    return seconds * (2 if setting.train_scores else 1)


def guess_rows(estimators: Iterable[Any], setting: Setting) -> int:
    """Guess the number of training rows after these steps. It errs on the high side."""
    growing = ("imblearn.over_sampling.", "imblearn.combine.")
    grows = any(type(each).__module__.startswith(growing) for each in estimators)
    return setting.n_balanced if grows else setting.n_train


def _seconds(kind: type, setting: Setting) -> float:
    if kind.__name__ not in _RATES or not kind.__module__.startswith(("sklearn.", "imblearn.")):
        return math.inf
    n_rows, n_columns = setting.n_train + setting.n_test, setting.n_columns
    per_cell, per_column = _RATES[kind.__name__]
    if kind.__name__ == "PCA":
        per_cell += _PER_PRODUCT * min(n_rows, n_columns)
    if kind.__name__ == "SMOTE":  # which finds neighbours within each of the smaller classes
        per_cell += _PER_PRODUCT * n_rows / setting.n_classes
    return _PER_CALL + n_columns * (per_column + n_rows * per_cell)
