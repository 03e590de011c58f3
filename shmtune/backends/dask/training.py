"""Fits and scores `xgboost.dask` estimators, one at a time, across all the workers that hold X."""

import copy
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from shmtune.backends.dask.agent import Gone
from shmtune.backends.dask.connection import finished, new_inbox, together
from shmtune.backends.dask.dask_private import guard_locks
from shmtune.backends.dask.membership import Member, Membership
from shmtune.backends.dask.partitions import PartitionedTable, subset
from shmtune.engine.backend import WorkerPool
from shmtune.engine.context import RunContext
from shmtune.engine.execution import FitOrder
from shmtune.engine.grouping import Pair, describe_methods, served_by
from shmtune.engine.jobs import make_jobs
from shmtune.engine.plan import Plan
from shmtune.estimators import StoppingRows
from shmtune.estimators.xgboost import DaskXGBoostAdapter
from shmtune.folds import fitting
from shmtune.folds.fold import Rows, take
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import reads_predictions_only, score, take_params
from shmtune.memory.usage import format_bytes
from shmtune.records import (
    Activity,
    Ended,
    HeldOut,
    Link,
    ProgressCallback,
    Scores,
    Trial,
    no_progress,
)
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side, held_out
from shmtune.shortcuts.choose import SHORTCUTS
from shmtune.shortcuts.contract import Choice
from shmtune.workers.supervisor import Lost
from shmtune.workers.thread import CallerWorker

T = TypeVar("T")

BY_ROW = ("sample_weight", "base_margin", "qid")  # among the parameters of `fit`
GRACE = 1.0  # seconds that a stopped fit gets to give XGBoost's lock back
ELSEWHERE = "The cause may be an error on another worker, which client.get_worker_logs() has."


class LazyRows(NamedTuple):
    """Some rows, as Dask collections that are partitioned alike."""

    rows: Rows  # sorted
    X: Any
    y: Any
    params: dict[str, Any]


