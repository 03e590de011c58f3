"""Early stopping by each library's own `fit`, on the stopping rows of a fold."""

from typing import Any

from shmtune.estimators import (
    BoosterAdapter,
    StoppingRows,
    adapter_of,
    all_adapters,
    final_prefix,
    final_step,
    fit_final_step,
    wrappers,
)
from shmtune.folds.fold import Fold
from shmtune.records import Params, ProgressCallback


def stopping_adapter(model: Any) -> BoosterAdapter:
    """Return the adapter of a booster or of its subclass. Raise for a model that cannot stop."""
    if isinstance(adapter := adapter_of(model), BoosterAdapter):
        return adapter
    boosters = (each for each in all_adapters() if isinstance(each, BoosterAdapter))
    *others, last = (name for each in boosters for name in each.classes)
    raise ValueError(
        f"early_stopping_rounds needs boosting rounds, and {type(model).__name__} has none that "
        f"can be stopped. It works for {', '.join(others)} and {last}, alone or at the end of a "
        "Pipeline."
    )


def stopped_params(estimator: Any, n_rounds: int, y: Any = None) -> Params:
    """Return what to set on a booster, or its pipeline, so that it fits exactly these rounds."""
    prefix, model = final_prefix(estimator), final_step(estimator)
    adapter = stopping_adapter(model)
    params = {
        **adapter.defaults_of_ceiling(model, n_rounds, y),
        **adapter.fixed_rounds(model, n_rounds),
    }
    return {prefix + name: value for name, value in params.items()}


def fit_stopping(estimator: Any, fold: Fold, on_progress: ProgressCallback) -> int | None:
    """Fit a booster or a pipeline that ends in one, and return its best number of rounds."""
    n_rounds = None

    def fit(model: Any, X: Any, y: Any, params: Params) -> None:
        nonlocal n_rounds
        assert fold.stopping is not None
        X_stop = fold.X_stop
        for wrapper, *_ in wrappers(estimator):  # whose transformers are fitted by now
            X_stop = adapter_of(wrapper).transform(wrapper, X_stop)
        share = _stopping_share(params, fold)
        on = StoppingRows(X_stop, fold.y_stop, share, fold.stopping.patience)
        n_rounds = stopping_adapter(model).fit_stopping(model, X, y, params, on, on_progress)

    fit_final_step(estimator, fold.X_train, fold.y_train, fold.fit_params, fit)
    return n_rounds


def _stopping_share(params: Params, fold: Fold) -> Params:
    """A pipeline hands a value on as it is, under a name that routing may have changed."""
    names = {id(value): name for name, value in fold.fit_params.items() if value is not None}
    return {
        own: fold.stop_params[names[id(value)]]
        for own, value in params.items()
        if id(value) in names
    }
