"""One worker process, so that a death or a timeout touches one job.

caller ── loky call ──────▶ worker     a function and its arguments
       ◀─ message pipe ───             results, each as soon as it exists
       ◀─ ring ───────────             progress; the cancel flag goes the other way
       ── lifeline pipe ──▶            closing it, or writing to it, kills the worker
"""

import multiprocessing.process
import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from shmtune.memory.descriptors import offer
from shmtune.workers import child
from shmtune.workers.executor import semaphore_cleanups, single_worker
from shmtune.workers.ring import Ring

# Thread pools start at one thread; a job raises the ones it may use.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
ENVIRONMENT = dict.fromkeys((*THREAD_VARIABLES, "LOKY_MAX_CPU_COUNT"), "1") | {
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)  # loky would count shared pages as a leak
}


class Slot:
    def __init__(self, preload: str) -> None:
        """Start a worker that imports the module `preload`. Does not wait for it."""
        with ExitStack() as stack:
            self.ring = Ring()
            stack.callback(self.ring.close)
            lifeline, self._lifeline = os.pipe()
            self._messages, messages = os.pipe()
            os.set_blocking(self._messages, False)
            for descriptor in (lifeline, self._lifeline, self._messages, messages):
                stack.callback(os.close, descriptor)
            self._wiring = child.Wiring(offer(lifeline), offer(messages), self.ring.ticket)
            self._executor = single_worker(child.boot, self._wiring, preload, env=ENVIRONMENT)
            stack.callback(self._executor.shutdown, kill_workers=True)
            self.future: Future[Any] = self._executor.submit(int)
            (self._process,) = self._executor._processes.values()
            stack.callback(self.kill)
            cleanups = semaphore_cleanups(self._executor)
            self.future.add_done_callback(lambda _: [cleanup() for cleanup in cleanups])
            self._resources = stack.pop_all()
        self.pid: int = self._process.pid
        self._user = _user()
        self._unread = bytearray()
        self._call = 0
        self.closed = False

    @property
    def exit_code(self) -> int | None:
        """None while the worker lives; minus the signal's number if one killed it."""
        return self._process.exitcode

    @property
    def broken(self) -> bool:
        failed = self.future.done() and self.future.exception() is not None
        return failed or self.exit_code is not None

    @property
    def stopped(self) -> bool:
        """Whether a signal has suspended the worker."""
        return self._state() == "T"

    @property
    def unfit(self) -> bool:
        """Broken, dying (with no exit code yet), or running as a user that the caller has left."""
        return self.broken or self._state() in ("Z", "X") or self._user != _user()

    def _state(self) -> str:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][:1]
        return "X"

    def submit(self, function: Callable[..., None], *arguments: object) -> None:
        """Run `function(link, *arguments)`. If the worker has died, `broken` will say so."""
        payload = cloudpickle.dumps((function, arguments))
        # Ctrl-C may come once loky has the call. This future then stays, and the slot looks busy.
        self.future = Future()
        self._call += 1
        self.ring.cancel(False)
        self.resume()
        try:
            self.future = self._executor.submit(child.call, self._wiring, self._call, payload)
        except RuntimeError as error:  # loky's BrokenProcessPool among them
            self.future.set_exception(error)

    def fileno(self) -> int:
        """Readable while there are messages to `receive`."""
        return self._messages

    def receive(self) -> Iterator[Any]:
        """The latest call's messages so far. Never waits, even for a half-written one."""
        with suppress(BlockingIOError):
            while True:
                self._unread += os.read(self._messages, 1 << 16)
        while len(self._unread) >= (start := child.HEADER.size):
            call, length = child.HEADER.unpack_from(self._unread)
            if len(self._unread) < start + length:
                return
            payload = self._unread[start : start + length]
            del self._unread[: start + length]
            if call == self._call:
                yield pickle.loads(payload)

    def forget(self) -> None:
        """Drop what an idle worker has left behind, once `receive` has emptied the pipe."""
        self._unread.clear()
        self.ring.drain()

    def wait_for_exit(self) -> int | None:
        """The exit code of a worker that is dead or dying."""
        deadline = time.monotonic() + 2
        while self.exit_code is None and time.monotonic() < deadline:
            time.sleep(0.005)  # loky's own thread may be the one to reap it
        return self.exit_code

    def close(self) -> None:
        self.closed = True
        self._resources.close()

    def disown(self) -> None:
        """In a forked copy of the caller: let the worker die with the real one."""
        self._resources.pop_all()
        os.close(self._lifeline)
        # Or multiprocessing would wait for it at exit, as if it were this process's child.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]

    def resume(self) -> None:
        """Let the worker go on if it was suspended. Asking first would cost more, and be a race."""
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        try:
            self._signal(signal.SIGKILL)
        except PermissionError:  # the caller has changed its user
            os.write(self._lifeline, b".")
            self.wait_for_exit()

    def _signal(self, number: int) -> None:
        if self._process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)


def _user() -> tuple[object, ...]:
    return os.geteuid(), os.getegid(), os.getgroups()
