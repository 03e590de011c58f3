"""Worker processes on this machine: one process, the cache of warm ones, and their `Worker`.

    caller ── loky call ──────▶ process    a function and its arguments
           ◀─ channel ───────▶             the call's segments; results, as soon as they exist
           ◀─ ring ───────────             progress; the cancel flag goes the other way
           ── lifeline pipe ──▶            closing it, or writing to it, kills the process

`child.py` is the other end. Each process has a loky executor to itself, because a death fails every
future of its executor.
"""

import logging
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any, Literal

import cloudpickle
import psutil

from shmtune.memory import Segment, Usage, usage
from shmtune.records import Link
from shmtune.workers import child, loky_private
from shmtune.workers.channel import Channel
from shmtune.workers.ring import Ring
from shmtune.workers.supervisor import Emit, Lost, Returned, Worker

IDLE_SECONDS = 300.0  # after which warm processes end

# Whether work may use a GPU, uses none, or has them hidden from it.
GpuAccess = Literal["needed", "unused", "hidden"]

log = logging.getLogger(__name__)


class WorkerProcess:
    """One process that runs calls, so that a death or a timeout touches one job."""

    def __init__(self, preload: str) -> None:
        """Start a process that imports the module `preload`. Does not wait for it."""
        with ExitStack() as stack:
            self.ring = Ring()
            stack.callback(self.ring.close)
            ours, theirs = socket.socketpair()
            self._channel = stack.enter_context(closing(Channel(ours, waits=False)))
            self._channel.send(0, b"", [Segment.open(self.ring.ticket)])
            # The worker's ends stay open here too, so that no write can raise SIGPIPE.
            end = stack.enter_context(Connection(theirs.detach()))
            lifeline, self._lifeline = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
            self._ends = end, lifeline, self._lifeline
            self._executor = loky_private.loky.ProcessPoolExecutor(
                1,
                context=(context := loky_private.Context()),
                initializer=child.boot,
                initargs=(lifeline, end, preload),
                env=child.ENVIRONMENT,
            )
            stack.callback(self._executor.shutdown, kill_workers=True)
            self.future: Future[Any] = self._executor.submit(int)
            for each in self._ends:  # loky has left them open to programs that the caller starts
                os.set_inheritable(each.fileno(), False)
            cleanups = context.semaphore_cleanups()
            self.future.add_done_callback(lambda _: [cleanup() for cleanup in cleanups])
            (self._process,) = context.processes
            stack.callback(self.kill)
            self._resources = stack.pop_all()
        self.pid: int = self._process.pid
        self._user = _user()
        self._call = 0
        self.closed = False
        self.is_blind = False  # CUDA may have started with the GPUs hidden, and never looks again
        log.info("Started worker process %d", self.pid)

    @property
    def broken(self) -> bool:
        """Whether the process has died, or its last call has raised."""
        failed = self.future.done() and self.future.exception() is not None
        return failed or self._process.exitcode is not None

    @property
    def suspended(self) -> bool:
        return self._status() == psutil.STATUS_STOPPED

    @property
    def unfit(self) -> bool:
        """Broken, dying (with no exit code yet), or running as a user that the caller has left."""
        is_dying = self._status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
        return self.broken or is_dying or self._user != _user()

    def submit(self, function: Callable[..., None], *arguments: object) -> None:
        """Run `function(link, *arguments)`. If the process has died, `broken` will say so."""
        payload = cloudpickle.dumps((function, arguments))
        # If Ctrl-C comes once loky has the call, this future stays, and the process looks busy.
        self.future = Future()
        self._call += 1
        self.ring.drain()
        self.ring.cancel(False)
        self.resume()
        if segments := Segment.named_in(payload):
            self._channel.send(self._call, b"", segments)
        try:
            self.future = self._executor.submit(child.call, self._call, payload, bool(segments))
        except RuntimeError as error:  # loky's BrokenProcessPool among them
            self.future.set_exception(error)

    def fileno(self) -> int:
        """Return a descriptor that is readable while there are messages to `receive`."""
        return self._channel.fileno()

    def receive(self) -> Iterator[Any]:
        """Yield the latest call's messages so far. Never waits, even for a half-written one.

        A ticket in a message lasts until the next message is asked for.
        """
        self._channel.flush()
        for message in self._channel.receive():
            if message.call == self._call:
                yield pickle.loads(message.payload)

    def forget(self) -> None:
        """Drop what an idle process has left behind, once `receive` has emptied the channel."""
        self._channel.forget()

    def wait_for_exit(self) -> int | None:
        """Return the exit code of a process that is dead or dying: minus the signal, if any."""
        deadline = time.monotonic() + 2
        while self._process.exitcode is None and time.monotonic() < deadline:
            time.sleep(0.005)  # loky's own thread may be the one to reap it
        return self._process.exitcode

    def resume(self) -> None:
        """Let the process go on if it was suspended. Asking first would be a race."""
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        try:
            self._signal(signal.SIGKILL)
        except PermissionError:  # the caller has changed its user
            os.write(self._lifeline.fileno(), b"\n")
            self.wait_for_exit()

    def close(self) -> None:
        self.closed = True
        self._resources.close()

    def disown(self) -> None:
        """In a forked copy of the caller, let the process die with the real one."""
        self.closed = True
        self._resources.pop_all()
        for end in (self._channel, *self._ends):
            end.close()
        loky_private.disown(self._process)

    def _status(self) -> str:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status()
        return psutil.STATUS_DEAD

    def _signal(self, number: int) -> None:
        if self._process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)


