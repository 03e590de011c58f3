"""Fits a tiny, awkward problem both ways, before the solver is trusted with a kind of estimator.

Another build of scikit-learn may sum, draw or round otherwise. Any difference at all refuses.
"""

import threading
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import clone, is_classifier

from shmtune.records import no_progress
from shmtune.svm import sklearn_private
from shmtune.svm.fitting import Fitter
from shmtune.svm.recipe import Room, Uncovered
from shmtune.svm.table import Table

_N_TRAIN, _N_ROWS, _N_COLUMNS = 60, 70, 19
_ANSWERS = ("predict", "decision_function", "predict_proba")
_TURNS = threading.Lock()  # libsvm has one random generator for the whole process


def check(model: Any, is_sparse: bool) -> None:
    """Raise `Uncovered` unless the installed scikit-learn agrees on fits of this kind."""
    kind: Any = type(model)
    with _TURNS:
        if not _agrees(kind, model.kernel, is_sparse, hasattr(model, "predict_proba")):
            raise Uncovered(
                f"this build of scikit-learn {sklearn.__version__} gives another "
                f"{kind.__name__} than shmtune's solver, so its own solver runs"
            )


@cache
def _agrees(kind: type, kernel: str, is_sparse: bool, has_probabilities: bool) -> bool:
    ours = kind(kernel=kernel, C=0.7 if kernel == "linear" else 9, coef0=0.3, tol=1e-4)
    random = np.random.default_rng(1)
    X = random.standard_normal((_N_ROWS, _N_COLUMNS)) * (random.random((_N_ROWS, _N_COLUMNS)) < 0.7)
    X[:5] = X[5:10]
    y: Any = (X[:, 0] + X[:, 1] * X[:, 2] + random.standard_normal(_N_ROWS))[:_N_TRAIN]
    if is_classifier(ours):
        y = np.digitize(y, [-0.5, 1.5])
    weights = random.exponential(size=_N_TRAIN) * (np.arange(_N_TRAIN) % 9 > 0)
    train, held = map(sparse.csr_array if is_sparse else np.array, (X[:_N_TRAIN], X[_N_TRAIN:]))
    theirs, table = clone(ours), Table.of(train, {"held": held}).prepare(None, no_progress)
    ours.random_state = theirs.random_state = 7  # even an `SVR` would draw a seed
    with sklearn_private.giving_probabilities(theirs) if has_probabilities else nullcontext():
        theirs.fit(train, y, sample_weight=weights)
    fitter = Fitter(lambda _: table, Room.within(2**20, _N_TRAIN, 0), no_progress)
    machine = fitter.fit(ours, train, y, weights, forced=has_probabilities)
    predictor = sklearn_private.predictor(ours, machine)
    return not differences(ours, theirs) and all(
        np.array_equal(getattr(predictor, name)("held"), getattr(theirs, name)(held))
        for name in _ANSWERS
        if hasattr(theirs, name)
    )


def differences(ours: Any, theirs: Any) -> list[str]:
    """Return the names of the attributes in which two fitted models differ, by a bit or a type."""
    one, other = (sklearn_private.defined_attributes(each) for each in (ours, theirs))
    names = sorted(one.keys() | other.keys())
    return [
        name for name in names if _contents(one.get(name, ...)) != _contents(other.get(name, ...))
    ]


def _contents(value: Any) -> Any:
    if sparse.issparse(value):
        return type(value), value.shape, *map(_contents, (value.data, value.indices, value.indptr))
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    return type(value), value
