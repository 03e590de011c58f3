"""The private parts of scikit-learn that the solvers call or imitate."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn._loss.loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._base import SPARSE_INTERCEPT_DECAY
from sklearn.linear_model._linear_loss import LinearModelLoss
from sklearn.linear_model._logistic import _LOGISTIC_SOLVER_CONVERGENCE_MSG
from sklearn.linear_model._sag import get_auto_step_size
from sklearn.utils.extmath import row_norms

__all__ = [
    "HAS_ALPHA",
    "LIBLINEAR_WARNING",
    "SAGA_WARNING",
    "SPARSE_INTERCEPT_DECAY",
    "Steps",
    "check_params",
    "has_callbacks",
    "lbfgs_warning",
    "pointwise_loss",
    "whole_loss",
]

# Version 1.10 brought that parameter, and changed how the solvers weigh rows and treat intercepts.
HAS_ALPHA = hasattr(LogisticRegression(), "alpha")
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


def lbfgs_warning(reason: str, n_iter: int, max_iter: int) -> str:
    """Word scikit-learn's warning for the state in which L-BFGS-B has stopped."""
    is_cut_off = n_iter == max_iter
    advice = f"\nIncrease the number of iterations to improve the convergence ({max_iter=})."
    return (
        f"lbfgs failed to converge after {n_iter} iteration(s) (status={2 - is_cut_off}):\n"
        f"{reason}\n{advice * is_cut_off}\n"
        "You might also want to scale the data as shown in:\n"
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


def has_callbacks(model: Any) -> bool:
    """Tell whether somebody wants to see the steps of the model's own `fit`."""
    return hasattr(model, "_skl_callbacks")


class _ReadsRows(Exception):
    """Ends a `fit` that has checked its parameters and turns to the data."""


class _NoRows:
    shape = 1, 1

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _ReadsRows


def check_params(model: Any) -> None:
    """Have the model's own `fit` raise and warn about its parameters, and go no further."""
    with suppress(_ReadsRows):
        model.fit(_NoRows(), np.zeros(1))