class ProcessCache:
    """Lends processes to searches and pools, and keeps them warm in between. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.idle: list[WorkerProcess] = []
        self.lent: set[WorkerProcess] = set()
        self._timer: threading.Timer | None = None
        self._modules: dict[str, Any] = {}  # their specs, at the latest look
        self._finalizer: object = None

    @property
    def n_ready(self) -> int:
        """The number of idle processes that could begin a call at once."""
        with self._lock:
            return sum(process.future.done() for process in self.idle)

    def borrow(
        self, preload: str, fresh: bool = False, gpus: GpuAccess = "needed"
    ) -> WorkerProcess:
        """Return a live process. With `fresh`, it has run nothing, such as CUDA."""
        with self._lock:
            stale = self._a_module_was_reloaded()
            needs_gpus = gpus == "needed" and not fresh
            for process in list(self.idle):
                if stale or process.unfit or (needs_gpus and process.is_blind):
                    self.idle.remove(process)
                    process.close()
            process = self.idle.pop(0) if self.idle and not fresh else WorkerProcess(preload)
            process.is_blind |= gpus == "hidden"
            self.lent.add(process)
            if self._finalizer is None:
                # Unlike atexit, this runs before a child process waits for its own children.
                self._finalizer = multiprocessing.util.Finalize(None, self.close, exitpriority=30)
                # loky would wait for a process that is still starting.
                loky_private.before_lokys_exit(self.close)
            return process

    def give_back(self, process: WorkerProcess) -> None:
        """Keep a borrowed process warm, until none has come back for `IDLE_SECONDS`."""
        with self._lock:
            self.lent.discard(process)
            self.idle.insert(0, process)
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(IDLE_SECONDS, self.close)
            self._timer.daemon = True
            self._timer.start()

    def discard(self, process: WorkerProcess) -> None:
        """End a borrowed process."""
        with self._lock:
            self.lent.discard(process)
        process.close()

    def close(self) -> None:
        """End the idle processes."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            while self.idle:
                self.idle.pop().close()

    def after_fork(self) -> None:
        """In a forked child, leave the processes to the parent and start with none."""
        for process in (*self.idle, *self.lent):
            process.disown()
        _INHERITED.append(vars(self).copy())
        vars(self).update(vars(ProcessCache()))

    def _a_module_was_reloaded(self) -> bool:
        """A warm process would go on running the old code. Reloading gives a module a new spec."""
        before = self._modules  # specs only: a module that is held here would be freed late at exit
        self._modules = {
            name: vars(module).get("__spec__")
            for name, module in sys.modules.copy().items()
            if type(module) is type(sys) and name != "__main__"
        }
        return any(before.get(name, spec) is not spec for name, spec in self._modules.items())


