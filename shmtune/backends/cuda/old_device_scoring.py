"""Lets scikit-learn's scorers, which read host memory, score a model that answers on a GPU."""

from functools import wraps
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from shmtune.folds.fitting import final_step
from shmtune.memory.device import to_host

_PREDICTIONS = frozenset({"predict", "predict_proba", "predict_log_proba", "decision_function"})


class HostAnswers:
    """The model, with its predictions and classes fetched from the card as they are asked for."""

    def __init__(self, model: Any, y: Any) -> None:
        self._model, self._y = model, y

    def score(self, X: Any, *y: Any, **params: Any) -> Any:
        """scikit-learn's default is a metric too. Any other gets `y` where the user had it."""
        own = getattr(type(final_step(self._model)), "score", None)
        is_default = own in (ClassifierMixin.score, RegressorMixin.score)
        if own and is_default and params.keys() <= {"sample_weight"}:
            return own(self, X, *y, **params)
        return self._model.score(X, *(self._y for _ in y), **params)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._model, name)
        if name not in _PREDICTIONS:
            return to_host(value)

        @wraps(value)  # scorers tell prediction methods apart by `__name__`
        def fetching(*arguments: Any, **options: Any) -> Any:
            return to_host(value(*arguments, **options))

        return fetching
