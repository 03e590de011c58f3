"""Says with which parameters and on how many threads a candidate is fitted on all the data."""

from collections.abc import Iterable
from statistics import median
from typing import Any

from shmtune.estimators import final_step
from shmtune.folds import fitting
from shmtune.folds.stopping import stopped_params
from shmtune.records import Params
from shmtune.workers.machine import Machine, configured_n_jobs, count_asked


def refit_params(base: Any, params: Params, stopped_at: Iterable[int | None], y: Any) -> Params:
    """Return the proposed parameters and, if the fits stopped early, their median round."""
    if not (rounds := [each for each in stopped_at if each]):
        return params
    return {**params, **stopped_params(fitting.build(base, params), round(median(rounds)), y)}


def refit_threads(winner: Any, n_jobs: int | None) -> int:
    """Return the cores that a search's `n_jobs` stands for, or the winner's if they are more."""
    cores, own = Machine.here().cores, getattr(final_step(winner), "n_jobs", None)
    asked = count_asked(own if isinstance(own, int) else 1, cores)
    return min(cores, max(count_asked(n_jobs or configured_n_jobs(), cores), asked))
