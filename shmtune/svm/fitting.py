"""Runs an estimator's own `fit`, with this package in libsvm's place."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from shmtune.records import ProgressCallback, no_progress
from shmtune.svm import sklearn_private
from shmtune.svm.matrix import KernelMatrix
from shmtune.svm.recipe import Kernel, Room, Rules, Task
from shmtune.svm.table import Table
from shmtune.svm.training import Machine, Trainer

_SAMPLED_ROWS = 300


class Fitter:
    """Fits models on the same rows, targets and weights. Neighbours with one kernel share it."""

    def __init__(
        self, table_of: Callable[[Any], Table], room: Room, on_progress: ProgressCallback
    ) -> None:
        """`table_of` gets X as scikit-learn has checked it."""
        self._table_of, self._room, self._on_progress = table_of, room, on_progress
        self._trainer: Trainer | None = None

    def fit(
        self, model: Any, X: Any, y: Any, weights: Any, is_whole: bool = True, forced: bool = False
    ) -> Machine:
        """Fit the model, or raise `Uncovered` or what its own `fit` would raise.

        Unless it `is_whole`, the inner fits for probabilities wait until the machine is asked for
        them. If they are `forced`, the model gives probabilities whatever its parameters say.
        """
        made: list[Machine] = []

        def train(X: Any, task: Task) -> None:
            if self._trainer is None or self._trainer.matrix.kernel != task.kernel:
                self._trainer = None  # frees its rows first
                matrix = KernelMatrix(self._table_of(X), task.kernel, self._room, self._on_progress)
                self._trainer = Trainer(matrix)
            made.append(Machine(self._trainer, task))
            may_warn = task.rules.max_iter != -1  # also of an inner fit
            points = self._trainer.matrix.table.training
            sklearn_private.install(model, made[0], points, is_whole or may_warn)

        with (
            sklearn_private.replacing_libsvm(model, train),
            sklearn_private.giving_probabilities(model) if forced else nullcontext(),
        ):
            model.fit(X, y, sample_weight=weights)
        return made[0]


def support_share(model: Any, X: Any, y: Any) -> float:
    """Guess, from a fit on a few of the rows, the share of all rows that a fit would read."""
    n_rows, y = X.shape[0], np.asarray(y).ravel()
    if n_rows <= 3 * _SAMPLED_ROWS:
        return 1.0
    rows = np.random.default_rng(0).choice(n_rows, _SAMPLED_ROWS, replace=False)
    X, y, class_weights = X[rows], y[rows], None
    if is_classifier(model):
        classes, y = np.unique(y, return_inverse=True)
        if len(classes) < 2 or len(classes) > _SAMPLED_ROWS // 10:
            return 0.0 if len(classes) < 2 else 1.0
        class_weights = np.ones(len(classes))
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    named = {"auto": 1 / X.shape[1], "scale": 1 / (X.shape[1] * variance or 1)}
    kernel = Kernel.named(
        model.kernel, named.get(model.gamma, model.gamma), model.coef0, model.degree
    )
    rules = Rules(max_iter=10 * _SAMPLED_ROWS, epsilon=float(model.epsilon))
    task = Task(
        kernel, rules, float(model.C), y.astype(float), np.ones(len(y)), class_weights, None
    )
    table, room = Table.of(X, {}).prepare(None, no_progress), Room.within(2**20, len(y), 0)
    sizes = abs(Machine(Trainer(KernelMatrix(table, kernel, room, no_progress)), task).dual)
    # Those inside the margin grow in step with the rows; those on it, more slowly.
    inside = np.count_nonzero((sizes >= model.C).any(axis=0))
    return float(inside + (sizes.shape[1] - inside) * (len(y) / n_rows) ** 0.5) / len(y)
