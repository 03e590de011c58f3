"""`learning_curve` by `partial_fit`: the whole curve of one split is one fit for the engine."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import BaseEstimator

from shmtune.folds.fold import Fold
from shmtune.folds.problem import Problem, Split
from shmtune.model_selection.sklearn_private import Fit


def problem_of(fit: Fit, plain: Problem) -> Problem:
    """Return the problem whose fitted estimators hold the answers to fits such as this one."""
    by_fold = {"estimator", "X", "y", "train", "test", "fit_params", "score_params"}
    common = {name: value for name, value in fit.arguments.items() if name not in by_fold}
    curve = _Curve(plain.estimator, fit.function, common)
    return _WholeFolds(**vars(replace(plain, estimator=curve, returns_estimator=True)))


@dataclass(frozen=True)
class _WholeFolds(Problem):
    """Gives `fit` the whole fold, and slices nothing for it."""

    def fold(self, split: Split, candidate: Any = None) -> Fold:
        fold = super().fold(split, candidate)
        return fold.replace(X_train=fold, y_train=None, fit_params={})


class _Curve(BaseEstimator):
    def __init__(self, estimator: Any, function: Any, arguments: Any) -> None:
        self.estimator, self.function, self.arguments = estimator, function, arguments

    def fit(self, fold: Fold, y: None = None) -> Self:
        own = {"train": fold.train, "test": fold.test, **vars(fold.data)}
        self.answer_ = self.function(self.estimator, **own, **self.arguments)
        self.estimator = self.arguments = None  # the caller wants the answer only
        return self