class ClusterTrainer:
    """Fits and scores on some rows of a partitioned X. It raises Gone if a worker leaves meanwhile.

    It beats `WAITING` outside the training rounds, so that only they count against `fit_timeout`.
    """

    def __init__(
        self, membership: Membership, table: Callable[[], PartitionedTable], problem: Problem
    ) -> None:
        self.membership, self._table, self._problem = membership, table, problem
        self._connection, data = membership.connection, problem.data
        given = {"y": data.y} | {name: data.fit_params.get(name) for name in BY_ROW}
        # Arrays, as XGBoost lists a series' classes in the order in which it meets them.
        self._columns = {name: np.asarray(each) for name, each in given.items() if each is not None}
        self._members: list[Member] = []

    def rows(self, rows: Rows) -> LazyRows:
        """Spread these rows over the workers that there are now."""
        rows, table, self._members = np.sort(rows), self._table(), self.membership.everyone()
        workers = [member.address for member in self._members]
        X, columns = self.membership.finish(
            lambda _: subset(self._connection, table, rows, self._columns, workers), self._members
        )
        return LazyRows(rows, X, columns.pop("y", None), columns)

    def fit(
        self, estimator: Any, on: LazyRows, stop: LazyRows | None, on_progress: ProgressCallback
    ) -> int:
        """Return the number of rounds. If `on_progress` raises, the workers stop after a round."""
        # Imported here, as a cluster that fits other estimators may have no XGBoost.
        from shmtune.backends.dask.boosting import CUT_SHORT, RoundReporter

        connection, own, (inbox, rounds) = self._connection, estimator.callbacks, new_inbox()
        leases = {m.address: connection.submit(m.address, "lease", int) for m in self._members}
        self.membership.finish(lambda _: together(map(finished, leases.values())), self._members)
        keys = {address: lease.key for address, lease in leases.items()}
        total = estimator.get_num_boosting_rounds()

        def tick() -> None:
            on_progress(Activity.ROUNDS, rounds[-1], total) if rounds else on_progress(
                Activity.WAITING
            )

        guard_locks(connection.client)
        estimator.client = connection.client
        estimator.callbacks = [RoundReporter(connection.topic, inbox, keys), *(own or ())]
        try:
            n_rounds = self._wait(partial(self._fit, estimator, on, stop), tick, leases.values())
        finally:
            estimator.callbacks = own
        if estimator.get_booster().attr(CUT_SHORT):  # a retiring worker has handed its lease on
            self.membership.recount()
            raise Gone
        return n_rounds

    def cut(self, longest: Any, size: int) -> Any:
        """Return a model of the first rounds of a fitted one."""
        model = copy.copy(longest)  # which drops the client
        model.client, model.n_estimators = self._connection.client, size
        DaskXGBoostAdapter().shorten(model, size)
        return model

    def score(self, model: Any, on: LazyRows, on_progress: ProgressCallback) -> Scores:
        """Score in the caller if predictions are enough, or else on the collections."""
        problem, data, X, y = self._problem, self._problem.data, on.X, on.y
        if problem.scorer is None:
            return math.nan
        on_progress(Activity.WAITING)
        params = take_params(data.X, data.score_params, on.rows)
        has_usual_score = type(model).score in (ClassifierMixin.score, RegressorMixin.score)
        if has_usual_score and reads_predictions_only(problem.scorer):
            model, X, y = _cached_predictor(model, on.X), Side.TEST, take(data.y, on.rows)
        work = partial(score, model, X, y, problem.scorer, params, problem.error_score)
        scores = self._wait(work, partial(on_progress, Activity.WAITING))
        self._check_members()  # or a worker's leaving might pass for the scorer's error
        return scores

    def predict(
        self, model: Any, on: LazyRows, rows: Rows, on_progress: ProgressCallback
    ) -> HeldOut:
        """Return the predictions that the problem asks for, in the order of `rows`."""
        cached = _cached_predictor(model, on.X)
        work = partial(held_out, cached, model, Side.TEST, self._problem.predicts)
        found = self._wait(work, partial(on_progress, Activity.WAITING))
        return found._replace(values=found.values[np.searchsorted(on.rows, rows)])

    def _fit(self, estimator: Any, on: LazyRows, stop: LazyRows | None) -> int:
        params = {**self._problem.data.fit_params, **on.params}
        if stop is None or self._problem.patience is None:
            return int(estimator.fit(on.X, on.y, **params).get_booster().num_boosted_rounds())
        watched = StoppingRows(stop.X, stop.y, stop.params, self._problem.patience)
        return DaskXGBoostAdapter().fit_stopping(
            estimator, on.X, on.y, params, watched, no_progress
        )

    def _wait(
        self, work: Callable[[], T], tick: Callable[[], None], leases: Iterable[Any] = ()
    ) -> T:
        """XGBoost's calls block, so they get a thread while this one watches the cluster."""
        future = Future[T]()

        def run() -> None:
            try:
                with self._connection.client.as_current():
                    future.set_result(work())
            except BaseException as error:
                # The client keeps a task's error, whose frames would keep the fold on the workers.
                traceback.clear_frames(error.__traceback__)
                if "/collective/" in str(error):
                    error.add_note(ELSEWHERE)
                future.set_exception(error)
            self._connection.woken.set()

        threading.Thread(target=run, name="shmtune-training", daemon=True).start()
        try:
            while not future.done():
                self.membership.look()
                tick()
                self._check_members()
        finally:
            for lease in leases:
                lease.release()
            wait([future], GRACE)
        if future.exception() is not None:
            self.membership.recount()
            self._check_members()
        return future.result()

    def _check_members(self) -> None:
        if any(member.gone or member.lease.status != "finished" for member in self._members):
            self.membership.recount()
            raise Gone


