"""Models that hold predictions only, for scorers that need nothing else, and how any is asked."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from enum import Enum
from typing import Any

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from shmtune.memory.shared_object import is_on_device
from shmtune.records import HeldOut


class Side(Enum):
    """Passed to a scorer in place of X, so that no rows are sliced for a `CachedPredictor`."""

    TRAIN = "train"
    TEST = "test"


Answer = Callable[[Side], NDArray[Any]]


class CachedPredictor(BaseEstimator):
    """Has exactly the prediction methods that it is given, each a function of the side."""

    def __init__(self, **answers: Answer) -> None:
        for name, answer in answers.items():
            setattr(self, name, _named(name, answer))


class CachedRegressor(RegressorMixin, CachedPredictor):
    """A `CachedPredictor` that scorers take for a regressor."""


class CachedClassifier(ClassifierMixin, CachedPredictor):
    """A `CachedPredictor` that scorers take for a classifier."""

    def __init__(self, classes: NDArray[Any], **answers: Answer) -> None:
        super().__init__(**answers)
        self.classes_ = classes


def held_out(model: Any, estimator: Any, X: Any, methods: Sequence[str]) -> HeldOut:
    """Call the first of the methods that the model has, and return its answer in host memory.

    A cached predictor must have the one that `estimator`, for which it stands, would have used.
    """
    decides = estimator if isinstance(model, CachedPredictor) else model
    method = next((name for name in methods if hasattr(decides, name)), methods[-1])
    answers: Any = getattr(model, method)(X), getattr(model, "classes_", None)
    return HeldOut(method, *(each.get() if is_on_device(each) else each for each in answers))


def _named(name: str, answer: Answer) -> Answer:
    """Scorers tell prediction methods apart by `__name__`."""

    def method(side: Side) -> NDArray[Any]:
        return deepcopy(answer(side))  # a metric may write into it

    method.__name__ = name
    return method
