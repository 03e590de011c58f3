"""The scheduler's decisions, with the test playing the workers."""

import signal
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from toy_shortcut import Sums, Toy

from shmtune.engine.jobs import StageJob
from shmtune.engine.messages import Ended, Made
from shmtune.engine.scheduler import Scheduler
from shmtune.records import Trial
from shmtune.shortcuts.contract import Group
from shmtune.shortcuts.plain import Plain

STAGE = Sums(None, None, 16)


def scheduler_of(*members):
    """With a group for each tuple of members, all on one stage of one split."""

    def regroup(left, excluded):
        return SimpleNamespace(groups=[Group(Plain(), (member,), ()) for member in left])

    charge = Mock(splits=[None])
    charge.ledger.candidates = [{} for group in members for _ in group]
    charge.options.open_ended = False
    charge.grouper.group = regroup
    scheduler = Scheduler(charge, Mock(n_workers=1), lambda _: Mock(nbytes=STAGE.nbytes))
    scheduler.queue([(Group(Toy(None), group, (STAGE,)), 0) for group in members])
    return scheduler


def take(scheduler):
    """The next fit jobs, once their stage has been made."""
    while isinstance((jobs := scheduler.take(lambda *_: 0, idle=True))[0], StageJob):
        if jobs[0].part is None:
            scheduler.hear(jobs[0], Made(None), 0)
        end(scheduler, jobs[0])
    return jobs


def end(scheduler, job, failure=None):
    scheduler.hear(job, Ended(seconds=1e-6, failure=failure), 0)


def finish(scheduler):
    """The members of each batch that is still to come."""
    batches = []
    while scheduler.n_waiting:
        jobs = take(scheduler)
        batches.append([member for job in jobs for member in job.members])
        for job in jobs:
            end(scheduler, job)
    return batches


MISHAPS = {
    "never begun": lambda scheduler, job: scheduler.unstarted([job]),
    "killed": lambda scheduler, job: scheduler.died(job, 0, -signal.SIGKILL, 0),
    "crashed": lambda scheduler, job: scheduler.died(job, 0, -signal.SIGSEGV, 0),
    "deserted": lambda scheduler, job: scheduler.deserted([job], True, 0),
    "failed": lambda scheduler, job: end(scheduler, job, "as asked"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_after_a_mishap_each_unanswered_fit_runs_once_and_the_stage_is_freed(mishap):
    scheduler = scheduler_of((0, 1), (2,))
    (job,) = take(scheduler)
    assert scheduler.cache.nbytes == STAGE.nbytes
    scheduler.hear(job, Trial(0, 0, "ok"), 0)
    MISHAPS[mishap](scheduler, job)
    assert finish(scheduler) == [[1], [2]]
    assert scheduler.cache.nbytes == 0


def test_a_job_that_was_killed_joins_no_batch():
    scheduler = scheduler_of(*((member,) for member in range(20)))
    end(scheduler, *take(scheduler))
    killed, *rest = take(scheduler)
    assert rest
    scheduler.unstarted(rest)
    scheduler.died(killed, 0, -signal.SIGKILL, 0)
    batches = finish(scheduler)
    assert batches[0] == [1]
    assert [member for batch in batches for member in batch] == list(range(1, 20))
