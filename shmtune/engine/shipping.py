"""Puts a search where workers can find it, and says what is wrong when that cannot be done."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle

from shmtune.folds.problem import Problem
from shmtune.memory import Parcel
from shmtune.records import Pulse


def share_problem(problem: Problem, pulse: Pulse) -> Parcel:
    with pickling("the estimator"):
        cloudpickle.dumps(problem.estimator, buffer_callback=lambda _: None)
    with pickling("the scorer"):
        cloudpickle.dumps(problem.scorer, buffer_callback=lambda _: None)
    with pickling("X, y or a fit parameter"):
        return Parcel(problem, pulse)


@contextmanager
def pickling(what: str) -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise pickle.PicklingError(
            f"Workers cannot be sent {what}: {error}. Remove what cannot be pickled, such as a "
            "lock or an open file, or pass n_jobs=1 to fit in this process."
        ) from error
