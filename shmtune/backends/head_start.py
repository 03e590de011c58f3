"""The head start: libraries' own fits begin in the calling process, since workers start slowly.

    brief shortcuts     a few `BriefThread`s do all the work, unless it turns out long
    all else            one `StandIn` begins, and processes join it if enough work is left

`local.py` acts on what is decided here.
"""

import atexit
import ctypes
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from shmtune.engine.grouping import stage_keys
from shmtune.folds.fitting import build, move_generator_on
from shmtune.records import Activity, Cancelled, Link, Params
from shmtune.shortcuts.contract import Group
from shmtune.usercode.modules import is_own_module
from shmtune.workers.supervisor import Emit, Lost, Returned
from shmtune.workers.thread import LocalWorker, ThreadWorker

MAX_THREADS = 4  # more would mostly wait for the GIL

# Seconds.
WORKER_START = 2.0  # about what a worker takes to import its libraries
LONGEST = 60.0  # that a search may be expected to run without the safety of workers
FIRST_LOOK = 0.02  # of fitting, from which the rest is guessed
_IN_PYTHON = 0.3  # of a shortcut's work, up to which most of it holds the GIL
_FIRM_LOOK = 0.1  # of fitting, after which first calls no longer distort that guess
_WORTH_SHARING = 0.1  # of work left, below which even a warm worker would come too late
_WORTH_STARTING = 0.8  # of work, in this search and earlier ones, for which a process is started
_WORK_EACH = 0.25  # of that work, for each further process
_SHORTEST_TURN, _LONGEST_TURN = 0.01, 0.5  # of a thread on a core that it shares
_UNWINDING = 0.1  # that an interrupted fit gets to run its `finally` blocks


def is_brief(groups: Sequence[Group], n_splits: int, n_workers: int) -> bool:
    """Whether threads should finish the groups' jobs before workers would."""
    work = _guess_seconds(groups, n_splits)
    if all(group.method.compiled for group in groups):
        return work / min(n_workers, MAX_THREADS) < min(WORKER_START + work / n_workers, LONGEST)
    return work < WORKER_START


def count_threads(groups: Sequence[Group], n_splits: int) -> int:
    """Return the most threads that brief jobs can use. Tiny ones would only queue for the GIL."""
    are_compiled = any(group.method.compiled for group in groups)
    return MAX_THREADS if are_compiled or _guess_seconds(groups, n_splits) > _IN_PYTHON else 1


def _guess_seconds(groups: Sequence[Group], n_splits: int) -> float:
    """Guess the time of all jobs. It is infinite for plain fits, and for the user's own code."""
    if not groups or not all(group.stages for group in groups):
        return math.inf
    # Equal stages after different earlier ones are made apart, and have readers of their own.
    stages = {
        stage_keys(group)[: place + 1]: stage
        for group in groups
        for place, stage in enumerate(group.stages)
    }
    return n_splits * math.fsum(stage.seconds for stage in stages.values())


def has_company() -> bool:
    """Whether another thread is in the user's code, and so may use the global generators.

    A notebook's own threads are not, and nor are a pool's idle ones.
    """
    frames, here = sys._current_frames(), threading.current_thread()
    others = [frames.get(each.ident or 0) for each in threading.enumerate() if each is not here]
    frames.clear()  # this function's is among them, and the cycle would hold the data
    return any(
        is_own_module(frame.f_globals.get("__name__", ""))
        for top in filter(None, others)
        for frame, _ in traceback.walk_stack(top)
    )


def may_reseed(groups: Sequence[Group], estimator: Any, candidates: Sequence[Params]) -> bool:
    """Whether a pipeline's or a wrapper's shortcut may seed the global generators for a while."""
    wrapping = [each for each in groups if {"pipeline", "wrapper"} & {*each.method.name.split("+")}]
    if not wrapping:
        return False
    from shmtune.shortcuts.pipeline.repeating import may_draw

    built = (build(estimator, candidates[each.members[0]]) for each in wrapping)
    return any(may_draw(each, sys.maxsize) for each in built)


class Outlook(NamedTuple):
    """What a stand-in knows of its search, in seconds of one core."""

    spent: float  # so far
    left: float  # a guess for the jobs that wait
    earlier: float = 0.0  # of earlier searches, which workers would have shortened

    def n_joining(self, n_workers: int, n_warm: int) -> int:
        """Return how many processes should work beside the stand-in, which keeps one core."""
        if self.spent < FIRST_LOOK or self.left < _WORTH_SHARING:
            return 0
        work = self.earlier + self.left
        may_start = self.earlier + self.spent >= _FIRM_LOOK and work >= _WORTH_STARTING
        return min(n_workers - 1, max(n_warm, int(work / _WORK_EACH) if may_start else 0))

    def hands_over(self, n_workers: int, n_warm: int) -> bool:
        """Tell whether a process should take the stand-in's core: a start must hardly show."""
        if n_warm >= n_workers:
            return self.spent >= FIRST_LOOK and self.left >= _WORTH_SHARING
        return self.spent >= WORKER_START and self.left >= 10 * WORKER_START