class TrainingPool(WorkerPool):
    """Its one worker is the caller's thread, which directs the training. X takes `nbytes`."""

    excluded = frozenset({*SHORTCUTS, "gather"}) - {"rounds"}

    def __init__(self, context: RunContext, trainer: ClusterTrainer, nbytes: int) -> None:
        super().__init__(context)
        self._trainer, self._nbytes, self._jobs = trainer, nbytes, self.new_queue()
        self._jobs.ship = lambda _, orders: partial(self._run, *orders)
        self.supervisor.add(CallerWorker(0), self._jobs)

    def make_plan(self, choice: Choice) -> Plan:
        members = self._trainer.membership.everyone()
        reasons = (
            f"Cluster: X stays in partitions, {format_bytes(self._nbytes)} in all. One candidate "
            f"at a time trains across the {len(members)} Dask worker(s), each on its own threads.",
            *describe_methods(choice),
        )
        n_threads = sum(member.n_threads for member in members)
        per_fit = 2 * self._nbytes  # of all the workers: the fold's copy, and XGBoost's own
        return Plan(1, n_threads, False, self.context.limit, per_fit, served_by(choice), reasons)

    def add_jobs(self, pairs: Sequence[Pair]) -> None:
        self.context.listener.phase("fitting")
        self._jobs.scheduler.add(make_jobs(self.grouper, pairs))

    def _run(self, order: FitOrder, link: Link) -> None:
        start = time.perf_counter()
        link.beat(order.job, Activity.WAITING)
        try:
            failure = self._fit_and_score(order, link)
        except Gone:
            return link.send(Lost("left"))
        link.send(Ended(time.perf_counter() - start, failure))

    def _fit_and_score(self, order: FitOrder, link: Link) -> str | None:
        """Send the trials, or return a shared fit's failure, so that its members run alone."""
        problem, trainer, split = self.context.problem, self._trainer, order.split
        on_progress, is_shared = partial(link.beat, order.job), len(order.members) > 1
        train, test, *stop = map(trainer.rows, self.context.splits[split])
        built = {at: fitting.build(problem.estimator, params) for at, params in order.members}
        fold = problem.fold(self.context.splits[split]).replace(X_train=train.X)
        last, start = order.members[-1][0], time.perf_counter()  # it has the most rounds
        with order.hook(built[last], fold) if order.hook else nullcontext():
            try:
                n_rounds = trainer.fit(built[last], train, next(iter(stop), None), on_progress)
            except Exception as error:
                if isinstance(error, Gone) or (problem.error_score == "raise" and not is_shared):
                    raise
                if is_shared:
                    return f"{type(error).__name__}: {error}"
                seconds, trace = time.perf_counter() - start, traceback.format_exc()
                link.send(Trial(last, split, "failed", fit_time=seconds, error=trace))
                return None
            per_round = (time.perf_counter() - start) / max(n_rounds, 1)
            for member, estimator in built.items():
                size = int(estimator.get_num_boosting_rounds()) if is_shared else n_rounds
                model = built[last] if size == n_rounds else trainer.cut(built[last], size)
                trial = Trial(member, split, "ok", fit_time=per_round * size, n_rounds=size)
                start = time.perf_counter()
                trial = replace(trial, test_scores=trainer.score(model, test, on_progress))
                trial = replace(trial, score_time=time.perf_counter() - start)
                if problem.train_scores:
                    trial = replace(trial, train_scores=trainer.score(model, train, on_progress))
                if problem.predicts:
                    rows = self.context.splits[split][1]
                    trial = replace(trial, held_out=trainer.predict(model, test, rows, on_progress))
                if problem.returns_estimator:
                    trial = replace(trial, estimator=model)
                link.send(replace(trial, method=order.method.name))
        return None


def _cached_predictor(model: Any, X: Any) -> Any:
    """Its predictions are made on the workers, and only they come here."""

    def computed(method: Callable[[Any], Any]) -> Callable[[Side], Any]:
        return cache(lambda _: np.asarray(model.client.compute(method(X)).result()))

    if not is_classifier(model):
        return CachedRegressor(predict=computed(model.predict))
    answers = {"predict": computed(model.predict), "predict_proba": computed(model.predict_proba)}
    return CachedClassifier(model.classes_, **answers)
