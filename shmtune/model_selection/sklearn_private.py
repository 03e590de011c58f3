"""Runs scikit-learn's own cross-validation functions, and takes over only their fits.

Each of them checks its arguments, makes a list of fits, hands it to `Parallel`, and puts the
answers together. Here a copy of the function finds another `Parallel` among its globals. So the
checks, routing, warnings and results are those of the installed scikit-learn, which stays as it is.
"""

from collections.abc import Callable, Iterable
from functools import cache
from inspect import signature, unwrap
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import _validation
from sklearn.utils._param_validation import validate_parameter_constraints, validate_params

from shmtune.estimators import final_step
from shmtune.folds.sklearn_private import metric_names, runs_no_user_code
from shmtune.records import HeldOut, Params, Scores, Trial
from shmtune.search.sklearn_private import CONSTRAINTS, scorers_by_name

NAMES = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "validation_curve",
)
THEIRS = {name: getattr(_validation, name) for name in NAMES}


class Fit(NamedTuple):
    """One call that scikit-learn would have left to `Parallel`. Its estimator is not cloned yet."""

    function: Callable[..., Any]
    arguments: dict[str, Any]

    @property
    def predicts(self) -> bool:
        """Whether it answers with the predictions of `arguments["method"]`."""
        return self.function is _validation._fit_and_predict

    @property
    def scores(self) -> bool:
        """Whether it answers with what `scored` returns."""
        return self.function is _validation._fit_and_score

    def run(self, split_rows: Callable[..., Any] | None = None, **changes: Any) -> Any:
        """Make the call here, with some other arguments, and perhaps another way to slice rows."""
        function = self.function
        if split_rows is not None:
            function = _copied(function, vars(_validation) | {"_safe_split": split_rows})
        return function(**self.arguments | changes)


def call(name: str, arguments: Params, run: Callable[[Iterable[Fit]], list[Any]]) -> Any:
    """Call scikit-learn's function of this name. `run` must give the answer of each of its fits."""
    space = vars(_validation) | {
        "Parallel": lambda **_: run,
        "delayed": _delayed,
        "clone": lambda estimator: estimator,
    }
    for each in {name, "cross_validate"}:  # which `cross_val_score` calls
        constraints = THEIRS[each]._skl_parameter_constraints
        checking = validate_params(constraints, prefer_skip_nested_validation=False)
        space[each] = checking(_copied(THEIRS[each], space))
    try:
        return space[name](**arguments)
    finally:
        space["Parallel"] = None  # or the cycle of the copies and their globals would hold the data


def check_options(name: str, options: Params) -> None:
    """Raise scikit-learn's kind of error for a bad value of one of shmtune's own arguments."""
    validate_parameter_constraints(CONSTRAINTS, options, name)


def quickest_scorer(fit: Fit) -> Any:
    """Return the fit's scorer, or the only one in it if that is sure to give a number.

    `cross_val_score` wraps its scorer as one of several, which takes time at each call.
    """
    scorer, model = fit.arguments["scorer"], final_step(fit.arguments["estimator"])
    is_known = runs_no_user_code(scorer) and type(model).__module__.startswith("sklearn.")
    if metric_names(scorer) == ["score"] and is_known and not fit.arguments["score_params"]:
        return scorers_by_name(scorer)["score"]
    return scorer


def scored(trial: Trial, test: Scores, train: Scores | None) -> dict[str, Any]:
    """Return a trial as the answer of a fit that scores. A lone score goes by the name "score"."""
    return {
        "fit_error": trial.error,
        "test_scores": test,
        "fit_time": trial.fit_time,
        "score_time": trial.score_time,
        **({} if train is None else {"train_scores": train}),
    }


def predicted(fit: Fit, held_out: HeldOut) -> Any:
    """Return the answer of a fit that predicts, with columns for the classes that it lacks."""
    row = np.zeros(1, np.intp)
    return fit.run(estimator=_Replay(held_out), X=row[:, None], train=row, test=row, fit_params={})


class _Replay(BaseEstimator):
    """Gives the predictions that a fold's model has made, whatever rows it is asked about."""

    def __init__(self, held_out: HeldOut) -> None:
        setattr(self, held_out.method, lambda X: held_out.values)
        if held_out.classes is not None:
            self.classes_ = held_out.classes

    def fit(self, X: Any, y: Any = None) -> None:
        pass


def _copied(function: Any, space: dict[str, Any]) -> Any:
    """Return the function without its decorators, and with `space` as its globals."""
    body = unwrap(function)
    twin = FunctionType(body.__code__, space, body.__name__, body.__defaults__)
    twin.__kwdefaults__ = body.__kwdefaults__
    return twin


def _delayed(function: Callable[..., Any]) -> Callable[..., Fit]:
    names = _argument_names(function)
    return lambda *values, **named: Fit(function, dict(zip(names, values, strict=False), **named))


@cache
def _argument_names(function: Callable[..., Any]) -> list[str]:
    return list(signature(function).parameters)
