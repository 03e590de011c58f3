"""What every search does, whichever candidates it proposes."""

import copy
import sys
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from os import PathLike
from statistics import median
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from shmtune.engine.engine import Engine
from shmtune.engine.plan import Plan
from shmtune.engine.trials import Stopped, TrialStore
from shmtune.estimators import final_step
from shmtune.folds import fitting
from shmtune.folds.problem import Problem
from shmtune.folds.stopping import stopped_params
from shmtune.memory.usage import parse_limit
from shmtune.records import UNFINISHED, Listener, Options, Params
from shmtune.report import watch
from shmtune.search import sklearn_private as private
from shmtune.search.diagnosis import Diagnosis, explaining
from shmtune.search.evaluation import Evaluation
from shmtune.search.measure import measure as measure_plan
from shmtune.search.predictions import METHODS, KeptPredictions
from shmtune.search.results import rows_of
from shmtune.search.task import Task
from shmtune.shortcuts.contract import RefitOptions
from shmtune.workers.machine import Machine, configured_n_jobs, count_asked

MAX_FITS = 10_000_000
ZERO_JOBS = "n_jobs cannot be 0. Leave it out to use all cores, or give a number of workers."
FITTED = (
    "_predictions",
    "all_cv_results_",
    "best_estimator_",
    "best_index_",
    "best_params_",
    "best_score_",
    "cv_results_",
    "feature_names_in_",
    "memory_",
    "multimetric_",
    "n_possible_iterations_",
    "n_remaining_candidates_",
    "n_required_iterations_",
    "plan_",
    "refit_time_",
    "trials_",
)
LIVE = ("on_result", "client")  # a clone shares them, and a pickle drops them

F = TypeVar("F", bound=Callable[..., Any])


def _seen_by_mlflow(fit: F) -> F:
    """Decorate `fit`, so that autologging treats it as scikit-learn's."""

    @wraps(fit)
    def seen(self: Any, *arguments: Any, **params: Any) -> Any:
        if "mlflow" not in sys.modules:
            return fit(self, *arguments, **params)
        from shmtune.search.tracking import tracked

        return tracked(fit, self)(self, *arguments, **params)

    return cast(F, seen)


