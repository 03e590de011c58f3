"""Counts a search's candidates without listing them, and refuses a search that is too large."""

import math
import sys
from collections.abc import Sized
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from shmtune.search import sklearn_private as private

MAX_FITS = 10_000_000


def check_size(n_candidates: int, n_splits: int, advice: str) -> None:
    """Raise if the fits would be too many to keep track of, before they fill the memory."""
    if n_candidates * n_splits > MAX_FITS:
        raise ValueError(
            f"{n_candidates:,} candidates on {n_splits} splits are {n_candidates * n_splits:,} "
            f"fits, and the limit is {MAX_FITS:,}. {advice}"
        )


def count(candidates: Sized) -> int:
    """Return how many candidates a grid or sampler gives, also where `len` would overflow."""
    if isinstance(candidates, ParameterGrid):
        return sum(math.prod(map(len, part.values())) for part in candidates.param_grid)
    if isinstance(candidates, ParameterSampler):
        return int(min(int(candidates.n_iter), space_size(candidates)))
    return len(candidates)


def space_size(sampler: Any) -> float:
    """Return the number of different candidates, which is infinite with any distribution."""
    spaces = sampler.param_distributions
    if any(hasattr(values, "rvs") for space in spaces for values in space.values()):
        return math.inf
    return count(ParameterGrid(spaces))


def drawable(sampler: Any) -> Any:
    """Return the sampler, or one that can draw from lists with too many combinations to number.

    scikit-learn draws a candidate's number in the grid, which must fit in 64 bits.
    """
    if sys.maxsize < space_size(sampler) < math.inf:
        return private.IndependentSampler(
            sampler.param_distributions, sampler.n_iter, random_state=sampler.random_state
        )
    return sampler
