"""What a `LogisticRegression` asks of its solver, and what a solver gives back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shmtune.estimators.effects import is_inside, is_number, is_one_of, is_whole
from shmtune.logistic.sklearn_private import HAS_MULTI_CLASS
from shmtune.records import Params

PARAMETERS = frozenset(
    {
        "C",
        "alpha",
        "class_weight",
        "dual",
        "fit_intercept",
        "intercept_scaling",
        "l1_ratio",
        "max_iter",
    }
    | {"multi_class", "n_jobs", "penalty", "random_state", "solver", "tol", "verbose", "warm_start"}
)
AVERAGING = ("sag", "saga")
ON_KERNELS = (*AVERAGING, "liblinear")  # which are also the solvers that draw
_MIXING = ("saga", "newton-cd", "newton-cd-gram")  # those that take any `l1_ratio`
_SOLVERS = (*ON_KERNELS, *_MIXING, "lbfgs", "newton-cg", "newton-cholesky")
_UNSET = "deprecated"


class Uncovered(Exception):
    """Says why a fit is left to the estimator."""


class Recipe(NamedTuple):
    """The numbers in which fits with one solver, one seed and one set of weights may differ."""

    C: float  # infinite without a penalty
    l1_ratio: float
    tol: float
    C_type: type  # beside float32, NumPy's floats round otherwise than Python's
    alpha: float | None = None  # 1 / C, if that is what was given

    def strength(self, total: float) -> float:
        """Return the weight of the penalty beside a loss that is divided by this total."""
        return 1.0 / (self.C * total) if self.alpha is None else self.alpha / total


class Path(NamedTuple):
    """One run of a solver, which passes through the fits of every `max_iter` in `limits`."""

    recipe: Recipe
    limits: tuple[int, ...]  # ascending


class Solution(NamedTuple):
    """The result of a path for one of its limits."""

    path: int  # its position among those that the solver was given
    limit: int
    weights: Any  # as scikit-learn's solver returns them, with any intercepts last
    n_iter: Any  # a number, or a list of one for each class that is fitted against the rest
    warning: str | None  # that it has not converged


def recipe_of(params: Params) -> Recipe:
    """Read any spelling of the penalty. Raise `Uncovered` for all that `fit` might reject."""
    if params["verbose"]:
        raise Uncovered("the estimator's verbose is set")
    if not _is_usual(params):
        raise Uncovered("a parameter has an unusual value, or one that the estimator rejects")
    C, alpha, penalty = params["C"], None, params.get("penalty", _UNSET)
    if C == _UNSET:
        alpha = params["alpha"]
        C = 1 / alpha if alpha else math.inf
    if penalty is None:
        C = math.inf
    solver, ratio, dual = solver_of(params), _l1_ratio(params), is_dual(params)
    if solver == "liblinear":
        is_valid = ratio in ((0,) if dual else (0, 1)) and math.isfinite(C)
        is_valid &= params.get("multi_class") != "multinomial"
    else:
        is_valid = (ratio == 0 or solver in _MIXING) and not dual
    if not is_valid or (penalty == "elasticnet" and solver != "saga"):
        raise Uncovered("the estimator rejects this solver with this penalty")
    return Recipe(C, ratio, params["tol"], type(C), alpha)


def solver_of(params: Params) -> str:
    """Return the solver's name. Either of those that "auto" takes for an L1 penalty will do."""
    if params["solver"] == "auto":
        return "newton-cd" if _l1_ratio(params) else "lbfgs"
    return str(params["solver"])


def is_dual(params: Params) -> bool:
    """Tell whether liblinear is to solve the dual problem."""
    return params["dual"] is True


def has_usual_loss(params: Params, n_classes: int) -> bool:
    """Tell whether `multi_class` asks for what the solver does with these classes by default."""
    is_multinomial = n_classes > 2 and params["solver"] != "liblinear"
    return params.get("multi_class") != ("ovr" if is_multinomial else "multinomial")


def _l1_ratio(params: Params) -> float:
    penalty = params.get("penalty", _UNSET)
    is_unpenalised = params["C"] == math.inf or params.get("alpha") == 0
    if penalty is None or (penalty == _UNSET and is_unpenalised):
        return 0
    return {"l1": 1, "l2": 0}.get(penalty, params["l1_ratio"] or 0)


def _is_usual(params: Params) -> bool:
    """From scikit-learn 1.10, `alpha` stands for `C`, and some more parameters may be unset."""
    C, ratio, penalty = params["C"], params["l1_ratio"], params.get("penalty", _UNSET)
    alpha, is_new = params.get("alpha", 1), "alpha" in params
    unset, auto = ((_UNSET,), ("auto",)) if is_new else ((), ())
    has_C = is_inside(C) or (isinstance(C, float) and math.inf == C)
    penalties = ("l1", "l2", None) if HAS_MULTI_CLASS else (_UNSET, "l1", "l2", None)
    lacks_ratio = ratio is None and not is_new and is_one_of(penalty, *penalties)
    return (
        is_number(alpha)
        and (alpha == 1 if has_C else is_one_of(C, *unset))
        and (is_number(ratio, high=1) or (lacks_ratio and (HAS_MULTI_CLASS or is_inside(C))))
        and is_one_of(params["solver"], *_SOLVERS, *auto)
        and is_one_of(penalty, *penalties, "elasticnet")
        and is_one_of(params.get("multi_class", _UNSET), _UNSET, "auto", "ovr", "multinomial")
        and is_one_of(params["dual"], True, False, *unset)
        and is_one_of(params["fit_intercept"], True, False)
        and is_number(params["tol"])
        and (is_inside(scaling := params["intercept_scaling"]) or is_one_of(scaling, *unset))
        and is_whole(params["max_iter"], low=1)
    )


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
