"""Turns one row's raw predictions into the derivatives of its loss, as scikit-learn rounds them."""

from typing import Any

from shmtune.compiled.jit import inlined
from shmtune.logistic.kernels.exponential import exp
from shmtune.logistic.kernels.lanes import any_of, doubles, like, load, store, where

_CERTAIN = -37.0  # a raw prediction below which the probability is just its exponential


@inlined
def binary_gradient(prediction: Any, target: Any, weight: Any, exp_table: Any) -> Any:
    """Return the derivative of the log loss for two classes."""
    raw, y = doubles(prediction), doubles(target)
    is_usual, odds = raw > _CERTAIN, exp(-raw, exp_table)
    gradient = ((1 - y) - y * odds) / (1 + odds)
    if any_of(~is_usual):
        gradient = where(is_usual, gradient, exp(raw, exp_table) - y)
    return like(prediction, gradient * weight)


@inlined
def multinomial_gradients(
    predictions: Any, n_classes: int, target: Any, weight: Any, exp_table: Any
) -> None:
    """Replace each class's prediction by the derivative for that class."""
    highest, total = load(predictions, 0), doubles(0)
    for k in range(1, n_classes):
        highest = where(highest < load(predictions, k), load(predictions, k), highest)
    for k in range(n_classes):
        store(predictions, k, exp(doubles(load(predictions, k)) - highest, exp_table))
        total = total + load(predictions, k)
    for k in range(n_classes):
        probability = like(highest, load(predictions, k) / total)
        store(predictions, k, (probability - (1 if target == k else 0)) * weight)