# Collecting the parent's executors in a forked child would wake the parent's threads.
_INHERITED: list[dict[str, Any]] = []

PROCESSES = ProcessCache()
os.register_at_fork(after_in_child=PROCESSES.after_fork)


class ProcessWorker(Worker):
    """A worker with a process from the cache. After a death, its next call gets another.

    A call is a picklable function that takes a `Link`. `leave` is the call that makes a process let
    go of the work before it goes back to the cache. Its module is what a new process preloads.
    """

    fresh = False  # whether its processes must be new, and are never used again

    def __init__(
        self, index: int, leave: Callable[[Link], None], gpus: GpuAccess = "needed"
    ) -> None:
        super().__init__(index)
        self._leave, self._gpus = leave, gpus
        self.process = self._borrow()
        self.served = False  # whether this process has had a call

    @property
    def future(self) -> Future[Any]:
        return self.process.future

    @property
    def suspended(self) -> bool:
        return self.process.suspended

    def preload(self, modules: Iterable[str]) -> None:
        """Have the idle process import these modules. Its `future` is done once it has."""
        self.process.submit(child.preload, sorted(modules))

    def submit(self, call: Callable[[Link], None]) -> None:
        if self.process.closed:
            self.process = self._borrow()
        self.served = True
        self.process.submit(call)

    def poll(self, emit: Emit) -> None:
        process = self.process
        if process.closed:
            return emit(Lost("displaced"))
        # In this order, all that the process wrote before it stopped is read below, and no beat is
        # of a job whose predecessor has not been seen to end.
        returned, broken, beats = process.future.done(), process.broken, process.ring.drain()
        for event in chain(process.receive(), beats):
            emit(event)
        if broken:
            exit_code = process.wait_for_exit()
            self.discard()
            emit(Lost("died", exit_code))
        elif returned:
            emit(Returned())

    def cancel(self) -> None:
        if not self.process.closed:
            self.process.ring.cancel(True)

    def kill(self) -> None:
        self.process.kill()

    def abandon(self) -> list[object]:
        process, is_sound = self.process, False
        try:
            has_stopped = process.future.done() and not process.broken
            messages = [] if process.closed else list(process.receive())
            process.forget()
            is_sound = has_stopped
            return messages
        finally:
            if not is_sound:
                self.discard()

    def usage(self) -> Usage | None:
        return None if self.process.closed else usage(self.process.pid)

    def discard(self) -> None:
        """End the process. If it has a call, the next `poll` says that its job was displaced."""
        PROCESSES.discard(self.process)
        self.served, self.private = False, 0

    def discard_if_unfit(self) -> None:
        """Between pieces of work, end a process that could not be trusted with the next."""
        if self.busy or self.jobs or self.process.closed or self.process.unfit:
            self.discard()
            self.busy = False
            self.jobs.clear()

    def tell(self, call: Callable[[Link], None]) -> None:
        """Have the idle process, if it has had work, start a call that sends nothing."""
        if self.served:
            self.process.submit(call)

    def close(self) -> None:
        if self.busy or self.fresh or self.process.closed or self.process.broken:
            return self.discard()
        self.tell(self._leave)
        PROCESSES.give_back(self.process)

    def _borrow(self) -> WorkerProcess:
        return PROCESSES.borrow(self._leave.__module__, self.fresh, self._gpus)


def _user() -> tuple[object, ...]:
    return os.geteuid(), os.getegid(), os.getgroups()
