"""Runs successive halving: scikit-learn's loop picks the survivors, and the engine fits them."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Options, Params, Resource, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented
from shmtune.search.base import Search
from shmtune.search.evaluation import Evaluation
from shmtune.search.exhaustive import count_candidates, drawable
from shmtune.search.results import rows_of
from shmtune.search.task import Task


class Iterated(Search):
    """Serves as the base of searches that give survivors more of a resource each time.

    It lets only the candidates of the last finished iteration win.
    """

    resource: str
    factor: float
    min_resources_: int
    max_resources_: int

    _foreseen = False

    def _eligible(self) -> NDArray[np.bool_]:
        """Scores compare only within an iteration: the last that finished, or else the first."""
        iterations: Any = self._by_candidate("iter")[:, 0]
        cut_short = iterations[(self._by_candidate("status") == "skipped").any(axis=1)]
        last = max(cut_short.min() - 1, 0) if cut_short.size else iterations.max()
        return super()._eligible() & (iterations == last)

    def _blendable(self) -> NDArray[np.bool_]:
        """A fit on fewer rows says little of the model that a refit would give."""
        return self._eligible() if self.resource == "n_samples" else super()._blendable()


class Halving(Iterated):
    random_state: Any
    n_resources_: list[int]

    def _check(self, task: Task) -> None:
        super()._check(task)
        self._check_size(count_candidates(private.halving_candidates(self)))

    def _options(self, task: Task) -> Options:
        grows = Resource(self.resource, self.max_resources_ / self.factor)
        resource = None if self.resource == "n_samples" else grows
        return replace(super()._options(task), resource=resource)

    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        """Those of the first iteration, which only a plan asks for, and of a copy of the search."""
        self.random_state = random_state
        first = {} if self.resource == "n_samples" else {self.resource: self.min_resources_}
        return [params | first for params in private.halving_candidates(self)]

    def _n_kept(self, n_candidates: int) -> int:
        return math.ceil(n_candidates / self.factor)

    def _run_search(self, evaluate_candidates: Evaluation, *, callback_ctx: Any = None) -> None:
        given = self.random_state  # from which scikit-learn's loop draws candidates and rows
        self.random_state = evaluate_candidates.engine.random_state(given, "halving")
        try:
            n_rows = count_rows(evaluate_candidates.task.problem.data.X)
            private.run_halving(self, n_rows, evaluate_candidates, callback_ctx)
        finally:
            self.random_state = given

    def _choose(self, evaluation: Evaluation) -> None:
        super()._choose(evaluation)
        results = self.cv_results_
        self.n_iterations_ = len(self.n_resources_)  # in case the search ended early
        self.best_score_ = results["mean_test_score"][self.best_index_]
        if private.trim_halving is not None:
            self.all_cv_results_ = {k: v for k, v in results.items() if k != "rank_test_score"}
            so_far = np.flatnonzero(results["iter"] <= results["iter"][self.best_index_])
            self.cv_results_, self.best_index_ = private.trim_halving(
                rows_of(self.all_cv_results_, so_far), self.best_index_
            )


class HalvingGridSearchCV(Halving, private.HalvingGridSearchCV):
    __doc__ = documented(
        """scikit-learn's HalvingGridSearchCV, with all it has and these too.

    With a number of rounds as the resource, survivors continue their fits where that gives the
    same scores as starting over.""",
        """
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from shmtune import HalvingGridSearchCV
    >>> search = HalvingGridSearchCV(
    ...     RandomForestClassifier(random_state=0), {"max_depth": [1, 2, 4]},
    ...     resource="n_estimators", min_resources=3, max_resources=9, n_jobs=1,
    ... ).fit(*load_iris(return_X_y=True))
    >>> search.n_resources_
    [3, 9]""",
        """
    estimator, param_grid
        What to search, as in scikit-learn.
    factor, resource, max_resources, min_resources, aggressive_elimination
        The schedule, as in scikit-learn.
    scoring, refit, cv, verbose, random_state, error_score, return_train_score
        As in scikit-learn.""",
    )

    _parameter_constraints: ClassVar = private.constraints(private.HalvingGridSearchCV)
    _to_shrink = "Use fewer values, or HalvingRandomSearchCV."

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "exhaust",
        aggressive_elimination: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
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


class HalvingRandomSearchCV(Halving, private.HalvingRandomSearchCV):
    __doc__ = documented(
        """scikit-learn's HalvingRandomSearchCV, with all it has and these too.

    With a number of rounds as the resource, survivors continue their fits where that gives the
    same scores as starting over.""",
        """
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from shmtune import HalvingRandomSearchCV
    >>> search = HalvingRandomSearchCV(
    ...     RandomForestClassifier(random_state=0), {"max_depth": [1, 2, 4]},
    ...     resource="n_estimators", min_resources=3, max_resources=9, n_candidates=3, n_jobs=1,
    ... ).fit(*load_iris(return_X_y=True))
    >>> search.n_resources_
    [3, 9]""",
        """
    estimator, param_distributions, n_candidates
        What to search, as in scikit-learn.
    factor, resource, max_resources, min_resources, aggressive_elimination
        The schedule, as in scikit-learn.
    scoring, refit, cv, verbose, random_state, error_score, return_train_score
        As in scikit-learn.""",
    )

    _parameter_constraints: ClassVar = private.constraints(private.HalvingRandomSearchCV)
    _to_shrink = "Set n_candidates to a smaller number."

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_candidates: int | str = "exhaust",
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "smallest",
        aggressive_elimination: bool = False,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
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

    def _generate_candidate_params(self) -> Any:
        return drawable(super()._generate_candidate_params())
