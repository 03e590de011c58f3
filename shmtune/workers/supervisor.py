"""The one loop that runs jobs on workers, and deals with whatever becomes of them.

    JobSource ── take, call ──▶ Supervisor ── submit, cancel, kill ──▶ Worker
              ◀─ started, answer, ─┘    ▲                                │
                 ended, lost            └─── events, from `poll` ────────┘

A worker is given one call at a time, which holds one or more jobs and runs them in order. For each
job it yields `Beat`s, any answers, and `Ended`. The call's last event is `Returned` or `Lost`.

The supervisor knows neither what a job computes nor where a worker is. It promises that each job
that it takes from a source goes back to it exactly once, through `ended`, `lost` or `returned`,
unless `cancel` or an exception ends the work.
"""

import logging
import math
import os
import signal
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

from shmtune.memory.usage import Peaks, Usage, usage
from shmtune.records import Activity, Beat, Ended, Logged, Raised, Warned

TICK = 0.05  # seconds between looks at the workers
GRACE = 0.3  # seconds that a cancelled job gets to stop by itself
PATIENCE = 1.0  # seconds before a silent worker is checked for being suspended
FALSE_STARTS = 3  # deaths of one worker in a row before a job began, which end the work

_UNTIMED = (Activity.COMPILING, Activity.WAITING)  # a job's clock stands still during these

log = logging.getLogger(__name__)

Emit = Callable[[object], None]


class Returned(NamedTuple):
    """The call is over. Jobs that it has not begun go back to their source."""


class Lost(NamedTuple):
    """The call was cut short. The worker itself is ready for another, unless it has left.

    "left" says that the worker's machine has gone, and "displaced" that the backend has stopped a
    job which did nothing wrong. Only the supervisor says "timeout".
    """

    cause: Literal["died", "timeout", "left", "displaced"]
    exit_code: int | None = None


class WorkerTraceback(Exception):
    """The cause shown above an exception that was raised in a worker."""


class Worker(ABC):
    """Something that runs calls: a process, a thread, or a process on another host.

    `index` is its number in progress reports. The supervisor keeps the other attributes.
    """

    in_caller = False  # whether it runs in the calling process, and so has no memory of its own
    batches = True  # whether a call may hold several jobs

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"worker {index}"
        self.busy = False  # whether it has a call
        self.jobs: deque[tuple[int, Any]] = deque()  # by number; the first is running or next
        self.private = 0  # bytes, when last seen
        self.peak = 0  # private bytes, during the running job

    def __str__(self) -> str:
        """Say which worker it is, for an error or the log."""
        return self.name

    @property
    def job(self) -> Any:
        """The job that is running or next, or None."""
        return self.jobs[0][1] if self.jobs else None

    @property
    @abstractmethod
    def future(self) -> Future[Any]:
        """A future that is done once the call is worth polling at once."""

    @property
    def suspended(self) -> bool:
        """Whether a signal has stopped the worker."""
        return False

    @abstractmethod
    def submit(self, call: Any) -> None:
        """Start a call, as its source has made it. If the worker has died, `poll` will say so."""

    @abstractmethod
    def poll(self, emit: Emit) -> None:
        """Pass the call's new events to `emit`. No beat may come before an earlier `Ended`."""

    @abstractmethod
    def cancel(self) -> None:
        """Ask the call to stop at its next beat."""

    @abstractmethod
    def kill(self) -> None:
        """End the call by force. A later `poll` reports the worker's death."""

    @abstractmethod
    def abandon(self) -> Iterable[object]:
        """End a cancelled call, by force if need be, and return its unread events."""

    def admits(self, job: Any) -> bool:
        """Whether the idle worker may start this job now."""
        return True

    def clock(self) -> float:
        """Return the time on the clock that stamps the worker's beats."""
        return time.monotonic()

    def usage(self) -> Usage | None:
        """Return the memory that the worker holds now, if it has any of its own."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the worker for good."""


