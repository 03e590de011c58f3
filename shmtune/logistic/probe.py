"""Fits a tiny problem both ways, before one of our solvers is trusted with a kind of fit.

Another build of scikit-learn or SciPy may draw or round otherwise. Any difference at all refuses.
"""

import logging
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from shmtune.logistic import fitting, own
from shmtune.logistic.recipe import Path, recipe_of
from shmtune.logistic.sklearn_private import HAS_ALPHA, HAS_MULTI_CLASS, fit_liblinear, whole_loss
from shmtune.logistic.table import Problem, Table
from shmtune.records import Params, no_progress

_N_ROWS, _N_COLUMNS, _SEED = 60, 5, 7
_L1_RATIOS = {"saga": (0, 1), "liblinear": (0, 1)}
_PENALTIES = {0: "l2", 1: "l1"}

log = logging.getLogger(__name__)


def agrees(problem: Problem) -> bool:
    """Tell whether the installed scikit-learn fits problems of this kind as our solver does."""
    table = problem.table
    is_weighted = problem.sample_weight is not None or problem.model.class_weight is not None
    kind = table.X.dtype, table.is_sparse, min(len(table.classes), 3), is_weighted
    return _agrees(problem.solver, *kind)


@cache
def _agrees(solver: str, dtype: Any, is_sparse: bool, n_classes: int, is_weighted: bool) -> bool:
    random = np.random.default_rng(1)
    X = random.standard_normal((_N_ROWS, _N_COLUMNS)) * (random.random((_N_ROWS, _N_COLUMNS)) < 0.6)
    codes = (X[:, :n_classes] + random.standard_normal((_N_ROWS, n_classes))).argmax(axis=1)
    rows = (sparse.csr_array if is_sparse else np.asarray)(X.astype(dtype))
    table = Table(rows, codes, np.arange(n_classes), {})
    weights = random.integers(0, 4, _N_ROWS) / 1.7 if is_weighted else None
    # These fits converge, since no warning can be silenced for one thread alone.
    params = {"solver": solver, "alpha" if HAS_ALPHA else "C": 0.7, "tol": 2e-3, "max_iter": 10_000}
    params["class_weight"] = "balanced" if is_weighted else None
    models = [LogisticRegression(**params, **_spelt(each)) for each in _L1_RATIOS.get(solver, [0])]
    try:
        problems = [Problem(table, weights, model) for model in models]
        return all(map(_fits_alike, problems)) and (solver != "lbfgs" or _loses_alike(problems[0]))
    except Exception as error:  # a private function has changed
        log.info("The %s solver is scikit-learn's own: %r", solver, error)
        return False


def _spelt(l1_ratio: int) -> Params:
    return {"penalty": _PENALTIES[l1_ratio]} if HAS_MULTI_CLASS else {"l1_ratio": l1_ratio}


def _fits_alike(problem: Problem) -> bool:
    path = Path(recipe_of(vars(problem.model)), (problem.model.max_iter,))
    (solution,) = fitting.solve(problem, [path], _SEED, no_progress)
    theirs = _fit_quietly(problem)
    return all(
        np.array_equal(value, theirs[name])
        and np.result_type(value) == np.result_type(theirs[name])
        for name, value in fitting.attributes_of(solution, problem).items()
    )


def _fit_quietly(problem: Problem) -> Params:
    """Return the estimator's attributes. It would warn of liblinear's fit of several classes."""
    if problem.solver != "liblinear" or problem.table.n_outputs == 1:
        return vars(own.fit_copy(problem.model, problem, _SEED))
    with own.LIBLINEAR:
        table = problem.table
        return fit_liblinear(problem.model, table.X, table.y, problem.sample_weight, _SEED)


def _loses_alike(problem: Problem) -> bool:
    """Compare the losses themselves, whose last bits reach the iterates only now and then."""
    from shmtune.logistic.lbfgs import Loss

    (X, codes, classes, _), random = problem.table, np.random.default_rng(2)
    X = X.astype(problem.dtype)
    ours, theirs = Loss(problem), whole_loss(len(classes), has_intercept=True)
    rows = X, codes.astype(X.dtype), problem.row_weights()
    for strength in (0.0, 3.0) * 8:
        flat = random.standard_normal(np.prod(ours.shape)).astype(X.dtype)
        expected = theirs(flat, *rows, l2_reg_strength=strength)
        if not all(map(np.array_equal, ours(flat, strength), expected)):
            return False
    return True
