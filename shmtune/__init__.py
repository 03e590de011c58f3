"""scikit-learn's searches and cross-validation with the same scores, many times sooner."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shmtune.dataset import load_dataset
    from shmtune.linear import HogwildClassifier, HogwildRegressor
    from shmtune.memory import share
    from shmtune.memory.store import ParameterStore, SharedParameterStore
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
    from shmtune.search.spaces import default_space
    from shmtune.workers.pool import Pool

__all__ = [
    "BayesSearchCV",
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "HogwildClassifier",
    "HogwildRegressor",
    "HyperbandSearchCV",
    "ParameterStore",
    "Pool",
    "RandomizedSearchCV",
    "SharedParameterStore",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "default_space",
    "learning_curve",
    "load_dataset",
    "share",
    "validation_curve",
]

# Imported on first use, so that a worker or the command line starts without scikit-learn.
_HOMES = {
    "BayesSearchCV": "shmtune.search.bayes",
    "GridSearchCV": "shmtune.search.exhaustive",
    "HalvingGridSearchCV": "shmtune.search.halving",
    "HalvingRandomSearchCV": "shmtune.search.halving",
    "HogwildClassifier": "shmtune.linear",
    "HogwildRegressor": "shmtune.linear",
    "HyperbandSearchCV": "shmtune.search.hyperband",
    "ParameterStore": "shmtune.memory.store",
    "Pool": "shmtune.workers.pool",
    "RandomizedSearchCV": "shmtune.search.exhaustive",
    "SharedParameterStore": "shmtune.memory.store",
    "cross_val_predict": "shmtune.model_selection",
    "cross_val_score": "shmtune.model_selection",
    "cross_validate": "shmtune.model_selection",
    "default_space": "shmtune.search.spaces",
    "learning_curve": "shmtune.model_selection",
    "load_dataset": "shmtune.dataset",
    "share": "shmtune.memory",
    "validation_curve": "shmtune.model_selection",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shmtune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
