"""Carries out orders, in a worker or in the calling process."""

import pickle
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from shmtune.engine import global_random
from shmtune.engine.checkpoint.recording import Recorder, RecordingLink
from shmtune.engine.messages import Drew, Ended, FitOrder, Kept, Made, Order, StageOrder
from shmtune.folds.building import Builder
from shmtune.folds.device_faults import is_out_of_device_memory
from shmtune.folds.device_scoring import HostAnswers
from shmtune.folds.fold import Fold
from shmtune.folds.problem import Problem, Split
from shmtune.folds.scoring import quickened
from shmtune.folds.sklearn_private import reads_predictions_only, runs_no_user_code, score, strict
from shmtune.folds.threads import openmp_threads, predict_on_one_thread
from shmtune.memory import Parcel
from shmtune.memory.device import to_host
from shmtune.records import Activity, Pulse, Scores, Trial
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.plain import Plain
from shmtune.shortcuts.stand_in import Side, StandIn
from shmtune.workers.child import Link


class Executor:
    def __init__(
        self, problem: Problem, splits: Sequence[Split], link: Link, seed: int | None = None
    ) -> None:
        """`seed` is for NumPy's global generator, which in the calling process is left alone."""
        self._seed = seed
        self._problem, self._splits, self._link = problem, splits, link
        self._made: list[Parcel] = []
        self._recorder: Recorder | None = None
        self._builder = Builder(problem.estimator)
        self._scorer = quickened(problem.scorer)

    def run(self, order: Order) -> None:
        """Send the order's answers and then `Ended`. What this raises ends the search."""
        if order.records and self._recorder is None:
            self._recorder = Recorder()
            self._link = RecordingLink(self._link, self._recorder)
        with self._recorder.recording() if self._recorder else nullcontext():
            self._run(order)

    def _run(self, order: Order) -> None:
        pulse = partial(self._link.beat, order.job)
        pulse(Activity.STARTED)
        first = None if self._seed is None else global_random.seed_job(self._seed, order)
        start, failure = time.perf_counter(), None
        threads = (
            order.n_threads if isinstance(order, FitOrder) and not order.method.compiled else 1
        )
        with openmp_threads(threads):
            if isinstance(order, FitOrder) and isinstance(order.method, Plain):
                self._link.send(self._plain_trial(order, pulse))
            else:
                failure = self._shared(order, pulse)
        if first is not None and global_random.job_drew(first):
            self._link.send(Drew())
        self._link.send(Ended(time.perf_counter() - start, failure))

    def release(self) -> None:
        """Let go of what was made, now that the caller has adopted it."""
        while self._made:
            self._made.pop().close()

    def _plain_trial(self, order: FitOrder, pulse: Pulse) -> Trial:
        ((candidate, params),) = order.members
        estimator = self._builder.build(params, order.n_threads)
        fold = self._fold(order, estimator)
        start = time.perf_counter()
        # As in scikit-learn, data that cannot be sliced is an error of the search, not of a fit.
        _ = fold.X_train, fold.y_train, fold.fit_params
        with order.hook(estimator, fold) if order.hook else nullcontext():
            try:
                (fitted,) = order.method.fit([estimator], fold, pulse)
            except (Exception, SystemExit):
                if self._problem.error_score == "raise":
                    raise
                seconds, error = time.perf_counter() - start, traceback.format_exc()
                return Trial(candidate, order.split, "failed", fit_time=seconds, error=error)
            seconds = time.perf_counter() - start
            self._keep(order, fitted)
            return self._scored(order, fitted, fold, seconds)

    def _shared(self, order: Order, pulse: Pulse) -> str | None:
        """Run a stage or a shortcut, and return why it failed if it did."""
        answers = (
            self._stage(order, pulse)
            if isinstance(order, StageOrder)
            else self._shared_trials(order, pulse)
        )
        while True:
            try:
                answer = next(answers, None)
            except Declined as reason:
                return str(reason)
            except (Exception, SystemExit) as error:
                return f"{type(error).__name__}: {error}"
            if answer is None:
                return None
            self._link.send(answer)  # in the calling process, this runs `on_result`

    def _stage(self, order: StageOrder, pulse: Pulse) -> Iterator[Made]:
        fold = self._fold(order)
        if order.made is None:
            self._made.append(Parcel(order.stage.make(fold, pulse)))
            yield Made(self._made[-1].ticket)
        else:
            order.stage.fill(order.made.open(private=False), order.part, fold, pulse)

    def _shared_trials(self, order: FitOrder, pulse: Pulse) -> Iterator[Trial]:
        estimators = [self._builder.build(params, order.n_threads) for _, params in order.members]
        fold, start = self._fold(order), time.perf_counter()
        for fitted in order.method.fit(estimators, fold, pulse):
            seconds = time.perf_counter() - start if fitted.seconds is None else fitted.seconds
            self._keep(order, fitted)
            yield (trial := self._scored(order, fitted, fitted.fold or fold, seconds))
            yield from (replace(trial, candidate=order.members[twin][0]) for twin in fitted.twins)
            start = time.perf_counter()

    def _keep(self, order: FitOrder, fitted: Fitted) -> None:
        if order.keeps and fitted.carry is not None:
            with suppress(pickle.PicklingError, TypeError):  # then the next fit starts over
                self._made.append(Parcel(np.frombuffer(cloudpickle.dumps(fitted.carry), np.uint8)))
                self._link.send(Kept(self._made[-1].ticket))

    def _fold(self, order: Order, estimator: Any = None) -> Fold:
        fold = self._problem.fold(self._splits[order.split], estimator)
        for stage, ticket in order.inputs:
            fold = stage.apply(ticket.open(), fold)
        if isinstance(order, FitOrder):
            fold.keeps, fold.carried = order.keeps, order.carried and pickle.loads(order.carried)
        return fold

    def _scored(self, order: FitOrder, fitted: Fitted, fold: Fold, fit_time: float) -> Trial:
        predict_on_one_thread(fitted.model)
        shared, start = not isinstance(order.method, Plain), time.perf_counter()
        test = self._score(fitted.model, fold, Side.TEST, shared)
        score_time = time.perf_counter() - start
        wanted = self._problem.train_scores
        return Trial(
            candidate=order.members[fitted.position][0],
            split=order.split,
            status="ok",
            test_scores=test,
            train_scores=self._score(fitted.model, fold, Side.TRAIN, shared) if wanted else None,
            fit_time=fit_time,
            score_time=score_time,
            method=order.method.name,
            n_rounds=fitted.n_rounds,
        )

    def _score(self, model: Any, fold: Fold, side: Side, shared: bool) -> Scores:
        """A shortcut's scoring errors are raised, so that a plain fit decides what they mean."""
        if self._problem.device.keeper is not None and not shared:
            try:  # a full card is worth another try, so it must not become `error_score`
                return self._score(model, fold, side, shared=True)
            except Exception:
                if is_out_of_device_memory(traceback.format_exc()):
                    raise
        stands_in = isinstance(model, StandIn)
        if side is Side.TEST:
            X, y, rows = side if stands_in else fold.X_test, fold.y_test, fold.test
        else:
            X, y, rows = side if stands_in else fold.X_train, fold.y_train, fold.train
        scorer, on_error = self._scorer, self._problem.error_score
        if self._problem.device.X and runs_no_user_code(self._problem.scorer):
            model, y = HostAnswers(model, y), to_host(y)
        if shared:
            scorer, on_error = strict(scorer), "raise"
            # The group's other members are scored on the same slices.
            y = y if runs_no_user_code(self._problem.scorer) else deepcopy(y)
            X = X if reads_predictions_only(self._problem.scorer) else deepcopy(X)
        return score(model, X, y, scorer, fold.score_params(rows), on_error)