class Turn(NamedTuple):
    """What a portfolio, which shares its time among searches, asks of one of them."""

    title: str = ""
    openings: Sequence[Params] = ()  # candidates to try first, where the search may choose
    is_over: Callable[[TrialStore], bool] | None = None
    family: tuple[str, str] | None = None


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
    # Searches that were pickled without these arguments find them here.
    time_budget: float | None = None
    early_stopping_rounds: int | None = None
    racing: bool = False
    fits_per_gpu: int | None = None
    client: Any = None
    keep_predictions: bool = False

    _turn = Turn()
    _foreseen = True  # whether all its jobs are known from the start
    _to_shrink = "Use fewer values, or RandomizedSearchCV."  # advice, if it has too many fits

    @_seen_by_mlflow
    @private.fit_method
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, then refit the best on all the data.

        If it raises, or is interrupted, `cv_results_` and `trials_` still hold the fits that had
        finished.

        Parameters
        ----------
        X, y : array, sparse matrix or frame
            As in scikit-learn. CuPy arrays and Dask collections serve too.
        **params : dict
            For the estimator's `fit`, the scorer and the splitter, as in scikit-learn.
        """
        began = time.monotonic()
        for name in FITTED:
            vars(self).pop(name, None)
        context, foreseen = private.root_context(self), self._foreseen and not self.racing
        with (
            watch(self.progress, self._title, self.time_budget, foreseen) as listener,
            Task.open(self, (X, y, params), listener) as task,
            private.on_all_data(self, context, task.given, task.metadata),
        ):
            self._check(task)
            options = replace(self._options(task), began=began)
            engine = Engine(self._problem(task), options, task.backend, listener)
            self._search(Evaluation(self, task, engine), context)
            if self.refit:
                self._refit(task, engine, context.subcontext("refit-with-best-params"))
        return self

    def plan(self, X: Any, y: Any = None, *, measure: bool = False, **params: Any) -> Plan:
        """Say how `fit` would use this machine, and why, without changing the search.

        Parameters
        ----------
        X, y : array, sparse matrix or frame
            As for `fit`.
        measure : bool, default=False
            Time a short sample of fits at a few numbers of workers, and estimate the whole search
            at each.
        **params : dict
            As for `fit`.

        Returns
        -------
        object
            Like `plan_`. Print it for the reasons.
        """
        private.validate(self)
        if isinstance(self.cv, Iterator):
            raise ValueError(
                "Planning would use up cv, which is an iterator. Pass list(cv) instead."
            )
        with (
            watch(False, "") as listener,
            Task.open(self, (X, y, params), listener, measure) as task,
            fitting.keeping_global_state(),
        ):
            search, problem = copy.copy(self), self._problem(task)
            search._check(task)
            options = replace(search._options(task), checkpoint=None)
            given = getattr(self, "random_state", None)
            random_state = 0 if given is None else copy.deepcopy(given)  # uses up no numbers
            candidates = list(search._candidates(task, random_state))
            task.check_candidates(candidates)
            splits = task.with_stopping_rows(task.splits(copy.deepcopy(task.cv)))
            with Engine(problem, options, task.backend, listener) as engine:
                engine.turn_to(splits)
                engine.group(engine.add(candidates, 0))
                plan = engine.pool.plan
            if measure:
                return measure_plan(plan, problem, options, task.backend, candidates, splits)
            return plan

    def report(self, path: str | PathLike[str]) -> None:
        """Write the results as one HTML file that opens offline.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        from shmtune.search.reporting import write_report

        write_report(self, path)

    def cv_predictions(self, candidate: int | None = None) -> Any:
        """Return what a candidate predicted for each row while that row was held out.

        The search must have had `keep_predictions=True`.

        Parameters
        ----------
        candidate : int, default=None
            A row of `cv_results_`. None is the winner.

        Returns
        -------
        array, or list of arrays for a classifier with several outputs
            In the order of X's rows, as from `cross_val_predict`: probabilities with a column for
            each class in sorted order, or else what `predict` gives. A row that no split tests is
            NaN, and one that several test has their mean, or their most frequent label.
        """
        kept, n_listed = self._kept("cv_predictions"), len(self.cv_results_["params"])
        if candidate is None and not hasattr(self, "best_index_"):
            raise ValueError("This search chose no winner. Pass a row of cv_results_ as candidate.")
        row = self.best_index_ if candidate is None else candidate
        if isinstance(row, bool) or not isinstance(row, int | np.integer):
            raise TypeError(f"candidate is a row number of cv_results_, not {row!r}.")
        if not -n_listed <= row < n_listed:
            raise IndexError(f"There is no candidate {row}: cv_results_ has {n_listed} rows.")
        # Halving's `cv_results_` may leave out the earlier iterations.
        n_before = self._winner - self.best_index_ if hasattr(self, "all_cv_results_") else 0
        return kept.of(n_before + row % n_listed)

    def ensemble(
        self, X: Any, y: Any, *, size: int = 25, scoring: Any = None, **params: Any
    ) -> Any:
        """Blend the candidates whose held-out predictions go best together, and refit them.

        The search must have had `keep_predictions=True`. It is left as it is.

        Parameters
        ----------
        X, y : array, sparse matrix or frame
            The rows that `fit` was given, in the same order.
        size : int, default=25
            The most steps of the greedy selection. Each adds a candidate, perhaps a second time.
        scoring : str or scorer, default=None
            The metric to blend for. None is the one that ranks the candidates.
        **params : dict
            As for `fit`.

        Returns
        -------
        VotingClassifier or VotingRegressor
            scikit-learn's own, fitted. Its `cv_scores_` has the scores of the "ensemble" and of
            the best "single" candidate, on rows that had no say in choosing them.
        """
        from shmtune.search.ensemble import ensemble_of

        return ensemble_of(self, self._kept("ensemble"), (X, y, params), size, scoring)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        if "text/html" in bundle:
            bundle["text/html"] = self._with_results(bundle["text/html"])
        return bundle

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_  # type: ignore[misc]
        return lambda: self._with_results(diagram())

    def _with_results(self, diagram: str) -> str:
        """Put the leaders and the charts above scikit-learn's diagram, once there are any."""
        from shmtune.search.reporting import inline_report

        return inline_report(self) + diagram if hasattr(self, "trials_") else diagram

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return state | dict.fromkeys(LIVE)

    def __sklearn_clone__(self) -> Self:
        shell = object.__new__(type(self))
        vars(shell).update(vars(self) | dict.fromkeys(LIVE))
        twin = super(Search, shell).__sklearn_clone__()  # type: ignore[misc]
        twin.on_result, twin.client = self.on_result, self.client
        return twin

    def _keep_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Do all that scikit-learn lets a constructor do, given its `locals()`."""
        # scikit-learn's searches have it even if they do not take it.
        self.pre_dispatch = "2*n_jobs"
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    @abstractmethod
    def _candidates(self, task: Task, random_state: Any) -> Collection[Params]:
        """Those that a plan is made for: all of them, the first iteration's, or a sample."""

    def _n_kept(self, n_candidates: int) -> int:
        """How many of an iteration's candidates matter, so that racing must finish them."""
        return 1

    @property
    def _title(self) -> str:
        return self._turn.title or f"{type(self).__name__}({type(self.estimator).__name__})"

    def _check(self, task: Task) -> None:
        data = task.problem.data
        with explaining(Diagnosis(self.estimator, data.X, data.y, {}).of_arguments):
            private.check_input(self, task.cv, data.X, data.y, task.split_params)
        self.n_splits_ = task.n_splits

    def _check_size(self, n_candidates: int) -> None:
        """Raise if the fits would be too many to keep track of, before they fill the memory."""
        if (n_fits := n_candidates * self.n_splits_) > MAX_FITS:
            raise ValueError(
                f"{n_candidates:,} candidates on {self.n_splits_} splits are {n_fits:,} fits, and "
                f"the limit is {MAX_FITS:,}. {self._to_shrink}"
            )

    def _problem(self, task: Task) -> Problem:
        return replace(task.problem, predicts=METHODS) if self.keep_predictions else task.problem

    def _kept(self, wanted_by: str) -> KeptPredictions:
        if not hasattr(self, "cv_results_"):
            raise NotFittedError(f"This {type(self).__name__} has no results yet. Call fit first.")
        if not hasattr(self, "_predictions"):
            raise ValueError(
                f"{wanted_by} needs the held-out predictions, which this search has not kept. "
                "Set keep_predictions=True, and fit it again."
            )
        return self._predictions

    def _options(self, task: Task) -> Options:
        if self.n_jobs == 0:
            raise ValueError(ZERO_JOBS)
        return Options(
            n_jobs=self.n_jobs or (configured_n_jobs() if task.backend.is_local else None),
            on_result=self.on_result,
            shortcuts=self.shortcuts,
            fit_timeout=self.fit_timeout,
            time_budget=self.time_budget,
            checkpoint=self.checkpoint,
            racing=bool(self.racing),
            fits_per_gpu=self.fits_per_gpu,
            title=self._title,
            is_over=self._turn.is_over,
            family=self._turn.family,
            memory_limit=parse_limit(self.memory_limit),
            metric=self.refit if isinstance(self.refit, str) else None,
            callbacks=private.callbacks_of(self),
        )

    def _search(self, evaluation: Evaluation, context: Any) -> None:
        """Let the strategy, `_run_search`, propose and evaluate. Then set what it has found."""
        try:
            try:
                with evaluation.engine, explaining(evaluation.failures.explain):
                    private.run_search(self, evaluation, context)
            except Stopped:
                evaluation.results.gather()
        except BaseException:
            self._keep(evaluation)
            raise
        self._record(evaluation)
        self._choose(evaluation)

    def _record(self, evaluation: Evaluation) -> None:
        engine, results = evaluation.engine, evaluation.results
        self.cv_results_, self.trials_ = results.table, results.trials()
        self.plan_, self.memory_ = engine.plan, engine.context.peaks.by_process
        self.multimetric_ = isinstance(results.rows[0]["test_scores"], dict)
        self.scorer_ = private.scorers_by_name(engine.problem.scorer)
        if engine.problem.predicts:
            self._predictions = KeptPredictions.collect(engine.problem, engine.stores)

    def _choose(self, evaluation: Evaluation) -> None:
        if self.multimetric_:
            private.check_refit(self, evaluation.results.rows[0]["test_scores"])
        if not self.refit and self.multimetric_:
            return
        metric, results = self.refit if self.multimetric_ else "score", self.cv_results_
        if not len(eligible := np.flatnonzero(self._eligible())):  # its turn was cut short
            return
        if len(eligible) < len(results["params"]):
            best = eligible[private.best_index(self, metric, rows_of(results, eligible))]
        else:
            best = private.best_index(self, metric, results)
        self.best_index_ = self._winner = best  # halving may renumber the first
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = dict(fitting.own_params(_winning_params(evaluation.engine, best)))

    def _eligible(self) -> NDArray[np.bool_]:
        """The candidates that may win."""
        return np.isin(self._by_candidate("status"), UNFINISHED).sum(axis=1) == 0

    def _blendable(self) -> NDArray[np.bool_]:
        """The candidates that may be in an ensemble, if all their fits have succeeded."""
        return np.ones(len(self._by_candidate("status")), bool)

    def _by_candidate(self, column: str) -> NDArray[Any]:
        return self.trials_[column].reshape(-1, self.n_splits_)

    def _keep(self, evaluation: Evaluation) -> None:
        """Record what a broken-off search has, without hiding the exception that broke it off."""
        evaluation.results.salvage()
        if not evaluation.results.rows:
            return
        self._record(evaluation)
        if (self._by_candidate("status") == "ok").all(axis=1).any():
            with suppress(Exception):  # from a refit that is callable, or names no metric
                self._choose(evaluation)

    def _refit(self, task: Task, engine: Engine, context: Any) -> None:
        params = _winning_params(engine, self._winner)
        best = fitting.build(task.problem.estimator, params)
        with (
            context.propagate_callback_context(best),
            private.on_all_data(self, context, task.given, task.metadata),
        ):
            start = time.perf_counter()
            try:
                is_patched = bool(engine.context.findings.patch)
                refit_on(self, task, best, params, engine.listener, is_patched)
            except Exception as error:
                error.add_note("The refit failed. cv_results_ and best_params_ are set.")
                raise
            self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_


