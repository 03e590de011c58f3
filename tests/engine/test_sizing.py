from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shmtune.engine.plan import WORKER_BYTES, Demand, size
from shmtune.workers.machine import Machine

GB = 1 << 30


def machine(cores, quota=None, allowance=None):
    return Machine(cores, max(1, cores // 2), cores, quota, allowance, 1000 * GB)


def demand(**changes):
    usual = {"n_jobs": None, "n_parallel": 1000, "job_bytes": 0, "room": 1000 * GB}
    return Demand(**usual | {"threads_help": True} | changes)


@given(
    cores=st.integers(1, 256),
    n_parallel=st.integers(1, 500),
    job_bytes=st.integers(0, 50 * GB),
    room=st.integers(0, 500 * GB),
)
def test_the_default_fits_the_cores_the_jobs_and_the_memory(cores, n_parallel, job_bytes, room):
    sized = size(machine(cores), demand(n_parallel=n_parallel, job_bytes=job_bytes, room=room))
    assert cores // 2 < sized.n_workers * sized.n_threads <= cores or cores == 1
    assert 1 <= sized.n_workers <= n_parallel
    assert sized.n_workers == 1 or sized.n_workers * (job_bytes + WORKER_BYTES) <= room
    assert not sized.in_process


def test_a_container_gets_its_quota_not_its_hosts_cores():
    sized = size(machine(64, quota=2.0), demand())
    assert (sized.n_workers, sized.n_threads) == (2, 1)


def test_spare_cores_become_threads_only_where_scores_stay_equal():
    assert size(machine(64), demand(n_parallel=5)).n_threads == 12
    assert size(machine(64), demand(n_parallel=5, threads_help=False)).n_threads == 1


@given(st.integers(1, 256), st.integers(1, 64), st.integers(1, 500))
def test_a_cap_on_threads_leaves_the_workers_as_they_are(cores, cap, n_parallel):
    free = size(machine(cores), demand(n_parallel=n_parallel))
    capped = size(replace(machine(cores), max_threads=cap), demand(n_parallel=n_parallel))
    assert (capped.n_workers, capped.n_threads) == (free.n_workers, min(cap, free.n_threads))


def test_negative_n_jobs_count_back_as_in_joblib():
    assert [size(machine(8), demand(n_jobs=n)).n_workers for n in (-1, -2, -20)] == [8, 7, 1]


def test_more_workers_than_cores_are_given_with_their_cost():
    sized = size(machine(2), demand(n_jobs=8))
    assert (sized.n_workers, sized.n_threads) == (8, 1)
    assert "4.0 times as long" in " ".join(sized.reasons)


def test_one_job_runs_in_process_unless_it_may_have_to_be_stopped():
    assert size(machine(8), demand(n_jobs=1)).in_process
    assert size(machine(8, allowance=1), demand()).in_process
    assert not size(machine(8), demand(n_jobs=1, needs_worker=True)).in_process


def test_a_timeout_that_could_not_be_kept_is_refused():
    with pytest.raises(ValueError, match="fit_timeout needs a worker"):
        size(machine(8), demand(needs_worker=True, may_spawn=False))
