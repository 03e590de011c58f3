"""Finds the scorer that `--metric` means, and checks it against the task before any fit."""

import re
import warnings
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer, get_scorer_names

from shmtune.cli.console import explained, suggestion

_SHORT = {
    "logloss": "neg_log_loss",
    "auc": "roc_auc",
    "rmse": "neg_root_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "mape": "neg_mean_absolute_percentage_error",
    "rmsle": "neg_root_mean_squared_log_error",
}
_OF_REGRESSION = re.compile(r".*_(error|deviance|error_score|variance)|r2")
_OF_TWO_CLASSES = ("f1", "precision", "recall", "jaccard", "average_precision")


def choose_metric(asked: str | None, estimator: Any, y: Any, n_classes: int) -> str:
    """Return the name of the scorer to use, or raise ValueError if it does not suit.

    `n_classes` is 0 for regression.
    """
    if asked is None:
        if not n_classes:
            return _SHORT["rmse"]
        return _SHORT["logloss"] if hasattr(estimator, "predict_proba") else "accuracy"
    name = scorer_name(asked)
    if name == "roc_auc" and n_classes > 2:
        name = "roc_auc_ovr"
    if bool(_OF_REGRESSION.fullmatch(name)) == bool(n_classes):
        task = "classification" if n_classes else "regression"
        raise ValueError(f"--metric {asked} is not for {task}. Choose another, or set --task.")
    if name in _OF_TWO_CLASSES[:4] and n_classes > 2:
        raise ValueError(f"--metric {asked} is for two classes. Use {name}_macro.")
    needs_probabilities = re.search("log_loss|brier|roc_auc_ov", name)
    if needs_probabilities and not hasattr(estimator, "predict_proba"):
        kind = type(estimator).__name__
        raise ValueError(
            f"--metric {asked} needs probabilities, and {kind} gives none. "
            f"Choose another, such as accuracy."
        )
    if isinstance(y, np.ndarray):
        _try_out(name, y, n_classes)
    return name


def scorer_name(asked: str) -> str:
    """Return scikit-learn's name for a metric such as "auc", or raise ValueError."""
    known = _SHORT | {name.removeprefix("neg_"): name for name in get_scorer_names()}
    word = asked.lower().replace("-", "_").removeprefix("neg_")
    if word not in known:
        hint = suggestion(word, known) or " Try accuracy, auc, log_loss, f1, rmse, mae or r2."
        raise ValueError(f"--metric: there is none named {asked!r}.{hint}")
    return known[word]


def needs_positive_class(name: str) -> bool:
    """Tell whether the metric depends on which of two classes is the positive one."""
    return name in _OF_TWO_CLASSES


def _try_out(name: str, y: Any, n_classes: int) -> None:
    """A metric that refuses this target would score every fit as NaN."""
    values = np.unique(y)
    dummy = (DummyClassifier() if n_classes else DummyRegressor()).fit(values, values)
    try:
        with warnings.catch_warnings(action="ignore"):
            get_scorer(name)(dummy, values, values)
    except ValueError as error:
        raise ValueError(
            f"--metric {name} does not suit the target ({explained(error).rstrip('.')}). "
            f"Choose another."
        ) from error
