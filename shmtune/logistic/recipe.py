"""What a `LogisticRegression` asks of its solver, and what a solver gives back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shmtune.estimators.effects import is_inside, is_number, is_one_of, is_whole
from shmtune.records import Params

PARAMETERS = frozenset(
    {"C", "class_weight", "dual", "fit_intercept", "intercept_scaling", "l1_ratio", "max_iter"}
    | {"multi_class", "n_jobs", "penalty", "random_state", "solver", "tol", "verbose", "warm_start"}
)
AVERAGING = ("sag", "saga")
ON_KERNELS = (*AVERAGING, "liblinear")  # which are also the solvers that draw
_SOLVERS = (*ON_KERNELS, "lbfgs", "newton-cg", "newton-cholesky")


class Uncovered(Exception):
    """Says why a fit is left to the estimator."""


class Recipe(NamedTuple):
    """The numbers in which fits with one solver, one seed and one set of weights may differ."""

    C: float  # infinite without a penalty
    l1_ratio: float
    tol: float
    C_type: type  # beside float32, NumPy's floats round otherwise than Python's


class Path(NamedTuple):
    """One run of a solver, which passes through the fits of every `max_iter` in `limits`."""

    recipe: Recipe
    limits: tuple[int, ...]  # ascending


class Solution(NamedTuple):
    """The result of a path for one of its limits."""

    path: int  # its position among those that the solver was given
    limit: int
    weights: Any  # as scikit-learn's solver returns them, with any intercepts last
    n_iter: int
    warning: str | None  # that it has not converged


def recipe_of(params: Params) -> Recipe:
    """Read either spelling of the penalty. Raise `Uncovered` for all that `fit` might reject."""
    solver, C, ratio = params["solver"], params["C"], params["l1_ratio"]
    penalty = params.get("penalty", "deprecated")
    if params["verbose"]:
        raise Uncovered("verbose fits speak for themselves")
    is_plain = (
        is_one_of(solver, *_SOLVERS)
        and is_one_of(penalty, "deprecated", "l1", "l2", "elasticnet", None)
        and is_one_of(params.get("multi_class", "deprecated"), "deprecated")
        and all(is_one_of(params[name], True, False) for name in ("dual", "fit_intercept"))
        and (is_inside(C) or (isinstance(C, float) and math.isinf(C) and C > 0))
        and (
            is_number(ratio, high=1) or (ratio is None and penalty != "elasticnet" and is_inside(C))
        )
        and is_number(params["tol"])
        and is_inside(params["intercept_scaling"])
        and is_whole(params["max_iter"], low=1)
    )
    if not is_plain:
        raise Uncovered("a parameter has an unusual value, or one that the estimator rejects")
    if penalty is None or (penalty == "deprecated" and math.isinf(C)):
        C, ratio = math.inf, 0
    ratio = {"l1": 1, "l2": 0}.get(penalty, ratio or 0)
    ratios = {"saga": (ratio,), "liblinear": (0,) if params["dual"] else (0, 1)}.get(solver, (0,))
    is_refused = (penalty == "elasticnet" and solver != "saga") or ratio not in ratios
    if is_refused or (math.isinf(C) if solver == "liblinear" else params["dual"]):
        raise Uncovered("the estimator rejects this solver with this penalty")
    return Recipe(C, ratio, params["tol"], type(C))


def follow(
    path: int, limits: Sequence[int], iterates: Iterable[Any], warning: str
) -> Iterator[Solution]:
    """Take a solver's weights at the start and after each iteration, as far as the limits ask."""
    waiting = list(limits)
    for n_iter, weights in enumerate(iterates):
        if n_iter == waiting[0]:
            yield Solution(path, waiting.pop(0), np.copy(weights), n_iter, warning)
        if not waiting:
            return
    yield from (Solution(path, limit, np.copy(weights), n_iter, None) for limit in waiting)
