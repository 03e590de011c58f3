"""The supervisor's promises, on a scripted worker with a clock of its own."""

import random
from concurrent.futures import Future

import pytest

from shmtune.memory.usage import Peaks
from shmtune.records import Activity, Beat, Ended
from shmtune.workers import supervisor
from shmtune.workers.supervisor import JobSource, Lost, Returned, Supervisor, Worker


class Scripted(Worker):
    """Each poll emits the events that the test has put in `events`."""

    future = Future()
    future.set_result(None)
    suspended = False

    def __init__(self):
        super().__init__(0)
        self.events, self.now, self.kills = [], 0.0, 0

    def submit(self, call):
        self.numbers = call

    def poll(self, emit):
        while self.events:
            emit(self.events.pop(0))

    def clock(self):
        return self.now

    def kill(self):
        self.kills += 1

    def cancel(self):
        pass

    def abandon(self):
        return self.events

    def beat(self, place, activity=Activity.STARTED):
        return Beat(self.numbers[place], activity, 0, 0, self.now)


class Source(JobSource):
    def __init__(self, jobs, limit=10):
        self.waiting, self.limit, self.fates = list(jobs), limit, []

    def take(self, worker):
        jobs, self.waiting = self.waiting[:2], self.waiting[2:]
        return jobs

    def call(self, worker):
        return [number for number, _ in worker.jobs]

    def time_limit(self, job):
        return self.limit

    def answer(self, worker, job, message):
        self.fates.append((job, message))

    def salvage(self, worker, message):
        self.fates.append(("salvaged", message))

    def ended(self, worker, job, ended):
        self.fates.append((job, "ended"))

    def returned(self, jobs, lost):
        self.fates += [(job, "returned") for job in jobs]

    def lost(self, worker, job, lost):
        self.fates.append((job, lost.cause))


def supervised(source):
    loop, worker = Supervisor(Peaks()), Scripted()
    loop.add(worker, source)
    loop.dispatch()

    def happens(*events, seconds=0):
        worker.events += events
        worker.now += seconds
        loop.step(0)

    return loop, worker, happens


def test_a_jobs_clock_starts_with_its_first_beat_and_stands_still_while_it_compiles():
    _, worker, happens = supervised(source := Source("ab"))
    happens(seconds=100)
    happens(worker.beat(0), worker.beat(0, Activity.COMPILING), seconds=100)
    happens(worker.beat(0, Activity.ROUNDS), seconds=9)
    assert worker.kills == 0
    happens(seconds=2)
    assert worker.kills == 1
    happens(Lost("died", -9))
    assert source.fates == [("b", "returned"), ("a", "timeout")]


def test_a_job_that_ends_just_before_the_kill_leaves_the_next_one_blameless():
    _, worker, happens = supervised(source := Source("ab"))
    happens(worker.beat(0), seconds=11)
    happens(Ended(11), worker.beat(1), Lost("died", -9))
    assert source.fates == [("a", "ended"), ("b", "displaced")]


@pytest.mark.parametrize(
    ("limit", "begun", "kills"), [(10, False, 1), (None, True, 1), (10, True, 0)]
)
def test_a_suspended_worker_is_killed_only_where_no_clock_runs(monkeypatch, limit, begun, kills):
    monkeypatch.setattr(supervisor, "PATIENCE", -1)
    _, worker, happens = supervised(Source("a", limit))
    worker.suspended = True
    happens(*[worker.beat(0)] * begun)
    assert worker.kills == kills


def test_a_worker_that_keeps_dying_before_its_first_job_ends_the_work():
    _, _, happens = supervised(Source("abcdef"))
    happens(Lost("died", 1))
    happens(Lost("died", 1))
    with pytest.raises(RuntimeError, match="Workers cannot start: worker 0 exited with code 1"):
        happens(Lost("died", 1))


def test_cancelling_salvages_what_was_sent():
    loop, worker, _ = supervised(source := Source("a"))
    worker.events.append("a score")
    loop.close()
    assert source.fates == [("salvaged", "a score")]
    assert not worker.busy


@pytest.mark.parametrize("seed", range(20))
def test_every_job_goes_back_to_its_source_exactly_once(seed):
    draw = random.Random(seed)
    loop, worker, happens = supervised(source := Source(range(30)))
    while loop.busy:
        n_ended = draw.randint(0, len(worker.jobs))
        begun = [worker.beat(n_ended)] if n_ended < len(worker.jobs) and draw.random() < 0.5 else []
        last = draw.choice([Returned(), Lost("left"), Lost("displaced")])
        happens(*[Ended(0)] * n_ended, *begun, last)
        loop.dispatch()
    assert sorted(job for job, _ in source.fates) == list(range(30))
