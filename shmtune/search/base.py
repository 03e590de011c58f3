"""What every search does, whichever candidates it proposes."""

import time
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from shmtune.engine.engine import Engine
from shmtune.engine.ledger import Stopped
from shmtune.engine.measure import measure as measure_plan
from shmtune.engine.options import Options
from shmtune.engine.plan import Plan
from shmtune.folds.fitting import fit_estimator
from shmtune.memory.usage import parse_bytes
from shmtune.records import Listener, Params
from shmtune.report import watch
from shmtune.search import sklearn_private as private
from shmtune.search.evaluation import Evaluation
from shmtune.search.tables import rows_of, trial_columns
from shmtune.search.task import Task

FITTED = (
    "best_estimator_",
    "best_index_",
    "best_params_",
    "best_score_",
    "cv_results_",
    "feature_names_in_",
    "memory_",
    "multimetric_",
    "plan_",
    "refit_time_",
    "trials_",
)


class Search:
    """Mixed in before one of scikit-learn's search classes, whose `fit` it replaces."""

    estimator: Any
    cv: Any
    scoring: Any
    refit: Any
    n_jobs: int | None
    progress: Any
    on_result: Any
    shortcuts: bool
    fit_timeout: float | None
    checkpoint: Any
    memory_limit: float | str | None

    @private.fit_method
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, then refit the best on all the data.

        Takes what scikit-learn's `fit` takes. If it raises, or is interrupted, `cv_results_` and
        `trials_` still hold the fits that had finished.
        """
        for name in FITTED:
            vars(self).pop(name, None)
        context, task = private.root_context(self), Task.of(self, X, y, params)
        told = {"estimator": self, "X": task.problem.data.X, "y": task.problem.data.y}
        context.call_on_fit_task_begin(**told, metadata=task.metadata[private.BEGIN])
        private.check_input(self, task.cv, told["X"], told["y"], task.split_params)
        self.n_splits_ = task.n_splits
        title = f"{type(self).__name__}({type(self.estimator).__name__})"
        with watch(self.progress, title) as listener:
            self._search(task, listener, context)
            if self.refit:
                self._refit(task, listener, context.subcontext("refit-with-best-params"))
        context.call_on_fit_task_end(**told, metadata=task.metadata[private.END])
        return self

    def plan(self, X: Any, y: Any = None, *, measure: bool = False, **params: Any) -> Plan:
        """Say how `fit` would use this machine, and why. Print the answer.

        With `measure`, time a short sample of fits at a few numbers of workers, and estimate the
        whole search at each. Neither changes the search.
        """
        private.validate(self)
        if isinstance(self.cv, Iterator):
            raise ValueError(
                "Planning would use up cv, which is an iterator. Pass list(cv) instead."
            )
        task, options = Task.of(self, X, y, params), self._options()
        candidates, splits = list(self._candidates(task, seed=0, peek=True)), task.peek_splits()
        task.check_candidates(candidates)
        with watch(False, "") as listener:
            plan = Engine(task.problem, options, listener).foresee(candidates, splits)
        return measure_plan(plan, task.problem, options, candidates, splits) if measure else plan

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return state | {"on_result": None}

    def __sklearn_clone__(self) -> Self:
        shell = object.__new__(type(self))
        vars(shell).update(vars(self), on_result=None)
        twin = super(Search, shell).__sklearn_clone__()  # type: ignore[misc]
        twin.on_result = self.on_result
        return twin

    @abstractmethod
    def _candidates(self, task: Task, seed: int | None, peek: bool = False) -> Collection[Params]:
        """`seed` stands in for a missing `random_state`. A `peek` uses up no random numbers."""

    def _seed(self, engine: Engine) -> int | None:
        return None

    def _run_search(self, evaluate_candidates: Evaluation, *, callback_ctx: Any = None) -> None:
        task = evaluate_candidates.task
        candidates = self._candidates(task, self._seed(evaluate_candidates.engine))
        context = callback_ctx.subcontext(
            "search", max_subtasks=len(candidates) * task.n_splits, sequential_subtasks=False
        )
        context.call_on_fit_task_begin(estimator=self)
        try:
            evaluate_candidates(candidates, callback_ctx=context)
        except Stopped:
            context.call_on_fit_task_end(estimator=self)
            raise
        context.call_on_fit_task_end(estimator=self)

    def _options(self) -> Options:
        if self.n_jobs == 0:
            raise ValueError("n_jobs=0 has no meaning. Use None to size the search to the machine.")
        inner = (
            self.estimator.get_params().values() if hasattr(self.estimator, "get_params") else ()
        )
        limit = self.memory_limit
        return Options(
            n_jobs=self.n_jobs,
            on_result=self.on_result,
            shortcuts=self.shortcuts,
            fit_timeout=self.fit_timeout,
            checkpoint=self.checkpoint,
            memory_limit=limit and parse_bytes(limit if isinstance(limit, str) else int(limit)),  # type: ignore[arg-type]
            metric=self.refit if isinstance(self.refit, str) else None,
            has_callbacks=private.has_callbacks(self, self.estimator, *inner),
        )

    def _search(self, task: Task, listener: Listener, context: Any) -> None:
        options = self._options()
        with Engine(task.problem, options, listener) as engine:
            evaluation = Evaluation(self, task, engine, options.has_callbacks)
            try:
                private.run_search(self, evaluation, context)
            except BaseException as ending:
                evaluation.salvage()
                if not isinstance(ending, Stopped):
                    self._keep(evaluation)
                    raise
                private.report_failures(self, evaluation.rows)
        self._record(evaluation)
        self._choose(evaluation)

    def _record(self, evaluation: Evaluation) -> None:
        engine = evaluation.engine
        self.cv_results_ = evaluation.results
        self.trials_ = trial_columns(engine.ledgers, evaluation.rows)
        self.plan_, self.memory_ = engine.plan, engine.peaks.by_process
        self.multimetric_ = isinstance(evaluation.rows[0]["test_scores"], dict)
        self.scorer_ = private.scorers_by_name(evaluation.task.problem.scorer)

    def _choose(self, evaluation: Evaluation) -> None:
        if self.multimetric_:
            private.check_refit(self, evaluation.rows[0]["test_scores"])
        if not self.refit and self.multimetric_:
            return
        metric, results = self.refit if self.multimetric_ else "score", self.cv_results_
        skipped = (self.trials_["status"] == "skipped").reshape(-1, self.n_splits_).any(axis=1)
        if skipped.any():
            finished = np.flatnonzero(~skipped)
            self.best_index_ = finished[
                private.best_index(self, metric, rows_of(results, finished))
            ]
        else:
            self.best_index_ = private.best_index(self, metric, results)
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]

    def _keep(self, evaluation: Evaluation) -> None:
        """Record what a broken-off search has, without hiding the exception that broke it off."""
        if not evaluation.results:
            return
        self._record(evaluation)
        all_ok = (self.trials_["status"] == "ok").reshape(-1, self.n_splits_).all(axis=1)
        if np.any(all_ok):
            with suppress(Exception):  # from a refit that is callable, or names no metric
                self._choose(evaluation)

    def _refit(self, task: Task, listener: Listener, context: Any) -> None:
        data = task.problem.data
        best = clone(task.problem.estimator).set_params(**clone(self.best_params_, safe=False))
        told = {"estimator": self, "X": data.X, "y": data.y}
        listener.phase("refitting")
        with context.propagate_callback_context(best):
            context.call_on_fit_task_begin(**told, metadata=task.metadata[private.BEGIN])
            start = time.perf_counter()
            try:
                fit_estimator(best, data.X, data.y, data.fit_params, partial(listener.beat, -1))
            except Exception as error:
                error.add_note("The refit failed. cv_results_ and best_params_ are set.")
                raise
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
        context.call_on_fit_task_end(**told, metadata=task.metadata[private.END])
