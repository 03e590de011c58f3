"""The stage and the method for `SVC` and `SVR`, in a worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import validate_data
from threadpoolctl import threadpool_limits

from shmtune import memory
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.kernel.costs import Shape
from shmtune.svm import probe, sklearn_private
from shmtune.svm.fitting import Fitter, support_share
from shmtune.svm.recipe import Uncovered
from shmtune.svm.table import TRAINING, Table
from shmtune.svm.training import Machine

if TYPE_CHECKING:
    from shmtune.shortcuts.kernel.planning import Measuring, Solving

_NAMES = {Side.TRAIN: TRAINING, Side.TEST: "test"}
_ANSWERS = ("predict", "decision_function", "predict_proba", "predict_log_proba")
_LONGEST_SERIAL_SUM = 10_000  # OpenBLAS splits a longer product among its threads


@contextmanager
def declining(on_progress: ProgressCallback) -> Iterator[None]:
    """Run code that calls the solver, and raise `Declined` for what it does not cover."""
    try:
        with first_use.using("svm", on_progress):
            yield
    except Uncovered as reason:
        raise Declined(str(reason)) from reason


def _summing_on_one_thread(n_columns: int) -> AbstractContextManager[Any]:
    return threadpool_limits(1, "blas") if n_columns > _LONGEST_SERIAL_SUM else nullcontext()


def measure_fold(stage: Measuring, fold: Fold, on_progress: ProgressCallback) -> Table:
    """Check the rows as the estimator would, and sum into shared memory what pays to keep."""
    model = clone(stage.example)
    options = {"dtype": np.float64, "order": "C", "accept_large_sparse": False}
    check = partial(validate_data, model, accept_sparse="csr", **options)
    X, test = check(fold.X_train), _NAMES[Side.TEST]
    scored = {} if stage.exports else {test: check(fold.X_test, reset=False)}
    with declining(on_progress), _summing_on_one_thread(X.shape[1]):
        table = Table.of(X, scored, fold.y_train if is_classifier(model) else None)
        names = [*scored, *[TRAINING] * stage.train_scores]
        n_scored = sum(table.scored[name].n_rows for name in names)
        shape = Shape.of(X, X.shape[0], n_scored, X.shape[1], 0)
        multiplies, kinds, nbytes = stage.choose(shape, 1.0)
        if nbytes:
            multiplies, kinds, _ = stage.choose(shape, support_share(model, X, fold.y_train))
        table.prepare(memory.empty if multiplies else None, on_progress)
        for is_distance in kinds:
            for name in names:
                table.measure(name, is_distance, memory.empty, on_progress)
    return table


def fit_members(
    method: Solving, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
) -> Iterator[Fitted]:
    """Yield each member as its own `fit` would leave it, or its predictions."""
    table: Table = fold.derived
    points, weights = table.training, fold.fit_params.get("sample_weight")
    # A real model notes the names of columns, and the variance of sparse rows their order.
    X = fold.X_train if method.exports or points.is_sparse else points.rows(table.places)
    fitter = Fitter(lambda _: table, method.room, on_progress)
    seed = method.seed.on(fold) if method.seed else 0
    with declining(on_progress), _summing_on_one_thread(points.n_columns):
        for position, model in enumerate(estimators):
            probe.check(model, points.is_sparse)
            with _seeded(model, seed):
                machine = fitter.fit(model, X, fold.y_train, weights, method.exports)
            yield Fitted(position, model if method.exports else _cached_predictor(model, machine))


@contextmanager
def _seeded(model: Any, seed: int) -> Iterator[None]:
    """Keep a fit from the global generator, which other threads may be drawing from."""
    given = model.random_state  # an `SVR` has one too, though not as a parameter
    model.random_state = seed if given is None else given
    try:
        yield
    finally:
        model.random_state = given


def _cached_predictor(model: Any, machine: Machine) -> Any:
    predictor = sklearn_private.predictor(model, machine)

    def ask(name: str, side: Side) -> Any:
        try:
            return getattr(predictor, name)(_NAMES[side])
        except Uncovered as reason:
            raise Declined(str(reason)) from reason

    answers = {name: partial(ask, name) for name in _ANSWERS if hasattr(model, name)}
    if is_classifier(model):
        return CachedClassifier(model.classes_, **answers)
    return CachedRegressor(**answers)
