"""Models that hold predictions only, for scorers that need nothing else."""

from collections.abc import Callable
from copy import deepcopy
from enum import Enum
from typing import Any

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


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


def _named(name: str, answer: Answer) -> Answer:
    """Scorers tell prediction methods apart by `__name__`."""

    def method(side: Side) -> NDArray[Any]:
        return deepcopy(answer(side))  # a metric may write into it

    method.__name__ = name
    return method
