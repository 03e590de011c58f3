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
from shmtune.search.base import Search
from shmtune.search.task import Task

_OWN_ARGUMENTS = """

    Parameters
    ----------
    n_jobs : int, default=None
        None sizes workers and threads to the machine. 1 fits in the calling process. k is k
        workers, and negative numbers count back from the usable cores.
    progress : "auto" or bool, default="auto"
        A live view in a terminal or notebook, and plain lines on stderr elsewhere.
    on_result : callable, default=None
        Called with each finished candidate (`index`, `params`, `mean_score`, `std_score`).
        Returning True ends the search.
    shortcuts : bool, default=True
        False fits every candidate with the estimator's own `fit`.
    fit_timeout : float, default=None
        Seconds that one candidate may take on one split.
    checkpoint : path, default=None
        A SQLite file that keeps each finished fit, so that running again resumes.
    memory_limit : int or str, default=None
        Bytes, or a text such as "8GB". None is what the machine or container has free.

    Attributes
    ----------
    trials_ : dict of arrays
        One row per candidate and split, with its status, error and method.
    plan_ : object
        How the search used the machine. Print it for the reasons.
    memory_ : dict
        Each process's peak of shared and private bytes.
    """


class GridSearchCV(Search, model_selection.GridSearchCV):
    __doc__ = "scikit-learn's GridSearchCV, with all it has and these too." + _OWN_ARGUMENTS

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
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.progress, self.on_result, self.shortcuts = progress, on_result, shortcuts
        self.fit_timeout, self.checkpoint, self.memory_limit = fit_timeout, checkpoint, memory_limit

    def _candidates(self, task: Task, seed: int | None, peek: bool = False) -> Collection[Params]:
        grid = ParameterGrid(self.param_grid)
        # Not len(grid), which overflows on the largest.
        task.check_size(sum(math.prod(map(len, part.values())) for part in grid.param_grid))
        return grid


class RandomizedSearchCV(Search, model_selection.RandomizedSearchCV):
    __doc__ = "scikit-learn's RandomizedSearchCV, with all it has and these too." + _OWN_ARGUMENTS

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
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.progress, self.on_result, self.shortcuts = progress, on_result, shortcuts
        self.fit_timeout, self.checkpoint, self.memory_limit = fit_timeout, checkpoint, memory_limit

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
