"""Fits one of scikit-learn's estimators on the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.utils import check_random_state

from shmtune.records import ProgressCallback, no_progress
from shmtune.trees import probe
from shmtune.trees.fitting import fit_copy
from shmtune.trees.recipe import Uncovered, check_covered


def fit_on_engine(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    n_threads: int = 1,
    on_progress: ProgressCallback = no_progress,
) -> None:
    """Leave an unfitted estimator as its own `fit` would, in every attribute.

    Raises `Uncovered` where that cannot be promised, bad input included. The estimator and its
    source of random numbers are then as they were, so its own `fit` can follow.
    """
    check_covered(estimator)
    if any(name.endswith("_") for name in vars(estimator)):
        raise Uncovered("the estimator is fitted already")
    with _undone_on_failure(estimator):
        fitted = fit_copy(estimator, X, y, sample_weight, n_threads, on_progress, probe.check)
    vars(estimator).update(vars(fitted))


@contextmanager
def _undone_on_failure(estimator: Any) -> Iterator[None]:
    generator = check_random_state(estimator.random_state)
    before = generator.get_state(legacy=False)
    try:
        yield
    except Exception as reason:
        generator.set_state(before)
        raise Uncovered(str(reason)) from reason
