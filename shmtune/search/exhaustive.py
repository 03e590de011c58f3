"""The searches that know all their candidates from the start."""

import copy
import math
from collections.abc import Callable, Collection
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import ParameterGrid, ParameterSampler

from shmtune.engine.engine import Engine
from shmtune.records import Params, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented, keep_arguments
from shmtune.search.base import Search
from shmtune.search.task import Task


class GridSearchCV(Search, model_selection.GridSearchCV):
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
    ) -> None:
        keep_arguments(self, locals())

    def _candidates(self, task: Task, seed: int | None, peek: bool = False) -> Collection[Params]:
        grid = ParameterGrid(self.param_grid)
        # Not len(grid), which overflows on the largest.
        task.check_size(sum(math.prod(map(len, part.values())) for part in grid.param_grid))
        return grid


class RandomizedSearchCV(Search, model_selection.RandomizedSearchCV):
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
    ) -> None:
        keep_arguments(self, locals())

    def _seed(self, engine: Engine) -> int | None:
        if self.random_state is not None or engine.resumption is None:
            return None
        return engine.resumption.seed(self.param_distributions)

    def _candidates(self, task: Task, seed: int | None, peek: bool = False) -> Collection[Params]:
        state = seed if self.random_state is None else self.random_state
        state = copy.deepcopy(state) if peek else state
        sampler = ParameterSampler(self.param_distributions, self.n_iter, random_state=state)
        task.check_size(len(sampler))
        return sampler
