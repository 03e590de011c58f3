"""Makes a candidate's estimator and fits it by its own methods, on the threads that it is given.

Spare threads go only where the scores stay equal.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from shmtune.estimators import adapter_of, final_step, fit_counting
from shmtune.folds.fold import Fold
from shmtune.folds.passes import Passes
from shmtune.folds.stopping import fit_stopping
from shmtune.records import Params, ProgressCallback

PASSES = "partial_fit_calls"  # among a candidate's parameters, and no estimator's own
GLOBAL_GENERATORS = threading.RLock()  # held while a thread of ours has seeded them, or draws
IMMUTABLE = frozenset({type(None), bool, int, float, str, np.int64, np.float64, np.str_})


def own_params(params: Params) -> Params:
    """Return those of a candidate's parameters that the estimator has, and that users see."""
    return {k: v for k, v in params.items() if k != PASSES} if PASSES in params else params


def build(base: Any, params: Params) -> Any:
    """Return a fresh estimator with a candidate's parameters. `PASSES` is left to who fits it."""
    estimator = clone(base).set_params(**clone(dict(own_params(params)), safe=False))
    if PASSES in params and not hasattr(model := final_step(estimator), "partial_fit"):
        raise ValueError(
            f"{type(model).__name__} has no partial_fit to call. Use rows or one of its "
            "parameters as the resource."
        )
    return estimator


class Builder:
    """Makes each fit's fresh estimator, kept to its threads.

    `clone` and `set_params` read the constructor's signature four times, which a tiny fit feels.
    Where a known library's estimator holds immutable values only, a copy of them is a clone. A
    pipeline of such libraries' steps is built step by step.
    """

    def __init__(self, base: Any) -> None:
        self._base = base
        self._values = _plain_values(base)
        is_open = self._values is None or adapter_of(base, exact=True).is_flat
        self._names = set((self._values or ()) if is_open else base.get_params(deep=False))
        self._takes_every_core = bool(adapter_of(base).threads)
        steps = base.steps if _is_plain_pipeline(base) else ()
        self._steps = {name: Builder(step) for name, step in steps}

    def build(self, params: Params, n_threads: int) -> Any:
        """Return an unfitted estimator that shares nothing mutable with any other."""
        if self._steps and (pipeline := self._build_steps(params, n_threads)) is not None:
            return pipeline
        values = self._values
        if values is None or params.keys() - self._names or not _are_immutable(params):
            estimator = build(self._base, params)
            limit_threads(estimator, n_threads)
            return estimator
        estimator = object.__new__(type(self._base))
        vars(estimator).update(values, **params)
        if n_threads > 1 or vars(estimator).get("n_jobs") is not None or self._takes_every_core:
            limit_threads(estimator, n_threads)
        return estimator

    def _build_steps(self, params: Params, n_threads: int) -> Any:
        """Return the pipeline, or None if a parameter is not that of a step."""
        by_step: dict[str, dict[str, Any]] = {name: {} for name in self._steps}
        for key, value in params.items():
            step, _, name = key.partition("__")
            if not name or step not in by_step:
                return None
            by_step[step][name] = value
        last, pipeline = self._base.steps[-1][0], object.__new__(Pipeline)
        steps = [
            (name, builder.build(by_step[name], n_threads if name == last else 1))
            for name, builder in self._steps.items()
        ]
        vars(pipeline).update(vars(self._base), steps=steps)
        return pipeline


def _is_plain_pipeline(base: Any) -> bool:
    """Tell whether a clone would be a copy of the pipeline with clones of libraries' steps."""
    if type(base) is not Pipeline or type(base.steps) is not list:
        return False
    others = {name: value for name, value in vars(base).items() if name != "steps"}
    if not _are_immutable(others) or any(name.startswith("_") for name in others):
        return False
    named = {step[0]: step[1] for step in base.steps if type(step) is tuple and len(step) == 2}
    return len(named) == len(base.steps) and all(
        adapter_of(step, exact=True).is_flat
        or (
            type(step).__module__.startswith("sklearn.")
            and getattr(type(step), "__sklearn_clone__", 0) is BaseEstimator.__sklearn_clone__
        )
        for step in named.values()
    )


