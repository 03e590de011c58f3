"""The worker's side of a search: the orders that it gets, and how it makes stages, fits and scores.

`serve` is what a worker process runs. Workers in the calling process use an `Executor` directly.
"""

import math
import os
import pickle
import struct
import time
import traceback
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context

from shmtune.checkpoint.recording import RecordingLink
from shmtune.folds.fitting import (
    PASSES,
    Builder,
    build,
    openmp_threads,
    predict_on_one_thread,
    restore_threads,
)
from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import Hook, Problem, Split
from shmtune.folds.scoring import quickened
from shmtune.folds.sklearn_private import reads_predictions_only, runs_no_user_code, strict
from shmtune.memory import SharedObject, Ticket
from shmtune.records import (
    Activity,
    Cancelled,
    Ended,
    HeldOut,
    Link,
    Params,
    ProgressCallback,
    Raised,
    Scores,
    Trial,
)
from shmtune.shortcuts.cached_predictor import CachedPredictor, Side, held_out
from shmtune.shortcuts.contract import Declined, Fitted, Method, Plain
from shmtune.usercode.pickling import KeyPacker, dumps
from shmtune.usercode.snapshot import NeedsCaller, OpenSnapshot
from shmtune.workers.child import free_memory
from shmtune.workers.surroundings import forwarding_warnings, portable

BATCH_LIMIT = 0.5  # seconds after which a batch of jobs that were thought tiny is handed back

NOT_PREDICTED = "Predicting failed, so no predictions are kept for this split's test rows."

Inputs = tuple[tuple[Stage, Ticket], ...]  # the stages that a job reads, in order


class FitOrder(NamedTuple):
    """Fit and score some candidates on one split. Each answers with a `Trial`."""

    job: int
    split: int
    inputs: Inputs
    method: Method
    members: tuple[tuple[int, Params], ...]
    n_threads: int
    hook: Hook | None
    keeps: bool = False  # whether to answer with `Kept` too
    warm_start: bytes | None = None  # the pickle that the member's earlier fit left


class StageOrder(NamedTuple):
    """Make a stage, which answers with `Made`, or fill one part of what was made."""

    job: int
    split: int
    inputs: Inputs
    stage: Stage
    made: Ticket | None
    part: int


Order = FitOrder | StageOrder


class Made(NamedTuple):
    """A stage in shared memory, for the caller to adopt while it handles this message."""

    ticket: Ticket


class Kept(NamedTuple):
    """The bytes of a pickle from which the fit can go on. They last as long as what was `Made`."""

    ticket: Ticket


class Drew(NamedTuple):
    """The job has used a global generator, and the caller's has not moved on by that."""


class _Pickled(NamedTuple):
    """An object on its way to the caller, which arrives as the object itself."""

    pickled: bytes

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


class Setup(NamedTuple):
    """What a worker process needs of a run, apart from the user's objects."""

    surroundings: Any  # its `adopt` takes on the caller's environment and returns warning filters
    own_modules: Sequence[str]  # the user's, which come with the snapshot and never from disk
    splits: Sequence[Split]
    seed: int  # for NumPy's global generator
    records: bool  # whether a checkpoint wants to know what the jobs read
    watches: bool  # whether a change to the user's objects sends the search to the caller


class Brief(NamedTuple):
    """Where a worker process finds a search. A backend may use its own kind of ticket."""

    setup: Ticket
    snapshot: Ticket  # of the problem
    X: Ticket | None = None  # if X is shared apart from the problem
    variables: tuple[tuple[str, str], ...] = ()  # of the environment, for this worker alone


