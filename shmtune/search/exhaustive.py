"""The searches that know all their candidates from the start, and how those are counted."""

import math
import sys
from collections.abc import Callable, Collection, Sized
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import ParameterGrid, ParameterSampler

from shmtune.engine.engine import Engine
from shmtune.records import Params, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented
from shmtune.search.base import Search
from shmtune.search.evaluation import Evaluation
from shmtune.search.task import Task


class Exhaustive(Search):
    def _run_search(self, evaluate_candidates: Evaluation, *, callback_ctx: Any = None) -> None:
        task, engine = evaluate_candidates.task, evaluate_candidates.engine
        candidates = self._candidates(task, self._random_state(engine))
        n_fits = len(candidates) * task.n_splits
        with private.subtask(self, callback_ctx, "search", n_fits, sequential=False) as context:
            evaluate_candidates(candidates, callback_ctx=context)

    def _random_state(self, engine: Engine) -> Any:
        return None


class GridSearchCV(Exhaustive, model_selection.GridSearchCV):
    __doc__ = documented(
        "scikit-learn's GridSearchCV, with all it has and these too.",
        """
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from shmtune import GridSearchCV
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 1]}, n_jobs=1)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}""",
        """
    estimator, param_grid, scoring, refit, cv, verbose, error_score, return_train_score
        As in scikit-learn.
    pre_dispatch : int or str, default="2*n_jobs"
        Has no effect: no job holds a copy of the data while it waits.""",
    )

    _parameter_constraints: ClassVar = private.constraints(model_selection.GridSearchCV)

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        progress: bool | Literal["auto"] = "auto",
        on_result: Callable[[Result], object] | None = None,
        shortcuts: bool = True,
        fit_timeout: float | None = None,
        checkpoint: str | PathLike[str] | None = None,
        memory_limit: float | str | None = None,
        time_budget: float | None = None,
        early_stopping_rounds: int | None = None,
        racing: bool = False,
        fits_per_gpu: int | None = None,
        client: Any = None,
        keep_predictions: bool = False,
    ) -> None:
        self._keep_arguments(locals())

    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        grid = ParameterGrid(self.param_grid)
        self._check_size(count_candidates(grid))
        return grid


class RandomizedSearchCV(Exhaustive, model_selection.RandomizedSearchCV):
    __doc__ = documented(
        "scikit-learn's RandomizedSearchCV, with all it has and these too.",
        """
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from shmtune import RandomizedSearchCV
    >>> search = RandomizedSearchCV(SVC(), {"C": [0.01, 1]}, n_iter=2, n_jobs=1)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}""",
        """
    estimator, param_distributions, n_iter, random_state
        What to search, as in scikit-learn.
    scoring, refit, cv, verbose, error_score, return_train_score
        As in scikit-learn.
    pre_dispatch : int or str, default="2*n_jobs"
        Has no effect: no job holds a copy of the data while it waits.""",
    )

    _parameter_constraints: ClassVar = private.constraints(model_selection.RandomizedSearchCV)
    _to_shrink = "Use a smaller n_iter."

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        progress: bool | Literal["auto"] = "auto",
        on_result: Callable[[Result], object] | None = None,
        shortcuts: bool = True,
        fit_timeout: float | None = None,
        checkpoint: str | PathLike[str] | None = None,
        memory_limit: float | str | None = None,
        time_budget: float | None = None,
        early_stopping_rounds: int | None = None,
        racing: bool = False,
        fits_per_gpu: int | None = None,
        client: Any = None,
        keep_predictions: bool = False,
    ) -> None:
        self._keep_arguments(locals())

    def _random_state(self, engine: Engine) -> Any:
        return engine.random_state(self.random_state, self.param_distributions)

    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        sampler = ParameterSampler(self.param_distributions, self.n_iter, random_state=random_state)
        self._check_size(count_candidates(sampler))
        return drawable(sampler)


def count_candidates(candidates: Sized) -> int:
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
    return count_candidates(ParameterGrid(spaces))


def drawable(sampler: Any) -> Any:
    """Return the sampler, or one that can draw from lists with too many combinations to number.

    scikit-learn draws a candidate's number in the grid, which must fit in 64 bits.
    """
    if sys.maxsize < space_size(sampler) < math.inf:
        return private.IndependentSampler(
            sampler.param_distributions, sampler.n_iter, random_state=sampler.random_state
        )
    return sampler
