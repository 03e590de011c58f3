"""The private parts of scikit-learn that the solvers call or imitate."""

from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import sklearn
from sklearn._loss.loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._base import SPARSE_INTERCEPT_DECAY
from sklearn.linear_model._linear_loss import LinearModelLoss
from sklearn.linear_model._logistic import _LOGISTIC_SOLVER_CONVERGENCE_MSG
from sklearn.linear_model._sag import get_auto_step_size
from sklearn.svm._base import _fit_liblinear
from sklearn.utils import compute_class_weight
from sklearn.utils.extmath import row_norms

from shmtune.versions import version_of

__all__ = [
    "HAS_ALPHA",
    "HAS_MULTI_CLASS",
    "KEEPS_DTYPE",
    "LIBLINEAR_WARNING",
    "SAGA_WARNING",
    "SPARSE_INTERCEPT_DECAY",
    "Steps",
    "check_params",
    "fit_liblinear",
    "lbfgs_warning",
    "pointwise_loss",
    "weigh_classes",
    "whole_loss",
]

# Version 1.10 brought that parameter, and changed how the solvers weigh rows and treat intercepts.
HAS_ALPHA = hasattr(LogisticRegression(), "alpha")
# Until version 1.8 took that parameter away, `penalty` was the only way to choose one, liblinear
# fitted several classes and took sparse rows unsorted, and an intercept of zeros was in float64.
HAS_MULTI_CLASS = hasattr(LogisticRegression(), "multi_class")
# Otherwise L-BFGS-B and the weights of classes are in float64, and `coef_` is in C order.
KEEPS_DTYPE = version_of(sklearn) >= (1, 9)
_BALANCES_WEIGHTS = _COUNTS_ITERATIONS = version_of(sklearn) >= (1, 7)
SAGA_WARNING = "The max_iter was reached which means the coef_ did not converge"
LIBLINEAR_WARNING = "Liblinear failed to converge, increase the number of iterations."


class Steps:
    """The weights that SAG and SAGA give to rows, and the sizes of their steps."""

    def __init__(self, X: Any, weights: Any, has_intercept: bool, is_saga: bool) -> None:
        self.weights = np.ones(X.shape[0], X.dtype) if weights is None else weights
        self.total: Any = X.shape[0]  # by which the penalties are divided
        self._options = {"loss": "log", "n_samples": X.shape[0], "is_saga": is_saga}
        norms = row_norms(X, squared=True)
        if HAS_ALPHA:
            self.total = self.weights.sum()
            self.weights = self.weights * (X.shape[0] / self.total)
            norms = self.weights * (norms + int(has_intercept))
        else:
            self._options["fit_intercept"] = has_intercept
        self._longest = norms.max()

    def size(self, l2: float) -> Any:
        """Return the step for an L2 penalty that has been divided by the `total`."""
        return get_auto_step_size(self._longest, l2, **self._options)


def weigh_classes(class_weight: Any, classes: Any, y: Any, sample_weight: Any) -> Any:
    """Return the weight of each class. "balanced" counts the rows, or adds up their weights."""
    options = {"sample_weight": sample_weight} if _BALANCES_WEIGHTS else {}
    return compute_class_weight(class_weight, classes=classes, y=y, **options)


def lbfgs_warning(reason: str, n_iter: int, max_iter: int) -> str:
    """Word scikit-learn's warning for the state in which L-BFGS-B has stopped."""
    is_cut_off = n_iter == max_iter
    advice = f"\nIncrease the number of iterations to improve the convergence ({max_iter=})."
    if _COUNTS_ITERATIONS:
        count, rest = f"after {n_iter} iteration(s) ", f"\n{advice * is_cut_off}\n"
        rest += "You might also want to"
    else:
        count, rest = "", ".\n\nIncrease the number of iterations (max_iter) or"
    return (
        f"lbfgs failed to converge {count}(status={2 - is_cut_off}):\n"
        f"{reason}{rest} scale the data as shown in:\n"
        "    https://scikit-learn.org/stable/modules/preprocessing.html\n"
        + _LOGISTIC_SOLVER_CONVERGENCE_MSG
    )


def pointwise_loss(n_classes: int) -> Any:
    """Return a function of targets, predictions and weights that fills in losses and gradients."""
    return _loss(n_classes).closs.loss_gradient


def whole_loss(n_classes: int, has_intercept: bool) -> Any:
    """Return the function that scikit-learn gives to L-BFGS-B."""
    return LinearModelLoss(_loss(n_classes), has_intercept).loss_gradient


def _loss(n_classes: int) -> Any:
    return HalfBinomialLoss() if n_classes == 2 else HalfMultinomialLoss(n_classes=n_classes)


def fit_liblinear(model: Any, X: Any, y: Any, weights: Any, seed: int) -> dict[str, Any]:
    """Return the attributes that liblinear gives a model that `HAS_MULTI_CLASS`."""
    names = "C", "fit_intercept", "intercept_scaling", "class_weight", "penalty", "dual", "verbose"
    params = {name: getattr(model, name) for name in (*names, "max_iter", "tol")}
    found = _fit_liblinear(X, y, **params, random_state=seed, sample_weight=weights)
    return dict(zip(("coef_", "intercept_", "n_iter_"), found, strict=True))


class _ReadsRows(Exception):
    """Ends a `fit` that has checked its parameters and turns to the data."""


class _NoRows:
    shape = 1, 1

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _ReadsRows


def check_params(model: Any, n_classes: int) -> None:
    """Have the model's own `fit` raise and warn about its parameters, and go no further."""
    with suppress(_ReadsRows):
        if _warns_after_reading_y(model, n_classes):  # it then stops at the weights
            twin, y = copy(model), np.arange(min(n_classes, 3))
            twin.class_weight, twin.random_state = None, 0
            twin.fit(np.zeros((len(y), 1)), y, _NoRows())
        else:
            model.fit(_NoRows(), np.zeros(1))


def _warns_after_reading_y(model: Any, n_classes: int) -> bool:
    if not HAS_MULTI_CLASS:
        return False
    is_usual = model.solver != "liblinear" or (n_classes == 2 and model.n_jobs in (None, 1))
    return not is_usual or model.multi_class != "deprecated"