class Executor:
    """Carries out the orders of one run, and sends their answers through a link.

    `seed` is for NumPy's global generator, which is left alone if it is None.
    """

    def __init__(
        self,
        problem: Problem,
        splits: Sequence[Split],
        records: bool,
        seed: int | None = None,
        in_caller: bool = True,
    ) -> None:
        self._problem, self._splits, self._seed = problem, splits, seed
        self._in_caller = in_caller
        self._recorder = RecordingLink() if records else None
        self._made: list[SharedObject] = []
        self._builder = Builder(problem.estimator)
        self._scorer = quickened(problem.scorer)

    def run(self, link: Link, orders: Sequence[Order]) -> None:
        """Send each order's answers and then `Ended`. What this raises ends the search."""
        self.close()
        start = time.monotonic()
        with config_context(**self._problem.config):
            for order in orders:
                with self._recorder.around(link) if self._recorder else nullcontext(link) as link_:
                    self._link = link_
                    self._run(order)
                if self._seed is not None and time.monotonic() - start > BATCH_LIMIT:
                    return None if self._in_caller else free_memory()

    def close(self) -> None:
        """Let go of what was made and has been sent."""
        while self._made:
            self._made.pop().close()

    def _run(self, order: Order) -> None:
        on_progress = partial(self._link.beat, order.job)
        on_progress(Activity.STARTED)
        first = None if self._seed is None else _seed_job(self._seed, order)
        start, failure = time.perf_counter(), None
        uses_openmp = isinstance(order, FitOrder) and not order.method.compiled
        with openmp_threads(getattr(order, "n_threads", 1) if uses_openmp else 1):
            if isinstance(order, FitOrder) and isinstance(order.method, Plain):
                self._link.send(self._plain_trial(order, on_progress))
            else:
                failure = self._shared(order, on_progress)
        # Reading the generator's state instead would take a tenth of a tiny fit's time.
        if first is not None and np.random.random() != first:
            self._link.send(Drew())
        self._link.send(Ended(time.perf_counter() - start, failure))

    def _plain_trial(self, order: FitOrder, on_progress: ProgressCallback) -> Trial:
        ((candidate, params),) = order.members
        estimator = self._builder.build(params, order.n_threads)
        fold = self._fold(order, estimator)
        start = time.perf_counter()
        # As in scikit-learn, data that cannot be sliced is an error of the search, not of a fit.
        _ = fold.X_train, fold.y_train, fold.fit_params
        with order.hook(estimator, fold) if order.hook else nullcontext():
            try:
                (fitted,) = order.method.fit([estimator], fold, on_progress)
            except (Exception, SystemExit):
                if self._problem.error_score == "raise":
                    raise
                seconds, error = time.perf_counter() - start, traceback.format_exc()
                return Trial(candidate, order.split, "failed", fit_time=seconds, error=error)
            seconds = time.perf_counter() - start
            self._keep(order, fitted)
            return self._trial(order, fitted, estimator, fold, seconds)

    def _shared(self, order: Order, on_progress: ProgressCallback) -> str | None:
        """Run a stage or a shortcut, and return why it failed if it did."""
        run: Any = self._stage if isinstance(order, StageOrder) else self._shared_trials
        answers = run(order, on_progress)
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

    def _stage(self, order: StageOrder, on_progress: ProgressCallback) -> Iterator[Made]:
        fold = self._fold(order)
        if order.made is None:
            yield Made(self._share(order.stage.make(fold, on_progress)))
        else:
            order.stage.fill(order.made.open(private=False), order.part, fold, on_progress)

    def _shared_trials(self, order: FitOrder, on_progress: ProgressCallback) -> Iterator[Trial]:
        estimators = [self._builder.build(params, order.n_threads) for _, params in order.members]
        fold, start = self._fold(order), time.perf_counter()
        for fitted in order.method.fit(estimators, fold, on_progress):
            seconds = time.perf_counter() - start if fitted.seconds is None else fitted.seconds
            self._keep(order, fitted)
            estimator = estimators[fitted.position]
            yield (trial := self._trial(order, fitted, estimator, fitted.fold or fold, seconds))
            yield from (replace(trial, candidate=order.members[twin][0]) for twin in fitted.twins)
            start = time.perf_counter()

    def _keep(self, order: FitOrder, fitted: Fitted) -> None:
        if order.keeps and fitted.warm_state is not None:
            with suppress(pickle.PicklingError, TypeError):  # then the next fit starts over
                pickled = dumps(fitted.warm_state, KeyPacker(local=self._in_caller))
                self._link.send(Kept(self._share(np.frombuffer(pickled, np.uint8))))

    def _share(self, obj: object) -> Ticket:
        self._made.append(SharedObject.of_parts([KeyPacker(local=self._in_caller).pack(obj)]))
        return self._made[-1].ticket

    def _fold(self, order: Order, estimator: Any = None) -> Fold:
        fold = self._problem.fold(self._splits[order.split], estimator)
        fold.number, fold.on_draw = order.split, partial(self._link.send, Drew())
        for stage, ticket in order.inputs:
            fold = stage.apply(ticket.open(), fold)
        if isinstance(order, FitOrder):
            fold.keeps, fold.n_calls = order.keeps, order.members[0][1].get(PASSES)
            fold.earlier_state = order.warm_start and pickle.loads(order.warm_start)
        return fold

    def _trial(
        self, order: FitOrder, fitted: Fitted, estimator: Any, fold: Fold, fit_time: float
    ) -> Trial:
        """Score the member that was built as `estimator`, and take what else is wanted of it."""
        problem, model, shared = self._problem, fitted.model, not isinstance(order.method, Plain)
        candidate, params = order.members[fitted.position]
        predict_on_one_thread(model)
        # Taken first, since a model may write into the rows that it is scored on.
        X = self._test_rows(model, fold, shared) if problem.predicts else None
        start = time.perf_counter()
        test = math.nan if problem.scorer is None else self._score(model, fold, Side.TEST, shared)
        score_time = time.perf_counter() - start
        return Trial(
            candidate=candidate,
            split=order.split,
            status="ok",
            test_scores=test,
            train_scores=self._score(model, fold, Side.TRAIN, shared)
            if problem.train_scores
            else None,
            fit_time=fit_time,
            score_time=score_time,
            method=order.method.name,
            n_rounds=fitted.n_rounds,
            held_out=self._predict(model, estimator, X, shared) if problem.predicts else None,
            estimator=self._hand_back(model, params, shared) if problem.returns_estimator else None,
        )

    def _test_rows(self, model: Any, fold: Fold, shared: bool) -> Any:
        """Return test rows that no scorer and no other member reads."""
        if isinstance(model, CachedPredictor):
            return Side.TEST
        return deepcopy(fold.X_test) if shared or self._problem.scorer is not None else fold.X_test

    def _predict(self, model: Any, estimator: Any, X: Any, shared: bool) -> HeldOut | None:
        """Errors are treated as the scorer's are, and leave the scores as they are."""
        try:
            return held_out(model, estimator, X, self._problem.predicts)
        except Exception:
            if shared or self._problem.error_score == "raise":
                raise
            warnings.warn(f"{NOT_PREDICTED}\n{traceback.format_exc()}", UserWarning, stacklevel=1)
            return None

    def _hand_back(self, model: Any, params: Params, shared: bool) -> Any:
        """Return the model as the caller is to get it. A shortcut may yet change its own."""
        model = deepcopy(model) if shared and self._in_caller else model
        restore_threads(model, build(self._problem.estimator, params))
        if self._in_caller:
            return model
        try:
            return _Pickled(dumps(model))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise NeedsCaller(f"A worker cannot send its fitted estimator back: {error}") from error

    def _score(self, model: Any, fold: Fold, side: Side, shared: bool) -> Scores:
        """A shortcut's scoring errors are raised, so that a plain fit decides what they mean."""
        problem, is_cached = self._problem, isinstance(model, CachedPredictor)
        if side is Side.TEST:
            X, y, rows = side if is_cached else fold.X_test, fold.y_test, fold.test
        else:
            X, y, rows = side if is_cached else fold.X_train, fold.y_train, fold.train
        scorer, on_error = self._scorer, problem.error_score
        if shared:
            scorer, on_error = strict(scorer), "raise"
            # The group's other members are scored on the same slices.
            y = y if runs_no_user_code(problem.scorer) else deepcopy(y)
            X = X if reads_predictions_only(problem.scorer) else deepcopy(X)
        return problem.score(model, X, y, scorer, fold.score_params(rows), on_error)


