"""Every public name of `sklearn.model_selection`, with shmtune's in the place of those it has."""

from typing import Any

from sklearn import model_selection as _theirs

from shmtune.model_selection.functions import (
    cross_val_predict,
    cross_val_score,
    cross_validate,
    learning_curve,
    validation_curve,
)
from shmtune.search.bayes import BayesSearchCV
from shmtune.search.exhaustive import GridSearchCV, RandomizedSearchCV
from shmtune.search.halving import HalvingGridSearchCV, HalvingRandomSearchCV
from shmtune.search.hyperband import HyperbandSearchCV

__all__ = [
    "BayesSearchCV",
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "HyperbandSearchCV",
    "RandomizedSearchCV",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "validation_curve",
]
__all__ += [name for name in _theirs.__all__ if name not in __all__]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_theirs, name)


def __dir__() -> list[str]:
    return sorted(__all__)