def _plain_values(base: Any) -> dict[str, Any] | None:
    """Return the attributes of a clone, if they hold its parameters and nothing can change."""
    kind: Any = type(base)
    if adapter_of(base, exact=True).is_flat:  # extra keywords, if it has any, are in a dict
        values = vars(clone(base))
        return values if _are_immutable(values) else None
    if not kind.__module__.startswith("sklearn.") or not isinstance(base, BaseEstimator):
        return None
    methods = ("set_params", "__sklearn_clone__", "__setattr__")
    if any(getattr(kind, name) is not getattr(BaseEstimator, name) for name in methods):
        return None
    values = vars(clone(base))
    is_plain = values.keys() >= base.get_params(deep=False).keys() and _are_immutable(values)
    return values if is_plain else None


def _are_immutable(params: Params) -> bool:
    return IMMUTABLE.issuperset(map(type, params.values())) or all(
        map(_is_immutable, params.values())
    )


def _is_immutable(value: Any) -> bool:
    """Tuples and classes count too, such as a vectoriser's `ngram_range` and `dtype`."""
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return type(value) in IMMUTABLE or type(value) is type


def fit_estimator(
    estimator: Any,
    X: Any,
    y: Any,
    params: Params,
    on_progress: ProgressCallback,
    n_calls: int | None = None,
) -> int | None:
    """Fit, and return the number of rounds if they can be counted.

    With `n_calls`, which is a candidate's `PASSES`, the fit is that many calls of `partial_fit`.
    """
    if n_calls is None:
        return fit_counting(estimator, X, y, params, on_progress)
    return Passes(estimator, n_calls, on_progress).fit(X, y, params)


def fit_on_fold(
    estimator: Any, fold: Fold, on_progress: ProgressCallback
) -> tuple[int | None, Any]:
    """Fit as the fold asks. Return the number of rounds, and what a later fit can go on from."""
    if fold.stopping:
        return fit_stopping(estimator, fold, on_progress), None
    if fold.n_calls is None:
        n_rounds = fit_counting(estimator, fold.X_train, fold.y_train, fold.fit_params, on_progress)
        return n_rounds, None
    passes = Passes(estimator, fold.n_calls, on_progress)
    if fold.keeps or fold.earlier_state is not None:
        passes.go_on_from(fold.earlier_state)
    n_rounds = passes.fit(fold.X_train, fold.y_train, fold.fit_params)
    return n_rounds, passes.warm_state() if fold.keeps else None


def may_use_threads(base: Any) -> bool:
    """Return False if no parameters can make `can_use_threads` true."""
    return final_step(base) is not base or adapter_of(base, exact=True).is_threaded


def can_use_threads(estimator: Any, y: Any) -> bool:
    """Tell whether the fit is sooner with more threads, and gives the same model."""
    model = final_step(estimator)
    return adapter_of(model, exact=True).can_use_threads(model, y)


def limit_threads(estimator: Any, n_threads: int) -> None:
    """Keep every part of the estimator to one thread, and give its last step `n_threads`."""
    if not hasattr(estimator, "get_params"):
        return
    model = final_step(estimator)
    if not adapter_of(estimator, exact=True).is_flat:
        params = estimator.get_params()
        greedy = {
            name: 1
            for name, value in params.items()
            if name.rpartition("__")[2] == "n_jobs"
            and isinstance(value, int | np.integer)
            and value not in (0, 1)
        }
        if greedy:
            estimator.set_params(**greedy)
        for part in params.values():
            if part is not model:
                adapter_of(part).set_threads(part, 1)
    adapter_of(model).set_threads(model, n_threads)


def restore_threads(fitted: Any, given: Any) -> None:
    """Undo `limit_threads` on a fitted estimator, from the unfitted one that the user gave."""
    if not hasattr(given, "get_params"):
        return
    parts, originals = fitted.get_params(), given.get_params()
    inner = ((parts.get(name), each) for name, each in originals.items())
    for part, original in ((fitted, given), *inner):
        if type(part) is type(original) and "n_jobs" in getattr(original, "__dict__", ()):
            part.n_jobs = original.n_jobs


def openmp_threads(n_threads: int) -> AbstractContextManager[Any]:
    """Give OpenMP this many threads in the block. BLAS stays on one, as its sums depend on them."""
    return threadpool_limits(n_threads, "openmp") if n_threads > 1 else nullcontext()


def predict_on_one_thread(estimator: Any) -> None:
    """Take a fitted model's spare threads back, where its predictions would depend on them."""
    model = final_step(estimator)
    adapter_of(model, exact=True).prepare_to_predict(model)


def move_generator_on() -> None:
    """Draw one number from NumPy's global generator, so that later seeds are other ones."""
    with GLOBAL_GENERATORS:
        np.random.random()


@contextmanager
def keeping_global_state() -> Iterator[None]:
    """Put the global generators of NumPy and Python back after the block."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
