"""Fits a winning meta-estimator by its own `fit`, with its inner fits on an engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone

from shmtune.estimators import MetaAdapter
from shmtune.records import Params
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.meta.intercepting import fit_wrapper

# Takes a model, X, y and the parameters of `fit`. With the flag, it raises `Declined` where it
# would otherwise leave the work to an estimator's own `fit`.
FitWhole = Callable[[Any, Any, Any, Params, bool], None]


def refit(
    adapter: MetaAdapter, fit: FitWhole, wrapper: Any, X: Any, y: Any, params: Params, strict: bool
) -> None:
    """Leave the wrapper as its own `fit` would, holding real estimators that `fit` has fitted."""
    inner, n_jobs = getattr(wrapper, adapter.inner), getattr(wrapper, "n_jobs", 1)
    is_parallel = isinstance(n_jobs, int | None) and n_jobs != 0 and effective_n_jobs(n_jobs) > 1

    def fit_inner(X: Any, y: Any, params: Params) -> Any:
        fit(model := clone(inner), X, y, params, strict or is_parallel)
        return model

    # An attempt that is given up must not use up the draws of a splitter.
    spare, state = clone(wrapper) if is_parallel else None, np.random.get_state(legacy=False)
    try:
        fit_wrapper(adapter, wrapper, X, y, params, fit_inner)
    except Declined:
        if strict or spare is None:
            raise
        wrapper.__dict__ = vars(spare)
        np.random.set_state(state)
        wrapper.fit(X, y, **params)  # which runs the estimator's own fits side by side