def _seed_job(seed: int, order: Order) -> float:
    """Seed by candidate and split, whichever worker has the job. Return the first draw."""
    candidate = order.members[0][0] if isinstance(order, FitOrder) else -1
    own = zlib.crc32(struct.pack("<qq", candidate, order.split), seed)
    np.random.seed(own)
    first = np.random.random()
    np.random.seed(own)
    return first


class _OpenSearch(ExitStack):
    """The one search that this process serves. It is also the link of that search's jobs.

    As a link it holds back any answer of a job that has changed or missed something of the user's.
    """

    brief: Brief | None = None

    def serve(self, link: Link, brief: Brief, orders: bytes) -> None:
        self._link, self.beat = link, link.beat
        if brief != self.brief:
            self._open(brief)
        with (
            forwarding_warnings(self._filters, link.send),
            self._snapshot.forwarding_logs(link.send),
            self._snapshot.explaining(),
        ):
            self._executor.run(self, self._snapshot.loads(orders))

    def send(self, message: object) -> None:
        if isinstance(message, (Trial, Made)):
            self._snapshot.check(has_scored=isinstance(message, Trial))
        elif isinstance(message, Ended) and message.failure:
            self._snapshot.check_nothing_missed()
        self._link.send(message)

    def _open(self, brief: Brief) -> None:
        self.close()
        self.callback(self._forget)
        setup: Setup = brief.setup.open()
        filters = setup.surroundings.adopt()
        os.environ.update(brief.variables)
        self._snapshot = self.enter_context(OpenSnapshot(brief.snapshot.open, setup.own_modules))
        self._filters = self._snapshot.own_filters(filters)
        problem, _candidates = self._snapshot.obj
        if brief.X is not None:
            problem = replace(problem, data=replace(problem.data, X=brief.X.open()))
        if setup.watches:
            scorer = None if runs_no_user_code(problem.scorer) else problem.scorer
            params = {**problem.data.score_params, **problem.data.fit_params}
            self._snapshot.watch(problem.estimator, scorer, params)
        executor = Executor(problem, setup.splits, setup.records, setup.seed, in_caller=False)
        self._executor, self.brief = self.enter_context(closing(executor)), brief

    def _forget(self) -> None:
        for name in ("brief", "_snapshot", "_executor"):
            vars(self).pop(name, None)


_search = _OpenSearch()


def serve(link: Link, brief: Brief, orders: bytes) -> None:
    """In a worker process, run orders that the search's snapshot has pickled."""
    try:
        _search.serve(link, brief, orders)
    except Cancelled:
        raise
    except BaseException as error:
        link.send(Raised(portable(error, RuntimeError), traceback.format_exc()))


def leave(link: Link) -> None:
    """In a worker process, let go of the search's data and the user's code."""
    _search.close()
    free_memory()
    os.chdir("/")  # an idle worker should not keep a folder busy
