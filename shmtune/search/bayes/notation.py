"""Reads a parameter's values as scikit-learn, SciPy, Optuna or scikit-optimize write them.

Neither of the last two is imported: whoever holds one of their objects has done that.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from shmtune.search.bayes.dimensions import (
    Bounds,
    Choices,
    Dimension,
    Drawn,
    Quantiles,
    Ranged,
    Stepped,
    is_number,
)

_PRIORS = ("uniform", "log-uniform")
_LIKE_A_PRIOR = re.compile(r"log|(log.?)?uniform", re.IGNORECASE)


def dimension_of(name: str, given: Any) -> Dimension:
    """Return the dimension that a parameter's values describe, or raise if they are invalid."""
    if (written := skopt_form(given)) is not None:
        return Choices(written) if isinstance(written, list) else _range(name, *written)
    if optuna := sys.modules.get("optuna.distributions"):
        if isinstance(given, optuna.CategoricalDistribution):
            return Choices(given.choices)
        if isinstance(given, optuna.IntDistribution | optuna.FloatDistribution):
            bounds = Bounds(given.low, given.high, given.step, given.log)
            return Ranged(bounds, whole=isinstance(given, optuna.IntDistribution))
    if hasattr(given, "rvs"):
        return Quantiles(given) if hasattr(given, "ppf") else Drawn(given)
    if isinstance(given, range) and given:
        if given.index(given[-1]) >= 2**64:
            raise ValueError(f"{name!r} has over 2**64 values. Give its range a larger step.")
        return Stepped(given)
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping | set)
    if is_list and (values := list(given)):
        if _is_range(values) and values[2:3] == ["log-uniform"]:
            raise ValueError(
                f"The values of {name!r} are the list {values!r}, and a list holds choices. "
                f"For a range, write the tuple {tuple(values)!r}."
            )
        return Choices(values)
    raise TypeError(
        f"The values of {name!r} are {given!r}. Give a list that is not empty, a tuple "
        "(low, high), or a distribution of SciPy, Optuna or scikit-optimize; a single value goes "
        "in a list."
    )


def skopt_form(given: Any) -> list[Any] | tuple[Any, Any, str] | None:
    """Return scikit-optimize's choices as a list, and its range as `(low, high, prior)`.

    Values in any other notation give None. A logarithm's base changes no draw, and is left out.
    """
    if skopt := sys.modules.get("skopt.space.space"):
        if isinstance(given, skopt.Categorical):
            return list(given.categories)
        if isinstance(given, skopt.Integer | skopt.Real):
            kind = int if isinstance(given, skopt.Integer) else float
            return kind(given.low), kind(given.high), given.prior
    if not isinstance(given, tuple) or not _is_range(given):
        return None
    low, high, prior = (*given, "uniform")[:3]
    kind = int if isinstance(low, Integral) and isinstance(high, Integral) else float
    return kind(low), kind(high), prior


def _is_range(values: Any) -> bool:
    """Tell whether these are two numbers, and then perhaps a prior and the base of its scale."""
    match values:
        case [low, high]:
            return is_number(low) and is_number(high)
        case [low, high, str(prior)] | [low, high, str(prior), Integral()]:
            return is_number(low) and is_number(high) and bool(_LIKE_A_PRIOR.fullmatch(prior))
    return False


def _range(name: str, low: float, high: float, prior: str) -> Ranged:
    if prior not in _PRIORS:
        raise ValueError(f"{name!r} has the prior {prior!r}. Write 'uniform' or 'log-uniform'.")
    if low >= high:
        raise ValueError(
            f"{name!r} is a range from {low} to {high}, but its low end must be below its high "
            f"end. For a choice between the two, write the list [{low}, {high}]."
        )
    if prior == "log-uniform" and low <= 0:
        raise ValueError(f"{name!r} is log-uniform, so it must begin above 0, not at {low}.")
    whole = isinstance(low, int)
    return Ranged(Bounds(low, high, 1 if whole else None, prior == "log-uniform"), whole)
