"""The Dask task that runs one call in a worker process, and forwards its events to the caller.

It decides nothing. The caller's supervisor keeps the time, and ends a call by releasing its task.
"""

import pickle
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from multiprocessing import connection
from typing import Any, NamedTuple

from distributed import secede

from shmtune.backends.dask.agent import agent_named, post
from shmtune.backends.dask.dask_private import is_leased
from shmtune.backends.dask.sealed import unseal
from shmtune.memory import Ticket, Usage
from shmtune.records import Beat
from shmtune.workers.process import ProcessWorker
from shmtune.workers.supervisor import TICK, Lost, Returned

EVENT_BYTES = 16 << 10  # the scheduler keeps its last events, so more waits for the task's result


class Held(NamedTuple):
    """The agent holds an object under this name. Without a ticket, its host has lost the object."""

    name: str
    ticket: Ticket | None
    nbytes: int = 0  # of a stage that the call has made


@dataclass
class News:
    """What has happened since the last news. Messages are among the events as their pickles."""

    events: list[object]
    clock: float = 0.0  # on which the beats were stamped
    suspended: bool = False


@dataclass
class Relay:
    """One call. Running it returns the last news; earlier ones are posted, and arrive before it."""

    agent: str
    topic: str
    inbox: str
    objects: Mapping[str, Sequence[Ticket]]  # that the call reads, as others on the host hold them
    interval: float  # seconds between news
    is_timed: bool  # then no message may wait, or a job that has ended would look overdue

    def run(self, call: bytes) -> News:
        self._agent = agent = agent_named(self.agent)
        tickets: dict[str, Any] = {n: agent.hold(n, others) for n, others in self.objects.items()}
        self._messages: list[object] = [Held(*each) for each in tickets.items()]
        if None in tickets.values():
            return News([*self._messages, Returned()])
        self._beats, self._peak, self._told = list[Beat](), Usage(0, 0), time.monotonic()
        self._endings: list[Returned | Lost] = []
        with agent.process() as process:
            process.submit(partial(unseal, call, tickets, agent.surroundings))
            self._follow(process)
            return self._news(process)

    def _follow(self, process: ProcessWorker) -> None:
        agent, task, seceded = self._agent, self._agent.worker.get_current_task(), False
        while not self._endings:
            quiet = time.monotonic() - self._told
            if quiet > self.interval * (1 if self._messages or self._beats or self.is_timed else 4):
                self._tell(process)
            # Another host is copying from this worker, and should not wait for the fit to end.
            if not seceded and time.monotonic() < agent.sending_until:
                seceded = True
                secede()
            # A process whose channel is full would stand still for a tick.
            if not connection.wait([process.process.fileno()], 0):
                wait([process.future], TICK)
            self._peak = Usage(*map(max, self._peak, process.usage() or self._peak))
            process.poll(self._hear)
            if agent.closed or not is_leased(agent.worker, task):
                self._endings.append(Lost("left"))

    def _hear(self, event: object) -> None:
        if isinstance(event, Beat):
            self._beats.append(event)
        elif isinstance(event, Returned | Lost):
            self._endings.append(event)
        elif isinstance(event, Ticket):  # of a stage, which must outlive the process
            own = self._agent.hold(name := uuid.uuid4().hex, [event])
            self._messages.append(Held(name, own, self._agent.objects[name].nbytes))
        else:
            self._messages.append(event)

    def _tell(self, process: ProcessWorker) -> None:
        nbytes = sum(len(each) for each in self._messages if isinstance(each, bytes))
        if self.is_timed or nbytes <= EVENT_BYTES:
            news = self._news(process)
        else:
            news = News([], process.clock(), process.suspended)
        self._told = time.monotonic()
        post(self.topic, self.inbox, pickle.dumps(news))

    def _news(self, process: ProcessWorker) -> News:
        """Of the beats, send the last and those that start or stop its job's clock."""
        latest = (beat for beat in self._beats if beat.job == self._beats[-1].job)
        firsts = [next(alike) for _, alike in groupby(latest, lambda beat: beat.activity)]
        usages = [self._peak, process.usage() or Usage(0, 0)]
        events = [*usages, *self._messages, *firsts, *self._beats[-1:], *self._endings[:1]]
        self._messages, self._beats, self._peak = [], [], Usage(0, 0)
        return News(events, process.clock(), process.suspended)