class JobSource(ABC):
    """Has jobs for some workers, and hears what becomes of them."""

    @abstractmethod
    def take(self, worker: Worker) -> Sequence[Any]:
        """Return the jobs for an idle worker's next call, or none if it has to wait."""

    @abstractmethod
    def call(self, worker: Worker) -> Any:
        """Return what `worker.submit` needs to run `worker.jobs`."""

    @abstractmethod
    def answer(self, worker: Worker, job: Any, message: object) -> None:
        """Act on a message that the running job has sent."""

    @abstractmethod
    def ended(self, worker: Worker, job: Any, ended: Ended) -> None:
        """Take back a job that has run to its end, well or with `ended.failure`."""

    @abstractmethod
    def returned(self, jobs: Sequence[Any], lost: Lost | None) -> None:
        """Take back jobs that were never seen to begin. `lost` is what ended their call."""

    @abstractmethod
    def lost(self, worker: Worker, job: Any, lost: Lost) -> None:
        """Take back a job that had begun."""

    def time_limit(self, job: Any) -> float | None:
        """Return the seconds that a job may take.

        None marks work of shmtune's own. It has no limit, but a worker that is suspended during it
        is replaced.
        """
        return math.inf

    def started(self, worker: Worker, job: Any) -> None:  # noqa: B027
        """The job has begun."""

    def progress(self, worker: Worker, beat: Beat) -> None:  # noqa: B027
        """The running job has reported progress."""

    def salvage(self, worker: Worker, message: object) -> None:  # noqa: B027
        """Keep what is worth keeping of a message that a cancelled call had sent."""


@dataclass
class _Watch:
    """What the supervisor knows of one worker's call."""

    source: JobSource
    submitted: float = 0.0
    begun: bool = False  # whether the first job has been reported as started
    since: float = 0.0  # when it started, moved on by the time that does not count
    paused_since: float | None = None
    overdue: int | None = None  # the number of the job for which the worker was killed
    false_starts: int = 0


