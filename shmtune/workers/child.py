"""A worker's end of its slot: how it starts, reports and dies."""

import fcntl
import gc
import os
import pickle
import signal
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NamedTuple, Protocol

import cloudpickle

from shmtune.memory.descriptors import Handle, open_to_parent, reopen
from shmtune.records import Activity
from shmtune.workers.ring import Writer

HEADER = struct.Struct("<QQ")  # of each message in the pipe: its call's number, and its length
BEAT_INTERVAL = 0.02  # seconds


class Cancelled(BaseException):
    """The search no longer wants this work. Not an Exception, so no fit mistakes it for failure."""


class Link(Protocol):
    """What running work can tell the caller."""

    def send(self, message: object) -> None: ...

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None: ...


class Wiring(NamedTuple):
    """Where a worker finds the caller's ends of its slot."""

    lifeline: Handle
    messages: Handle
    ring: Handle


def pickled(message: object) -> bytes:
    # cloudpickle takes longer to set up than pickle takes to write a score.
    try:
        return pickle.dumps(message)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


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


def boot(wiring: Wiring, preload: str) -> None:
    """Run once in a new worker."""
    open_to_parent()
    _die_with(wiring.lifeline)
    _link(wiring)
    # The libraries' own objects are never garbage, so no collection need look at them.
    gc.disable()
    import_module(preload)
    gc.freeze()
    gc.enable()


def call(wiring: Wiring, number: int, payload: bytes) -> None:
    function: Callable[..., None]
    function, arguments = pickle.loads(payload)
    _link(wiring).call = number
    try:
        function(_link(wiring), *arguments)
    except Cancelled:
        return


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
