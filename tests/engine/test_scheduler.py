"""The queue's and the scheduler's decisions, with the test playing the supervisor."""

import signal
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from toy_shortcut import Sums, Toy

from shmtune.engine.context import RunContext
from shmtune.engine.execution import Made
from shmtune.engine.jobs import JobQueue, make_jobs
from shmtune.engine.scheduler import FitJob, Load, MemoryBudget, Scheduler, StageCache, StageJob
from shmtune.records import Ended, Listener, Options, Trial, Work
from shmtune.shortcuts.contract import Group, Plain
from shmtune.workers.supervisor import Lost

STAGE = Sums(None, None, 16)
WORKER = SimpleNamespace(index=0, private=0, peak=0, batches=True, in_caller=False, admits=bool)


def queue_of(*members):
    """With a group for each tuple of members, all on one stage of one split."""

    def regroup(left, excluded):
        return SimpleNamespace(groups=[Group(Plain(), (member,), ()) for member in left])

    context = RunContext(Mock(verbose=0, predicts=()), Options(), Listener(), 10**9)
    context.begin_run([None], 0)
    context.trials.add([{} for group in members for _ in group], 0)
    grouper = SimpleNamespace(context=context, group=regroup, job_bytes=lambda _: 0)
    queue = JobQueue(grouper, SimpleNamespace(workers=lambda _: [WORKER]))
    queue.adopt = lambda _: Mock(nbytes=STAGE.nbytes)
    groups = [Group(Toy(None), group, (STAGE,)) for group in members]
    queue.scheduler.add(make_jobs(grouper, [(group, 0) for group in groups]))
    return queue


def take(queue):
    """The next fit jobs, once their stage has been made."""
    while isinstance((jobs := queue.take(WORKER))[0], StageJob):
        if jobs[0].part is None:
            queue.answer(WORKER, jobs[0], Made(None))
        end(queue, jobs[0])
    return jobs


def end(queue, job, failure=None):
    queue.ended(WORKER, job, Ended(seconds=1e-6, failure=failure))


def finish(queue):
    """The members of each batch that is still to come."""
    batches = []
    while queue.scheduler.n_waiting:
        jobs = take(queue)
        batches.append([member for job in jobs for member in queue.unanswered(job)])
        for job in jobs:
            end(queue, job)
    return batches


MISHAPS = {
    "never begun": lambda queue, job: queue.returned([job], None),
    "killed": lambda queue, job: queue.lost(WORKER, job, Lost("died", -signal.SIGKILL)),
    "crashed": lambda queue, job: queue.lost(WORKER, job, Lost("died", -signal.SIGSEGV)),
    "deserted": lambda queue, job: queue.lost(WORKER, job, Lost("left")),
    "displaced": lambda queue, job: queue.lost(WORKER, job, Lost("displaced")),
    "failed": lambda queue, job: end(queue, job, "as asked"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_after_a_mishap_each_unanswered_fit_runs_once_and_the_stage_is_freed(mishap):
    queue = queue_of((0, 1), (2,))
    (job,) = take(queue)
    assert queue.scheduler.cache.nbytes == STAGE.nbytes
    queue.answer(WORKER, job, Trial(0, 0, "ok", 1.0))
    MISHAPS[mishap](queue, job)
    assert finish(queue) == [[1], [2]]
    assert queue.scheduler.cache.nbytes == 0


@pytest.mark.parametrize("mishap", ["killed", "displaced"])
def test_a_stage_that_was_adopted_outlasts_its_maker(mishap):
    queue = queue_of((0,))
    (maker,) = queue.take(WORKER)
    queue.answer(WORKER, maker, Made(None))
    (filler,) = queue.take(WORKER)
    made = maker.entry.made
    MISHAPS[mishap](queue, maker)
    made.close.assert_not_called()
    end(queue, filler)
    assert finish(queue) == [[0]]
    made.close.assert_called_once()


def test_a_job_that_was_killed_joins_no_batch():
    queue = queue_of(*((member,) for member in range(20)))
    end(queue, *take(queue))
    killed, *rest = take(queue)
    assert rest
    queue.returned(rest, None)
    queue.lost(WORKER, killed, Lost("died", -signal.SIGKILL))
    batches = finish(queue)
    assert batches[0] == [1]
    assert [member for batch in batches for member in batch] == list(range(1, 20))


@pytest.mark.parametrize(("limit", "n_started"), [(10, 1), (199, 1), (200, 2), (1000, 3)])
def test_jobs_start_while_they_fit_in_memory_and_the_first_always_does(limit, n_started):
    scheduler = Scheduler(StageCache(), MemoryBudget(limit, measures=False), Mock(), Mock())
    scheduler.add([FitJob(Group(Plain(), (n,)), 0, Work("plain", 1), 100, 0) for n in range(3)])
    running = []
    while jobs := scheduler.take(others=running):
        running.append(Load(jobs[0], 0))
    assert len(running) == n_started


@pytest.mark.parametrize(("for_all_folds", "n_made"), [(False, 3), (True, 1)])
def test_a_stage_of_the_whole_data_is_made_once_for_all_splits(for_all_folds, n_made):
    stage, cache = Sums(None, None, 16), StageCache()
    stage.for_all_folds = for_all_folds
    group = Group(Toy(None), (0,), (stage,))
    assert len({cache.chain(FitJob(group, split, None, 0, 0)) for split in range(3)}) == n_made
