"""Runs a meta-estimator's own `fit`, with each of its inner fits done by a function of ours.

No class is changed. For the time of the fit, the wrapper holds a copy of its inner estimator that
has a `fit` of its own, and so has each clone of that copy. Until it is fitted, such a clone has the
real class, tags, signature and metadata requests. Then it becomes what the function returned.
"""

from collections.abc import Callable
from functools import partial, wraps
from numbers import Integral
from typing import Any

from shmtune.estimators import MetaAdapter
from shmtune.records import Params

InnerFit = Callable[[Any, Any, Params], Any]  # from X, y and the parameters of `fit` to a model


def fit_wrapper(
    adapter: MetaAdapter, wrapper: Any, X: Any, y: Any, params: Params, fit: InnerFit
) -> None:
    """Fit a wrapper that is our own clone. The calls of `fit` come in order, on this thread."""
    lent = {adapter.inner: _intercepted(getattr(wrapper, adapter.inner), fit)}
    n_jobs = getattr(wrapper, "n_jobs", 0)
    if n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0):  # or else it is rejected
        lent["n_jobs"] = 1
    own = {name: getattr(wrapper, name) for name in lent}
    vars(wrapper).update(lent)
    try:
        wrapper.fit(X, y, **params)
    finally:
        vars(wrapper).update(own)


def _intercepted(unfitted: Any, fit: InnerFit) -> Any:
    model = object.__new__(type(unfitted))

    @wraps(unfitted.fit)
    def fit_instead(X: Any, y: Any, **params: Any) -> Any:
        fitted = fit(X, y, params)
        model.__class__, model.__dict__ = type(fitted), dict(vars(fitted))
        return model

    clone = partial(_intercepted, unfitted, fit)
    vars(model).update(vars(unfitted), fit=fit_instead, __sklearn_clone__=clone)
    return model
