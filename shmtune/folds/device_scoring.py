"""Lets scikit-learn's scorers, which read host memory, score a model that answers on a GPU."""

from functools import wraps
from typing import Any

from shmtune.memory.device import to_host

_PREDICTIONS = frozenset({"predict", "predict_proba", "predict_log_proba", "decision_function"})


class HostAnswers:
    """The model, with its predictions and classes fetched from the card as they are asked for."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._model, name)
        if name not in _PREDICTIONS:
            return to_host(value)

        @wraps(value)  # scorers tell prediction methods apart by `__name__`
        def fetching(*arguments: Any, **options: Any) -> Any:
            return to_host(value(*arguments, **options))

        return fetching
