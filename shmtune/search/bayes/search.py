"""Defines `BayesSearchCV`, which learns from its scores which candidates to try next."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np

from shmtune.estimators import rounds_parameter
from shmtune.records import Options, Params, Result
from shmtune.search import sklearn_private as private
from shmtune.search.arguments import documented
from shmtune.search.base import Search
from shmtune.search.bayes.hints import hints_for
from shmtune.search.bayes.loop import AskAndTell
from shmtune.search.bayes.proposer import Proposer
from shmtune.search.bayes.space import Space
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
        By parameter, a list of choices; a range `(low, high)` or `(low, high, "log-uniform")`;
        or a distribution of SciPy, Optuna or scikit-optimize. In a list, a pair `(dict, n)` gets
        `n` candidates.
    search_spaces : dict or list of dicts, default=None
        scikit-optimize's name for `param_distributions`. Give one of the two.
    n_iter : int, default=50
        The most candidates to try. None is tried twice.""",
    )

    _parameter_constraints: ClassVar = private.constraints(
        private.SearchCV,
        param_distributions=[dict, list, None],
        search_spaces=[dict, list, None],
        n_iter=[private.POSITIVE_INTEGER],
        random_state=["random_state"],
    )
    _foreseen = False
    _to_shrink = "Use a smaller n_iter, or set a time_budget."
    search_spaces: Any = None  # for searches that were pickled without it

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any = None,
        *,
        search_spaces: Any = None,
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
        keep_predictions: bool = False,
    ) -> None:
        self._keep_arguments(locals())

    def _check(self, task: Task) -> None:
        super()._check(task)
        if self.time_budget is None:
            self._check_size(self._space().n_candidates)

    def _options(self, task: Task) -> Options:
        return replace(super()._options(task), n_later=max(self.n_iter, self._space().n_candidates))

    def _space(self) -> Space:
        """With early stopping, the number of rounds is only a ceiling: the highest serves best."""
        ceiling = rounds_parameter(self.estimator) if self.early_stopping_rounds else None
        spaces = self.param_distributions, self.search_spaces
        given = [each for each in spaces if each is not None]
        if len(given) != 1:
            raise ValueError(
                "BayesSearchCV takes its space as param_distributions or as search_spaces, and "
                f"got {'both' if given else 'neither'}. Give one of them."
            )
        return Space(given[0], self.n_iter, ceiling)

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
        n_iter = space.n_candidates
        task.check_candidates(self._candidates(task, None))
        evaluation.say(n_iter)
        splits = evaluation.splits()
        arguments = space.key, self.random_state, splits
        stored = resumption.proposals(*arguments) if resumption else None
        hints = hints_for(self.estimator, task.problem.data.X, bool(self.early_stopping_rounds))
        hints = hints._replace(initial_candidates=(*self._turn.openings, *hints.initial_candidates))
        n_fits = n_iter * task.n_splits
        evaluation.engine.listener.expect([], n_fits, 1)
        with (
            private.subtask(self, callback_ctx, "search", n_fits, sequential=False) as context,
            closing(Proposer(space, hints, self.random_state, stored)) as proposer,
        ):
            evaluation.turn_to(splits)
            hooks = partial(evaluation.hooks, context, 1)
            AskAndTell(evaluation.engine, proposer, self.racing, hooks).run()
        evaluation.results.gather()
