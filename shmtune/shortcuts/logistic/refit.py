"""Fits a winning `LogisticRegression` on the kernels, where its solver has some."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_random_state

from shmtune.fingerprint.sklearn_private import callbacks_on
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.logistic import fitting
from shmtune.logistic.recipe import ON_KERNELS, PARAMETERS, recipe_of
from shmtune.logistic.table import Problem, read_table
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.logistic import costs, fit

_SPARE_BYTES = 2**28  # that a solver may take, beyond the size of the rows
_OWN_IS_SOONER = "the estimator's own fit is just as fast"


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Leave the model as its own `fit` would, or raise and leave it untouched."""
    is_known = type(model) is LogisticRegression and model.get_params().keys() <= PARAMETERS
    if not is_known or callbacks_on(model) or params.keys() - {"sample_weight"}:
        raise Declined("the estimator or a parameter is not known")
    recipe_of(vars(model))
    if model.solver not in ON_KERNELS or get_config()["array_api_dispatch"]:
        raise Declined(_OWN_IS_SOONER)
    n_rows, n_columns = count_rows(X), count_columns(X)
    at_most = costs.Size(n_rows, n_columns, n_rows * n_columns, 1, is_sparse=True)
    if costs.plain_seconds(model.solver, model.max_iter, at_most) < fit.loading_seconds():
        raise Declined(_OWN_IS_SOONER)
    problem = Problem(read_table(X, y), params.get("sample_weight"), model)
    size = costs.Size.of(problem.table)
    seconds = {model.solver: costs.plain_seconds(model.solver, model.max_iter, size)}
    room = _SPARE_BYTES + costs.table_bytes(size)
    if not (fitting.has_solver(problem) and fit.pays(problem, {0: model}, seconds, room)):
        raise Declined(_OWN_IS_SOONER)
    generator = check_random_state(model.random_state)
    if not list(fit.fit_by_ours(problem, {0: model}, generator, on_progress)):
        raise Declined("shmtune's solver does not cover this fit")
    generator.randint(int(model.solver != "liblinear"), np.iinfo(np.int32).max)  # as `fit` draws