class Turns:
    """Lets more threads than cores take turns, so that no core idles beside the last jobs.

    Five equal folds on two cores then take the time of two and a half, and not of three.
    """

    def __init__(self, n_cores: int) -> None:
        self._lock, self._n_free = threading.Lock(), n_cores
        self._waiting = deque[threading.Event]()

    def take(self) -> None:
        """Wait for a core, but not for good: its thread may be waiting for a lock of this one's."""
        with self._lock:
            self._n_free -= 1
            if self._n_free >= 0:
                return
            self._waiting.append(turn := threading.Event())
        if not turn.wait(_LONGEST_TURN):
            with self._lock, suppress(ValueError):
                self._waiting.remove(turn)

    def give(self) -> None:
        """Leave the core to the thread that has waited longest."""
        with self._lock:
            self._n_free += 1
            if self._waiting:
                self._waiting.popleft().set()


class BriefThread(ThreadWorker):
    """A thread that takes jobs only while `lasts` says so, and shares a core between rounds."""

    def __init__(self, index: int, lasts: Callable[[], bool], turns: Turns) -> None:
        super().__init__(index)
        self._lasts, self._turns, self._since = lasts, turns, 0.0

    def admits(self, job: Any) -> bool:
        return self._lasts()

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        super().beat(job, activity, done, total)
        if activity == Activity.ROUNDS and time.monotonic() - self._since > _SHORTEST_TURN:
            self._turns.give()
            self._take_turn()

    def _run(self, call: Callable[[Link], None]) -> Returned | Lost:
        self._take_turn()
        try:
            return super()._run(call)
        finally:
            self._turns.give()

    def _take_turn(self) -> None:
        self._turns.take()
        self._since = time.monotonic()


class StandIn(LocalWorker):
    """A thread that makes any library's fits in the place of a worker process.

    Its jobs seed NumPy's global generator as they would in a worker, so a score does not depend on
    where its fit ran. The caller's state is put back after each call. libsvm and liblinear have
    global generators too, so a process has one stand-in at a time, and none if it `has_company`.
    """

    batches = True

    _latest: ClassVar["StandIn | None"] = None
    _hiring = threading.Lock()
    earlier: ClassVar[float] = 0.0  # as in `Outlook`

    def __init__(self) -> None:
        super().__init__(0)
        self._calls = SimpleQueue[tuple[Callable[[Link], None], Future[Any]] | None]()
        self._began, self._n_jobs, self._closed = time.monotonic(), 0, False
        self._callers_state: Any = None  # of the global generator, during a call
        self._owes_draw = False
        # A daemon, so that a fit which Ctrl-C has left in compiled code does not hold up the exit.
        self._thread = threading.Thread(target=self._serve, name="shmtune-stand-in", daemon=True)
        self._thread.start()

    @classmethod
    def hire(cls) -> Self | None:
        """Return a new stand-in, unless another is at work."""
        with cls._hiring:
            last = cls._latest
            if last and last._thread.is_alive() and not (last._closed and last.future.done()):
                return None
            cls._latest = new = cls()
            return new

    def outlook(self, n_waiting: int) -> Outlook:
        """Guess that the jobs which wait are like those that it has begun."""
        spent = time.monotonic() - self._began
        return Outlook(spent, spent * n_waiting / max(1, self._n_jobs), StandIn.earlier)

    def move_generator_on(self) -> None:
        """Draw one number from the caller's generator, as soon as no job has it."""
        if self._callers_state is None:
            move_generator_on()
        else:
            self._owes_draw = True

    def submit(self, call: Callable[[Link], None]) -> None:
        self._n_jobs += len(self.jobs)
        self._callers_state, self._future = np.random.get_state(legacy=False), Future()
        self._calls.put((call, self._future))

    def poll(self, emit: Emit) -> None:
        super().poll(emit)
        if not self.busy:
            self._restore_generator()

    def abandon(self) -> list[object]:
        """Interrupt the fit as Ctrl-C would. Compiled code runs on unheeded, on idle cores."""
        if not self._future.done():
            self._calls.put(None)
            thread, error = ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(Cancelled)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
            self._thread.join(_UNWINDING)
            atexit.register(_halt, self._thread)
            # Elsewhere a thread has no priority of its own, and the number would name a process.
            number = self._thread.native_id if sys.platform == "linux" else None
            if number and self._thread.is_alive():
                with suppress(OSError):  # it has ended since
                    os.setpriority(os.PRIO_PROCESS, number, 19)
        return list(super().abandon())

    def close(self) -> None:
        self._calls.put(None)
        self._restore_generator()
        self._closed = True
        if (spent := time.monotonic() - self._began) >= _WORTH_SHARING:
            StandIn.earlier += spent

    def _serve(self) -> None:
        with suppress(Cancelled):  # which may come just after the call
            while self._serve_one():
                pass

    def _serve_one(self) -> bool:
        if (taken := self._calls.get()) is None:
            return False
        call, future = taken
        try:
            outcome = self._run(call)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(outcome)
        return True

    def _restore_generator(self) -> None:
        state, self._callers_state = self._callers_state, None
        if state is not None:
            np.random.set_state(state)
        if self._owes_draw:
            self._owes_draw = False
            move_generator_on()


def _halt(thread: threading.Thread) -> None:
    """Stop a thread for good, or its compiled code would run into the memory that an exit frees."""
    if thread.ident and thread.is_alive():
        libc = ctypes.CDLL(None)
        libc.signal(int(signal.SIGSYS), libc.pause)  # a signal that nobody else sends
        signal.pthread_kill(thread.ident, signal.SIGSYS)