def _winning_params(engine: Engine, index: int) -> Params:
    """Return the parameters with which a candidate is refitted."""
    store = next(each for each in reversed(engine.stores) if each.first <= index)
    member = index - store.first
    problem, rounds = engine.problem, [trial.n_rounds for trial in store.trials_of(member)]
    params = store.candidates[member]
    return refit_params(
        problem.estimator, params, rounds if problem.patience else [], problem.data.y
    )


def refit_params(base: Any, params: Params, stopped_at: Iterable[int | None], y: Any) -> Params:
    """Return the proposed parameters and, if the fits stopped early, their median round."""
    if not (rounds := [each for each in stopped_at if each]):
        return params
    return {**params, **stopped_params(fitting.build(base, params), round(median(rounds)), y)}


def refit_on(
    search: Any, task: Task, model: Any, params: Params, listener: Listener, is_patched: bool
) -> None:
    """Fit a candidate's model on all of the task's data, where the search's backend has it.

    A library that `is_patched` by the user makes its own fits.
    """
    shortcuts = bool(search.shortcuts) and not private.callbacks_of(search) and not is_patched
    how = RefitOptions(refit_threads(model, search.n_jobs), shortcuts, params.get(fitting.PASSES))
    listener.phase("refitting")
    task.backend.refit(model, how, task.problem, task.given, partial(listener.beat, -1))


def refit_threads(winner: Any, n_jobs: int | None) -> int:
    """Return the cores that a search's `n_jobs` stands for, or the winner's if they are more."""
    cores, own = Machine.here().cores, getattr(final_step(winner), "n_jobs", None)
    asked = count_asked(own if isinstance(own, int) else 1, cores)
    return min(cores, max(count_asked(n_jobs or configured_n_jobs(), cores), asked))
