"""Checks an estimator's arguments, with messages in scikit-learn's form."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from shmtune.memory.store import ParameterStore

_PENALTIES = ("l2", "l1", "elasticnet", None)
_SCHEDULES = ("auto", "constant", "invscaling", "optimal")


@dataclass(frozen=True, slots=True)
class Settings:
    """Holds an estimator's checked arguments, with the penalty split into L1 and L2."""

    loss: int
    alpha: float
    l1: float
    l2: float
    fit_intercept: bool
    max_iter: int
    tol: float | None
    patience: int
    shuffle: bool
    schedule: str
    eta0: float | None
    power_t: float
    verbose: bool

    @classmethod
    def of(cls, model: Any, losses: dict[str, int]) -> Self:
        _check(model, losses)
        ratio = {"l2": 0.0, "l1": 1.0}.get(model.penalty, model.l1_ratio)
        strength = model.alpha if model.penalty else 0.0
        return cls(
            loss=losses[model.loss],
            alpha=float(model.alpha),
            l1=float(strength * ratio),
            l2=float(strength * (1 - ratio)),
            fit_intercept=bool(model.fit_intercept),
            max_iter=int(model.max_iter),
            tol=model.tol,
            patience=model.n_iter_no_change,
            shuffle=model.shuffle,
            schedule=model.learning_rate,
            eta0=None if model.eta0 is None else float(model.eta0),
            power_t=float(model.power_t),
            verbose=bool(model.verbose),
        )


def _check(model: Any, losses: Collection[str]) -> None:
    def need(name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(
                f"The {name!r} parameter of {type(model).__name__} must be {wanted}. "
                f"Got {getattr(model, name)!r} instead."
            )

    for name, options in (("loss", losses), ("penalty", _PENALTIES), ("learning_rate", _SCHEDULES)):
        value = getattr(model, name)
        need(name, isinstance(value, str | None) and value in options, f"one of {list(options)}")
    for name in ("fit_intercept", "shuffle", "warm_start"):
        need(name, isinstance(getattr(model, name), bool | np.bool_), "True or False")
    for name in ("max_iter", "n_iter_no_change"):
        need(name, _is(getattr(model, name), Integral, 1), "an integer of 1 or more")
    for name in ("alpha", "power_t"):
        need(name, _is(getattr(model, name), Real, 0), "a number of 0 or more")
    need("l1_ratio", _is(model.l1_ratio, Real, 0) and model.l1_ratio <= 1, "from 0 to 1")
    need("tol", model.tol is None or _is(model.tol, Real, 0), "None, or a number of 0 or more")
    need("eta0", model.eta0 is None or _is(model.eta0, Real, math.ulp(0)), "None, or above 0")
    need("alpha", model.alpha > 0 or model.learning_rate != "optimal", "above 0 for 'optimal'")
    need("eta0", model.eta0 is None or model.learning_rate != "optimal", "None for 'optimal'")
    need("verbose", _is(model.verbose, Integral, 0), "an integer of 0 or more")
    jobs, store = model.n_jobs, model.store
    need("n_jobs", jobs is None or (isinstance(jobs, Integral) and jobs != 0), "None, or not 0")
    need(
        "store",
        store is None or isinstance(store, ParameterStore) or callable(store),
        "None, a ParameterStore, or a class or function that makes one from (size, dtype)",
    )


def _is(value: Any, kind: type, least: float) -> bool:
    return isinstance(value, kind) and least <= float(value) < math.inf  # type: ignore[arg-type]
