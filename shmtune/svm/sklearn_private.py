"""The private parts of scikit-learn's `SVC` and `SVR` that are replaced or imitated.

No class is changed: a model gets methods of its own, in place of those that call libsvm. All its
checks, warnings and conventions of sign stay scikit-learn's.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from shmtune.svm.recipe import Array, Kernel, Rules, Task, Uncovered
from shmtune.svm.table import Points
from shmtune.svm.training import Machine

_FITS = ("_dense_fit", "_sparse_fit")


@contextmanager
def replacing_libsvm(model: Any, fit: Callable[[Any, Task], None]) -> Iterator[None]:
    """Have the model's own `fit` pass the checked X and the task to a function, which installs."""

    def instead(X: Any, y: Array, weights: Array, _: int, kernel: str, random_seed: int) -> None:
        fit(X, _task(model, y, weights, kernel, random_seed))

    with _fitting_by(model, instead):
        yield


@contextmanager
def giving_probabilities(model: Any) -> Iterator[None]:
    """Have the model's `fit` do as with `probability=True`, which it would warn of."""
    usual = {name: getattr(model, name) for name in _FITS}

    def instead(X: Any, *given: Any, **named: Any) -> None:
        model.probability = model._effective_probability = True
        usual["_sparse_fit" if model._sparse else "_dense_fit"](X, *given, **named)

    with _fitting_by(model, instead):
        yield


@contextmanager
def _fitting_by(model: Any, function: Callable[..., None]) -> Iterator[None]:
    vars(model).update(dict.fromkeys(_FITS, function))
    try:
        yield
    finally:
        for name in _FITS:
            vars(model).pop(name, None)


def _task(model: Any, y: Array, weights: Array, kernel: str, seed: int) -> Task:
    if weights.ndim != 1 or not weights.flags.c_contiguous or not np.isfinite(weights).all():
        raise Uncovered("sample_weight is not one finite number for each row")
    class_weights = getattr(model, "class_weight_", None)
    if not np.isfinite(y).all() or (class_weights is not None and not (class_weights > 0).all()):
        raise Uncovered("a target is not finite, or a whole class has no weight")
    has_sigmoids = getattr(model, "_effective_probability", model.probability)
    return Task(
        Kernel.named(kernel, model._gamma, model.coef0, model.degree),
        Rules(float(model.tol), bool(model.shrinking), int(model.max_iter), float(model.epsilon)),
        float(model.C),
        y,
        weights if len(weights) else np.ones(len(y)),
        class_weights,
        int(seed) if has_sigmoids else None,
    )


def install(model: Any, machine: Machine, points: Points, with_sigmoids: bool) -> None:
    """Set the attributes that libsvm's answer would have set, and warn as the model would."""
    has_sigmoids = with_sigmoids and machine.task.seed is not None
    sigmoids = machine.sigmoids if has_sigmoids else np.empty((0, 2))
    counts = np.bincount(machine.classes, minlength=machine.n_classes)
    model.support_ = machine.places.astype(np.int32)
    model.support_vectors_ = points.rows(machine.support)
    is_regression = machine.task.class_weights is None
    model._n_support = (counts[[0, 0]] if is_regression else counts).astype(np.int32)
    model.dual_coef_ = machine.dual.copy()
    model.intercept_ = 0.0 - machine.rho  # which is never -0.0
    model._probA, model._probB = sigmoids[:, 0].copy(), sigmoids[:, 1].copy()
    model.fit_status_, model._num_iter = int(machine.timed_out), machine.n_iter
    if points.is_sparse:
        _make_sparse(model)
    model._warn_from_fit_status()


def _make_sparse(model: Any) -> None:
    n_others, n_support = shape = model.dual_coef_.shape
    if not n_support:
        raise Uncovered("a fit on sparse rows has no support vectors")
    places = np.tile(np.arange(n_support), n_others), np.arange(n_others + 1.0) * n_support
    is_array = get_config().get("sparse_interface") == "sparray"
    kind = sparse.csr_array if is_array else sparse.csr_matrix
    model.dual_coef_ = kind(sparse.csr_array((model.dual_coef_.ravel(), *places), shape))
    model.support_vectors_ = kind(model.support_vectors_)


def predictor(model: Any, machine: Machine) -> Any:
    """Return a copy of the fitted model whose methods take the name of some of the table's rows."""

    def unchanged(name: Hashable) -> Hashable:
        return name

    def answer(finish: Callable[[Array], Array], name: Hashable) -> Array:
        return finish(decisions(name))

    made, decisions = copy.copy(model), cache(machine.decisions)
    made._sparse, made._validate_for_predict = False, unchanged
    made._dense_decision_function = decisions
    made._dense_predict = partial(answer, machine.predictions)
    made._dense_predict_proba = partial(answer, machine.probabilities)
    made._probA = made._probB = np.ones(1)  # only their size is read
    return made


def defined_attributes(model: Any) -> dict[str, Any]:
    """Return the model's attributes, less the counts that a sparse `SVR` leaves uninitialised."""
    is_undefined = model._sparse and not hasattr(model, "classes_")
    return {k: v for k, v in vars(model).items() if not (is_undefined and k == "_n_support")}