class Supervisor:
    """Dispatches jobs, and handles timeouts, stalls, crashes and cancelling.

    It owns the workers that are added to it. All its methods belong to one thread.
    """

    def __init__(self, peaks: Peaks) -> None:
        self._peaks, self._watches = peaks, dict[Worker, _Watch]()
        self._numbers, self._sampled = count(), 0.0
        self.tick = TICK  # the most seconds that a step waits

    @property
    def busy(self) -> bool:
        """Whether any worker has a call."""
        return any(worker.busy for worker in self._watches)

    def add(self, worker: Worker, source: JobSource) -> None:
        """Give the worker jobs from this source, from now on."""
        self._watches[worker] = _Watch(source)

    def remove(self, worker: Worker) -> None:
        """Close a worker. If it is busy, its next `poll` must end its call."""
        if worker.busy:
            self._attend(worker)
        del self._watches[worker]
        worker.close()

    def workers(self, source: JobSource) -> list[Worker]:
        """Return the workers that get their jobs from this source."""
        return [worker for worker, watch in self._watches.items() if watch.source is source]

    def step(self, patience: float | None = None) -> None:
        """Start what can start, wait `patience` seconds or a tick at most, and read the events."""
        patience = self.tick if patience is None else patience
        self.dispatch()
        busy = [worker for worker in self._watches if worker.busy]
        if busy:
            wait([worker.future for worker in busy], patience, FIRST_COMPLETED)
        else:  # the backend is getting its workers ready
            time.sleep(patience / 10)
        self._sample()
        for worker in busy:
            if worker.busy:
                self._attend(worker)

    def dispatch(self) -> None:
        """Give each idle worker a call, if its source has jobs that may start."""
        for worker, watch in list(self._watches.items()):
            if not worker.busy and (jobs := watch.source.take(worker)):
                worker.jobs.extend((next(self._numbers), job) for job in jobs)
                worker.busy, watch.submitted = True, time.monotonic()
                worker.submit(watch.source.call(worker))

    def cancel(self, requeue: bool = False) -> None:
        """Stop all calls, and let the sources salvage their answers. Afterwards nothing runs.

        With `requeue`, their jobs go back to the sources to run again.
        """
        if not (busy := [worker for worker in self._watches if worker.busy]):
            return
        for worker in busy:
            worker.cancel()
        try:
            wait([worker.future for worker in busy], GRACE)
        finally:  # a second Ctrl-C only cuts the wait short
            for worker in busy:
                with suppress(Exception):  # Ctrl-C in the middle of a read can tear the stream
                    for message in worker.abandon():
                        self._watches[worker].source.salvage(worker, message)
                if requeue:
                    self._end_call(worker, Lost("displaced"))
                worker.busy, self._watches[worker].begun = False, False
                worker.jobs.clear()

    def close(self) -> None:
        """Cancel all calls and close all workers, even if Ctrl-C comes meanwhile."""
        try:
            self.cancel()
        finally:
            while self._watches:
                self._watches.popitem()[0].close()

    def _sample(self) -> None:
        if time.monotonic() - self._sampled >= TICK / 2:
            self._sampled = time.monotonic()
            self._peaks.record("caller", usage(os.getpid()))
            for worker in self._watches:
                if now := worker.usage():
                    self._handle(worker, now)

    def _attend(self, worker: Worker) -> None:
        worker.poll(partial(self._handle, worker))
        if worker.busy:
            self._check_time(worker)

    def _handle(self, worker: Worker, event: object) -> None:
        watch = self._watches[worker]
        if isinstance(event, Beat):
            self._beat(worker, event)
        elif isinstance(event, Usage):
            self._peaks.record(worker.name, event)
            worker.private, worker.peak = event.private, max(worker.peak, event.private)
        elif isinstance(event, (Warned, Logged)):
            event.replay()
        elif isinstance(event, Raised):
            raise event.error from WorkerTraceback(f"on {worker}\n\n{event.traceback}")
        elif isinstance(event, (Returned, Lost)):
            self._end_call(worker, event if isinstance(event, Lost) else None)
        elif isinstance(event, Ended):
            job = self._begin(worker, worker.clock())
            worker.jobs.popleft()
            watch.begun = False
            watch.source.ended(worker, job, event)
            worker.peak = 0
        else:
            if worker.in_caller:  # the job holds its memory now, and may not at the next step
                self._sample()
            watch.source.answer(worker, self._begin(worker, worker.clock()), event)

    def _begin(self, worker: Worker, when: float) -> Any:
        watch = self._watches[worker]
        if not watch.begun:
            watch.begun, watch.since, watch.paused_since, watch.false_starts = True, when, None, 0
            watch.source.started(worker, worker.job)
        return worker.job

    def _beat(self, worker: Worker, beat: Beat) -> None:
        if not worker.jobs or beat.job != worker.jobs[0][0]:
            return
        watch = self._watches[worker]
        self._begin(worker, beat.time)
        if watch.paused_since is not None:
            watch.since += beat.time - watch.paused_since
        watch.paused_since = beat.time if beat.activity in _UNTIMED else None
        watch.source.progress(worker, beat)
        if worker.in_caller:  # its `poll` may last as long as the job
            self._check_time(worker)

    def _check_time(self, worker: Worker) -> None:
        """Kill a worker that is overdue, or suspended where no time limit would ever tell."""
        watch = self._watches[worker]
        # After its last job, a call may still be cleaning up.
        limit = watch.source.time_limit(worker.job) if worker.jobs else None
        if not watch.begun or limit is None or watch.paused_since is not None:
            if time.monotonic() - watch.submitted > PATIENCE and worker.suspended:
                log.warning("%s is suspended, and is replaced", worker.name)
                worker.kill()
        elif worker.clock() - watch.since > limit:
            watch.overdue = worker.jobs[0][0]
            worker.kill()

    def _end_call(self, worker: Worker, lost: Lost | None) -> None:
        watch, jobs = self._watches[worker], [job for _, job in worker.jobs]
        if lost and watch.overdue is not None:  # the job may have ended just before the kill
            is_late = bool(jobs) and worker.jobs[0][0] == watch.overdue
            lost = Lost("timeout" if is_late else "displaced")
        begun, watch.begun, watch.overdue = watch.begun, False, None
        worker.busy = False
        worker.jobs.clear()
        if lost:
            what = describe_death(lost.exit_code) if lost.cause == "died" else f"ends: {lost.cause}"
            log.warning("%s %s", worker.name, what)
        if jobs[begun:]:
            watch.source.returned(jobs[begun:], lost)
        if begun:
            watch.source.lost(worker, jobs[0], lost or Lost("displaced"))
        elif jobs and lost and lost.cause == "died":
            watch.false_starts += 1
            if watch.false_starts >= FALSE_STARTS:
                raise RuntimeError(_cannot_start(worker, lost.exit_code))
        worker.peak = 0


def describe_death(exit_code: int | None) -> str:
    """Say what a process did, such as "was killed by SIGKILL"."""
    if exit_code is None:
        return "lost its connection"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    names = {-number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(exit_code, f'signal {-exit_code}')}"


def likely_cause(exit_code: int | None, what: str, to_make_room: str) -> str:
    """Say what usually ends a worker in this way, and what to do about the job, called `what`."""
    if exit_code is None:
        return "Its own message, if any, is on stderr."
    if exit_code >= 0:
        return f"Code in the {what} ended the process, as os._exit does. Look for such a call."
    if exit_code == -signal.SIGKILL:
        return f"That is usually the kernel's out-of-memory killer. {to_make_room}"
    if -exit_code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        return f"That is usually a fault in compiled code. Run the {what} by itself to see it."
    return "Another program probably ended it."


def _cannot_start(worker: Worker, exit_code: int | None) -> str:
    return (
        f"Workers cannot start: {worker} {describe_death(exit_code)} before its first job, as "
        "did those before it. Their own message, if any, is on stderr. Likely causes are a broken "
        "Python environment, a module that crashes when imported, or too little memory. "
        "Pass n_jobs=1 to work in this process."
    )
