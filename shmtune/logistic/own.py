"""Runs the estimator's own solver on rows that have been checked."""

import threading
from contextlib import nullcontext
from copy import copy, deepcopy
from typing import Any

from shmtune.logistic.table import Problem

# All of liblinear's fits in a process seed and draw from one generator, without the GIL.
LIBLINEAR = threading.Lock()


def fit_copy(model: Any, problem: Problem, random_state: Any) -> Any:
    """Return a fitted copy of the model, which has drawn from a copy of this `random_state`."""
    fitted, table = copy(model), problem.table
    fitted.random_state = deepcopy(random_state)
    with LIBLINEAR if model.solver == "liblinear" else nullcontext():
        return fitted.fit(table.X, table.y, problem.sample_weight)
