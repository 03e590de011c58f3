"""Fits and scores one `xgboost.dask` estimator on some rows of a partitioned X."""

import copy
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from shmtune.folds.fold import Rows, take
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import reads_predictions_only, score, take_params
from shmtune.folds.stopping import Watched, XGBoost
from shmtune.records import Activity, Pulse, Scores, no_pulse
from shmtune.shortcuts.rounds import families
from shmtune.shortcuts.stand_in import Side, StandInClassifier, StandInRegressor
from shmtune.workers.cluster.boosting import CUT_SHORT, Reporter, guard_locks
from shmtune.workers.cluster.roster import Member
from shmtune.workers.cluster.session import Session
from shmtune.workers.cluster.station import Gone
from shmtune.workers.cluster.subsets import Table, subset
from shmtune.workers.cluster.wire import finished

T = TypeVar("T")

BY_ROW = ("sample_weight", "base_margin", "qid")  # among the parameters of `fit`
GRACE = 1.0  # seconds that a stopped fit gets to give XGBoost's lock back
ELSEWHERE = "The cause may be an error on another worker, which client.get_worker_logs() has."


class Overdue(BaseException):
    """A fit has run past its time."""


class Lazy(NamedTuple):
    """Some rows, as Dask collections that are partitioned alike."""

    rows: Rows  # sorted
    X: Any
    y: Any
    params: dict[str, Any]


class Trainer:
    """Its methods raise Gone if a worker leaves meanwhile."""

    def __init__(self, session: Session, table: Callable[[], Table], problem: Problem) -> None:
        self._session, self._table, self._problem = session, table, problem
        data = problem.data
        given = {"y": data.y} | {name: data.fit_params.get(name) for name in BY_ROW}
        # Arrays, as XGBoost lists a series' classes in the order in which it meets them.
        self._columns = {name: np.asarray(each) for name, each in given.items() if each is not None}
        self._members: list[Member] = []

    def rows(self, rows: Rows) -> Lazy:
        rows, table, self._members = np.sort(rows), self._table(), self._session.members()
        wire, workers = self._session.wire, [member.address for member in self._members]
        X, columns = self._session.finish(
            lambda _: subset(wire, table, rows, self._columns, workers), self._members
        )
        return Lazy(rows, X, columns.pop("y", None), columns)

    def fit(
        self, estimator: Any, on: Lazy, stop: Lazy | None, pulse: Pulse, limit: float | None = None
    ) -> int:
        """Return the number of rounds. `limit` is in seconds from the first round's start."""
        wire, own = self._session.wire, estimator.callbacks
        leases = {each.address: wire.submit([each.address], "lease", int) for each in self._members}
        errand, events = wire.new_name("errand"), deque[int]()
        wire.readers[errand] = events.append
        try:
            for lease in leases.values():
                self._session.finish(lambda _: finished(lease), self._members)  # noqa: B023
            reporter = Reporter(wire.topic, errand, {at: each.key for at, each in leases.items()})
            estimator.client, estimator.callbacks = wire.client, [reporter, *(own or ())]
            guard_locks(wire.client)
            follower = _Follower(events, estimator, pulse, limit)
            n_rounds = self._wait(partial(self._fit, estimator, on, stop), follower, leases)
        finally:
            estimator.callbacks = own
            wire.readers.pop(errand, None)
        if estimator.get_booster().attr(CUT_SHORT):  # a retiring worker has handed its lease on
            self._session.roster.recount()
            raise Gone
        return n_rounds

    def cut(self, longest: Any, size: int) -> Any:
        model = copy.copy(longest)  # which drops the client
        model.client, model.n_estimators = self._session.wire.client, size
        families.XGBoost().shorten(model, size)
        return model

    def score(self, model: Any, on: Lazy, tick: Callable[[], None]) -> Scores:
        problem, data = self._problem, self._problem.data
        params = take_params(data.X, data.score_params, on.rows)
        has_usual_score = type(model).score in (ClassifierMixin.score, RegressorMixin.score)
        if has_usual_score and reads_predictions_only(problem.scorer):
            model, X, y = _stand_in(model, on.X), Side.TEST, take(data.y, on.rows)
        else:
            X, y = on.X, on.y
        work = partial(score, model, X, y, problem.scorer, params, problem.error_score)
        scores = self._wait(work, tick, {})
        self._check_members()  # or a worker's leaving might pass for the scorer's error
        return scores

    def _fit(self, estimator: Any, on: Lazy, stop: Lazy | None) -> int:
        params = {**self._problem.data.fit_params, **on.params}
        if stop is None or self._problem.patience is None:
            return int(estimator.fit(on.X, on.y, **params).get_booster().num_boosted_rounds())
        watched = Watched(stop.X, stop.y, stop.params, self._problem.patience)
        return XGBoost().fit(estimator, on.X, on.y, params, watched, no_pulse)

    def _wait(self, work: Callable[[], T], tick: Callable[[], None], leases: dict[str, Any]) -> T:
        """XGBoost's calls block, so they get a thread while this one watches the cluster."""
        wire, future = self._session.wire, Future[T]()

        def run() -> None:
            try:
                with wire.client.as_current():
                    future.set_result(work())
            except BaseException as error:
                # The client keeps a task's error, whose frames would keep the fold on the workers.
                traceback.clear_frames(error.__traceback__)
                if "/collective/" in str(error):
                    error.add_note(ELSEWHERE)
                future.set_exception(error)
            wire.wake()

        threading.Thread(target=run, name="shmtune-training", daemon=True).start()
        try:
            while not future.done():
                self._session.roster.look()
                tick()
                self._check_members()
        finally:
            for lease in leases.values():
                lease.release()
            wait([future], GRACE)
        if future.exception() is not None:
            self._session.roster.recount()
            self._check_members()
        return future.result()

    def _check_members(self) -> None:
        if any(member.gone or member.lease.status != "finished" for member in self._members):
            self._session.roster.recount()
            raise Gone


class _Follower:
    """Turns the first worker's events into beats, and watches the clock."""

    def __init__(
        self, events: deque[int], estimator: Any, pulse: Pulse, limit: float | None
    ) -> None:
        self._events, self._pulse, self._limit = events, pulse, limit
        self._done, self._total = 0, estimator.get_num_boosting_rounds()
        self._began: float | None = None

    def __call__(self) -> None:
        while self._events:
            self._done = self._events.popleft()
            if self._began is None:
                self._began = time.monotonic()
        if self._began is None:
            self._pulse(Activity.STARTED, 0, 0)
            return
        self._pulse(Activity.ROUNDS, self._done, self._total)
        if self._limit is not None and time.monotonic() - self._began > self._limit:
            raise Overdue


def _stand_in(model: Any, X: Any) -> Any:
    """Its predictions are made on the workers, and only they come here."""

    def computed(method: Callable[[Any], Any]) -> Callable[[Side], Any]:
        return cache(lambda _: np.asarray(model.client.compute(method(X)).result()))

    if not is_classifier(model):
        return StandInRegressor(predict=computed(model.predict))
    answers = {"predict": computed(model.predict), "predict_proba": computed(model.predict_proba)}
    return StandInClassifier(model.classes_, **answers)
