"""What one search holds in one Dask worker: shared objects, and worker processes.

An agent lasts as long as its lease, the task that opened it, is wanted. Dask forgets that task when
the caller releases it, and also when the caller dies. The functions at the end are the tasks that
copy a shared object from one host to another.
"""

import multiprocessing
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from shmtune.backends.dask.dask_private import is_leased
from shmtune.backends.dask.hosts import borrow, join_host
from shmtune.backends.dask.sealed import leave
from shmtune.memory import Handle, Segment, SharedObject, Ticket, free_bytes
from shmtune.workers.machine import Machine
from shmtune.workers.process import PROCESSES, ProcessWorker, WorkerProcess
from shmtune.workers.supervisor import GRACE
from shmtune.workers.surroundings import Surroundings

WATCH = 0.1  # seconds between looks at the lease
SENDING = 3.0  # seconds after a chunk for which a sender expects to be asked for the next

_agents: dict[str, "Agent"] = {}
_spawning = threading.Lock()


def _installed(*distributions: str) -> str | None:
    """Return a library's version without importing it, which would weigh on a worker for good."""
    found = (each for name in distributions for each in metadata.distributions(name=name))
    return next((each.version for each in found), None)


# What decides a score, and so must be on a cluster as it is in the caller.
VERSIONS = {
    "Python": "{}.{}".format(*sys.version_info),
    "shmtune": _installed("shmtune"),
    "XGBoost": _installed("xgboost", "xgboost-cpu"),
    "scikit-learn": _installed("scikit-learn"),
}


class Gone(Exception):
    """The agent has closed, or its worker has left the cluster."""


class Profile(NamedTuple):
    """What a new agent tells the caller."""

    agent: str
    host: str
    cores: int
    memory: int  # bytes free


class Agent:
    """Holds things for one search, and lets go of them once its lease has ended. It is thread-safe.

    `n_processes` start at once, and any other when a call needs it.
    """

    def __init__(self, worker: Any, n_processes: int) -> None:
        self.name, self.worker, self._lease = uuid.uuid4().hex, worker, worker.get_current_task()
        self.surroundings = Surroundings.here()
        self.reserved: dict[str, list[Segment]] = {}  # objects that are being written
        self.objects: dict[str, SharedObject] = {}
        self.sending_until = 0.0  # on the monotonic clock
        self.closed, self._lock = False, threading.RLock()
        self._idle = [_AgentProcess(0, leave) for _ in range(n_processes)]
        _agents[self.name] = self
        threading.Thread(target=self._watch, name="shmtune-agent", daemon=True).start()

    def hold(self, name: str, tickets: Sequence[Ticket]) -> Ticket | None:
        """Return this worker's own ticket to an object of its host, or None if it is lost."""
        for ticket in tickets:
            if name not in self.objects:
                with suppress(Gone), ExitStack() as stack:
                    for handle in ticket.handles:  # without the lock, since this may wait
                        stack.enter_context(opened(handle))
                    self.objects.setdefault(name, SharedObject.adopt(ticket))
        held = self.objects.get(name)
        return None if held is None else held.ticket

    def drop(self, name: str) -> None:
        """Let go of an object, whole or half written."""
        with self._lock:
            self.reserved.pop(name, None)
            if shared_object := self.objects.pop(name, None):
                shared_object.close()

    @contextmanager
    def process(self) -> Iterator[ProcessWorker]:
        """Lend a worker process for one call. If that still runs afterwards, it is ended."""
        with self._lock:
            if self.closed:
                raise Gone
            process = self._idle.pop() if self._idle else _AgentProcess(0, leave)
        try:
            yield process
        finally:
            process.cancel()
            wait([process.future], GRACE)
            process.abandon()
            with self._lock:
                process.close() if self.closed else self._idle.append(process)

    def close_if_unwanted(self) -> None:
        if is_leased(self.worker, self._lease):
            return
        with self._lock:
            self.closed = True
            for name in [*self.objects, *self.reserved]:
                self.drop(name)
            while self._idle:
                self._idle.pop().close()
        _agents.pop(self.name, None)

    def _watch(self) -> None:
        while not self.closed:
            time.sleep(WATCH)
            self.close_if_unwanted()


class _AgentProcess(ProcessWorker):
    def _borrow(self) -> WorkerProcess:
        """A daemon may start no children lest it orphan them, but ours die with their parent."""
        parent = multiprocessing.current_process()
        with _spawning:
            # Dask sets this for its own memory. It makes every large array of a fit fault afresh.
            daemon, trim = parent.daemon, os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
            parent.daemon = False
            try:
                return PROCESSES.borrow(f"{__package__}.serving")
            finally:
                parent.daemon = daemon
                if trim is not None:
                    os.environ["MALLOC_TRIM_THRESHOLD_"] = trim


def open_agent(n_processes: int) -> Profile:
    """Open an agent in this Dask worker. The task that runs this is its lease."""
    for earlier in list(_agents.values()):  # so that its warm processes serve this search
        earlier.close_if_unwanted()
    agent = Agent(get_worker(), n_processes)
    return Profile(agent.name, join_host(), Machine.here().cores, free_bytes())


def agent_named(name: str) -> Agent:
    """Return an agent of this process. Raises Gone if it has closed."""
    if (agent := _agents.get(name)) is None:
        raise Gone
    return agent


def post(topic: str, inbox: str, content: object) -> None:
    """Send something small from the running task to an inbox of the caller's, as a Dask event."""
    get_worker().log_event(topic, {"inbox": inbox, "content": content})


def drop_object(agents: Sequence[str], name: str) -> None:
    """Have those of the agents that are in this process let go of an object."""
    for agent in filter(None, map(_agents.get, agents)):
        agent.drop(name)


def opened(handle: Handle) -> Segment:
    """Open a segment of this host. Raises Gone if its holder has."""
    try:
        return borrow(handle)
    except FileNotFoundError:
        raise Gone from None


def sizes_of(ticket: Ticket) -> list[int]:
    """Return the bytes in each segment of an object."""
    return [opened(handle).nbytes for handle in ticket.handles]


def reserve(agent: str, name: str, sizes: Sequence[int]) -> tuple[Handle, ...]:
    """Make empty segments for an object, which the agent holds while they are written."""
    segments = agent_named(agent).reserved[name] = [Segment(size) for size in sizes]
    return tuple(segment.handle for segment in segments)


def expect_reads(agent: str) -> None:
    """Have the agent's running calls make way for tasks that read chunks."""
    agent_named(agent).sending_until = time.monotonic() + SENDING


def read_chunk(agent: str | None, handle: Handle, offset: int, nbytes: int) -> NDArray[np.uint8]:
    """Read without mapping the segment, whose pages would count against the Dask worker's limit."""
    if agent is not None:
        expect_reads(agent)
    with opened(handle) as segment:
        return segment.read(offset, nbytes)


def write_chunk(handle: Handle, offset: int, chunk: NDArray[np.uint8]) -> None:
    """Write without mapping the segment, for the same reason."""
    with opened(handle) as segment:
        segment.write(chunk.data, offset)


def complete_copy(agent: str, name: str, original: Ticket) -> Ticket | None:
    """Hold the reserved segments, now written, as a copy of the original."""
    segments = agent_named(agent).reserved.pop(name)
    copy = replace(original, handles=tuple(segment.handle for segment in segments))
    return agent_named(agent).hold(name, [copy])
