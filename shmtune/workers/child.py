"""Inside a worker process: how it starts, reports and dies. `process.py` is the caller's end."""

import ctypes
import fcntl
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing.connection import Connection

from shmtune.memory import Segment
from shmtune.records import Activity, Cancelled, Link, Raised
from shmtune.usercode.pickling import dumps
from shmtune.workers.channel import Channel
from shmtune.workers.ring import Writer

BEAT_INTERVAL = 0.02  # seconds

# Thread pools start at one thread; a job raises the ones it may use.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
ENVIRONMENT = dict.fromkeys((*THREAD_VARIABLES, "LOKY_MAX_CPU_COUNT"), "1")


def pickled(message: object) -> bytes:
    """Pickle a message for the caller. The general pickler is second, being slow to set up."""
    try:
        return pickle.dumps(message)
    except (pickle.PicklingError, AttributeError):
        return dumps(message)


class _WorkerLink:
    def __init__(self, channel: Channel) -> None:
        (ring,) = channel.wait_for(0).segments
        self._channel, self._ring = channel, Writer(ring.handle)
        self._last = (Activity.STARTED, 0.0)
        self.call = 0

    def segments_of_call(self) -> list[Segment]:
        try:
            return self._channel.wait_for(self.call).segments
        except OSError as error:  # which the caller should see, as well as replace this worker
            self.send(Raised(error, traceback.format_exc()))
            raise

    def send(self, message: object) -> None:
        payload = pickled(message)
        self._channel.send(self.call, payload, Segment.named_in(payload))

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        if self._ring.cancelled:
            raise Cancelled
        now = time.monotonic()
        if not done or activity != self._last[0] or now - self._last[1] >= BEAT_INTERVAL:
            self._last = (activity, now)
            self._ring.push(job, activity, done, total)


_link: _WorkerLink  # from `boot` on
_watcher: object  # of the lifeline, if that takes a process


def boot(lifeline: Connection, end: Connection, module: str) -> None:
    """Run once in a new worker. loky holds the arguments for as long as the worker lives."""
    global _link
    from shmtune.workers.loky_private import allow_any_growth

    for inherited in (lifeline, end):
        os.set_inheritable(inherited.fileno(), False)
    _die_with(lifeline.fileno())
    allow_any_growth()
    _link = _WorkerLink(Channel(socket.socket(fileno=os.dup(end.fileno())), waits=True))
    _import([module])


def preload(link: Link, modules: Sequence[str]) -> None:
    """Import libraries before the first job. That job will tell of any that cannot be had."""
    if missing := [name for name in modules if name not in sys.modules]:
        with suppress(Exception):
            _import(missing)


def _import(modules: Sequence[str]) -> None:
    # The libraries' own objects are never garbage, so no collection need look at them.
    gc.disable()
    try:
        for name in modules:
            import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def call(number: int, payload: bytes, has_segments: bool) -> None:
    """Run a pickled function and its arguments, with the link to the caller before them."""
    function: Callable[..., None]
    _link.call = number
    with ExitStack() as stack, suppress(Cancelled):
        for segment in _link.segments_of_call() if has_segments else ():
            stack.enter_context(segment)
        function, arguments = pickle.loads(payload)
        function(_link, *arguments)


def free_memory() -> None:
    """Unmap what a reference cycle holds, and return freed pages to the system."""
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    """Return freed pages to the system."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)


def _die_with(lifeline: int) -> None:
    """Have this worker and all it starts killed when the caller's end of a pipe closes.

    That needs no thread, so it works while a fit holds the GIL. A process group of its own also
    keeps the terminal's Ctrl-C away from the worker.
    """
    global _watcher
    os.setpgid(0, 0)
    if not hasattr(fcntl, "F_SETSIG"):  # only Linux's kernel does it alone
        command, quiet = ["/bin/sh", "-c", "read line; kill -s KILL 0"], subprocess.DEVNULL
        _watcher = subprocess.Popen(command, stdin=lifeline, stdout=quiet, stderr=quiet, cwd="/")
        return
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)  # returns only if the caller has ended it already
        os._exit(1)
