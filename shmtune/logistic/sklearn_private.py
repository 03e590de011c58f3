"""The private parts of scikit-learn and SciPy that the solvers call or imitate."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize._lbfgsb import setulb as advance_lbfgs
from scipy.optimize._lbfgsb_py import status_messages, task_messages
from sklearn._loss.loss import HalfBinomialLoss, HalfMultinomialLoss
from sklearn.linear_model._base import SPARSE_INTERCEPT_DECAY
from sklearn.linear_model._logistic import _LOGISTIC_SOLVER_CONVERGENCE_MSG
from sklearn.linear_model._sag import get_auto_step_size

__all__ = [
    "LIBLINEAR_WARNING",
    "SAGA_WARNING",
    "SPARSE_INTERCEPT_DECAY",
    "advance_lbfgs",
    "check_params",
    "get_auto_step_size",
    "has_callbacks",
    "lbfgs_warning",
    "pointwise_loss",
]

SAGA_WARNING = "The max_iter was reached which means the coef_ did not converge"
LIBLINEAR_WARNING = "Liblinear failed to converge, increase the number of iterations."


def lbfgs_warning(task: Any, n_iter: int, max_iter: int) -> str:
    """Word scikit-learn's warning for the state in which L-BFGS-B has stopped."""
    is_cut_off = n_iter == max_iter
    advice = f"\nIncrease the number of iterations to improve the convergence ({max_iter=})."
    return (
        f"lbfgs failed to converge after {n_iter} iteration(s) (status={2 - is_cut_off}):\n"
        f"{status_messages[task[0]]}: {task_messages[task[1]]}\n{advice * is_cut_off}\n"
        "You might also want to scale the data as shown in:\n"
        "    https://scikit-learn.org/stable/modules/preprocessing.html\n"
        + _LOGISTIC_SOLVER_CONVERGENCE_MSG
    )


def pointwise_loss(n_classes: int) -> Any:
    """Return a function of targets, predictions and weights that fills in losses and gradients."""
    loss = HalfBinomialLoss() if n_classes == 2 else HalfMultinomialLoss(n_classes=n_classes)
    return loss.closs.loss_gradient


def has_callbacks(model: Any) -> bool:
    """Tell whether somebody wants to see the steps of the model's own `fit`."""
    return hasattr(model, "_skl_callbacks")


class _ReadsRows(Exception):
    """Ends a `fit` that has checked its parameters and turns to the data."""


class _NoRows:
    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _ReadsRows


def check_params(model: Any) -> None:
    """Have the model's own `fit` raise and warn about its parameters, and go no further."""
    with suppress(_ReadsRows):
        model.fit(_NoRows(), np.zeros(1))
