"""The caller's end of a worker process on a cluster, and how a single question is put to one."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from shmtune.backends.dask.agent import Gone
from shmtune.backends.dask.connection import is_lost, new_inbox
from shmtune.backends.dask.membership import Member, Membership
from shmtune.backends.dask.relay import Held, News, Relay
from shmtune.backends.dask.serving import Question
from shmtune.backends.dask.store import StoredObject
from shmtune.engine.execution import Made
from shmtune.memory.usage import Peaks
from shmtune.records import Activity, Beat, Ended, Link, ProgressCallback
from shmtune.workers.supervisor import (
    Emit,
    JobSource,
    Lost,
    Supervisor,
    Worker,
    describe_death,
    likely_cause,
)

INLINE_BYTES = 256 << 10  # a larger call stays out of the task graph
INTERVAL = 0.2  # seconds between one call's news
NEWS_RATE = 200  # a second, of all calls together
PATIENCE = 5.0  # seconds that a call waits for a paused Dask worker


class RemoteCall(NamedTuple):
    """What a `DaskWorker` is given to run."""

    function: Callable[[Link], None]
    objects: Sequence[StoredObject]  # that it opens
    is_timed: bool = False  # whether any of its jobs has a time limit


class DaskWorker(Worker):
    """Runs each call as one task on a member, whose relay hands it to a worker process.

    What it knows of the process, its clock included, is as old as the last news. So news that is
    slow to come never makes a job overdue. `has_room` says whether its host may start a job.
    """

    def __init__(
        self, index: int, membership: Membership, member: Member, has_room: Callable[[], bool]
    ) -> None:
        super().__init__(index)
        self._membership, self.member, self._has_room = membership, member, has_room
        self._future, self._unread = Future[News](), deque[object]()
        self._news: News | None = None  # the latest of this call

    def __str__(self) -> str:
        return f"{self.name} of Dask worker {self.member.name}"

    @property
    def future(self) -> Future[News]:
        return self._future

    @property
    def suspended(self) -> bool:
        return self._news is not None and self._news.suspended

    def clock(self) -> float:
        return self._news.clock if self._news else 0.0

    def admits(self, job: Any) -> bool:
        return self.member.running and not self.member.gone and self._has_room()

    def submit(self, call: RemoteCall) -> None:
        connection, profile = self._membership.connection, self.member.profile
        self._objects = {each.name: each for each in call.objects}
        self._tried = {each.name: each.tickets(profile.host) for each in call.objects}
        self._news, self._killed, self._submitted = None, False, time.monotonic()
        name, self._inbox = new_inbox()
        n_calls = len(self._membership.members) * self.member.n_processes
        interval = max(INTERVAL, n_calls / NEWS_RATE)
        relay = Relay(profile.agent, connection.topic, name, self._tried, interval, call.is_timed)
        self._future = connection.start(self._run(relay, pickle.dumps(call.function)))

    def poll(self, emit: Emit) -> None:
        is_unheard = self._news is None and time.monotonic() - self._submitted > PATIENCE
        is_stuck = self.member.gone or (is_unheard and not self.member.running)
        self._collect(is_over=self._future.done() or is_stuck)
        while self._unread:
            event = self._unread.popleft()
            if event == Lost("left"):
                self._membership.dismiss(self.member)
            if isinstance(event, Held):
                self._note(event, emit)
            else:
                emit(pickle.loads(event) if isinstance(event, bytes) else event)

    def cancel(self) -> None:
        """Dask cannot stop the task, but the relay sees that nobody wants it, and ends the call."""
        self._killed = True
        self._future.cancel()

    kill = cancel

    def abandon(self) -> list[object]:
        self._collect(is_over=True)
        unread, self._unread = self._unread, deque()
        return [pickle.loads(event) for event in unread if isinstance(event, bytes)]

    async def _run(self, relay: Relay, call: bytes) -> News:
        connection, address = self._membership.connection, self.member.address
        if len(call) <= INLINE_BYTES:
            return await connection.ask(address, "fit", partial(relay.run, call))
        sent = await connection.scatter(address, call)
        return await connection.ask(address, "fit", relay.run, sent)

    def _collect(self, is_over: bool) -> None:
        while self._inbox:
            self._news = news = pickle.loads(self._inbox.popleft())
            self._unread += news.events
        if not is_over:
            return
        if self._future.cancel() or is_lost(self._future):
            self._unread.append(Lost("died" if self._killed else "left"))
        elif error := self._future.exception():
            error.add_note(f"That was on worker {self.member.name}.")
            raise error
        else:
            self._news = self._future.result()
            self._unread += self._news.events

    def _note(self, held: Held, emit: Emit) -> None:
        if held.ticket is None:
            self._objects[held.name].disbelieve(self.member.profile.host, self._tried[held.name])
        elif held.name in self._objects:
            self._objects[held.name].held(self.member, held.ticket)
        else:
            stage: Any = StoredObject(self._membership, held.nbytes, held.name)
            stage.held(self.member, held.ticket)
            emit(Made(stage))


def ask(
    membership: Membership,
    question: Question,
    objects: Sequence[StoredObject],
    on_progress: ProgressCallback,
) -> Any:
    """Have the largest host answer, at best one with the objects. Raises Gone if it leaves."""

    def has_all(host: str) -> bool:
        return all(each.tickets(host) for each in objects)

    while not has_all((host := membership.largest_host(has_all))[0].profile.host):
        done = sum(each.bring({host[0].profile.host: host}) for each in objects)
        on_progress(Activity.BYTES, done, sum(each.nbytes for each in objects))
        membership.look()
    asking = _Asking(question, objects, on_progress)
    with closing(Supervisor(Peaks())) as supervisor:
        supervisor.add(DaskWorker(0, membership, host[0], lambda: True), asking)
        while asking.waiting or supervisor.busy:
            membership.look(0)
            supervisor.step()
    if not asking.answers:
        raise Gone
    return pickle.loads(asking.answers[0])


class _Asking(JobSource):
    """Has one job, a question."""

    def __init__(
        self, question: Question, objects: Sequence[StoredObject], on_progress: ProgressCallback
    ) -> None:
        self.waiting: Sequence[Question] = [question]
        self.answers, self._objects, self._on_progress = list[Any](), objects, on_progress

    def take(self, worker: Worker) -> Sequence[Question]:
        taken, self.waiting = self.waiting, []
        return taken

    def call(self, worker: Worker) -> RemoteCall:
        number, question = worker.jobs[0]
        return RemoteCall(partial(question.answer, number), self._objects)

    def progress(self, worker: Worker, beat: Beat) -> None:
        self._on_progress(beat.activity, beat.done, beat.total)

    def answer(self, worker: Worker, job: Question, message: object) -> None:
        self.answers.append(message)

    def ended(self, worker: Worker, job: Question, ended: Ended) -> None:
        """The answer has come before."""

    def returned(self, jobs: Sequence[Question], lost: Lost | None) -> None:
        if lost and lost.cause == "died":  # before it began, so another process may try
            self.waiting = jobs

    def lost(self, worker: Worker, job: Question, lost: Lost) -> None:
        if lost.cause == "died":
            likely = likely_cause(lost.exit_code, "step", "Use hosts with more memory.")
            raise RuntimeError(
                f"A process on the cluster {describe_death(lost.exit_code)} while it split or "
                f"fingerprinted the data, or refitted the best candidate. {likely}"
            )
