"""Chooses a solver for some estimators, and leaves each as its own `fit` would."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from shmtune.logistic import own
from shmtune.logistic.recipe import (
    ON_KERNELS,
    Path,
    Recipe,
    Solution,
    has_usual_loss,
    is_dual,
    recipe_of,
)
from shmtune.logistic.sklearn_private import HAS_ALPHA, HAS_MULTI_CLASS, KEEPS_DTYPE, check_params
from shmtune.logistic.table import Problem, Table
from shmtune.records import Params, ProgressCallback

_MODULES = {"lbfgs": "lbfgs", "sag": "saga", "saga": "saga", "liblinear": "liblinear"}

Models = dict[int, Any]  # estimators, by their positions


def by_recipe(models: Models) -> dict[Recipe, Models]:
    """Sort out the estimators that differ in no more than `max_iter`, and so are one path."""
    found: dict[Recipe, Models] = defaultdict(dict)
    for position, model in models.items():
        found[recipe_of(vars(model))][position] = model
    return found


def has_solver(problem: Problem) -> bool:
    """Tell whether one of our solvers covers the problem."""
    solver, table, params = problem.solver, problem.table, vars(problem.model)
    if solver == "liblinear" and (is_dual(params) or not (HAS_MULTI_CLASS or table.n_outputs == 1)):
        return False
    if not has_usual_loss(params, len(table.classes)):
        return False
    return solver in _MODULES and not (solver in ON_KERNELS and table.has_long_indices)


def solve(
    problem: Problem, paths: Sequence[Path], random_state: Any, on_progress: ProgressCallback
) -> Iterator[Solution]:
    """Run our solver. It leaves out whatever it cannot do exactly as scikit-learn does."""
    solver = import_module(f"shmtune.logistic.{_MODULES[problem.solver]}")
    generator = check_random_state(deepcopy(random_state))
    yield from solver.solve(problem, paths, generator, on_progress)


def fit_by_ours(
    problem: Problem, models: Models, random_state: Any, on_progress: ProgressCallback
) -> Iterator[int]:
    """Fit the models that our solver can, and yield the position of each."""
    alike = by_recipe(models)
    paths = [
        Path(recipe, tuple(sorted({int(model.max_iter) for model in members.values()})))
        for recipe, members in alike.items()
    ]
    for solution in solve(problem, paths, random_state, on_progress):
        for position, model in alike[paths[solution.path].recipe].items():
            if model.max_iter == solution.limit:
                check_params(model, len(problem.table.classes))
                if solution.warning:
                    warnings.warn(solution.warning, ConvergenceWarning, stacklevel=1)
                _leave_fitted(model, problem.table, attributes_of(solution, problem))
                yield position


def fit_by_own(problem: Problem, path: Models, random_state: Any) -> Iterator[int]:
    """Fit the models of one path by their own solver. A converged fit serves other limits too."""
    found: Params = {}
    for position, model in sorted(path.items(), key=lambda item: -item[1].max_iter):
        if found and found["n_iter_"].max() + 1 < model.max_iter:  # one solver counts one short
            check_params(model, len(problem.table.classes))
        else:
            fitted = own.fit_copy(model, problem, random_state)
            found = {name: value for name, value in vars(fitted).items() if name.endswith("_")}
        _leave_fitted(model, problem.table, deepcopy(found))
        yield position


def attributes_of(solution: Solution, problem: Problem) -> Params:
    """Lay a solution out as the estimator does. The layout decides how its predictions round."""
    model, dtype = problem.model, problem.dtype
    is_liblinear, n_columns = model.solver == "liblinear", problem.table.X.shape[1]
    order = "K" if KEEPS_DTYPE or is_liblinear else "C"
    weights = np.atleast_2d(solution.weights.astype(float if is_liblinear else dtype, order))
    if not model.fit_intercept:
        zeros = np.zeros(len(weights), float if HAS_MULTI_CLASS else dtype)
        intercept = 0.0 if is_liblinear and not HAS_ALPHA else zeros
    else:
        intercept = problem.intercept_scaling * weights[:, -1] if is_liblinear else weights[:, -1]
    n_iter = np.array(solution.n_iter, np.int32, ndmin=1)
    return {"n_iter_": n_iter, "coef_": weights[:, :n_columns], "intercept_": intercept}


def _leave_fitted(model: Any, table: Table, found: Params) -> None:
    vars(model).update({**deepcopy(table.learnt), "classes_": table.classes.copy(), **found})
