"""Inside a worker process: how it starts, reports and dies. `process.py` is the caller's end."""

import ctypes
import fcntl
import gc
import os
import pickle
import signal
import struct
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NamedTuple

from shmtune.memory.segment import Handle, open_to_parent, reopen
from shmtune.records import Activity, Cancelled, Link
from shmtune.usercode.pickling import dumps
from shmtune.workers.ring import Writer

HEADER = struct.Struct("<QQ")  # of each message in the pipe: its call's number, and its length
BEAT_INTERVAL = 0.02  # seconds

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


class Wiring(NamedTuple):
    """Where a worker finds the caller's ends of its pipes and its ring."""

    lifeline: Handle
    messages: Handle
    ring: Handle


def pickled(message: object) -> bytes:
    """Pickle a message for the caller. The general pickler is second, being slow to set up."""
    try:
        return pickle.dumps(message)
    except (pickle.PicklingError, AttributeError):
        return dumps(message)


class _WorkerLink:
    def __init__(self, wiring: Wiring) -> None:
        self._pipe = os.fdopen(reopen(wiring.messages, os.O_WRONLY), "wb")
        self._ring = Writer(wiring.ring)
        self._last = (Activity.STARTED, 0.0)
        self.call = 0

    def send(self, message: object) -> None:
        payload = pickled(message)
        self._pipe.write(HEADER.pack(self.call, len(payload)) + payload)
        self._pipe.flush()

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        if self._ring.cancelled:
            raise Cancelled
        now = time.monotonic()
        if not done or activity != self._last[0] or now - self._last[1] >= BEAT_INTERVAL:
            self._last = (activity, now)
            self._ring.push(job, activity, done, total)


_link = cache(_WorkerLink)


def boot(wiring: Wiring, module: str) -> None:
    """Run once in a new worker."""
    open_to_parent()
    _die_with(wiring.lifeline)
    _link(wiring)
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


def call(wiring: Wiring, number: int, payload: bytes) -> None:
    """Run a pickled function and its arguments, with the link to the caller before them."""
    function: Callable[..., None]
    function, arguments = pickle.loads(payload)
    _link(wiring).call = number
    try:
        function(_link(wiring), *arguments)
    except Cancelled:
        return


def free_memory() -> None:
    """Unmap what a reference cycle holds, and return freed pages to the system."""
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    """Return freed pages to the system."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)


def _die_with(lifeline: Handle) -> None:
    """Have the kernel kill this worker and all it starts when the caller's end of a pipe closes.

    That needs no thread, so it works while a fit holds the GIL. A process group of its own also
    keeps the terminal's Ctrl-C away from the worker.
    """
    os.setpgid(0, 0)
    descriptor = reopen(lifeline, os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(descriptor, 1)  # returns only if the caller has ended it already
        os._exit(1)
