"""A search that learns from its scores which candidates to try next."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np

from shmtune.engine.options import Options
from shmtune.records import Params, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented, keep_arguments
from shmtune.search.base import Search
from shmtune.search.bayes.dimensions import Space
from shmtune.search.bayes.openers import hints_for, rounds_parameter
from shmtune.search.bayes.proposer import Proposer
from shmtune.search.bayes.pursuit import Pursuit
from shmtune.search.evaluation import Evaluation
from shmtune.search.task import Task

PLANNED = 20  # random candidates that stand for the search in a plan


class BayesSearchCV(Search, private.SearchCV):
    __doc__ = documented(
        """Optuna's TPE proposes candidates from the scores so far, and the engine fits them.

    It begins with candidates that are known to do well, where the space allows them.""",
        """
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from shmtune import BayesSearchCV
    >>> space = {"C": loguniform(0.01, 100), "kernel": ["linear", "rbf"]}
    >>> search = BayesSearchCV(SVC(), space, n_iter=15, random_state=0, n_jobs=1)
    >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95)
    True""",
        """
    estimator, scoring, refit, cv, verbose, random_state, error_score, return_train_score
        As in `RandomizedSearchCV`. Of several metrics, the one that `refit` names is pursued,
        or else the first.
    param_distributions : dict or list of dicts
        By parameter, a list, a SciPy distribution or an Optuna distribution.
    n_iter : int, default=50
        The most candidates to try. None is tried twice.""",
    )

    _parameter_constraints: ClassVar = private.constraints(
        private.SearchCV,
        param_distributions=[dict, list],
        n_iter=[private.POSITIVE_INTEGER],
        random_state=["random_state"],
    )
    _foreseen = False

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 50,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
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

    def _options(self, task: Task) -> Options:
        return replace(super()._options(task), n_later=self.n_iter)

    def _space(self) -> Space:
        """With early stopping, the number of rounds is only a ceiling: the highest serves best."""
        ceiling = rounds_parameter(self.estimator) if self.early_stopping_rounds else None
        return Space(self.param_distributions, ceiling)

    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        """A sample of the space, for plans and checks."""
        space, random = self._space(), np.random.default_rng(0)
        branches = range(len(space.branches))
        points = [
            space.draw(random, b) for b in branches for _ in range(PLANNED // len(branches) + 1)
        ]
        return [space.params(point) for point in points]

    def _run_search(self, evaluate_candidates: Evaluation, *, callback_ctx: Any = None) -> None:
        evaluation, space = evaluate_candidates, self._space()
        task, resumption = evaluation.task, evaluation.engine.resumption
        n_iter = int(min(self.n_iter, space.size))
        if self.time_budget is None:
            task.check_size(n_iter)
        task.check_candidates(self._candidates(task, None))
        evaluation.say(n_iter)
        splits = evaluation.splits()
        arguments = self.param_distributions, self.random_state, splits
        stored = resumption.proposals(*arguments) if resumption else None
        hints = hints_for(self.estimator, task.problem.data.X, bool(self.early_stopping_rounds))
        n_fits = n_iter * task.n_splits
        evaluation.engine.listener.expect([], n_fits, 1)
        with (
            private.subtask(self, callback_ctx, "search", n_fits, sequential=False) as context,
            closing(Proposer(space, hints, self.random_state, n_iter, stored)) as proposer,
        ):
            session = evaluation.engine.session(splits)
            Pursuit(session, proposer, self.racing, partial(evaluation.hooks, context, 1)).run()
        evaluation.results.gather()
